"""Servers on loopback for wheels, GitHub's API and git, and real wheels to serve."""

import json
import os
import re
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.support.known_cases import iree
from triage.toolchains import Toolchain


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.route, self.query = url.path, dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, body, headers = self.server.answer(self)
        body = body.read_bytes() if isinstance(body, Path) else body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_POST = do_HEAD = do_GET


@contextmanager
def serving(answer):
    """`answer` takes a request, and gives the status, the body and the headers."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests, server.url = answer, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield server
        finally:
            server.shutdown()


def files_in(folder):
    """With a page of links to them."""

    def answer(request):
        if request.route == "/":
            page = "".join(f'<a href="{path.name}">{path.name}</a>' for path in folder.iterdir())
            return 200, page.encode(), {"Content-Type": "text/html"}
        path = folder / request.route[1:]
        return (200, path, {}) if path.is_file() else (404, b"", {})

    return answer


def git_repositories_in(folder):
    """Git's own server, which allows filters as GitHub does."""

    def answer(request):
        env = {
            "GIT_PROJECT_ROOT": str(folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_CONFIG_PARAMETERS": "'uploadpack.allowFilter=true' 'uploadpack.allowAnySHA1InWant=true'",
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "PATH_INFO": request.route.replace(".git/", "/"),
            "QUERY_STRING": urlsplit(request.path).query,
            "REQUEST_METHOD": request.command,
        }
        said = subprocess.run(["git", "http-backend"], input=request.body, env=os.environ | env, capture_output=True)
        head, _, body = said.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), body, headers

    return answer


def wheels_of(release, version, folder):
    """A real release's compiler and runtime, packed again under another version."""
    site, wheels = Toolchain(iree(release)).iree.site, []
    folder.mkdir(exist_ok=True)
    for installed in distributions(path=[str(site)]):
        if (part := re.fullmatch(r"iree.(?:base.)?(compiler|runtime)", installed.name)) and installed.read_text(
            "WHEEL"
        ):
            name = f"iree_base_{part[1]}-{version}"
            wheels.append(folder / f"{name}-{re.search(r'Tag: (.*)', installed.read_text('WHEEL'))[1]}.whl")
            with zipfile.ZipFile(wheels[-1], "w") as wheel:
                for file in installed.files:
                    if file.parts[0].startswith("iree") and "dist-info" not in file.parts[0] and file.suffix != ".pyc":
                        wheel.write(site / file, str(file))
                about = f"Metadata-Version: 2.1\nName: iree-base-{part[1]}\nVersion: {version}\n"
                wheel.writestr(f"{name}.dist-info/METADATA", about)
                for kept in ("WHEEL", "entry_points.txt"):
                    wheel.writestr(f"{name}.dist-info/{kept}", installed.read_text(kept))
                wheel.writestr(f"{name}.dist-info/RECORD", "")
    return wheels

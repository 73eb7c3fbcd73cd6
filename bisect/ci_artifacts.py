"""The wheels that IREE's CI builds for each commit, and keeps for a time."""

import platform
import shutil
import zipfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests

from triage import github_access
from triage.bisect.answer import REPOSITORIES
from triage.bisect.prober import Unbuildable
from triage.errors import NoAnswer
from triage.toolchains.cache import python_of

_PER_PAGE = 100
_SECONDS = 60
_LARGEST_WHEEL = 4 << 30
_GONE = (404, 410)


class NoWheel(Unbuildable):
    """The commit never had one, or it has expired."""


class Artifacts:
    """NoAnswer says that GitHub will serve no further request just now."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.name = f"{platform.system().lower()}_{platform.machine()}_release_packages"

    def _signed(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def _get(self, path: str, **query: str | int) -> requests.Response:
        """The only request with the token. It follows no redirect, and no address that an answer holds."""
        url = f"{github_access.api_url()}/repos/{REPOSITORIES['iree']}/{path}"
        for tries in count(1):
            answer = requests.get(url, query, auth=self._signed, allow_redirects=False, stream=True, timeout=_SECONDS)
            if answer.ok or answer.status_code in _GONE:
                break
            if not github_access.waited_for_rate_limit(answer.status_code, answer.headers, answer.text, tries):
                advice = " Set GITHUB_TOKEN, or run `gh auth login`." if answer.status_code in (401, 403) else ""
                raise NoAnswer(f"GitHub answered {answer.status_code} {answer.reason}.{advice}")
        return answer

    def _pages(self, path: str, key: str, **query: str) -> Iterator[dict[str, Any]]:
        for page in count(1):
            answer = self._get(path, per_page=_PER_PAGE, page=page, **query)
            entries = answer.json().get(key, []) if answer.status_code == requests.codes.ok else []
            yield from entries
            if not entries or "next" not in answer.links:
                return

    def commits_between(self, before: str, after: str) -> dict[str, str]:
        """Along the first parents, oldest first, with their subjects. For when there is no clone."""
        listed = {entry["sha"]: entry for entry in self._pages(f"compare/{before}...{after}", "commits")}
        line = {}
        while entry := listed.pop(after, None):
            line[after], after = entry["commit"]["message"].partition("\n")[0], entry["parents"][0]["sha"]
        return dict(reversed(line.items()))

    def _of(self, commit: str) -> Iterator[dict[str, Any]]:
        for run in self._pages("actions/workflows/pkgci.yml/runs", "workflow_runs", head_sha=commit):
            # A pull request's run builds its merge into the base, which is another commit.
            if not run.get("event", "").startswith("pull_request"):
                artifacts = self._pages(f"actions/runs/{int(run['id'])}/artifacts", "artifacts")
                yield from (artifact for artifact in artifacts if artifact["name"] == self.name)

    def _download(self, artifact: dict[str, Any], target: Path) -> bool:
        answer = self._get(f"actions/artifacts/{int(artifact['id'])}/zip")
        if answer.is_redirect:
            answer = requests.get(urljoin(answer.url, answer.headers["Location"]), stream=True, timeout=_SECONDS)
        with answer, target.open("wb") as stream:
            if answer.ok:
                stream.writelines(answer.iter_content(1 << 20))
        return answer.ok

    def wheels(self, commit: str, folder: Path) -> list[Path]:
        """The compiler's and the runtime's."""
        why = "CI built no wheel of it"
        for artifact in self._of(commit):
            if not artifact.get("expired") and self._download(artifact, archive := folder / "artifact.zip"):
                try:
                    return _unpacked(archive, folder)
                except (zipfile.BadZipFile, ValueError) as error:
                    raise Unbuildable(f"its artifact is damaged: {error}") from None
            why = "its wheel has expired"
        raise NoWheel(why)


def _unpacked(archive: Path, folder: Path) -> list[Path]:
    wheels = []
    with zipfile.ZipFile(archive) as zipped:
        members = {Path(each.filename).name: each for each in zipped.infolist() if each.filename.endswith(".whl")}
        for part in ("compiler", "runtime"):
            names = [name for name in members if name.partition("-")[0] in (f"iree_base_{part}", f"iree_{part}")]
            name = min(names, key=lambda name: python_of([Path(name)]) or "", default=None)
            if name is None or members[name].file_size > _LARGEST_WHEEL:
                raise ValueError(f"it holds no {part} wheel of up to {_LARGEST_WHEEL >> 30} GB")
            with zipped.open(members[name]) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
            wheels.append(folder / name)
    return wheels

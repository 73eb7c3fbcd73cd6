"""The user's package index: which releases exist, and how uv reaches them."""

import ast
import os
import re
import sys
import time
import tomllib
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version
from platformdirs import user_config_path

from triage.errors import ToolMissing
from triage.files import cache_dir, digest, read_json, write_json
from triage.processes import Command, capture

_OLD_IREE_NAME_FROM = 20_000_000
_KEEP_SECONDS = 900
_UNREACHABLE = re.compile(r"Retrying \(Retry|ConnectionError|ProxyError|Could not fetch URL.*connection error")


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def has_old_iree_name(version: str) -> bool:
    """Until November 2024 the packages were iree-compiler and iree-runtime, numbered by date."""
    return Version(version).major >= _OLD_IREE_NAME_FROM


def day_in(version: str) -> date | None:
    """The date in a nightly's version, as in 3.1.0rc20250107 or 20240724.964."""
    found = re.search(r"(?:^|rc|dev)(20\d{6})(?!\d)", version)
    with suppress(ValueError):
        return date.fromisoformat(found[1]) if found else None
    return None


def release_order(project: str, version: str) -> tuple[bool, Version]:
    """Oldest first. PEP 440 alone would sort IREE's dated releases above the later ones."""
    return project != "iree" or not has_old_iree_name(version), Version(version)


def _uv_index() -> str | None:
    """The default index that the user gave uv, if any. The current folder's project has no say."""
    if url := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
        return url
    for path in (user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")):
        try:
            settings = tomllib.loads(path.read_text("utf-8"))
        except (OSError, ValueError):
            continue
        defaults = [entry.get("url") for entry in settings.get("index", []) if entry.get("default")]
        if url := next(iter(defaults), None) or settings.get("index-url"):
            return str(url)
    return None


def _pip(*args: str) -> tuple[bool, str]:
    ended, text = capture(Command((sys.executable, "-m", "pip", "--disable-pip-version-check", *args)), 300)
    return ended.ok, text


def uv_settings() -> dict[str, str]:
    """pip's index settings as uv's variables, where uv has none of its own."""
    found = dict(re.findall(r"^(\S+?)=(.*)$", _pip("config", "list")[1], re.MULTILINE))

    def setting(name: str) -> str:
        spellings = (f"{section}.{name}" for section in (":env:", "install", "global"))
        return next((str(ast.literal_eval(found[key])) for key in spellings if key in found), "")

    wanted = {
        "UV_DEFAULT_INDEX": "" if _uv_index() else setting("index-url"),
        "UV_EXTRA_INDEX_URL": " ".join(setting("extra-index-url").split()),
        # pip takes the best version from all its indexes, and its users' settings rely on that.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if setting("extra-index-url") else "",
        "UV_FIND_LINKS": ",".join(setting("find-links").split()),
        "SSL_CERT_FILE": setting("cert"),
    }
    return {name: value for name, value in wanted.items() if value and name not in os.environ}


@cache
def versions_of(package: str, find_links: tuple[str, ...] = (), nightlies: bool = False) -> tuple[str, ...]:
    """Every version that has a wheel for this machine, in no particular order. Asking pip takes seconds."""
    if find_links:
        return _listed_by_pip(package, find_links, nightlies)
    settings = sorted((name, value) for name, value in os.environ.items() if name.startswith(("PIP_", "UV_")))
    file = cache_dir() / "index" / f"{digest(package, nightlies, settings, _uv_index(), sys.executable)}.json"
    if (kept := read_json(file)) and 0 <= time.time() - kept.get("time", 0) < _KEEP_SECONDS:
        return tuple(kept["versions"])
    if found := _listed_by_pip(package, find_links, nightlies):
        with suppress(OSError):
            write_json(file, {"time": time.time(), "versions": found})
    return found


def _listed_by_pip(package: str, find_links: tuple[str, ...], nightlies: bool) -> tuple[str, ...]:
    args = ["index", "versions", package, "--only-binary=:all:", "--retries=1", "--timeout=20"]
    args += [f"--find-links={link}" for link in find_links]
    args += ["--pre"] if nightlies else []
    args += [f"--index-url={url}"] if (url := _uv_index()) else []
    text = _pip(*args)[1]
    if listed := re.search(r"^Available versions: (.*)$", text, re.MULTILINE):
        return tuple(listed[1].split(", "))
    if _UNREACHABLE.search(text):
        raise ToolMissing(f"Cannot list the releases of {package}: the package index cannot be reached.")
    return ()


def releases(project: str, find_links: tuple[str, ...] = (), nightlies: bool = False) -> list[str]:
    """A project's releases, oldest first."""
    packages = ("iree-compiler", "iree-base-compiler") if project == "iree" else (project,)
    found = {Version(v).public for name in packages for v in versions_of(name, find_links, nightlies)}
    return sorted(found, key=lambda version: release_order(project, version))

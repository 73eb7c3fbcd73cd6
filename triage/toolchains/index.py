"""The user's package index: which releases exist, and how uv reaches them."""

import ast
import json
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path

from packaging.version import InvalidVersion, Version
from platformdirs import user_config_path

from triage.system.errors import ToolMissing
from triage.system.files import cache_dir, digest, read_json, read_toml, write_json
from triage.system.processes import Command, Exit, capture

_OLD_IREE_NAME_FROM = 20_000_000
_KEEP_SECONDS = 900
_OF_PIP = ("index_url", "extra_index_url", "find_links", "cert")


def is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def has_old_iree_name(version: str) -> bool:
    """Tell whether a release has the old package names.

    Until November 2024 the packages were iree-compiler and iree-runtime, numbered by date.
    """
    return Version(version).major >= _OLD_IREE_NAME_FROM


def day_in(version: str) -> date | None:
    """The date in a nightly's version, as in 3.1.0rc20250107 or 20240724.964."""
    found = re.search(r"(?:^|rc|dev)(20\d{6})(?!\d)", version)
    with suppress(ValueError):
        return date.fromisoformat(found[1]) if found else None
    return None


def release_order(project: str, version: str) -> tuple[bool, Version]:
    """Return the key that sorts releases, oldest first.

    PEP 440 alone would sort IREE's dated releases above the later ones.
    """
    return project != "iree" or not has_old_iree_name(version), Version(version)


@dataclass(frozen=True)
class _Places:
    index: str | None = None
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    cert: str = ""


def _of_uv() -> _Places:
    """What the user gave uv. The current folder's project has no say."""
    env = os.environ
    index = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    named = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}"
    extra = [re.sub(r"^[\w-]+=", "", url) for url in named.split()]
    links = list(filter(None, env.get("UV_FIND_LINKS", "").split(",")))
    usual = [] if env.get("UV_NO_CONFIG") else [user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")]
    files = [Path(env["UV_CONFIG_FILE"])] if "UV_CONFIG_FILE" in env else usual
    for settings in (read_toml(file) for file in files if file.is_file()):
        for table in (settings.get("pip", {}), settings):
            entries = [entry for entry in table.get("index", []) if not entry.get("explicit")]
            index = index or next((entry["url"] for entry in entries if entry.get("default")), table.get("index-url"))
            extra += [entry["url"] for entry in entries if not entry.get("default")] + table.get("extra-index-url", [])
            links += table.get("find-links", ())
    return _Places(index, tuple(extra), tuple(links))


def _pip(*args: str, **settings: str) -> tuple[Exit, str]:
    env = {f"PIP_{name.upper()}": value for name, value in settings.items() if value}
    return capture(Command((sys.executable, "-m", "pip", "--disable-pip-version-check", *args), env=env), 300)


def _of_pip() -> dict[str, str]:
    """The settings that `pip install` would go by."""
    found = dict(line.split("=", 1) for line in _pip("config", "list")[1].splitlines() if "=" in line)

    def setting(name: str) -> str:
        spellings = (f"{section}.{name.replace('_', '-')}" for section in (":env:", "install", "global"))
        return next((" ".join(ast.literal_eval(found[key]).split()) for key in spellings if key in found), "")

    return {name: setting(name) for name in _OF_PIP}


def _places() -> _Places:
    uv, pip = _of_uv(), _of_pip()
    extra, links = pip["extra_index_url"].split(), pip["find_links"].split()
    return _Places(uv.index or pip["index_url"], (*uv.extra, *extra), (*uv.links, *links), pip["cert"])


def uv_settings() -> dict[str, str]:
    """Spell pip's index settings as uv's variables, where uv has none of its own."""
    pip = _of_pip()
    wanted = {
        "UV_DEFAULT_INDEX": "" if _of_uv().index else pip["index_url"],
        "UV_EXTRA_INDEX_URL": pip["extra_index_url"],
        # pip takes the best version from all its indexes, and its users' settings rely on that.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip["extra_index_url"] else "",
        "UV_FIND_LINKS": ",".join(pip["find_links"].split()),
        "SSL_CERT_FILE": pip["cert"],
    }
    return {name: value for name, value in wanted.items() if value and name not in os.environ}


@cache
def versions_of(package: str, find_links: tuple[str, ...] = (), nightlies: bool = False) -> tuple[str, ...]:
    """Every version that has a wheel for this machine, in no particular order."""
    places = _places()
    if find_links or places.links:
        return _listed(package, replace(places, links=(*places.links, *find_links)), nightlies)
    file = cache_dir() / "index" / f"{digest(package, nightlies, places, sys.executable)}.json"
    if (kept := read_json(file)) and 0 <= time.time() - kept.get("time", 0) < _KEEP_SECONDS:
        return tuple(kept["versions"])
    if found := _listed(package, places, nightlies):
        with suppress(OSError):
            write_json(file, {"time": time.time(), "versions": found})
    return found


def _require_an_answer(package: str, index: str, cert: str) -> None:
    """Raise if the package index does not answer. pip takes an index that refuses it for one that lacks the package."""
    import requests

    what = f"Cannot list the releases of {package}: the package index"
    try:
        answer = requests.get(f"{index.rstrip('/')}/{package}/", timeout=20, stream=True, verify=cert or True)
    except OSError:
        raise ToolMissing(f"{what} cannot be reached.") from None
    if not answer.ok and answer.status_code != 404:
        advice = "Check its credentials" if answer.status_code in (401, 403) else "Try again later"
        raise ToolMissing(f"{what} answered {answer.status_code} {answer.reason}. {advice}.")


def _listed(package: str, places: _Places, nightlies: bool) -> tuple[str, ...]:
    args = ["index", "versions", package, "--json", "--only-binary=:all:", "--retries=1", "--timeout=20", "--no-input"]
    args += ["--pre"] if nightlies else []
    args += [f"--find-links={link}" for link in places.links]
    # In variables, since other users can see a command line, and an address may hold a password.
    ended, text = _pip(*args, index_url=places.index or "", extra_index_url=" ".join(places.extra), cert=places.cert)
    if ended.ok:
        return tuple(json.loads(next(line for line in text.splitlines() if line.startswith("{")))["versions"])
    for index in filter(None, (places.index, *places.extra)):
        if index.startswith("http"):
            _require_an_answer(package, index, places.cert)
    return ()


def releases(project: str, find_links: tuple[str, ...] = (), nightlies: bool = False) -> list[str]:
    """A project's releases, oldest first."""
    packages = ("iree-compiler", "iree-base-compiler") if project == "iree" else (project,)
    found = {Version(v).public for name in packages for v in versions_of(name, find_links, nightlies)}
    return sorted(found, key=lambda version: release_order(project, version))

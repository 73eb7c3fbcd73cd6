"""Released tools, installed by uv into one cached environment each."""

import fcntl
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from threading import Lock
from typing import IO

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from triage.system.errors import BadInput, ToolMissing
from triage.system.files import cache_dir, digest, folder_size, locked, read_json, safe_name, scratch_folder, write_json
from triage.system.processes import Command, capture
from triage.system.progress import activity
from triage.toolchains.index import uv_settings

_SLOW_TO_IMPORT = "ml_dtypes!=0.7.0"
"""That version adds over a second to each start of the ONNX importer."""
_MARKER = "triage-toolchain.json"
_DEFAULT_LIMIT_GB = 20.0
_OFFLINE = re.compile(r"error sending request|dns error|Connection refused|Failed to fetch|Request failed")

_held: dict[Path, IO[bytes]] = {}
_turns: "dict[Path, Lock]" = {}
_holders: Counter[Path] = Counter()


class Unresolvable(ToolMissing):
    """The index has no set of packages that meets the requirements."""


class NoPython(ToolMissing):
    """The packages were built for a version of Python that cannot be had."""


@dataclass(frozen=True)
class Request:
    project: str
    version: str
    requirements: tuple[str, ...]
    as_of: str | None = None
    find_links: tuple[str, ...] = ()
    on_top_of: str | None = None
    """An interpreter. The packages are then an overlay for it, and bring no torch of their own."""
    python: str | None = None
    """The versions of Python that will do, if triage's own will not. uv finds one, or downloads it."""
    download: Callable[[Path], Sequence[Path]] | None = None
    """Puts wheels that no index has into a folder. Called only if the environment is not there yet."""
    platform: str | None = None
    """Another machine's, as uv names it. The packages are then only unpacked, without what they depend on."""

    @property
    def folder(self) -> Path:
        # The runtime's bound and the helpers' versions follow from the rest.
        key = digest(sorted(self.requirements), self.as_of, self.on_top_of, sys.version_info[:2])
        return _root() / f"{self.project}-{safe_name(self.version)}-{key[:8]}"


@dataclass(frozen=True)
class Installed:
    project: str
    version: str
    requirements: list[str]
    bytes: int
    folder: Path
    last_used: float


def _root() -> Path:
    return cache_dir() / "toolchains"


def _use_lock(folder: Path) -> IO[bytes]:
    return folder.with_name(folder.name + ".use").open("ab")


def ensure(request: Request) -> Path:
    """The environment for a request. No other run removes it before `release`, or this one's end."""
    folder = request.folder
    marker = folder / _MARKER
    if marker.exists() and not os.access(folder.parent, os.W_OK):
        return folder
    try:
        waiting = f"Waiting for another run to install {request.project} {request.version}"
        with _turns.setdefault(folder, Lock()), locked(folder.with_name(folder.name + ".lock"), waiting):
            if folder not in _held:
                _held[folder] = _use_lock(folder)
                fcntl.flock(_held[folder], fcntl.LOCK_SH)
            _holders[folder] += 1
            if not read_json(marker):
                with activity(f"installing {request.project} {request.version}"), _with_wheels(request) as whole:
                    _install(whole, folder)
                trim()
            marker.touch()
    except OSError as error:
        raise ToolMissing(
            f"Cannot write to the cache {cache_dir()}: {error.strerror}. Set TRIAGE_CACHE_DIR to another folder."
        ) from error
    return folder


def release(folder: Path) -> None:
    """Undo one `ensure`, so that the environment may be evicted."""
    _holders[folder] -= 1
    if _holders[folder] <= 0 and folder in _held:
        del _holders[folder]
        _held.pop(folder).close()


def python_of(wheels: Sequence[Path]) -> str | None:
    """The versions of Python that wheels were built for, as uv takes them. None if this one will do."""
    ours = {(tag.interpreter, tag.abi) for tag in sys_tags()}
    wanted = []
    for tags in (parse_wheel_filename(wheel.name)[3] for wheel in wheels):
        if not any((tag.interpreter, tag.abi) in ours for tag in tags):
            tag = min(tags, key=str)
            version = f"{tag.interpreter[2:3]}.{tag.interpreter[3:]}"
            wanted.append(f">={version}" if tag.abi == "abi3" else f"=={version}.*")
    return ",".join(dict.fromkeys(wanted)) or None


@contextmanager
def _with_wheels(request: Request) -> Iterator[Request]:
    if request.download is None:
        yield request
        return
    with scratch_folder() as folder:
        wheels = request.download(folder)
        yield replace(request, requirements=(*map(str, wheels), *request.requirements), python=python_of(wheels))


def _require_as_pinned(request: Request, folder: Path) -> None:
    """Check that an environment has the versions that were asked for.

    uv's settings can override a requirement, and the environment would then be kept under a wrong name.
    """
    sites = [str(path) for path in (folder, *folder.glob("lib/*/site-packages"))]
    for wanted in (Requirement(text) for text in request.requirements if not text.endswith(".whl")):
        for found in distributions(name=wanted.name, path=sites) if not wanted.marker else ():
            # IREE's 2.9.0 still has its release candidate's number inside.
            is_misnamed = wanted.name.startswith("iree-base-") and found.version.startswith("2.9.0rc")
            names = (found.version, "2.9.0") if is_misnamed else (found.version,)
            if not any(wanted.specifier.contains(name, prereleases=True) for name in names):
                raise ToolMissing(f"uv installed {wanted.name} {found.version} for {wanted}. Check its overrides.")


def _install(request: Request, folder: Path) -> None:
    from uv import find_uv_bin

    uv = find_uv_bin()
    shutil.rmtree(folder, ignore_errors=True)
    env = uv_settings() | {"UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
    # Only torch's environments have much in common. For the others a download cache would keep a second
    # name for every file, and removing a toolchain would free nothing.
    shared = request.project == "torch"
    env |= {"UV_CACHE_DIR": str(cache_dir() / "downloads")} if shared else {"UV_NO_CACHE": "1"}
    install = [uv, "pip", "install", *(f"--find-links={link}" for link in request.find_links)]
    install += [f"--exclude-newer={request.as_of}"] if request.as_of else []
    try:
        if request.platform:
            install += ["--python", sys.executable, "--target", str(folder), "--python-platform", request.platform]
            install += ["--no-deps", "--only-binary=:all:"]
        elif request.on_top_of:
            folder.mkdir(parents=True)
            (folder / "excluded.txt").write_text("torch\niree-base-compiler\niree-base-runtime\n")
            install += ["--python", request.on_top_of, "--target", str(folder)]
            install += ["--excludes", str(folder / "excluded.txt")]
        else:
            _uv(request, [uv, "venv", "--python", request.python or sys.executable, str(folder)], env)
            install += ["--python", str(folder / "bin/python")]
            if not shared:
                (folder / "constraints.txt").write_text(_SLOW_TO_IMPORT)
                install += ["--constraints", str(folder / "constraints.txt")]
        _uv(request, [*install, "--", *request.requirements], env)
        _require_as_pinned(request, folder)
        details = {"project": request.project, "version": request.version, "bytes": folder_size(folder)}
        write_json(folder / _MARKER, details | {"requirements": request.requirements})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _uv(request: Request, argv: Sequence[str], env: dict[str, str]) -> None:
    # uv reads the settings of any project around its folder, so it runs where there is none.
    ended, text = capture(Command(tuple(argv), Path("/"), env))
    if ended.ok:
        return
    what = f"Cannot install {request.project} {request.version}"
    if request.python and argv[1] == "venv":
        raise NoPython(f"{what}: it needs Python {request.python}, which uv can neither find nor download.")
    if _OFFLINE.search(text):
        raise ToolMissing(f"{what}: the package index cannot be reached. Check the network and pip's settings.")
    lines = [line for line in text.splitlines() if not line.startswith(("Using ", "warning", "Download"))]
    reason = " ".join(" ".join(lines).split())[-600:]
    raise (Unresolvable if "No solution found" in text else ToolMissing)(f"{what}: {reason}")


def installed() -> list[Installed]:
    """List the complete environments, the least recently used first."""
    found = []
    for marker in _root().glob(f"*/{_MARKER}"):
        if details := read_json(marker):
            fields = (details[name] for name in ("project", "version", "requirements", "bytes"))
            project, version, requirements, size = fields
            found.append(Installed(project, version, requirements, size, marker.parent, marker.stat().st_mtime))
    return sorted(found, key=lambda entry: entry.last_used)


def remove(entry: Installed) -> bool:
    """Remove an environment, unless a run is using it."""
    with _use_lock(entry.folder) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        (entry.folder / _MARKER).unlink(missing_ok=True)
        shutil.rmtree(entry.folder, ignore_errors=True)
    if entry.project == "torch" and not any(path.is_dir() for path in _root().glob("torch-[!m]*")):
        shutil.rmtree(cache_dir() / "downloads", ignore_errors=True)
    return True


def size_limit() -> int:
    text = os.environ.get("TRIAGE_CACHE_GB", str(_DEFAULT_LIMIT_GB))
    try:
        return int(float(text) * 1e9)
    except ValueError:
        raise BadInput(f"TRIAGE_CACHE_GB must be a number of gigabytes, not {text!r}.") from None


def trim() -> None:
    """Evict the least recently used environments until the rest fit the limit."""
    entries = installed()
    excess = sum(entry.bytes for entry in entries) - size_limit()
    for entry in entries:
        if excess > 0 and remove(entry):
            excess -= entry.bytes

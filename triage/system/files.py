"""Files that are whole or absent, locks, and the names of things on disk."""

import hashlib
import json
import os
import re
import tempfile
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from triage.system.errors import BadInput
from triage.system.progress import log

FORMAT = 1
"""The version of every JSON document that triage prints or stores."""

_HASH_UP_TO = 8 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears under its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode(errors="replace"))


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A stored object, or an empty one when the file is missing or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def encoding_of(data: bytes) -> str:
    from chardet import detect

    return detect(data[:4096], include_encodings=_ENCODINGS, no_match_encoding="utf-8")["encoding"] or "utf-8"


def read_text(path: Path) -> str:
    """A small text file that a person saved, in whichever encoding their editor chose."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    return re.sub(r"\r+\n?", "\n", data.decode(encoding_of(data), errors="replace")).rstrip("\x1a")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None


class Journal:
    """Entries by key, each on disk as soon as it is added. A line that a kill cut short is passed over."""

    def __init__(self, path: Path | None = None, fresh: bool = False) -> None:
        """Open the journal in a file, which `fresh` empties. Without a file, it is kept in memory only."""
        self.path = path
        self._entries: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        if path and fresh:
            path.unlink(missing_ok=True)
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError, KeyError, TypeError):
                entry = json.loads(line)
                self._entries[entry["key"]] = entry

    def get(self, key: str) -> dict[str, Any] | None:
        return self._entries.get(key)

    def mentions(self, place: str) -> bool:
        return any(entry.get("at") == place for entry in list(self._entries.values()))

    def add(self, key: str, entry: dict[str, Any], is_cacheable: bool = True) -> None:
        """An entry that does not last is kept in memory only."""
        self._entries[key] = entry
        if is_cacheable and self.path:
            with self._lock, self.path.open("a", encoding="utf-8") as stream:
                stream.write("\n" + json.dumps({"format": FORMAT, "key": key} | entry))


def copy_range(source: Path, offset: int, length: int, target: IO[bytes]) -> None:
    with source.open("rb") as stream:
        stream.seek(offset)
        while length > 0 and (block := stream.read(min(length, 1 << 20))):
            target.write(block)
            length -= len(block)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:20]


def stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}@{status.st_mtime_ns}"


def fingerprint(path: Path) -> str:
    """Return a text that changes when a file does: its content's hash if it is small, else its size and time."""
    try:
        if path.is_dir():
            return digest([(p.name, fingerprint(p)) for p in sorted(path.iterdir()) if p.is_file()])
        if path.stat().st_size > _HASH_UP_TO:
            return stamp(path)
        return hashlib.sha256(path.read_bytes()).hexdigest()[:20]
    except OSError:
        return "missing"


@contextmanager
def locked(path: Path, waiting: str) -> Iterator[None]:
    """Hold a lock that the system releases if the process dies; say so when it has to be waited for."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        log.warning(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_folder(inside: Path | None = None) -> Iterator[Path]:
    """Make a temporary folder, and remove it with all that it holds after the block."""
    with tempfile.TemporaryDirectory(prefix="triage-", dir=inside) as name:
        yield Path(name)


def new_folder(scratch: Path) -> Path:
    """Make an empty folder inside a scratch folder, which lasts as long as that does."""
    return Path(tempfile.mkdtemp(dir=scratch))


def cache_dir() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("TRIAGE_CACHE_DIR") or user_cache_path("iree-triage")).absolute()


def folder_size(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            status = os.lstat(os.path.join(parent, name))
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def is_inside(path: Path, folder: Path) -> bool:
    """Tell whether a path is inside a folder, also once its links are followed."""
    return path.resolve().is_relative_to(folder.resolve())


def shown(path: Path) -> str:
    """The shortest spelling that opens from the current folder."""
    path = Path(os.path.abspath(path))
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else str(path)


def safe_name(name: str) -> str:
    """One path component that cannot be hidden, climb, or be taken for a flag."""
    return re.sub(r"[^\w.+-]+", "_", name).lstrip(".-_")[:60] or "case"


def human_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" or size >= 10 else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"

"""Unpack a stranger's zip, tar or gzip file: plain files only, only inside one folder, and only so many."""

import gzip
import lzma
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from triage.system.errors import BadInput

MOST_FILES, MOST_BYTES = 1000, 1 << 30
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)


def is_zip(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _require_room(archive: Path, files: int, size: int) -> None:
    if files > MOST_FILES or size > MOST_BYTES:
        limit = f"{MOST_FILES:,} files" if files > MOST_FILES else "1 GB"
        raise BadInput(f"{archive} is too large: it holds more than {limit}. If you trust it, unpack it yourself.")


def _place(archive: Path, name: str, folder: Path, *, is_plain: bool = True) -> Path:
    parts = re.split(r"[/\\]", name)
    if ".." in parts or not parts[0] or re.fullmatch(r"[A-Za-z]:.*", parts[0]) or not is_plain:
        raise BadInput(f"{archive} holds {name!r}, which could lead outside its folder.")
    return folder.joinpath(*parts)


def _zipped(archive: Path, folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    with zipfile.ZipFile(archive) as opened:
        members = [member for member in opened.infolist() if not member.filename.endswith(("/", "\\"))]
        _require_room(archive, len(members), sum(member.file_size for member in members))
        places = [
            _place(archive, m.filename, folder, is_plain=not stat.S_ISLNK(m.external_attr >> 16)) for m in members
        ]
        yield from zip(places, map(opened.open, members), strict=True)


def _tarred(archive: Path, folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    with tarfile.open(archive) as opened:
        size = 0
        for count, member in enumerate(opened, 1):
            _require_room(archive, count, size := size + member.size)
            place = _place(archive, member.name, folder, is_plain=member.isfile() or member.isdir())
            if stream := opened.extractfile(member):
                yield place, stream


def _gzipped(archive: Path, folder: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    with gzip.open(archive) as stream:
        yield folder / re.sub(r"(?i)(?<=.)\.gz(\.txt)?$", "", archive.name), stream  # type: ignore[misc]


def unpack(archive: Path, folder: Path) -> None:
    form, members = "zip", _zipped
    try:
        if not is_zip(archive) and archive.suffix.lower() != ".zip":
            form, members = ("tar archive", _tarred) if tarfile.is_tarfile(archive) else ("gzip file", _gzipped)
        size = 0
        folder.mkdir(parents=True, exist_ok=True)
        for place, stream in members(archive, folder):
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("wb") as target:
                while block := stream.read(1 << 20):
                    _require_room(archive, 1, size := size + len(block))
                    target.write(block)
    except (*_DAMAGE, RuntimeError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        why = "it needs a password" if "password" in str(error) else error
        raise BadInput(f"{archive} is not a readable {form}: {why}.") from None


def files_in(folder: Path) -> list[Path]:
    """List a folder's files, without what macOS adds to an archive and other hidden ones."""
    found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return sorted(
        p for p in found if not any(part.startswith((".", "__MACOSX")) for part in p.relative_to(folder).parts)
    )

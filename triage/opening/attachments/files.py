"""From an attachment to a file that the tools take, which is written below one scratch folder.

GitHub refuses the usual extensions, so an attachment's name says little of what it holds.
"""

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import TypeVar

from triage.opening.models import ONNX_START
from triage.programs.mlir import ir_dumps
from triage.programs.mlir.files import BYTECODE
from triage.programs.model import SUFFIXES
from triage.system.archives import is_zip
from triage.system.errors import BadInput, did_you_mean
from triage.system.files import digest, encoding_of, fingerprint, read_text, safe_name

T = TypeVar("T")
SCRATCH = ".attachments"
_MOST_LISTED = 20
_TEXT_UP_TO = 256 << 20


class Content(Enum):
    """Where there is one, the value is the extension under which the tools take it."""

    MLIR = ".mlir"
    MLIR_BYTECODE = ".mlirbc"
    ONNX = ".onnx"
    PYTHON = ".py"
    PT2 = ".pt2"
    ONNX_TEXT = ".onnxtxt"
    ONNX_TEXTPROTO = ".textproto"
    ARCHIVE = "archive"
    TEXT = "text"
    """Any other, such as a bug report or a log."""
    UNKNOWN = "unknown"


MLIR_START = re.compile(
    r"\s*(?:[#!][\w$.-]+ = |(?:builtin\.)?module\b *(?:\{|@|attributes|$)|\"(?:builtin|func|util)\.\w+\"\(|\{-#"
    r"|(?:func|util|hal|flow|stream|vm|ml_program|memref|llvm|gpu|transform)\.\w+ (?:[\w\"]+ ){0,3}@)"
)
ONNX_TEXT_START = re.compile(r"(?:\s*#.*\n)*\s*<\s*(?:ir_version|opset_import|producer_name|domain)\s*:")
_TEXTPROTO_START = re.compile(r"(?:\s*#.*\n)*\s*ir_version: \d")
_WRAPPER = re.compile(r"(?i)(?: ?\(\d+\))?(?:\.(?:txt|text|gz|zip|tar|tgz))+$")
_MORE_THAN_A_PROGRAM = re.compile(r"^ *(?:```|(?:\$ )?(?:iree|torch-mlir)-[a-z-]+ |\S+: error: )", re.MULTILINE)


def inner_name(path: Path) -> Path:
    """Strip the suffix that was added for an upload: `model.mlir` for `model.mlir.txt`."""
    return Path(_WRAPPER.sub("", path.name) or path.name)


def _of_text(path: Path, text: str) -> Content:
    suffix = inner_name(path).suffix.lower()
    if suffix in (".md", ".markdown"):
        return Content.TEXT
    if "\0" in text:
        return Content(suffix) if suffix in SUFFIXES else Content.UNKNOWN
    if ONNX_TEXT_START.match(text) or suffix in (".onnxtxt", ".onnxtext"):
        return Content.ONNX_TEXT
    if _TEXTPROTO_START.match(text):
        return Content.ONNX_TEXTPROTO
    if suffix in SUFFIXES:
        return Content(suffix)
    code = next((line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("//")), "")
    is_mlir = MLIR_START.match(code) and not _MORE_THAN_A_PROGRAM.search(text)
    return Content.MLIR if is_mlir or ("```" not in text and ir_dumps.is_dump(path)) else Content.TEXT


def content_of(path: Path) -> Content:
    with path.open("rb") as stream:
        head = stream.read(1 << 16)
    if is_zip(path):
        return Content.PT2 if path.name.lower().endswith((".pt2", ".pt2.txt")) else Content.ARCHIVE
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return Content.ARCHIVE
    if head.startswith(BYTECODE):
        return Content.MLIR_BYTECODE
    if ONNX_START.match(head):
        return Content.ONNX
    found = _of_text(path, head.decode(encoding_of(head), errors="replace"))
    # Unpacking a damaged zip says best what is wrong with it.
    is_damaged = path.suffix.lower() == ".zip" and found in (Content.TEXT, Content.UNKNOWN)
    return Content.ARCHIVE if is_damaged else found


def split_choice(text: str) -> tuple[Path, str | None]:
    """Split off the choice among several candidates, as in `files.zip#a/b.mlir` and `issue.md#2`."""
    for mark in re.finditer("#", "" if os.path.exists(text) else text):
        if os.path.isfile(file := os.path.expanduser(text[: mark.start()])):
            return Path(file), text[mark.end() :]
    return Path(text).expanduser(), None


def is_attachment(text: str) -> bool:
    path, choice = split_choice(text)
    return os.path.isfile(path) and (choice is not None or path.suffix.lower() not in SUFFIXES)


def chosen(candidates: Mapping[str, T], choice: str | None, label: str, about: Callable[[T], str]) -> T:
    if choice in candidates or (choice is None and len(candidates) == 1):
        return candidates[choice or next(iter(candidates))]
    listed = [f"  {label}#{name}  ({about(each)})" for name, each in list(candidates.items())[:_MOST_LISTED]]
    listed += [f"  and {len(candidates) - _MOST_LISTED} more"] if len(candidates) > _MOST_LISTED else []
    if choice is None:
        raise BadInput("\n".join([f"{label} holds {len(candidates)} candidates. Name one:", *listed]))
    raise BadInput("\n".join([f"{label} holds no {choice}.{did_you_mean(choice, candidates)} It holds:", *listed]))


def name_of(source: Path) -> str:
    return safe_name(inner_name(source).stem)


def made_once(scratch: Path, source: Path, key: object, make: Callable[[Path], object]) -> Path:
    """A folder that `make` has filled. It has the source's name, which a file called model.onnx takes as its own."""
    folder = scratch / digest(key)[:12] / name_of(source)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as partial:
            Path(partial, "files").mkdir()
            make(Path(partial, "files"))
            with suppress(OSError):  # another run was quicker
                Path(partial, "files").rename(folder)
    return folder


def write_onnx(text: str, content: Content, target: Path, label: str) -> None:
    import onnx
    from google.protobuf import text_format  # type: ignore[import-untyped]

    try:
        if content is Content.ONNX_TEXT:
            model = onnx.parser.parse_model(text)
        else:
            model = text_format.Parse(text, onnx.ModelProto())
    except (onnx.parser.ParseError, text_format.ParseError, ValueError, IndexError) as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise BadInput(f"{label} is not valid ONNX text: {' '.join(said.split())[:300]}") from None
    target.write_bytes(model.SerializeToString())


def as_model_file(source: Path, content: Content, scratch: Path, label: str) -> Path:
    """The file under the extension that says what it is. ONNX text becomes ONNX."""
    if content in (Content.ONNX_TEXT, Content.ONNX_TEXTPROTO):
        if source.stat().st_size > _TEXT_UP_TO:
            raise BadInput(f"{label} is too large: ONNX text is read up to 256 MB. Save the model as .onnx.")
        name, text = f"{name_of(source)}.onnx", read_text(source)
        key = (fingerprint(source), content.value)
        return made_once(scratch, source, key, lambda folder: write_onnx(text, content, folder / name, label)) / name
    if source.suffix.lower() == content.value:
        return source
    # A link, so that a large file is not copied, and an edited one keeps its result folder.
    name, target = f"{name_of(source)}{content.value}", os.path.abspath(source)
    if source.is_relative_to(scratch) and ((beside := source.with_name(name)).is_symlink() or not beside.exists()):
        with suppress(FileExistsError):
            beside.symlink_to(source.name)  # where its weights were unpacked
        return beside
    return made_once(scratch, source, (target, name), lambda folder: (folder / name).symlink_to(target)) / name

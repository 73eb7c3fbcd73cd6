"""What a file holds. GitHub refuses the usual extensions, so an attachment's name says little."""

import re
from enum import Enum
from pathlib import Path

from triage.opening.models import ONNX_START
from triage.programs.mlir import ir_dumps
from triage.programs.mlir.files import BYTECODE
from triage.programs.model import SUFFIXES
from triage.system.archives import is_zip
from triage.system.files import encoding_of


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
    """`model.mlir` for `model.mlir.txt`."""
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

"""MLIR as editors, web pages and the compiler's own dumps leave it."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.programs.mlir import ir_dumps
from triage.programs.mlir.files import BYTECODE
from triage.programs.mlir.paths import with_bare_locations
from triage.samples import missing_weights
from triage.system.files import read_text

CLEANED = "input.cleaned.mlir"
UP_TO = 64 << 20
_NO_WEIGHTS = "The input has no weights, so made-up ones were used."
_FENCED = re.compile(r"^ {0,3}(`{3,}|~{3,})[^\n]*\n(.*?)(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
_SPLIT = re.compile(r"^// -----+ *$", re.MULTILINE)
_ALIAS = re.compile(r"^[#!][\w$.-]+(?= =)", re.MULTILINE)


class Cleaned(NamedTuple):
    text: str
    note: str


def _as_modules(parts: list[str]) -> str:
    """One program from the parts of a split file, whose symbols and aliases may clash."""
    names: set[str] = set()
    for index, part in enumerate(parts):
        own = {*_ALIAS.findall(part), *re.findall(r"(?:func|global)(?: \w+)* (@[\w$.]+)", part)}
        for name in own & names:
            part = re.sub(re.escape(name) + r"(?![\w$.-])", f"{name}_{index}", part)
        names |= own
        parts[index] = part
    return "//".join(parts)


def _cleaned(source: Path) -> Cleaned | None:
    """The program without what MLIR would refuse. None if there is nothing of the kind."""
    if not source.is_file() or source.stat().st_size > UP_TO:
        return None
    data = source.read_bytes()
    marked = data.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    signs = (b"```", b"~~~", b"\xc2\xa0", b"\x1a", b"// -----", b"\r")
    if data.startswith(BYTECODE) or not (marked or any(sign in data for sign in signs)):
        return None
    text, found = read_text(source), ["byte order mark"] if marked else []
    if re.search(rb"\r(?!\n)|\x1a\Z", data) and not marked:
        found.append("stray control characters")
    if fenced := _FENCED.search(text):
        text = fenced[2]
        found.append("code fence")
    if "\xa0" in text:
        text = text.replace("\xa0", " ")
        found.append("no-break spaces")
    if len(parts := _SPLIT.split(text)) > 1 and (joined := _as_modules(list(parts))) != "//".join(parts):
        text = joined
        found.append("names that repeat after `// -----`")
    return Cleaned(text, f"A copy of the input was used, without its {' and '.join(found)}.") if found else None


def _text_of(source: Path, so_far: Cleaned | None) -> str:
    """Empty for bytecode, and for a program that is too large to copy."""
    if so_far or not source.is_file() or source.stat().st_size > UP_TO:
        return so_far.text if so_far else ""
    return "" if (data := source.read_bytes()).startswith(BYTECODE) else data.decode(errors="replace")


def prepared(case: Case) -> Cleaned | None:
    """What is compiled in place of the user's MLIR. None if that is fit as it is."""
    if is_a_dump := ir_dumps.is_dump(case.path):
        text = ir_dumps.before_the_failure(case.path).text
        found: Cleaned | None = Cleaned(text, "The dump's last IR before the failure was used.")
    else:
        found = None if case.has_own_command else _cleaned(case.path)
    text, notes = _text_of(case.path, found), [found.note] if found else []
    if (bare := with_bare_locations(text)) != text:
        text, notes = bare, [*notes, "Its locations were used without their folders, so no other file is quoted."]
    # Outputs that were computed with the real weights say nothing about made-up ones.
    may_fill = "dense_resource<" in text and not case.expected and (is_a_dump or not case.has_own_command)
    if may_fill and (whole := missing_weights.filled(text)) != text:
        text, notes = whole, [*notes, _NO_WEIGHTS]
    return Cleaned(text, " ".join(notes)) if notes else None

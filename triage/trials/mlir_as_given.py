"""MLIR as editors, web pages and the compiler itself leave it: pasted text, reproducers, dumps and executables."""

import codecs
import json
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Case, UserTest
from triage.programs import tensors
from triage.programs.mlir import ir_dumps
from triage.programs.mlir.files import BYTECODE, RESOURCE, head_of, with_bare_locations
from triage.programs.mlir.ir import Shaped
from triage.samples.values import example
from triage.system.files import read_text
from triage.toolchains.targets import chooses_backend
from triage.trials.own_command import PLACEHOLDER

CLEANED = "input.cleaned.mlir"
UP_TO = 64 << 20
_NO_WEIGHTS = "The input has no weights, so made-up ones were used."
_FENCED = re.compile(r"^ {0,3}(`{3,}|~{3,})[^\n]*\n(.*?)(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
_SPLIT = re.compile(r"^// -----+ *$", re.MULTILINE)
_ALIAS = re.compile(r"^[#!][\w$.-]+(?= =)", re.MULTILINE)

EXECUTABLE_MODE = "--compile-mode=hal-executable"
_RUN_REPRODUCER = ("--run-reproducer", "-run-reproducer")
_REPRODUCER = re.compile(rb'mlir_reproducer: \{\s*pipeline: ("(?:[^"\\]|\\.)*")([^}]*)\}')
_EXECUTABLE = re.compile(rb'(?:\s*[#!].*\n)*\s*"?hal\.executable[ "]')
_TAIL = 1 << 18

_RESOURCE_AND_TYPE = re.compile(rf"{RESOURCE.pattern} : (tensor<(?:\d+x)*(\w+)>)")
_VARIED_UP_TO = 8 << 20
"""Bytes in all. The compiler simplifies an op whose weights are all alike, so splats are only the last resort."""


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
    """Return the program's text so far. It is empty for bytecode, and for a program that is too large to copy."""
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
    if may_fill and (whole := filled(text)) != text:
        text, notes = whole, [*notes, _NO_WEIGHTS]
    return Cleaned(text, " ".join(notes)) if notes else None


def _embedded_flags(path: Path) -> tuple[str, ...]:
    """A reproducer's pipeline, as flags. Any edit of the file would lose the section that holds it."""
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - _TAIL, 0))
        found = _REPRODUCER.search(stream.read())
    if found is None:
        return ()
    pipeline = json.loads(re.sub(rb"\\([0-9A-Fa-f]{2})", rb"\\u00\1", found[1]))
    settings = {b"disable_threading: true": "--mlir-disable-threading", b"verify_each: false": "--verify-each=false"}
    return (f"--pass-pipeline={pipeline}", *(flag for text, flag in settings.items() if text in found[2]))


def _with_passes(case: Case, flags: tuple[str, ...]) -> Case:
    command = ("iree-opt", *flags, PLACEHOLDER, "-o", "/dev/null")
    return replace(case, test=replace(case.test or UserTest(), command=command))


def as_the_file_says(case: Case) -> Case:
    """The user's own command and flags come first."""
    if not case.is_mlir or not case.path.is_file():
        return case
    embedded, options = _embedded_flags(case.path), case.options
    if case.test and case.has_own_command:
        words = ((*embedded,) if embedded and word in _RUN_REPRODUCER else (word,) for word in case.test.command)
        return replace(case, test=replace(case.test, command=tuple(word for each in words for word in each)))
    if embedded:
        return _with_passes(case, embedded)
    if ir_dumps.is_dump(case.path) and (pipeline := ir_dumps.before_the_failure(case.path).pipeline):
        return _with_passes(case, (f"--pass-pipeline={pipeline}",))
    has_mode = any(flag.startswith(("--compile-mode", "--compile-from")) for flag in options.compile_flags)
    if _EXECUTABLE.match(head_of(case.path)) and not has_mode:
        # It holds its own target.
        is_default = options.backend == "llvm-cpu" and not chooses_backend(options.compile_flags)
        flags = (*options.compile_flags, EXECUTABLE_MODE)
        return case.with_options(backend=None if is_default else options.backend, compile_flags=flags)
    return case


def filled(text: str, kept_apart: Collection[str] = ()) -> str:
    """The program with values in place of each such resource."""
    held, room = set(re.findall(r'(?:^|[{,])\s*("[^"\n]*"|[\w$.-]+) *: *"0x', text, re.MULTILINE)), _VARIED_UP_TO

    def made_up(found: re.Match[str]) -> str:
        nonlocal room
        if found[1] in held or found[1] in kept_apart:
            return found[0]
        shape, dtype = Shaped.of(found[2]), tensors.dtype_of(found[3])
        if not found[3].startswith(("f", "bf")):
            return f"dense<{'true' if found[3] == 'i1' else 1}> : {found[2]}"
        if shape is None or dtype is None or not 0 < (shape.elements or 0) * dtype.itemsize <= room:
            return f"dense<0.05> : {found[2]}"
        values = example(str(found.start()), [shape.elements or 0], dtype)
        room -= values.nbytes
        return f'dense<"0x{values.tobytes().hex()}"> : {found[2]}'

    return _RESOURCE_AND_TYPE.sub(made_up, text)

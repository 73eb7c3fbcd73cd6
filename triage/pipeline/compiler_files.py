"""Files that the compiler wrote say themselves how they are run: a reproducer, an IR dump, a dumped executable."""

import json
import re
from dataclasses import replace
from pathlib import Path

from triage.case import Case, UserTest
from triage.pipeline.own_command import PLACEHOLDER
from triage.programs.mlir import ir_dumps
from triage.programs.mlir.files import head_of
from triage.toolchains.targets import chooses_backend

EXECUTABLE_MODE = "--compile-mode=hal-executable"
_RUN_REPRODUCER = ("--run-reproducer", "-run-reproducer")
_REPRODUCER = re.compile(rb'mlir_reproducer: \{\s*pipeline: ("(?:[^"\\]|\\.)*")([^}]*)\}')
_EXECUTABLE = re.compile(rb'(?:\s*[#!].*\n)*\s*"?hal\.executable[ "]')
_TAIL = 1 << 18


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
    if case.format != "mlir" or not case.path.is_file():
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

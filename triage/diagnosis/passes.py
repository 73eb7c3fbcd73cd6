"""Where in the compiler a failure is: the phase, the pass, the IR before it, and the dispatch."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from triage.case import Case, UserTest, limits_of
from triage.diagnosis.inquiry import Inquiry
from triage.dispatches.failing import DISPATCH_FILE, failing_dispatch
from triage.pipeline.compiler_files import EXECUTABLE_MODE
from triage.pipeline.mlir_tool import MlirTool, iree_opt
from triage.programs.mlir.ir_dumps import FAILURE, HEADER
from triage.system import processes
from triage.system.files import write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import Command, OverBudget
from triage.toolchains import flags
from triage.verdicts import Match

CODEGEN_PHASES = ("executable-configurations", "executable-targets", "hal")
_FROM_SOURCES = "--compile-from=executable-sources"
_KEEP_IR_UP_TO = 64 << 20
_HANG_SECONDS = 5.0
_QUIET = ("--mlir-disable-threading", "--mlir-elide-elementsattrs-if-larger=64")
_IN_VARIANT = "hal.executable(hal.executable.variant({}))"
_NESTINGS = ("{}", "builtin.module({})", "hal.executable({})", _IN_VARIANT, _IN_VARIANT.format("builtin.module({})"))


class _Dumps:
    """Follows IR dumps as they stream by, and keeps the last one before the first error."""

    def __init__(self) -> None:
        self.header: re.Match[str] | None = None
        self.first_seen: dict[str, re.Match[str]] = {}
        self.counts: Counter[str] = Counter()
        self.lines: list[str] = []
        self._size, self._rest, self._ended = 0, b"", False

    def __call__(self, block: bytes) -> None:
        *lines, rest = (self._rest + block).split(b"\n")
        self._rest = rest[: 1 << 20]
        for line in (line.decode(errors="replace") for line in lines if not self._ended):
            if line.startswith("// -----//") and (header := HEADER.match(line)):
                self.header, self.lines, self._size = header, [], 0
                self.counts[header["name"]] += 1
                self.first_seen.setdefault(header["name"], header)
            elif FAILURE.search(line[:400]) and not line.startswith(" "):
                self._ended = True
            elif re.search(r": (warning|remark): ", line[:400]) and not line.startswith(" "):
                self._size = _KEEP_IR_UP_TO
            elif self._size < _KEEP_IR_UP_TO:
                self.lines.append(line)
                self._size += len(line)


def _probe(inquiry: Inquiry) -> Case:
    """The smallest case. A small program that hangs needs little time to show it."""
    case, run = inquiry.smallest
    small = run.compile_input is not None and run.compile_input.exists() and run.compile_input.stat().st_size < 1 << 16
    if inquiry.failure.kind == "timeout" and small:
        return case.with_options(timeout=min(case.options.timeout, _HANG_SECONDS))
    return case


def _watch(inquiry: Inquiry, *more: str) -> _Dumps:
    """Run the failing command again with more flags."""
    case, run, dumps = _probe(inquiry), inquiry.smallest[1], _Dumps()
    argv = (*run.stages[inquiry.failure.stage or ""].argv[:-2], "-o", "/dev/null", *more)
    ended = processes.run(
        Command(argv, run.folder, {"LLVM_DISABLE_SYMBOLIZATION": "1"}), dumps, limits_of(case.options)
    )
    # The last dump of a run that was cut short is not the failing pass's.
    if ended.limit and inquiry.failure.kind != "timeout":
        raise OverBudget
    return dumps


def find_phase(inquiry: Inquiry) -> Iterator[Inquiry]:
    run, examiner = inquiry.smallest[1], inquiry.examining(Match.LOWERED)
    assert run.compile_input
    # An executable has come as far as code generation. The mode that compiles it alone cannot stop after a phase.
    chosen = [_FROM_SOURCES if flag == EXECUTABLE_MODE else flag for flag in run.compile_flags]
    probe = _probe(inquiry).on_file(run.compile_input).with_options(backend=None, compile_flags=tuple(chosen))
    phases = flags.phases(inquiry.toolchain.iree)
    for done in (flag.partition("=")[2] for flag in chosen if flag.startswith("--compile-from=")):
        phases = phases[phases.index(done) + 1 :] if done in phases else phases
    low, high = -1, len(phases) - 1
    while high - low > 1:
        # Most failures are in the first phase, which is also the cheapest to try.
        middle = (low + high) // 2 if low >= 0 else 0
        found = examiner.ask(probe, inquiry.toolchain.variant("torch-mlir", None), phase=phases[middle])
        if not (found.same or found.passes):
            return
        low, high = (low, middle) if found.same else (middle, high)
    yield inquiry.finding(phase=phases[high] if phases else None)


def find_pass(inquiry: Inquiry) -> Iterator[Inquiry]:
    dumps, source = _watch(inquiry, *_QUIET, "--mlir-print-ir-before-all"), inquiry.smallest[1].compile_input
    if (header := dumps.header) is None:
        return
    if inquiry.failure.kind == "timeout" and dumps.counts[header["name"]] > 200:
        # One pass runs a pipeline again and again. It is the last to have started only a few times.
        header = [h for name, h in dumps.first_seen.items() if dumps.counts[name] < 20][-1]
    flag = header["old"] or header["new"]
    yield (inquiry := inquiry.finding(failing_pass=header["name"], pass_flag=flag))
    if not flag or not source or (source.exists() and source.stat().st_size > _KEEP_IR_UP_TO):
        return
    dumps = _watch(
        inquiry, f"--mlir-print-ir-before={flag}", "--mlir-print-ir-module-scope", "--mlir-disable-threading"
    )
    if dumps.header:
        with OwnFiles(inquiry.run.folder).writing("before-pass.mlir"):
            write_text(inquiry.run.folder / "before-pass.mlir", "\n".join(dumps.lines).strip() + "\n")
        yield (inquiry := inquiry.finding(ir_before=inquiry.run.folder / "before-pass.mlir"))
        yield from _find_one_pass_command(inquiry, dumps.header)


def _find_one_pass_command(inquiry: Inquiry, header: re.Match[str]) -> Iterator[Inquiry]:
    case, before, in_torch_mlir = _probe(inquiry), inquiry.found.ir_before, inquiry.failure.stage == "torch-mlir"
    assert before
    tool = MlirTool.of(case, inquiry.toolchain).argv if in_torch_mlir else iree_opt(inquiry.toolchain.iree)
    step, anchor = f"{inquiry.found.pass_flag}{header['options'] or ''}", header["anchor"] or "builtin.module"
    step = step if anchor == "builtin.module" else f"{anchor}({step})"
    for nesting in _NESTINGS if "hal.executable" in before.read_text("utf-8") else _NESTINGS[:1]:
        pipeline = f"--pass-pipeline=builtin.module({nesting.format(step)})"
        probe = replace(case.on_file(before), test=UserTest((*tool, pipeline, "{}", "-o", "/dev/null")))
        if inquiry.examining(Match.LOWERED).ask(probe, inquiry.toolchain).same:
            yield inquiry.finding(one_pass=("torch-mlir-opt" if in_torch_mlir else "iree-opt", pipeline, "{}"))
            return


def find_dispatch(inquiry: Inquiry) -> Iterator[Inquiry]:
    case, run = inquiry.smallest
    with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        if found := failing_dispatch(case, inquiry.toolchain, run, inquiry.examining(), Path(scratch)):
            with OwnFiles(inquiry.run.folder).writing(DISPATCH_FILE):
                write_text(inquiry.run.folder / DISPATCH_FILE, found.text)
            yield inquiry.finding(dispatch=inquiry.run.folder / DISPATCH_FILE)

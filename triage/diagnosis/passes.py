"""Where in the compiler a failure is: the phase, the pass, the IR before it, and the dispatch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from triage.case import Case, UserTest
from triage.diagnosis.inquiry import Inquiry
from triage.dispatches import DISPATCH_FILE, FoundDispatch, failing_dispatch
from triage.narrowing import first_that_is_same
from triage.programs.mlir.ir_dumps import Dump
from triage.system.files import scratch_folder, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import OverBudget
from triage.toolchains import flags
from triage.toolchains.compiler import Compiler
from triage.trials.mlir_as_given import EXECUTABLE_MODE
from triage.trials.mlir_tool import MlirTool, iree_opt
from triage.verdicts import Match

CODEGEN_PHASES = ("executable-configurations", "executable-targets", "hal")
_FROM_SOURCES = "--compile-from=executable-sources"
_KEEP_IR_UP_TO = 64 << 20
_HANG_SECONDS, _TIMING_SECONDS = 5.0, 60.0
_TIMING = ("--mlir-timing", "--mlir-disable-threading")
_TIMED = re.compile(r"^ +([\d.]+) \( *[\d.]+%\)( +)(\S.*)$", re.MULTILINE)
_MOST_OF_THE_TIME = 0.3
_WITHOUT_WEIGHTS = "--mlir-elide-elementsattrs-if-larger=64"
_MODULE = "builtin.module"
_VARIANT = ("hal.executable", "hal.executable.variant")
_NESTINGS = ((), (_MODULE,), _VARIANT[:1], _VARIANT, (*_VARIANT, _MODULE))
"""The ops that may stand between the outermost module and the one that a pass runs on."""


class _Passes:
    """Counts and times the passes up to the first error, and keeps the last one's dump."""

    def __init__(self) -> None:
        self.last: Dump | None = None
        self.first_seen: dict[str, Dump] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        self.counts: Counter[str] = Counter()

    def note(self, dump: Dump) -> None:
        if not dump.follows_an_error:
            self.last = dump
            self.first_seen.setdefault(dump.name, replace(dump, lines=[]))
            self.seconds[dump.name] += dump.seconds
            self.counts[dump.name] += 1


def _probe(inquiry: Inquiry) -> Case:
    """The smallest case. A small program that hangs needs little time to show it."""
    case, run = inquiry.smallest.case, inquiry.smallest.run
    small = run.compile_input is not None and run.compile_input.exists() and run.compile_input.stat().st_size < 1 << 16
    if inquiry.failure.is_timeout and small:
        return case.with_options(timeout=min(case.options.timeout, _HANG_SECONDS))
    return case


def _failing_compilation(inquiry: Inquiry, seconds: float) -> tuple[Compiler, Path]:
    """Return the tool that failed on the smallest case, with another time limit, and the program that it was given."""
    smallest, stage = inquiry.smallest, inquiry.failure.stage or ""
    source = smallest.run.input_of(stage)
    assert source
    return replace(smallest.compiler(stage), limits=replace(smallest.limits, seconds=seconds)), source


def _watch(inquiry: Inquiry, *printing: str) -> _Passes:
    """Run the failing command again with flags that print the IR."""
    compiler, source = _failing_compilation(inquiry, _probe(inquiry).options.timeout)
    passes = _Passes()
    ended = compiler.each_pass(source, passes.note, *printing, most_bytes=_KEEP_IR_UP_TO)
    # The last dump of a run that was cut short is not the failing pass's.
    if ended.limit and not inquiry.failure.is_timeout:
        raise OverBudget
    return passes


def find_phase(inquiry: Inquiry) -> Iterator[Inquiry]:
    run, examiner = inquiry.smallest.run, inquiry.examining(Match.LOWERED)
    assert run.compile_input
    # An executable has come as far as code generation. The mode that compiles it alone cannot stop after a phase.
    chosen = [_FROM_SOURCES if flag == EXECUTABLE_MODE else flag for flag in run.compile_flags]
    probe = _probe(inquiry).on_file(run.compile_input).with_options(backend=None, compile_flags=tuple(chosen))
    phases = flags.phases(inquiry.toolchain.iree)
    for done in (flag.partition("=")[2] for flag in chosen if flag.startswith("--compile-from=")):
        phases = phases[phases.index(done) + 1 :] if done in phases else phases
    toolchain = inquiry.toolchain.variant("torch-mlir", None)
    if phases:
        phase, is_sure = first_that_is_same(phases, lambda each: examiner.ask(probe, toolchain, phase=each).outcome)
        if is_sure:
            yield inquiry.finding(phase=phase)


def _slowest_by_its_timing(inquiry: Inquiry) -> str | None:
    """The pass that takes the most time of a compilation, if that ends at all within twice the user's limit."""
    compiler, source = _failing_compilation(inquiry, min(2 * inquiry.case.options.timeout, _TIMING_SECONDS))
    output = bytearray()
    compiler.compile(source, *_TIMING, hear=output.extend)
    rows = [(len(found[2]), float(found[1]), found[3]) for found in _TIMED.finditer(output.decode(errors="replace"))]
    # A row's time includes that of the deeper ones after it.
    own: dict[str, float] = defaultdict(float)
    for (depth, seconds, name), (next_depth, _, _) in pairwise([*rows, (0, 0.0, "")]):
        if next_depth <= depth and name not in ("Total", "Rest"):
            own[name] += seconds
    slowest = max(own, key=own.__getitem__, default=None)
    return slowest if slowest and own[slowest] >= _MOST_OF_THE_TIME * sum(own.values()) else None


def _that_hangs(passes: _Passes, last: Dump) -> Dump | None:
    """Find the pass that has had most of the time. The one that happens to run at the end need not be that."""
    if passes.counts[last.name] > 200:
        # One pass runs a pipeline again and again. It is the last to have started only a few times.
        return [dump for name, dump in passes.first_seen.items() if passes.counts[name] < 20][-1]
    is_stuck = passes.seconds[last.name] >= 0.5 * sum(passes.seconds.values())
    return last if is_stuck else None


def find_pass(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Name the pass that fails, keep the IR before it, and look for a command that runs only that pass."""
    passes = _watch(inquiry, _WITHOUT_WEIGHTS, "--mlir-print-ir-before-all")
    if (failing := passes.last) is None:
        return
    if inquiry.failure.is_timeout and (failing := _that_hangs(passes, failing)) is None:
        yield inquiry.finding(failing_pass=_slowest_by_its_timing(inquiry))
        return
    yield (inquiry := inquiry.finding(failing_pass=failing.name, pass_flag=failing.flag))
    source = inquiry.smallest.run.compile_input
    if not failing.flag or not source or (source.exists() and source.stat().st_size > _KEEP_IR_UP_TO):
        return
    if whole := _watch(inquiry, f"--mlir-print-ir-before={failing.flag}", "--mlir-print-ir-module-scope").last:
        with OwnFiles(inquiry.run.folder).writing("before-pass.mlir"):
            write_text(path := inquiry.run.folder / "before-pass.mlir", f"{whole.text}\n")
        yield (inquiry := inquiry.finding(ir_before=path))
        yield from _find_one_pass_command(inquiry, whole)


def _find_one_pass_command(inquiry: Inquiry, dump: Dump) -> Iterator[Inquiry]:
    case, before, in_torch_mlir = _probe(inquiry), inquiry.found.ir_before, inquiry.failure.stage == "torch-mlir"
    assert before
    tool = MlirTool.of(case, inquiry.toolchain).argv if in_torch_mlir else iree_opt(inquiry.toolchain.iree)
    anchor = [] if dump.header["anchor"] in (None, _MODULE) else [dump.header["anchor"]]
    for nesting in _NESTINGS if "hal.executable" in before.read_text("utf-8") else _NESTINGS[:1]:
        pipeline = f"--pass-pipeline={dump.pipeline([_MODULE, *nesting, *anchor])}"
        probe = replace(case.on_file(before), test=UserTest((*tool, pipeline, "{}", "-o", "/dev/null")))
        if inquiry.examining(Match.LOWERED).ask(probe, inquiry.toolchain).same:
            yield inquiry.finding(one_pass=("torch-mlir-opt" if in_torch_mlir else "iree-opt", pipeline, "{}"))
            return


def find_dispatch(inquiry: Inquiry) -> Iterator[Inquiry]:
    with scratch_folder() as scratch:
        if found := failing_dispatch(inquiry.smallest, inquiry.examining(), scratch):
            FoundDispatch(inquiry.run).write(found.text)
            yield inquiry.finding(dispatch=inquiry.run.folder / DISPATCH_FILE)

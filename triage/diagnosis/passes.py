"""Where in the compiler a failure is: the phase, the pass, the IR before it, and the dispatch."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from triage.case import Case, UserTest, limits_of
from triage.diagnosis.inquiry import Inquiry
from triage.dispatches.failing import DISPATCH_FILE, FoundDispatch, failing_dispatch
from triage.narrowing import first_that_is_same
from triage.programs.mlir.ir_dumps import FAILURE, HEADER
from triage.system import processes
from triage.system.files import scratch_folder, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import Command, OverBudget
from triage.toolchains import flags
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
_QUIET = ("--mlir-disable-threading", "--mlir-elide-elementsattrs-if-larger=64")
_IN_VARIANT = "hal.executable(hal.executable.variant({}))"
_NESTINGS = ("{}", "builtin.module({})", "hal.executable({})", _IN_VARIANT, _IN_VARIANT.format("builtin.module({})"))


class _Dumps:
    """Follows IR dumps as they stream by, and keeps the last one before the first error."""

    def __init__(self) -> None:
        self.header: re.Match[str] | None = None
        self.first_seen: dict[str, re.Match[str]] = {}
        self.seconds: dict[str, float] = defaultdict(float)
        """By pass, the time from each of its dumps to the next dump. It is the pass's own, and that of printing."""
        self._since = time.monotonic()
        self.counts: Counter[str] = Counter()
        self.lines: list[str] = []
        self._size, self._rest, self._ended = 0, b"", False

    def stop_the_clock(self) -> None:
        """Give the time since the last dump to its pass."""
        since, self._since = self._since, time.monotonic()
        if self.header:
            self.seconds[self.header["name"]] += self._since - since

    def __call__(self, block: bytes) -> None:
        *lines, rest = (self._rest + block).split(b"\n")
        self._rest = rest[: 1 << 20]
        for line in (line.decode(errors="replace") for line in lines if not self._ended):
            if line.startswith("// -----//") and (header := HEADER.match(line)):
                self.stop_the_clock()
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
    case, run = inquiry.smallest.case, inquiry.smallest.run
    small = run.compile_input is not None and run.compile_input.exists() and run.compile_input.stat().st_size < 1 << 16
    if inquiry.failure.kind == "timeout" and small:
        return case.with_options(timeout=min(case.options.timeout, _HANG_SECONDS))
    return case


def _watch(inquiry: Inquiry, *more: str) -> _Dumps:
    """Run the failing command again with more flags."""
    case, run, dumps = _probe(inquiry), inquiry.smallest.run, _Dumps()
    argv = (*run.stages[inquiry.failure.stage or ""].argv[:-2], "-o", "/dev/null", *more)
    ended = processes.run(
        Command(argv, run.folder, {"LLVM_DISABLE_SYMBOLIZATION": "1"}), dumps, limits_of(case.options)
    )
    dumps.stop_the_clock()
    # The last dump of a run that was cut short is not the failing pass's.
    if ended.limit and inquiry.failure.kind != "timeout":
        raise OverBudget
    return dumps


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
    case, run = inquiry.smallest.case, inquiry.smallest.run
    output = bytearray()
    argv = (*run.stages[inquiry.failure.stage or ""].argv[:-2], "-o", "/dev/null", *_TIMING)
    limits = limits_of(case.with_options(timeout=min(2 * inquiry.case.options.timeout, _TIMING_SECONDS)).options)
    processes.run(Command(argv, run.folder), output.extend, limits)
    rows = [(len(found[2]), float(found[1]), found[3]) for found in _TIMED.finditer(output.decode(errors="replace"))]
    # A row's time includes that of the deeper ones after it.
    own: dict[str, float] = defaultdict(float)
    for (depth, seconds, name), (next_depth, _, _) in pairwise([*rows, (0, 0.0, "")]):
        if next_depth <= depth and name not in ("Total", "Rest"):
            own[name] += seconds
    slowest = max(own, key=own.__getitem__, default=None)
    return slowest if slowest and own[slowest] >= _MOST_OF_THE_TIME * sum(own.values()) else None


def _that_hangs(dumps: _Dumps) -> re.Match[str] | None:
    """The dump of the pass that has had most of the time. The one that happens to run at the end is not that."""
    assert dumps.header
    if dumps.counts[dumps.header["name"]] > 200:
        # One pass runs a pipeline again and again. It is the last to have started only a few times.
        return [header for name, header in dumps.first_seen.items() if dumps.counts[name] < 20][-1]
    is_stuck = dumps.seconds[dumps.header["name"]] >= 0.5 * sum(dumps.seconds.values())
    return dumps.header if is_stuck else None


def find_pass(inquiry: Inquiry) -> Iterator[Inquiry]:
    dumps, source = _watch(inquiry, *_QUIET, "--mlir-print-ir-before-all"), inquiry.smallest.run.compile_input
    if (header := dumps.header) is None:
        return
    if inquiry.failure.kind == "timeout" and (header := _that_hangs(dumps)) is None:
        yield inquiry.finding(failing_pass=_slowest_by_its_timing(inquiry))
        return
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
    with scratch_folder() as scratch:
        if found := failing_dispatch(inquiry.smallest, inquiry.examining(), scratch):
            FoundDispatch(inquiry.run).write(found.text)
            yield inquiry.finding(dispatch=inquiry.run.folder / DISPATCH_FILE)

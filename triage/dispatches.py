"""The dispatches of a compilation: the one that fails alone, and the first whose outputs are wrong."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.examiner import Examiner
from triage.oracles.compiled import NO_DATA_TILING, reference_setup
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.constants import with_ones
from triage.programs.mlir.ir_dumps import Dispatch, dump_flags, dumped_in
from triage.programs.tensor_files import Array
from triage.samples.compare import compare
from triage.system.errors import BadInput
from triage.system.files import write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import thread_pool
from triage.toolchains import Toolchain
from triage.toolchains.compiler import SOURCES
from triage.trials.mlir_as_given import EXECUTABLE_MODE
from triage.trials.module_runner import Runner
from triage.trials.modules import module_call
from triage.trials.parameters import settle_parameters
from triage.trials.records import Run
from triage.trials.trial import Trial
from triage.verdicts import Match

DISPATCH_FILE = "dispatch.mlir"
_CONFIGURED = "executable-configurations"
_PHASES = {
    "executable-targets": "failed to run translation of source executable|TranslateTargetExecutableVariants",
    _CONFIGURED: "failed to run configuration of source executable|ConfigureTargetExecutableVariants",
}

_TRACE = "--iree-flow-trace-dispatch-tensors"
_HEADING = re.compile(r"=== (.+) (inputs|outputs) ===")
_TENSOR = re.compile(r"(?:\d+x)*\w+=")
_TRACE_UP_TO = 256 << 20


def phase_in_the_log(run: Run) -> str | None:
    """The phase of code generation that a failing compilation's own message or stack names."""
    log = run.log("iree-compile")
    text = log.read_text("utf-8", "replace") if run.stages["iree-compile"].failures and log.exists() else ""
    return next((phase for phase, words in _PHASES.items() if re.search(words, text)), None)


def alone(case: Case, compile_flags: Sequence[str], dispatch: Path) -> Case:
    return case.on_file(dispatch).with_options(backend=None, compile_flags=(*compile_flags, EXECUTABLE_MODE))


def failing_dispatch(trial: Trial, examiner: Examiner, scratch: Path, jobs: int = 1) -> Dispatch | None:
    """Find the dispatch that fails alone. One compilation dumps them all, and the log's suspects are tried first."""
    case, run = trial.case, trial.run
    source, toolchain = run.compile_input, trial.toolchain.variant("torch-mlir", None)
    if source is None or EXECUTABLE_MODE in run.compile_flags or examiner.failure is None:
        return None
    failure, examiner = run.failure or examiner.failure, replace(examiner, match=Match.LOWERED)
    whole = case.on_file(source).with_options(backend=None, compile_flags=(*run.compile_flags, *dump_flags(scratch)))
    phase = phase_in_the_log(run)
    fails_early = examiner.ask(whole, toolchain, phase=SOURCES if phase else _CONFIGURED).same or phase == _CONFIGURED
    mentioned = {int(number) for number in re.findall(r"dispatch_(\d+)", failure.excerpt)}

    def likelihood(dispatch: Dispatch) -> tuple[bool, bool]:
        return dispatch.number not in mentioned, failure.line not in dispatch.lines_of(source)

    def fails(dispatch: Dispatch) -> bool:
        # A dispatch that passes costs far less if its code need not be generated.
        flags = (*run.compile_flags, f"--compile-from={SOURCES}")
        early = case.on_file(dispatch.path).with_options(backend=None, compile_flags=flags)
        if fails_early and examiner.ask(early, toolchain, phase=_CONFIGURED).passes:
            return False
        return examiner.ask(alone(case, run.compile_flags, dispatch.path), toolchain).same

    waiting = iter(sorted(dumped_in(scratch), key=likelihood))
    with thread_pool(jobs) as pool:
        while batch := list(islice(waiting, jobs)):
            for dispatch, is_it in zip(batch, pool.map(fails, batch), strict=True):
                if is_it:
                    text = dispatch.path.read_text("utf-8")
                    (blank := Dispatch(scratch / "with-ones.mlir")).path.write_text(with_ones(text), "utf-8")
                    return blank if with_ones(text) != text and fails(blank) else dispatch
    return None


@dataclass
class FoundDispatch:
    """The dispatch that a reduction comes upon. It goes into the result folder as soon as it is known."""

    run: Run
    on_found: Callable[[str, Path], None] | None = None
    """Told the dispatch's name and its file. With None, nothing is written."""
    name: str | None = None

    @property
    def path(self) -> Path:
        return self.run.folder / DISPATCH_FILE

    def write(self, text: str) -> None:
        with OwnFiles(self.run.folder).writing(DISPATCH_FILE):
            write_text(self.path, text)

    def keep(self, dispatch: Dispatch, inputs: Sequence[Array] = (), remark: str = "") -> set[int]:
        """Note and write a dispatch. Returns the lines of its ops in the MLIR that the program was imported to."""
        self.name = dispatch.name + remark
        if self.on_found:
            self.write(dispatch.text)
            with OwnFiles(self.run.folder).writing("dispatch-input.[0-9]*"):
                tensors.store(self.run.folder, "dispatch-input", inputs)
            self.on_found(self.name, self.path)
        return dispatch.lines_of(self.run.mlir) if self.run.mlir else set()


class WrongDispatch(NamedTuple):
    dispatch: Dispatch
    inputs: list[Array]
    """As the trace prints them, to six digits."""
    remark: str
    """What goes after its name, if it is from a compilation with other flags."""


class _Traced(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]


def _trace(case: Case, toolchain: Toolchain, folder: Path, *more_flags: str) -> Path:
    """Run a case with its dispatches traced, and return the trace. It is empty if that does not compile."""
    case = case.with_options(compile_flags=(*case.options.compile_flags, _TRACE, *more_flags))
    trial = Examiner().trial_in(folder, case, toolchain, "iree-compile")
    with (path := folder / "trace.txt").open("wb") as stream:

        def keep(block: bytes) -> None:
            if stream.tell() < _TRACE_UP_TO:
                stream.write(block)

        if trial.run.failure is None:
            settle_parameters(trial)
            Runner(trial).listen_to(module_call(trial, case.inputs), keep)
    return path


def _calls(trace: Path) -> Iterator[_Traced]:
    call, side = _Traced("", [], []), None
    with trace.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if heading := _HEADING.match(line):
                call = _Traced(heading[1], [], []) if heading[2] == "inputs" else call
                side = getattr(call, heading[2])
            elif side is not None and _TENSOR.match(line):
                side.append(line.strip())
            elif side is call.outputs:
                yield call
                side = None


def _differ(ours: list[str], theirs: list[str]) -> bool:
    def differs(one: str, other: str) -> bool:
        mismatch = compare(tensors.load(Data(one)), tensors.load(Data(other))) if one != other else None
        return mismatch is not None and mismatch.is_gross

    return len(ours) != len(theirs) or any(map(differs, ours, theirs))


def _first_to_differ(ours: Path, theirs: Path) -> _Traced | None:
    with suppress(BadInput):
        for one, other in zip(_calls(ours), _calls(theirs), strict=False):
            if one.name != other.name or _differ(one.inputs, other.inputs):
                break
            if _differ(one.outputs, other.outputs):
                return one
    return None


def _untiled(case: Case) -> Case:
    name = NO_DATA_TILING.partition("=")[0]
    others = (flag for flag in case.options.compile_flags if flag.partition("=")[0] != name)
    return case.with_options(compile_flags=(*others, NO_DATA_TILING))


def first_wrong_dispatch(trial: Trial, scratch: Path) -> WrongDispatch | None:
    """Find the first dispatch that gives other outputs than the reference compilation's, for the same inputs.

    None if the two compilations form other dispatches, or if tracing hides the difference.

    Data tiling adds dispatches that depend on the target, so both are traced without it.
    """
    case, toolchain = trial.case, trial.toolchain
    reference, other = reference_setup(case, toolchain)
    theirs = _trace(_untiled(reference), other, scratch / "traced-reference")
    ours = _trace(_untiled(case), toolchain, scratch / "traced", *dump_flags(scratch / "untiled"))
    call = _first_to_differ(ours, theirs)
    named = (each for each in dumped_in(scratch / "untiled") if call and each.name == call.name.partition("::")[0])
    if call is None or (dispatch := next(named, None)) is None:
        return None
    assert trial.run.compile_input
    as_given = trial.compiler().dispatches(trial.run.compile_input, scratch / "as-given")
    is_as_given = any(each.text == dispatch.text for each in as_given)
    inputs = [tensors.load(Data(text)) for text in call.inputs]
    return WrongDispatch(dispatch, inputs, "" if is_as_given else f" (with {NO_DATA_TILING})")

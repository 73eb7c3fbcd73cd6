"""The first dispatch that gets the same inputs in two compilations, and gives other outputs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.examiner import Examiner
from triage.oracles.other_compilations import NO_DATA_TILING, reference_setup
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.dispatches import Dispatch, dump_flags, dumped_in
from triage.programs.tensor_files import Array
from triage.samples.compare import compare
from triage.system.errors import BadInput
from triage.toolchains import Toolchain
from triage.trials.module_calls import module_call
from triage.trials.module_runner import Runner
from triage.trials.parameters import settle_parameters
from triage.trials.trial import Trial

_TRACE = "--iree-flow-trace-dispatch-tensors"
_HEADING = re.compile(r"=== (.+) (inputs|outputs) ===")
_TENSOR = re.compile(r"(?:\d+x)*\w+=")
_TRACE_UP_TO = 256 << 20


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
    """Empty if the program does not compile with tracing."""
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
    """None if the two compilations form other dispatches, or if tracing hides the difference.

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

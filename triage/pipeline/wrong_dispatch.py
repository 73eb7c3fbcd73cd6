"""The first dispatch that gets the same inputs in two compilations, and gives other outputs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from triage import processes
from triage.errors import BadInput
from triage.pipeline.case import Case
from triage.pipeline.compare import compare
from triage.pipeline.dispatches import Dispatch, dump_flags, dumped_in
from triage.pipeline.execute import Shortcuts, limits_of
from triage.pipeline.job import Job
from triage.pipeline.other_compilations import reference_setup
from triage.pipeline.run_data import settle_parameters
from triage.pipeline.runner import run_stages
from triage.pipeline.stages.inference import module_command
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensors import Array
from triage.toolchains import Toolchain

_TRACE = "--iree-flow-trace-dispatch-tensors"
_HEADING = re.compile(r"=== (\S+) (inputs|outputs) ===")
_TENSOR = re.compile(r"(?:\d+x)*\w+=")
_TRACE_UP_TO = 256 << 20


class WrongDispatch(NamedTuple):
    dispatch: Dispatch
    inputs: list[Array]
    """As the trace prints them, to six digits."""


class _Call(NamedTuple):
    name: str
    inputs: list[str]
    outputs: list[str]


def _trace(case: Case, toolchain: Toolchain, folder: Path, *more_flags: str) -> Path:
    """Empty if the program does not compile with tracing."""
    case = case.with_options(compile_flags=(*case.options.compile_flags, _TRACE, *more_flags))
    run = run_stages(case, toolchain, folder, last="iree-compile")
    with (path := folder / "trace.txt").open("wb") as stream:

        def keep(block: bytes) -> None:
            if stream.tell() < _TRACE_UP_TO:
                stream.write(block)

        if run.failure is None:
            run.inputs, job = case.inputs, Job(case, toolchain, run, Shortcuts())
            settle_parameters(job)
            processes.run(module_command(job), keep, limits_of(case.options))
    return path


def _calls(trace: Path) -> Iterator[_Call]:
    call, side = _Call("", [], []), None
    with trace.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            if heading := _HEADING.match(line):
                call = _Call(heading[1], [], []) if heading[2] == "inputs" else call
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


def first_wrong_dispatch(case: Case, toolchain: Toolchain, scratch: Path) -> WrongDispatch | None:
    """None if the two compilations form other dispatches, or if tracing hides the difference."""
    ours = _trace(case, toolchain, scratch / "traced", *dump_flags(scratch / "dispatches"))
    theirs = _trace(*reference_setup(case, toolchain), scratch / "traced-reference")
    dispatches = {dispatch.name: dispatch for dispatch in dumped_in(scratch / "dispatches")}
    with suppress(BadInput):
        for one, other in zip(_calls(ours), _calls(theirs), strict=False):
            if one.name != other.name or _differ(one.inputs, other.inputs):
                break
            if _differ(one.outputs, other.outputs) and (dispatch := dispatches.get(one.name.partition("::")[0])):
                return WrongDispatch(dispatch, [tensors.load(Data(text)) for text in one.inputs])
    return None

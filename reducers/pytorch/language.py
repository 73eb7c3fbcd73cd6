"""A model's recorded torch calls, or the FX graph of its export, for the engine."""

import ast
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.programs.tensor_files import Array
from triage.programs.torch_calls import Call, Calls, short_source
from triage.reducers.language import DrawnOp, Language, Own, Size
from triage.reducers.pytorch import passes
from triage.system.files import scratch_folder
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.exports import case_of, recorded_calls
from triage.trials.trial import Trial

_MOST_SUSPECTS = 3
_MOST_CALLS = 600


class TorchLanguage(Language[Calls]):
    def __init__(self, case: Case, start: Calls, failure: Failure, suspects: Sequence[Sequence[Call]] = ()) -> None:
        self.case, self.start = case, start
        first = passes.one_of(suspects) if suspects else passes.the_failing_call(failure)
        self.passes = (first, passes.ONE_MODULE, passes.DROP_CALLS, passes.PLAIN_TENSORS, passes.SHRINK_DIMENSIONS)
        if failure.is_slow:
            self.passes = self.passes[:3]  # its sizes are what makes it slow

    def size(self, program: Calls) -> Size:
        elements = sum(math.prod(program.tensors[number].shape) for number in program.inputs)
        return Size(len(program.calls), len(program.script()), elements=elements)

    def content(self, program: Calls) -> str:
        return program.script()

    def write(self, program: Calls, folder: Path, readable: bool = False) -> Case:
        return case_of(program, self.case, folder)

    def own_values(self, program: Calls) -> Mapping[Hashable, Own]:
        """Find the user's integers. The script has their values if they are few, or else their ends."""
        own: dict[Hashable, Own] = {}
        for number in program.inputs:
            tensor = program.tensors[number]
            if (tensor.low, tensor.high) not in ((0, 1), (0, 0), (1, 1)):
                array = np.array(ast.literal_eval(tensor.literal) if tensor.literal else [tensor.low, tensor.high])
                own[number] = Own("data", array.shape, array.astype(tensor.dtype), is_constant=True)
        return own

    def with_values(self, program: Calls, arrays: Mapping[Hashable, Array]) -> Calls:
        tensors = dict(program.tensors)
        for number, old in program.tensors.items():
            if (array := arrays.get(number)) is not None:
                literal = old.literal and repr(array.tolist())
                tensors[number] = replace(old, low=int(array.min()), high=int(array.max()), literal=literal)
        return replace(program, tensors=tensors)

    def ops(self, program: Calls) -> list[str]:
        return [call.name for call in program.calls]

    def steps(self, program: Calls) -> list[DrawnOp]:
        inputs = [DrawnOp(f"{(t := program.tensors[n]).dtype} {list(t.shape)}", [n]) for n in program.inputs]
        return inputs + [DrawnOp(call.name, call.makes, call.reads) for call in program.calls]

    def details(self, program: Calls) -> dict[str, Any]:
        last = program.calls[-1]
        return {"module": last.module, "source": short_source(last.source)}


def open_pytorch(trial: Trial, failure: Failure) -> Iterator[TorchLanguage]:
    """The ways to replay the model, the most faithful first."""
    calls = recorded_calls(trial)
    yield TorchLanguage(trial.case, calls, failure)
    # `arange(x.shape[1])` was recorded with a number, so an exporter would fold away all that follows from it.
    yield TorchLanguage(trial.case, calls.only([call for call in calls.calls if call.reads]), failure)


def _with_parents(program: Calls, calls: Sequence[Call]) -> list[Call]:
    read = {number for call in calls for number in call.reads}
    return [call for call in program.calls if call in calls or read & set(call.makes)]


def _around(program: Calls, calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    """Each alone, and then with more and more of what feeds it."""
    groups: list[Sequence[Call]] = [[call] for call in calls[:_MOST_SUSPECTS]]
    for _ in range(3):
        yield from groups
        groups = [_with_parents(program, group) for group in groups]


def _distinct(program: Calls, calls: Sequence[Call]) -> list[Call]:
    def kind(call: Call) -> object:
        tensors = (program.tensors[number] for number in call.reads)
        return re.sub(r"\$\d+", "", call.code), tuple((each.shape, each.dtype) for each in tensors)

    return list({kind(call): call for call in reversed(calls)}.values())[::-1]


def _first_wrong(program: Calls, case: Case, toolchain: Toolchain) -> list[Call]:
    """One export that gives the result of every call tells which is the first to be wrong."""
    whole = replace(program.only(program.calls[:_MOST_CALLS]), returns_all=True)
    with scratch_folder() as folder, activity("looking for the first wrong op"):
        probe = case_of(whole, case, folder)
        seen = Examiner().trial_in(folder / "run", probe, toolchain).run.failure
    found = re.search(r"result\[(\d+)\]", seen.message) if seen and seen.is_wrong_numbers else None
    return [call for call in whole.calls if found and whole.results[int(found[1])] in call.makes]


def open_graph(trial: Trial, failure: Failure, ops: Sequence[str] = ()) -> TorchLanguage:
    """Open an export's graph for a reduction. `ops` are known to take part in the failure."""
    program = recorded_calls(trial, of_the_graph=True)
    if failure.is_wrong_numbers:
        suspects = _first_wrong(program, trial.case, trial.toolchain)
    else:
        named = [call for op in (failure.op, *ops) for call in program.calls if call.name == op]
        hidden = [call for call in program.calls if any(program.tensors[n].held == "hidden buffer" for n in call.reads)]
        suspects = _distinct(program, named or hidden)
    return TorchLanguage(trial.case, program, replace(failure, op=None), list(_around(program, suspects)))

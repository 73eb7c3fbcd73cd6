"""Recorded torch calls for the engine."""

import ast
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from triage.case import Case
from triage.failures import Failure
from triage.programs.tensor_files import Array
from triage.programs.torch_calls import Call, Calls, short_source
from triage.reducers.language import Language, Own, Size, Step
from triage.reducers.pytorch import cut, shapes
from triage.trials.torch_calls import case_of, recorded_calls
from triage.trials.trial import Trial


class TorchLanguage(Language[Calls]):
    def __init__(self, case: Case, start: Calls, failure: Failure, suspects: Sequence[Sequence[Call]] = ()) -> None:
        self.case, self.start = case, start
        first = cut.one_of(suspects) if suspects else cut.the_failing_call(failure)
        self.passes = (first, cut.ONE_MODULE, cut.DROP_CALLS, shapes.PLAIN_TENSORS, shapes.SHRINK_DIMENSIONS)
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
        """Floats are made up already. Of integers, the script has the values if they are few, or else their ends."""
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

    def steps(self, program: Calls) -> list[Step]:
        inputs = [Step(f"{(t := program.tensors[n]).dtype} {list(t.shape)}", [n]) for n in program.inputs]
        return inputs + [Step(call.name, call.makes, call.reads) for call in program.calls]

    def details(self, program: Calls) -> dict[str, Any]:
        last = program.calls[-1]
        return {"module": last.module, "source": short_source(last.source)}


def open_pytorch(trial: Trial, failure: Failure) -> Iterator[TorchLanguage]:
    """The ways to replay the model, the most faithful first."""
    calls = recorded_calls(trial)
    yield TorchLanguage(trial.case, calls, failure)
    # `arange(x.shape[1])` was recorded with a number, so an exporter would fold away all that follows from it.
    yield TorchLanguage(trial.case, calls.only([call for call in calls.calls if call.reads]), failure)

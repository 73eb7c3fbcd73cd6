"""Recorded torch calls for the engine."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from triage.failures import Failure
from triage.pipeline import Case, Run
from triage.pipeline.torch_calls import case_of, recorded_calls
from triage.programs.torch_calls import Calls, short_source
from triage.reducers.language import Language, Size, Step
from triage.reducers.pytorch import cut, shapes
from triage.toolchains import Toolchain


class TorchLanguage(Language[Calls]):
    def __init__(self, case: Case, start: Calls, failure: Failure) -> None:
        self.case, self.start = case, start
        self.passes = (cut.the_failing_call(failure), cut.ONE_MODULE, cut.DROP_CALLS, shapes.SHRINK_DIMENSIONS)

    def size(self, program: Calls) -> Size:
        elements = sum(math.prod(program.tensors[number].shape) for number in program.inputs)
        return Size(len(program.calls), len(program.script()), elements=elements)

    def content(self, program: Calls) -> str:
        return program.script()

    def write(self, program: Calls, folder: Path, readable: bool = False) -> Case:
        return case_of(program, self.case, folder)

    def ops(self, program: Calls) -> list[str]:
        return [call.name for call in program.calls]

    def steps(self, program: Calls) -> list[Step]:
        inputs = [Step(f"{(t := program.tensors[n]).dtype} {list(t.shape)}", [n]) for n in program.inputs]
        return inputs + [Step(call.name, call.makes, call.reads) for call in program.calls]

    def details(self, program: Calls) -> dict[str, Any]:
        last = program.calls[-1]
        return {"module": last.module, "source": short_source(last.source)}


def open_pytorch(case: Case, toolchain: Toolchain, run: Run, failure: Failure) -> Iterator[TorchLanguage]:
    """The ways to replay the model, the most faithful first."""
    calls = recorded_calls(case, toolchain, run)
    yield TorchLanguage(case, calls, failure)
    # `arange(x.shape[1])` was recorded with a number, so an exporter would fold away all that follows from it.
    yield TorchLanguage(case, calls.only([call for call in calls.calls if call.reads]), failure)

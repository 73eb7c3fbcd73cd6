"""Cut a slow op out of an ONNX model. It keeps its sizes, which are what makes it slow, and needs no data."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triage.case import Case
from triage.programs.onnx import files as onnx_files
from triage.reducers.engine import all_at_once, followed_by
from triage.reducers.language import Own
from triage.reducers.onnx import cut, own_values, tidy, weights
from triage.reducers.onnx.language import OnnxLanguage
from triage.reducers.onnx.program import OnnxProgram
from triage.reducers.reasons.contrast import Variations


class SlowOnnxLanguage(OnnxLanguage):
    """Each test is a timing, so there are few passes. A constant operand may be part of the cause."""

    first_cuts = (followed_by(cut.AROUND_THE_FAILING_OP, weights.WEIGHTS_TO_INPUTS),)
    passes = (
        cut.AROUND_THE_FAILING_OP,
        cut.WITH_ITS_USERS,
        cut.DROP_NODES,
        all_at_once(weights.WEIGHTS_TO_INPUTS),
        tidy.TIDY,
    )

    def write(self, program: OnnxProgram, folder: Path, readable: bool = False) -> Case:
        onnx_files.save(program.model, folder / "repro.onnx")
        shapes = tuple(array.shape for array in program.inputs.values())
        return self.case.with_options(input_shapes=shapes).on_file(folder / "repro.onnx").without_search()

    def own_values(self, program: OnnxProgram) -> Mapping[Hashable, Own]:
        return own_values.own_values(replace(program, feeds=None))

    def variations(self, program: OnnxProgram) -> Sequence[Variations[OnnxProgram]]:
        return ()

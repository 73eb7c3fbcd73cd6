"""ONNX for the engine, in two special cases.

A slow op keeps its sizes, which are what makes it slow, and needs no data. Imported MLIR has a reference after all, so
wrong numbers in it are reduced as the model that it stands for.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles import reference
from triage.programs.onnx import files as onnx_files
from triage.reducers.engine import all_at_once, followed_by
from triage.reducers.language import Own, Size
from triage.reducers.onnx import cut, tidy, weights
from triage.reducers.onnx.language import OnnxLanguage
from triage.reducers.onnx.program import OnnxProgram
from triage.reducers.reasons.contrast import Variations
from triage.toolchains import Toolchain
from triage.trials.records import Run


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
        return weights.own_values(replace(program, feeds=None))

    def variations(self, program: OnnxProgram) -> Sequence[Variations[OnnxProgram]]:
        return ()


class ImportedOnnx(OnnxLanguage):
    """Searches on ONNX, and publishes MLIR, which is what the user gave."""

    def __init__(self, model: ModelProto, case: Case, toolchain: Toolchain, failure: Failure, scratch: Path) -> None:
        self.given = case.path
        onnx_files.save(model, scratch / "imported.onnx")
        as_onnx = case.on_file(scratch / "imported.onnx", case.inputs).with_options(function=None)
        super().__init__(as_onnx, toolchain, failure, scratch)

    def write(self, program: OnnxProgram, folder: Path, readable: bool = False) -> Case:
        written = super().write(program, folder)
        if not readable:
            return written
        run = Examiner().trial_in(self.scratch / "import", written, self.toolchain, "onnx-import").run
        assert run.mlir
        expected, _ = reference.outputs_of(written.path, written.inputs, folder, written.options)
        case = written.on_file(folder / "repro.mlir", written.inputs, expected)
        self.write_as_mlir(case, run.mlir)
        return case

    def original_size(self) -> Size:
        return replace(super().original_size(), bytes=self.given.stat().st_size)

    def other_forms(self, program: OnnxProgram, case: Case, run: Run) -> list[Path]:
        return [case.path.with_suffix(".onnx")] if case.is_mlir else []

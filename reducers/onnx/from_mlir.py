"""Imported ONNX has a reference after all, so wrong numbers in it are reduced as the model it stands for."""

from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles import reference
from triage.programs.onnx import files as onnx_files
from triage.reducers.language import Size
from triage.reducers.onnx.language import OnnxLanguage
from triage.reducers.onnx.program import OnnxProgram
from triage.toolchains import Toolchain
from triage.trials.records import Run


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

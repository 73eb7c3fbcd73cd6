"""Variants of imported ONNX. The MLIR becomes a model again, which has schemas and a checker, and is imported anew."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from triage.case import Case
from triage.examiner import Examiner
from triage.programs.mlir.to_onnx import to_onnx
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import dims_of, why_invalid
from triage.reducers.mlir.program import MlirProgram
from triage.reducers.mlir.tidy import write_tidied
from triage.reducers.onnx.language import VARIATIONS
from triage.reducers.onnx.program import OnnxProgram
from triage.reducers.onnx.refit import refitted
from triage.reducers.reasons.contrast import Variation, Variations
from triage.reducers.reasons.onnx_shapes import with_result_types
from triage.system.files import new_folder
from triage.toolchains import Toolchain
from triage.trials.mlir_tool import MlirTool


def as_onnx(program: MlirProgram) -> OnnxProgram | None:
    functions = program.functions
    model = to_onnx(functions[0], program.module.resources, with_weights=True) if len(functions) == 1 else None
    return model and OnnxProgram(model, replace(program.hints, place=None))


def _with_true_ranks(program: OnnxProgram) -> OnnxProgram | None:
    """Infer the ranks again that the importer made 0, as it does where it does not know one."""
    model = program.copy()
    for value in (value for value in (*model.graph.value_info, *model.graph.output) if dims_of(value) == ()):
        value.type.tensor_type.ClearField("shape")
    blank = program.with_model(model)
    found = with_result_types(blank) or refitted(blank, blank.copy())
    return found if found and found.model != program.model and not why_invalid(found.model) else None


@dataclass(frozen=True)
class ThroughOnnx:
    case: Case
    toolchain: Toolchain
    tool: MlirTool
    scratch: Path

    def _edit(self, program: MlirProgram, change: Variation[OnnxProgram]) -> MlirProgram | None:
        if (model := as_onnx(program)) is None or (changed := change.edit(model)) is None:
            return None
        folder = new_folder(self.scratch)
        onnx_files.save(changed.model, folder / "variant.onnx")
        case = replace(self.case.on_file(folder / "variant.onnx"), test=None)
        run = Examiner().trial_in(folder, case, self.toolchain, "onnx-import").run
        if run.failure or not run.mlir or not write_tidied(run.mlir, folder / "tidy.mlir", self.tool):
            return None
        found = self.tool.read(folder / "tidy.mlir", folder)
        return found and MlirProgram(found[0], replace(program.hints, place=None))

    def _lifted(self, change: Variation[OnnxProgram]) -> Variation[MlirProgram]:
        return Variation(
            change.kind,
            change.subject,
            change.before,
            change.after,
            partial(self._edit, change=change),
            simplifies=change.simplifies,
            nearer=list(map(self._lifted, change.nearer)),
        )

    def _changes(self, variation: Variations[OnnxProgram], program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
        model = as_onnx(program)
        return map(self._lifted, variation(model) if model else ())

    def true_ranks(self, program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
        change = Variation(
            "unknown-shape", None, "when its result has no shape", "once that shape is declared", _with_true_ranks
        )
        yield self._lifted(change)

    @property
    def variations(self) -> list[Variations[MlirProgram]]:
        return [partial(self._changes, variation) for variation in VARIATIONS]

"""The importer's MLIR for a small ONNX model, made fit for an issue."""

from pathlib import Path

from triage.programs.mlir import files as mlir_files
from triage.reducers.mlir import attributes, constants, cut
from triage.reducers.mlir.program import MlirProgram
from triage.system.files import scratch_folder
from triage.trials.mlir_tool import MlirTool

_UP_TO = 1 << 20
_ABOUT_THE_FILE = ("producer_name", "producer_version", "ir_version")


def write_tidied(imported: Path, target: Path, tool: MlirTool) -> bool:
    """Write it with small constants in place, and without what nothing reads. False if that cannot be done."""
    if imported.stat().st_size > _UP_TO:
        return False
    with scratch_folder() as scratch:
        if (found := tool.read(imported, scratch)) is None:
            return False
        program = MlirProgram(found[0])
        unused = set(cut.DROP_UNUSED.sites(program))
        for step, sites in (
            (cut.DROP_UNUSED, [op.id for op in found[0].root.walk() if op.is_constant and op.id in unused]),
            (constants.INLINE_RESOURCES, constants.INLINE_RESOURCES.sites(program)),
            (attributes.DROP_ATTRIBUTES, [("func.func", f"torch.onnx_meta.{key}") for key in _ABOUT_THE_FILE]),
        ):
            program = step.edit(program, sites) or program
        if (text := tool.custom_text(program.module)) is not None:
            mlir_files.write(text, program.module.resources, target)
    return text is not None

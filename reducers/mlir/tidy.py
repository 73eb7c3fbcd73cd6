"""Make a program fit for an issue: drop attributes, shorten names, and tidy what the importer wrote."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Op
from triage.reducers.engine import Pass
from triage.reducers.mlir import constants, cut
from triage.reducers.mlir.program import MlirProgram
from triage.system.files import scratch_folder
from triage.trials.mlir_tool import MlirTool

_UP_TO = 1 << 20
_ABOUT_THE_FILE = ("producer_name", "producer_version", "ir_version")

# Without its opset every ONNX op fails to legalize, and the rest make an op what it is.
_NEEDED = ("torch.onnx_meta.opset_version", "torch.onnx.value", "sym_name", "function_type", "name")
_OPTIONAL_PROPERTIES = ("arg_attrs", "res_attrs")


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
            (DROP_ATTRIBUTES, [("func.func", f"torch.onnx_meta.{key}") for key in _ABOUT_THE_FILE]),
        ):
            program = step.edit(program, sites) or program
        if (text := tool.custom_text(program.module)) is not None:
            mlir_files.write(text, program.module.resources, target)
    return text is not None


def attribute_names(program: MlirProgram) -> list[tuple[str, str]]:
    found = []
    for op in program.module.root.walk():
        keys = [key for key, _ in op.attributes if not key.startswith(_NEEDED)]
        found += [(op.label, key) for key in keys + [key for key in _OPTIONAL_PROPERTIES if op.get(key)]]
    return list(dict.fromkeys(found))


def drop_attributes(program: MlirProgram, sites: Sequence[tuple[str, str]]) -> MlirProgram | None:
    def change(op: Op) -> list[Op]:
        for key in [key for label, key in sites if label == op.label]:
            op = op.with_(key, None)
        return [op]

    module = program.module.rewritten(change)
    module = replace(module, root=change(module.root)[0])
    return program.with_module(module) if module != program.module else None


def _rename(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    (function,) = program.entry_points
    module = program.module.rewritten(lambda op: [op.with_("sym_name", '"f"') if op.id == function.id else op])
    module = replace(
        module, root=module.root.with_("sym_name", None) if module.root.name == "builtin.module" else module.root
    )
    return replace(program, module=module, function="f" if program.function == function.symbol else program.function)


DROP_ATTRIBUTES = Pass("drop attributes", attribute_names, drop_attributes, changes_meaning=True)
SHORT_NAMES: Pass[MlirProgram] = Pass("short names", lambda program: [0] * (len(program.entry_points) == 1), _rename)

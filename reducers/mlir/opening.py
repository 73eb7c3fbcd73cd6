"""Choose how to edit an MLIR case."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from triage.errors import BadInput, ToolMissing
from triage.failures import Failure
from triage.pipeline import Case, Shortcuts, run_stages
from triage.pipeline.mlir_tool import MlirTool, entry_function, iree_opt
from triage.pipeline.stages.inference import reference_setup
from triage.programs import mlir_cuts, mlir_files, tensors
from triage.programs.data import Data
from triage.programs.mlir import Op
from triage.programs.mlir_files import BYTECODE, head_of
from triage.reducers.feeds import Feeds
from triage.reducers.language import Hints, Language
from triage.reducers.lines import LinesLanguage
from triage.reducers.mlir.language import MlirLanguage
from triage.reducers.mlir.program import Program
from triage.toolchains import Toolchain


def _inner_values(
    program: Program, function: Op, case: Case, toolchain: Toolchain, scratch: Path
) -> dict[Hashable, Data]:
    """What each tensor really is, from one run of the reference compilation that returns them all."""
    values = [value for op in function.blocks[0].ops for value in op.results if mlir_cuts.is_tensor(value)]
    module = mlir_cuts.with_function(
        program.module, mlir_cuts.with_signature(function, function.blocks[0].args, values)
    )
    mlir_files.write(mlir_files.generic_text(module), module.resources, scratch / "every-value.mlir")
    probe, other = reference_setup(case.on_file(scratch / "every-value.mlir", case.inputs), toolchain)
    probe = probe.with_options(function=function.symbol)
    run = run_stages(probe, other, scratch / "every-value", shortcuts=Shortcuts(warm=True))
    return dict(zip((value.id for value in values), tensors.stored(run.folder / "data", "actual"), strict=False))


def _is_array(data: Data) -> bool:
    try:
        tensors.load(data)
    except BadInput:
        return False
    return True


def open_mlir(case: Case, toolchain: Toolchain, failure: Failure, scratch: Path) -> Iterator[Language[Any]]:
    """The ways to edit the case, the best first."""
    tool, found = MlirTool.of(case, toolchain), None
    if failure.kind != "parse-error" and not (found := tool.read(case.path, scratch)) and case.has_own_command:
        # The user's `opt` may fail on the program whatever it is asked.
        with suppress(ToolMissing):
            tool = MlirTool(iree_opt(toolchain.iree))
            found = tool.read(case.path, scratch)
    if found:
        module, verifies = found
        at_line = [op for op in module.root.walk() if op.line == failure.line and op.counts and failure.line]
        program = Program(module, Hints(failure.op, at_line[0].id if at_line else None, failure.hides_its_cause))
        function = entry_function(module, case.options.function)
        runs = failure.stage == "inference" and not case.has_own_command
        recomputed = case.options.compares_compilations
        if runs and function and len(case.inputs) == len(function.blocks[0].args) and all(map(_is_array, case.inputs)):
            values: dict[Hashable, Data] = dict(
                zip((arg.id for arg in function.blocks[0].args), case.inputs, strict=True)
            )
            values |= _inner_values(program, function, case, toolchain, scratch) if recomputed else {}
            program = replace(program, feeds=Feeds(values), function=case.options.function or function.symbol)
            if failure.kind == "numerics" and not recomputed:
                from triage.programs.mlir_to_onnx import to_onnx
                from triage.reducers.onnx.from_mlir import ImportedOnnx

                if (model := to_onnx(function, module.resources, with_weights=True)) is not None:
                    yield ImportedOnnx(model, case, toolchain, failure, scratch)
        fixed_outputs = runs and (program.feeds is None or (failure.kind == "numerics" and not recomputed))
        yield MlirLanguage(
            case,
            program,
            tool=tool,
            toolchain=toolchain,
            scratch=scratch,
            verified=verifies,
            fixed_outputs=fixed_outputs,
        )
    if not head_of(case.path).startswith(BYTECODE):
        yield LinesLanguage(case)

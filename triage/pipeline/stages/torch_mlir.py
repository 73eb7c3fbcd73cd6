"""The torch-mlir stage: down to linalg with torch-mlir's own tool, if the user named one."""

from triage.case import Case
from triage.programs.mlir.files import is_imported_onnx
from triage.toolchains import ToolchainSpec, flags
from triage.toolchains.compiler import Compiler
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("compile_input",)


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return spec.torch_mlir is not None


def depends(case: Case) -> Depends:
    return Depends(projects=("torch-mlir",))


def writes(case: Case) -> tuple[str, ...]:
    return ("model.linalg.mlir",)


def perform(trial: Trial) -> StageRecord:
    run, tools = trial.run, trial.toolchain.tools("torch-mlir")
    assert run.mlir
    run.compile_input = run.folder / "model.linalg.mlir"
    pipeline = flags.torch_mlir_pipeline(tools, from_onnx=is_imported_onnx(run.mlir))
    compiler = Compiler(tools, [pipeline], trial.limits, run.folder)
    command = compiler.command(trial.local(run.mlir), target=run.compile_input.name, public=trial.shortcuts.public)
    return trial.execute("torch-mlir", "torch-mlir-opt", command, tools)

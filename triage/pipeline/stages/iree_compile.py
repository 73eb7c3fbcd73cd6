"""The iree-compile stage."""

from triage.case import Case
from triage.programs.mlir.ir_dumps import DUMPED
from triage.toolchains import ToolchainSpec
from triage.trials.modules import compile_module, has_f64_data
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("compile_input", "compile_flags", "module_bytes")


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return True


def depends(case: Case) -> Depends:
    options = case.options
    settings = (options.backend, options.target, has_f64_data(case), options.max_slowdown is None)
    return Depends(projects=("iree",), settings=settings, words=options.compile_flags)


def writes(case: Case) -> tuple[str, ...]:
    return ("model.vmfb", f"{DUMPED}/*")


def perform(trial: Trial) -> StageRecord:
    return compile_module(trial)

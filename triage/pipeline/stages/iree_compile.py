"""The iree-compile stage."""

from triage.case import Case
from triage.programs.mlir.ir_dumps import DUMPED
from triage.toolchains import ToolchainSpec
from triage.trials.footprint import STATISTICS
from triage.trials.modules import compile_module, has_f64_data
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("compile_input", "compile_flags", "module_bytes", "weight_bytes", "peak_bytes")


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return True


def depends(case: Case) -> Depends:
    options = case.options
    budgets = (options.max_slowdown is None, options.max_module_size, options.max_peak_memory)
    settings = (options.backend, options.target, options.is_over_ssh and options.on, has_f64_data(case), budgets)
    return Depends(projects=("iree",), settings=settings, words=options.compile_flags)


def writes(case: Case) -> tuple[str, ...]:
    return ("model.vmfb", STATISTICS, f"{DUMPED}/*")


def perform(trial: Trial) -> StageRecord:
    return compile_module(trial)

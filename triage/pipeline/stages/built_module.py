"""Stands for the stages that build a module, where the user has given one."""

import shutil

from triage.case import Case
from triage.system.files import shown
from triage.toolchains import ToolchainSpec
from triage.trials.places import chosen_flags
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("compile_input", "compile_flags", "module_bytes")


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.options.module is not None


def depends(case: Case) -> Depends:
    options = case.options
    settings = (options.backend, options.target, options.on)
    return Depends(("iree",), settings, list(filter(None, [options.module])), options.compile_flags)


def writes(case: Case) -> tuple[str, ...]:
    return ("model.vmfb",)


def perform(trial: Trial) -> StageRecord:
    """Put the module into the run's folder. The flags only say on which device, and where, it is to run."""
    run, module = trial.run, trial.case.options.module
    assert module
    shutil.copyfile(module, run.folder / "model.vmfb")
    run.compile_input, run.module_bytes = run.mlir, module.stat().st_size
    run.compile_flags = tuple(chosen_flags(trial.case.options, trial.toolchain.iree))
    return StageRecord(notes=(f"The module is {shown(module)}, as it was built.",))

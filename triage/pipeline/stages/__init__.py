"""What each stage runs: a module for each row of `triage.stages`, for the user's own command, and for their module."""

from importlib import import_module
from typing import Protocol, cast

from triage.case import Case
from triage.stages import STAGES
from triage.toolchains import ToolchainSpec
from triage.trials.own_command import stage_of
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial


class StageModule(Protocol):
    GIVES: tuple[str, ...]
    """The fields of the run that `perform` sets. A reused stage takes them from the earlier run."""

    def applies(self, case: Case, spec: ToolchainSpec) -> bool: ...

    def depends(self, case: Case) -> Depends: ...

    def writes(self, case: Case) -> tuple[str, ...]:
        """List patterns for the stage's files in the run's folder, apart from its log."""

    def perform(self, trial: Trial) -> StageRecord: ...


def _module(name: str) -> StageModule:
    return cast(StageModule, import_module(f"{__name__}.{name.replace('-', '_')}"))


def stages_of(case: Case, spec: ToolchainSpec, last: str) -> list[tuple[str, StageModule]]:
    """The stages that a case goes through, in order. The user's command stands for the stage of its tool."""
    if case.test and case.has_own_command:
        return [(stage_of(case.test), _module("user-command"))]
    if case.options.module:
        built = [("iree-compile", _module("built-module")), ("inference", _module("inference"))]
        return [("model-run", _module("model-run"))] * case.is_pytorch + built
    stages = ((name, _module(name)) for name in STAGES[: STAGES.index(last) + 1])
    return [(name, stage) for name, stage in stages if stage.applies(case, spec)]

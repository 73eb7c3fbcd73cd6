"""The stages, their runner, and the examiner that judges a run."""

from triage.pipeline.case import Case, Export, Options, UserTest
from triage.pipeline.examiner import Budget, Examiner
from triage.pipeline.execute import Shortcuts
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.runner import Kept, run_stages
from triage.pipeline.verdicts import Match, Outcome, Verdict
from triage.processes import OverBudget

__all__ = [
    "Budget", "Case", "Examiner", "Export", "Kept", "Match", "Options", "Outcome", "OverBudget", "Run", "Shortcuts",
    "StageRecord", "UserTest", "Verdict", "run_stages",
]  # fmt: skip

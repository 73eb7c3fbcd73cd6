"""The stage runner, the five stages, and the verdict."""

from triage.pipeline.case import Case, Export, Options, UserTest
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.runner import Shortcuts, run_stages
from triage.pipeline.verdicts import Outcome, Verdict, verdict

__all__ = [
    "Case", "Export", "Options", "Outcome", "Run", "Shortcuts", "StageRecord", "UserTest", "Verdict",
    "run_stages", "verdict",
]  # fmt: skip

"""The stages and their runner."""

from triage.pipeline.execute import Shortcuts
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.runner import Reuse, run_stages

__all__ = ["Reuse", "Run", "Shortcuts", "StageRecord", "run_stages"]

"""What an experiment is given, and what it hands on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage.diagnosis.findings import Diagnosis
from triage.examiner import Examiner
from triage.failures import Failure
from triage.trials.trial import Trial
from triage.verdicts import Match


@dataclass(frozen=True)
class Inquiry(Trial):
    """The trial in which the whole model failed, with what is known of that failure so far."""

    last: str
    """The stage that the user wanted to reach."""
    failure: Failure
    """With what the experiments so far have added."""
    found: Diagnosis
    examiner: Examiner
    repro: Trial | None = None
    checkouts: Sequence[Path] = ()

    @property
    def smallest(self) -> Trial:
        return self.repro or self

    def examining(self, match: Match = Match.SIGNATURE) -> Examiner:
        """An examiner of the failure as the smallest case shows it."""
        seen = self.smallest.run.failure or self.failure
        return replace(
            self.examiner, failure=seen.also_seen_as(self.failure.details.get("other_signatures", ())), match=match
        )

    def finding(self, **findings: Any) -> "Inquiry":
        return replace(self, found=replace(self.found, **findings))

    def blaming(self, owner: str, why: str, *, verified: bool, **changes: Any) -> "Inquiry":
        return replace(self, failure=replace(self.failure, **changes).blamed_on(owner, why, verified=verified))

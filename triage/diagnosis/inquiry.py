"""What an experiment is given, and what it hands on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage.case import Case
from triage.diagnosis.findings import Diagnosis
from triage.examiner import Examiner
from triage.failures import Failure
from triage.pipeline import Run
from triage.toolchains import Toolchain
from triage.verdicts import Match


@dataclass(frozen=True)
class Inquiry:
    case: Case
    run: Run
    """The run in which the whole model failed."""
    toolchain: Toolchain
    last: str
    """The stage that the user wanted to reach."""
    failure: Failure
    """With what the experiments so far have added."""
    found: Diagnosis
    examiner: Examiner
    repro: tuple[Case, Run] | None = None
    checkouts: Sequence[Path] = ()

    @property
    def smallest(self) -> tuple[Case, Run]:
        return self.repro or (self.case, self.run)

    def examining(self, match: Match = Match.SIGNATURE) -> Examiner:
        """An examiner of the failure as the smallest case shows it."""
        seen = self.smallest[1].failure or self.failure
        return replace(
            self.examiner, failure=seen.also_seen_as(self.failure.details.get("other_signatures", ())), match=match
        )

    def finding(self, **findings: Any) -> "Inquiry":
        return replace(self, found=replace(self.found, **findings))

    def blaming(self, owner: str, why: str, *, verified: bool, **changes: Any) -> "Inquiry":
        return replace(self, failure=replace(self.failure, **changes).blamed_on(owner, why, verified=verified))

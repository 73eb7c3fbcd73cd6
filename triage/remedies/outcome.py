"""Where a search for remedies has got to, and the failures that it met on the way."""

from dataclasses import dataclass

from triage.failures import Failure
from triage.remedies.bench import Attempt
from triage.remedies.remedy import Remedy
from triage.stages import STAGES


def stages_passed(failure: Failure) -> int:
    return STAGES.index(failure.stage or STAGES[0])


@dataclass(frozen=True)
class Obstacle:
    """A failure on the way, and the change that got past it."""

    attempt: Attempt
    failure: Failure
    change: Remedy
    cures_the_repro: bool = False
    is_settled: bool = True
    """The change was seen to cure it, in the repro or the model. If not, it may only have traded it for another."""
    is_one_of_many: bool = False
    """The change was made together with others, and it is not known yet which failure is its own."""


@dataclass(frozen=True)
class SearchOutcome:
    met: tuple[Obstacle, ...]
    attempt: Attempt
    remaining: Failure | None

    @classmethod
    def all_at_once(cls, start: Attempt, attempt: Attempt) -> "SearchOutcome":
        """Make the outcome of changes that were made together, after the unchanged model's failure."""
        assert start.failure
        met = (Obstacle(start, start.failure, change, is_one_of_many=True) for change in attempt.changes)
        return cls(tuple(met), attempt, attempt.failure)

    @property
    def is_sorted(self) -> bool:
        """Whether each change is listed with the failure that it gets past."""
        return not any(met.is_one_of_many for met in self.met)

    @property
    def distance(self) -> tuple[int, int]:
        stage = stages_passed(self.remaining) if self.remaining else len(STAGES)
        return stage, sum(met.is_settled for met in self.met)

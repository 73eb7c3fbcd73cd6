"""The loop of `triage fix`: run, explain, try the remedies, and run again."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.remedies.bench import Attempt, Bench
from triage.remedies.controls import why_no_cure
from triage.remedies.on_repro import a_far_faster_one, on_the_repro
from triage.remedies.remedy import Lossy, NothingToChange, Rejected, Remedy, Situation
from triage.remedies.table import changes_for, replacements_for
from triage.stages import STAGES
from triage.system.files import Journal, digest
from triage.system.processes import OverBudget
from triage.system.progress import activity

_MOST_CHANGES = 16
_CHEAP_SECONDS = 5.0
"""A model that runs within this is worth trying another way, even past a change that has done its part."""


@dataclass(frozen=True)
class Obstacle:
    """A failure on the way, and the change that got past it."""

    attempt: Attempt
    failure: Failure
    change: Remedy
    cures_the_repro: bool
    is_settled: bool
    """The change was seen to cure it, in the repro or the model. If not, it may only have traded it for another."""


@dataclass(frozen=True)
class Route:
    met: tuple[Obstacle, ...]
    attempt: Attempt
    remaining: Failure | None

    @property
    def distance(self) -> tuple[int, int]:
        stage = STAGES.index(self.remaining.stage or STAGES[0]) if self.remaining else len(STAGES)
        return stage, sum(met.is_settled for met in self.met)


def _count(attempt: Attempt) -> int:
    return len(attempt.compared.samples) if attempt.compared else 0


def _without(needless: Remedy, met: tuple[Obstacle, ...]) -> tuple[Obstacle, ...]:
    """A failure stays on the list when its change is taken back, unless the next step lists it again."""
    repeated = [a for a, b in pairwise(met) if a.change is needless and a.failure.cause == b.failure.cause]
    return tuple(each for each in met if not any(each is other for other in repeated))


def _has_moved_on(before: Failure, after: Failure | None) -> bool:
    """Whether the model now fails in a later stage, or has left the front end behind."""
    if after is None or STAGES.index(after.stage or STAGES[0]) > STAGES.index(before.stage or STAGES[0]):
        return True
    return after.stage == before.stage and before.hides_its_cause and after.kind in ("codegen-error", "resource-limit")


@dataclass
class RemedySearch:
    bench: Bench
    explain: Callable[[Attempt], tuple[Failure, Case | None]]
    """An attempt's failure with its op and reason, and a small case that has it."""
    may_use: Callable[[Remedy], bool]
    """A change that may not be used is offered, if nothing else helps."""
    tell: Callable[[Failure, Remedy | None], None]
    """Called when a failure is explained, and again when a change gets past it."""
    journal: Journal
    """The changes that led nowhere, which a resumed search passes over."""
    identity: str
    """Of the unchanged model, its options and its tools."""
    offers: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    ran_out_of_time: bool = False

    def __post_init__(self) -> None:
        self._dead_ends: set[object] = set()
        self._best: Route | None = None

    def _promising(self, situation: Situation, done: Attempt) -> Iterator[tuple[Remedy, bool]]:
        """Each change that is worth a run of the whole model, and whether the repro passes with it.

        Those with which the repro only fails in another way come last, and so do those that are only offered.
        """
        doubtful, forbidden, cured = [], [], set[str]()
        for change in changes_for(situation, to_fix=True):
            if change in done.changes:
                continue
            if not self.may_use(change):
                forbidden.append(change)
                continue
            verdict = on_the_repro(change, situation)
            if verdict is None or verdict.passes:
                rivals = list(replacements_for(situation)) if verdict else []
                if change.text not in cured and (faster := a_far_faster_one(change, rivals, situation)):
                    yield faster, True
                yield change, verdict is not None
            elif not verdict.same and change.text not in cured:
                doubtful.append(change)
            cured.add(change.text)
        yield from ((change, False) for change in doubtful)
        for change in forbidden:
            if (verdict := on_the_repro(change, situation)) and verdict.passes:
                self.offers.append(
                    f"With {change.text}, the repro of {situation.failure.op or situation.failure.kind} passes."
                )
                break

    def _attempt_past(
        self, situation: Situation, done: Attempt, change: Remedy, cures_the_repro: bool
    ) -> Attempt | None:
        """The attempt with one more change, if that gets the model past the failure."""
        key = digest(self.identity, [each.name for each in (*done.changes, change)])
        if self.journal.get(key):
            return None
        try:
            with activity(f"trying: {change.text}"):
                further = self.bench.attempt((*done.changes, change))
        except NothingToChange:
            return None
        except Lossy:
            raise
        except Rejected as why:
            self.rejected.append(f"{change.text}: {why}")
            return None
        failure = further.failure
        # The same words may now be about another node, which the change was not for.
        is_stuck = Examiner(situation.failure).judge(further.case, further.run).same and not (
            cures_the_repro and change.rewrites
        )
        is_broken = (
            failure and not failure.traits.has_culprit and failure.kind not in (situation.failure.kind, "numerics")
        )
        if is_stuck or is_broken or (failure is None and done.compared and not further.compared):
            self.bench.discard(further)
            self.journal.add(key, {"change": change.text}, lasts=further.run.lasts)
            return None
        if doubt := why_no_cure(self.bench, done, further):
            self.rejected.append(f"{change.text}: {doubt}")
            return None
        return further

    def _ways_past(self, situation: Situation, done: Attempt) -> Iterator[tuple[Remedy, bool, Attempt]]:
        """Each change that gets the model past the failure. Those that turn out to lose something come last."""
        queue: list[tuple[Remedy, bool]] = []
        for change, cures_the_repro in chain(self._promising(situation, done), queue):
            try:
                if further := self._attempt_past(situation, done, change, cures_the_repro):
                    yield change, cures_the_repro, further
            except Lossy as loss:
                if not change.is_lossy:
                    queue.append(
                        (replace(change, is_lossy=True, limit=change.limit or str(loss) or None), cures_the_repro)
                    )

    def _note(self, route: Route) -> None:
        if self._best is None or route.distance > self._best.distance or route.met == self._best.met:
            self._best = route

    def _search_from(self, met: tuple[Obstacle, ...], attempt: Attempt) -> bool:
        """Returns whether the model has passed."""
        seen = attempt.failure
        self._note(Route(met, attempt, seen))
        if seen is None:
            return True
        failure, repro = self.explain(attempt)
        self._note(Route(met, attempt, failure))
        # One signature can stand for several ops and reasons, so only the explained failure tells a dead end.
        if (
            here := (failure.cause, failure.reason and (failure.reason.kind, failure.reason.subject))
        ) in self._dead_ends:
            return False
        self.tell(failure, None)
        is_about_the_data = failure.stage == "inference" and failure.traits.has_culprit and failure.is_no_bug
        if len(met) == _MOST_CHANGES or failure.kind in ("environment", "model-error") or is_about_the_data:
            return False
        situation = self.bench.situation(attempt, failure, repro)
        for change, cures_the_repro, further in self._ways_past(situation, attempt):
            is_at_another_op = further.failure is not None and further.failure.op != failure.op
            is_settled = (
                cures_the_repro
                or _has_moved_on(failure, further.failure)
                or (situation.reason == "unknown-shape" and is_at_another_op)
            )
            self.tell(failure, change)
            if self._search_from((*met, Obstacle(attempt, failure, change, cures_the_repro, is_settled)), further):
                return True
            if is_settled and further.run.seconds > _CHEAP_SECONDS:
                break
        self._dead_ends.add(here)
        return False

    def _without_needless_changes(self, route: Route) -> Route:
        for change in route.attempt.changes[:-1]:
            rest = tuple(other for other in route.attempt.changes if other is not change)
            with suppress(Rejected), activity(f"trying without: {change.text}"):
                fewer = self.bench.attempt(rest)
                if fewer.failure is None and _count(fewer) >= _count(route.attempt):
                    self._best = route = Route(_without(change, route.met), fewer, None)
        return route

    def run(self, start: Attempt) -> Route:
        """The route on which the model passes, or else the one on which it gets furthest."""
        try:
            if self._search_from((), start):
                assert self._best
                self._without_needless_changes(self._best)
        except OverBudget:
            self.ran_out_of_time = True
        assert self._best
        return self._best

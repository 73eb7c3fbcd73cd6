"""The search for one change at a time: run, explain, try the remedies, and run again.

`fix` goes as deep as it must, where the usual remedies together are not enough. `run` looks for workarounds with a
depth of 1, where one change has to do it all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.remedies.bench import Attempt, Bench
from triage.remedies.controls import why_no_cure
from triage.remedies.outcome import Obstacle, SearchOutcome, stages_passed
from triage.remedies.remedy import Lossy, NothingToChange, Rejected, Remedy, Situation
from triage.remedies.repro_trials import a_far_faster_one, may_cure, on_the_repro
from triage.remedies.table import changes_for, replacements_for
from triage.system.files import Journal, digest
from triage.system.progress import activity
from triage.verdicts import Outcome

MOST_CHANGES = 24
CHEAP_SECONDS = 5.0
"""A model that runs within this is worth trying another way, even past a change that has done its part."""


def _has_moved_on(before: Failure, after: Failure | None) -> bool:
    """Whether the model now fails in a later stage, or has left the front end behind."""
    if after is None or stages_passed(after) > stages_passed(before):
        return True
    return after.stage == before.stage and before.hides_its_cause and after.kind in ("codegen-error", "resource-limit")


def _as_it_shows(attempt: Attempt) -> object:
    """Make a key for an attempt's failure. The message or the inputs tell apart two that have one signature."""
    failure = attempt.failure
    assert failure
    return failure.cause, failure.hides_its_cause and failure.message, failure.details.get("edge")


def _as_it_failed(attempt: Attempt, seconds: float) -> tuple[Failure, Case | None]:
    assert attempt.failure
    return attempt.failure, None


@dataclass
class RemedySearch:
    bench: Bench
    depth: int
    """The most changes that it may make."""
    explain: Callable[[Attempt, float], tuple[Failure, Case | None]] = _as_it_failed
    """Gives an attempt's failure with its op and reason, and a small case that has it, within so many seconds."""
    may_use: Callable[[Remedy], bool] = lambda change: True
    """A deep search offers a change that it may not use, if nothing else helps."""
    tell: Callable[[Failure, Remedy | None], None] = lambda failure, change: None
    """Called when a failure is explained, and again when a change gets past it."""
    journal: Journal = field(default_factory=Journal)
    """The changes that led nowhere, which a resumed search passes over."""
    identity: str = ""
    """The identity of the unchanged model, its options and its tools."""
    offers: list[str] = field(default_factory=list)
    rejected: list[str] = field(default_factory=list)
    is_wanted: Callable[[Remedy], bool] = lambda change: True
    """Other changes are passed over without a word."""
    makes_do: Callable[[Attempt], bool] = lambda attempt: False
    """Is shown each failing attempt before its reason is looked for. True ends the search."""
    best: SearchOutcome | None = None
    """The latest route on which the model passes, or else the one on which it gets furthest."""

    def __post_init__(self) -> None:
        self._dead_ends: set[object] = set()
        self._explained: dict[object, Failure] = {}

    @property
    def _is_deep(self) -> bool:
        return self.depth > 1

    def _is_worth_a_try(self, change: Remedy, situation: Situation) -> bool:
        """Tell whether a change that has not cured the repro is tried on the model at once, all the same.

        The repro may have slid to another bug than the one that the latest release has fixed.
        """
        return not self._is_deep and change.is_an_upgrade and situation.failure.stage != "model-run"

    def promising(self, situation: Situation, done: Attempt) -> Iterator[tuple[Remedy, bool]]:
        """Yield each change that is worth a run of the whole model, and whether the repro passes with it.

        Those with which the repro only fails in another way come last, and only if more changes may follow.
        """
        doubtful, forbidden, seen = [], [], set[str]()
        for change in changes_for(situation, to_fix=self._is_deep, screen=partial(may_cure, situation)):
            if change in done.changes or not self.is_wanted(change):
                continue
            if broken := self.bench.needs(done.changes).broken_by(change):
                self.rejected.append(f"{change.text}: {broken}")
                continue
            if not self.may_use(change):
                forbidden.append(change)
                continue
            with activity(f"trying on the failing ops: {change.text}"):
                outcome, is_new = on_the_repro(change, situation), change.text not in seen
            seen.add(change.text)
            if outcome is Outcome.PASSES:
                rivals = list(replacements_for(situation)) if self._is_deep and is_new else []
                if faster := a_far_faster_one(change, rivals, situation):
                    yield faster, True
                yield change, True
            elif outcome is None or self._is_worth_a_try(change, situation):
                yield change, False
            elif outcome is Outcome.DIFFERENT and is_new:
                doubtful.append(change)
        if self._is_deep:
            yield from ((change, False) for change in doubtful)
            self._offer_one_of(forbidden, situation)

    def _offer_one_of(self, changes: Sequence[Remedy], situation: Situation) -> None:
        failure = situation.failure
        for change in changes:
            if on_the_repro(change, situation) is Outcome.PASSES:
                self.offers.append(f"With {change.text}, the repro of {failure.op or failure.kind} passes.")
                return

    def attempt_past(
        self, situation: Situation, done: Attempt, change: Remedy, cures_the_repro: bool
    ) -> Attempt | None:
        """Return the attempt with one more change, if that gets the model past the failure. Raises Lossy."""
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
        # Once a module works for some sizes, a change that keeps the model from being built is not followed up.
        has_a_module = self.best is not None and self.best.remaining is None
        has_gone_back = has_a_module and failure and stages_passed(failure) < stages_passed(situation.failure)
        if is_stuck or is_broken or has_gone_back or (failure is None and done.compared and not further.compared):
            self.bench.discard(further)
            self.journal.add(key, {"change": change.text}, is_cacheable=further.run.is_cacheable)
            return None
        if doubt := why_no_cure(self.bench, done, further):
            self.rejected.append(f"{change.text}: {doubt}")
            return None
        return further

    def _ways_past(self, situation: Situation, done: Attempt) -> Iterator[tuple[Remedy, bool, Attempt]]:
        """Each change that gets the model past the failure. Those that turn out to lose something come last."""
        queue: list[tuple[Remedy, bool]] = []
        for change, cures_the_repro in chain(self.promising(situation, done), queue):
            try:
                if further := self.attempt_past(situation, done, change, cures_the_repro):
                    yield change, cures_the_repro, further
            except Lossy as loss:
                if not change.is_lossy:
                    queue.append((change.as_lossy(loss), cures_the_repro))

    def note(self, found: SearchOutcome) -> None:
        best = self.best
        if best is None or found.remaining is None or found.distance > best.distance or found.met == best.met:
            self.best = found

    def with_its_reason(self, attempt: Attempt, change: Remedy) -> Failure:
        """Explain a failure that a change is known to get past, unless another attempt had the same one.

        No remedy waits for this reason. So in a large model it gets little time, and is otherwise left to the issue.
        """
        assert attempt.failure and self.best
        if (key := _as_it_shows(attempt)) not in self._explained:
            if attempt.failure.hides_its_cause:
                # Its own run has ended early, and its reason is worth more than others.
                whole = self.best.attempt.run.seconds
                seconds = whole / 2 + 2 * CHEAP_SECONDS if whole > 2 * CHEAP_SECONDS else math.inf
            elif attempt.run.seconds <= CHEAP_SECONDS:
                seconds = math.inf
            elif attempt.failure.reason and not change.is_a_cure:
                return attempt.failure
            else:
                seconds = attempt.run.seconds / 2 + CHEAP_SECONDS
            self._explained[key] = self.explain(attempt, seconds)[0]
        return self._explained[key]

    def search_from(self, met: tuple[Obstacle, ...], attempt: Attempt) -> bool:
        """Search on from an attempt, depth first. Returns whether the model has passed."""
        seen = attempt.failure
        self.note(SearchOutcome(met, attempt, seen))
        if seen is None or self.makes_do(attempt):
            return True
        failure, repro = self.explain(attempt, math.inf)
        self._explained[_as_it_shows(attempt)] = failure
        self.note(SearchOutcome(met, attempt, failure))
        # One signature can stand for several ops and reasons, so only the explained failure tells a dead end.
        here = (failure.cause, failure.reason and (failure.reason.kind, failure.reason.subject))
        if here in self._dead_ends:
            return False
        self.tell(failure, None)
        is_about_the_data = failure.stage == "inference" and failure.traits.has_culprit and failure.is_no_bug
        if len(met) >= self.depth or failure.kind in ("environment", "model-error") or is_about_the_data:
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
            if self.search_from((*met, Obstacle(attempt, failure, change, cures_the_repro, is_settled)), further):
                return True
            if is_settled and further.run.seconds > CHEAP_SECONDS:
                break
        self._dead_ends.add(here)
        return False

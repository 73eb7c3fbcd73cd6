"""The course of `fix`: get a module that works, hand it over, take back what it does not need, and only then ask why.

1. The usual remedies are tried together (`usual.py`). If that fails, they are tried for a part of the sizes, or with
   static shapes, which come first if the user gave sizes.
2. What is left is searched for one change at a time (`search.py`), also where a module works for some sizes.
3. Changes are taken back by halving, and each that stays is listed with its failure (`taking_back.py`).
"""

from collections.abc import Callable
from dataclasses import dataclass

from triage.remedies import taking_back, usual
from triage.remedies.bench import Attempt, Changes
from triage.remedies.controls import why_no_cure
from triage.remedies.outcome import SearchOutcome
from triage.remedies.remedy import Remedy
from triage.remedies.search import CHEAP_SECONDS, RemedySearch
from triage.system.processes import OverBudget
from triage.system.processes.ssh import ConnectionLost

_LONG_BUILD = 4 * CHEAP_SECONDS


def _is_better_than(change: Remedy, working: Attempt) -> bool:
    """Tell whether a change may lead to a better module than one that works for only some sizes."""
    is_an_older_release = change.release is not None and not change.release.is_newer
    is_static = any(each.fixes_sizes for each in working.changes)
    return not is_an_older_release and (change.gives_up is None or (is_static and not change.is_a_cure))


def _with_static_shapes(changes: Changes, static: Remedy) -> Changes:
    """Add static shapes to some changes. They fold the constants themselves, which spares taking the folding back."""
    return (*(change for change in changes if not change.only_folds), static)


@dataclass
class WorkingFirst:
    search: RemedySearch
    start: Attempt
    hand_over: Callable[[SearchOutcome], None]
    """Called with a module that works while the search goes on for a better one."""
    ran_out_of_time: bool = False
    lost: ConnectionLost | None = None
    """What ended the search, if the other machine did."""

    def __post_init__(self) -> None:
        self.bench = self.search.bench
        self._handed_over: Attempt | None = None
        self._narrowed: list[Changes] = []
        self.search.note(SearchOutcome((), self.start, self.start.failure))

    @property
    def best(self) -> SearchOutcome:
        assert self.search.best
        return self.search.best

    def _secure(self) -> None:
        """Hand the best module over, if it works and has not been handed over yet."""
        if self.best.attempt.compared and self.best.attempt is not self._handed_over:
            self._handed_over = self.best.attempt
            self.hand_over(self.best)

    def _together(self, changes: Changes, before: Attempt) -> Attempt | None:
        """Try changes together, on a model that was last seen to fail as `before` does."""
        attempt = usual.together(self.bench, changes, self.search.rejected)
        if attempt is None or attempt.failure:
            return attempt
        if doubt := why_no_cure(self.bench, before, attempt):
            self.search.rejected.append(f"{'; '.join(change.text for change in attempt.changes)}: {doubt}")
            return None
        self.search.note(SearchOutcome.all_at_once(self.start, attempt))
        self._secure()
        return attempt

    def _makes_do(self, attempt: Attempt) -> bool:
        """Hand a module over for the sizes at which it is right. Returns whether that leaves nothing to search for."""
        has_nothing_better = self.best.remaining or any(change.fixes_sizes for change in self.best.attempt.changes)
        if has_nothing_better and attempt.changes not in self._narrowed:
            self._narrowed.append(attempt.changes)
            if part := usual.a_part_of_the_sizes(self.bench, attempt):
                self._together((*attempt.changes, part), attempt)
        return self.best.remaining is None and any(each.lacks_only_the_smallest for each in self.best.attempt.changes)

    def _is_wanted(self, change: Remedy) -> bool:
        """Once a module works for some sizes, only a better one is of use."""
        if self.best.remaining:
            return True
        # Folding would cost another build each time that a form has left new constants.
        is_tried = change.only_folds and not usual.has_compiled(self.start)
        return not is_tried and _is_better_than(change, self.best.attempt)

    def _one_by_one(self, attempt: Attempt) -> None:
        self.search.is_wanted = self._is_wanted
        self.search.search_from(SearchOutcome.all_at_once(self.start, attempt).met, attempt)

    def _get_it_working(self) -> None:
        bench, start = self.bench, self.start
        assert start.failure
        if not usual.may_help(bench, start):
            self._one_by_one(start)
            return
        lossless, static = usual.lossless_changes(bench, start), usual.static_shapes(bench, start)
        if static and bench.needs().names_its_inputs:
            self._together(_with_static_shapes(lossless, static), start)
            if self.best.remaining is None and bench.needs().is_wanted_anyway(static):
                return
        attempt = self._together(lossless, start) or start
        if attempt.failure is None or self._makes_do(attempt):
            return
        self.search.makes_do = self._makes_do
        if static and self.best.remaining and not bench.needs().names_its_inputs:
            self._together(_with_static_shapes(attempt.changes, static), attempt)
        is_further = not taking_back.fails_alike(start.failure, attempt)
        self._one_by_one(attempt if is_further else start)
        # One of the usual changes may have done harm.
        if self.best.remaining and is_further and attempt.run.seconds < CHEAP_SECONDS:
            self._one_by_one(start)

    def _keep(self, found: SearchOutcome) -> None:
        self.search.best = found

    def _is_worth_taking_back(self, found: SearchOutcome, kept: Changes) -> bool:
        """A later change may have made an earlier one idle. If that one loses nothing, no long build is spent on it."""
        changes = found.attempt.changes
        has_a_price = any(each.limit or each.gives_up or each.release for each in changes if each not in kept)
        is_cheap = found.attempt.run.seconds < _LONG_BUILD
        return has_a_price or is_cheap or not taking_back.each_has_helped(self.bench, changes)

    def _tidy_up(self) -> None:
        found, changes = self.best, self.best.attempt.changes
        if found.remaining and found.is_sorted:
            return
        # The last change that was searched for is needed, and so is one that gives sizes up once all else was tried.
        last = [met.change for met in found.met[-1:] if not met.is_one_of_many]
        kept = tuple(change for change in changes if change in last or (change.gives_up and not last))
        if len(kept) < len(changes):
            self._secure()
            if self._is_worth_taking_back(found, kept):
                taking_back.take_back(self.bench, self.start, found, kept, self._keep)
        if not found.is_sorted:
            self._keep(
                taking_back.each_with_its_failure(self.bench, self.start, self.best, self.search.with_its_reason)
            )

    def run(self) -> SearchOutcome:
        """Return the route on which the model passes, or else the one on which it gets furthest."""
        try:
            if self.start.changes:
                # They are a recipe's, and stay as they are.
                self.search.search_from((), self.start)
            elif self.start.failure:
                self._get_it_working()
                self._tidy_up()
        except ConnectionLost as lost:
            self.lost = lost
        except OverBudget:
            self.ran_out_of_time = True
        return self.best

"""The loop of `triage fix --speed`: profile, compile some alternatives, time them, and keep the fastest that agrees."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from triage.remedies.bench import Attempt, Bench, with_changes
from triage.remedies.faster import PROPOSALS, Alternatives, Proposal, rarer_flags
from triage.remedies.remedy import Lossy, NothingToChange, Rejected, Remedy
from triage.speed.profile import profile_of
from triage.speed.ratios import NotTimed, compared, judge_a_gain
from triage.speed.stopwatch import Benchmark
from triage.speed.timing import measured, slowness
from triage.system.processes import OverBudget, thread_pool
from triage.system.progress import activity
from triage.trials.speeds import Speed, Tried
from triage.verdicts import Outcome

_MOST_ROUNDS = 22
_PROMISING = 1.07
_NEARLY_THERE = 1.15
"""Times the reference's time. Below that, only the usual changes are still tried."""


def speed_of(attempt: Attempt, bench: Bench, limit: float | None) -> Speed:
    """Beside the unchanged model's reference. With a limit, also where its time goes. Raises NotTimed."""
    speed = measured(attempt, with_changes(bench.case, bench.toolchain, attempt.changes)[0], limit)[0]
    return replace(speed, dispatches=profile_of(attempt, speed)) if limit else speed


@dataclass
class Tuning:
    bench: Bench
    best: Attempt
    """One that runs and agrees."""
    speed: Speed
    """Its time as the search knows it."""
    jobs: int
    tell: Callable[[Tried], None] = lambda tried: None
    tried: list[Tried] = field(default_factory=list)
    ran_out_of_time: bool = False

    def _compiled(self, change: Remedy) -> Attempt | str | None:
        """Or why there is no module. None if there is nothing to change."""
        try:
            try:
                found = self.bench.compiled((*self.best.changes, change))
            except Lossy as loss:
                lossy = replace(change, is_lossy=True, limit=change.limit or str(loss) or None)
                found = self.bench.compiled((*self.best.changes, lossy))
        except NothingToChange:
            return None
        except Rejected as why:
            return str(why)
        if found.failure:
            return f"it fails in {found.failure.stage} ({found.failure.kind})"
        run = self.best.run
        return replace(found, run=replace(found.run, inputs=run.inputs, parameters=run.parameters))

    def _gain(self, candidate: Attempt) -> tuple[bool, float]:
        """Whether it is measurably faster than the best, and how many times as fast."""
        watches = (Benchmark.of(each).seconds for each in (self.best, candidate))
        outcome, ratio = compared(next(watches), next(watches), judge_a_gain, _MOST_ROUNDS)
        return outcome is Outcome.PASSES, math.exp(-ratio.mean)

    def _agreeing(self, candidate: Attempt) -> Attempt | str:
        whole = self.bench.attempt(candidate.changes)
        if whole.failure:
            return "it gives wrong numbers" if whole.failure.is_wrong_numbers else "its module fails to run"
        return whole if whole.compared else "its outputs could not be compared"

    def _note(self, tried: Tried) -> None:
        self.tried.append(tried)
        self.tell(tried)

    def _try(self, group: Alternatives) -> None:
        timed, before = list[tuple[bool, float, Remedy, Attempt]](), self.best
        with thread_pool(self.jobs) as pool:
            candidates = list(pool.map(self._compiled, group))
        for change, candidate in zip(group, candidates, strict=True):
            try:
                if isinstance(candidate, Attempt):
                    timed.append((*self._gain(candidate), change, candidate))
            except NotTimed as why:
                candidate = str(why)
            if isinstance(candidate, str):
                self._note(Tried(change.text, why_not=candidate))
        seconds = self.speed.seconds
        for is_faster, gain, change, candidate in sorted(timed, key=lambda each: -each[1]):
            found = self._agreeing(candidate) if is_faster and self.best is before else None
            self._note(
                Tried(
                    change.text,
                    seconds / gain,
                    gain,
                    isinstance(found, Attempt),
                    found if isinstance(found, str) else None,
                )
            )
            if not isinstance(found, Attempt):
                self.bench.free(candidate)
                continue
            self.best = found
            self.speed = replace(self.speed, seconds=seconds / gain, ratio=self.speed.ratio and self.speed.ratio / gain)
            with suppress(NotTimed):
                self.speed = replace(self.speed, dispatches=profile_of(found, self.speed, with_the_reference=False))

    def _groups(self, proposals: Sequence[Proposal]) -> Iterator[Alternatives]:
        situation = self.bench.situation(self.best, slowness(self.speed), None)
        for propose in proposals:
            if propose is not rarer_flags or (self.speed.ratio or math.inf) > _NEARLY_THERE:
                yield from propose(situation, self.speed)

    def _next(self, proposals: Sequence[Proposal], is_open: Callable[[Remedy], bool]) -> Alternatives:
        groups = ([change for change in group if is_open(change)] for group in self._groups(proposals))
        return next(filter(None, groups), ())

    def _deserves_another_try(self, change: Remedy) -> bool:
        """A gain that was too small to be sure of is a larger share once the rest is faster."""
        own = [index for index, each in enumerate(self.tried) if each.change == change.text]
        if len(own) != 1 or (tried := self.tried[own[0]]).is_kept or tried.why_not or (tried.gain or 0) < _PROMISING:
            return False
        return any(each.is_kept for each in self.tried[own[0] :])

    def run(self, proposals: Sequence[Proposal] = PROPOSALS) -> None:
        seen, again = {tried.change for tried in self.tried}, set[str]()

        def is_new(change: Remedy) -> bool:
            return change.text not in seen

        def is_promising(change: Remedy) -> bool:
            return change.text not in again and self._deserves_another_try(change)

        try:
            while group := self._next(proposals, is_new) or self._next(proposals, is_promising):
                again.update(change.text for change in group if change.text in seen)
                seen.update(change.text for change in group)
                with activity(f"trying: {'; '.join(change.text for change in group)}"):
                    self._try(group)
        except OverBudget:
            self.ran_out_of_time = True

"""Verdicts from a stopwatch: whether a point is slower than the good end.

A machine's speed drifts, so no time is compared with one that was taken earlier. Each point takes turns with the good
end, whose tools are kept, and only the ratios count. Those are journalled for the machine that took them.
"""

import math
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from triage.bisect.answer import Bisection, SlowerDispatch
from triage.bisect.prober import Point, Prober
from triage.speed.profile import profile_of
from triage.speed.ratios import NotTimed, Ratio, Stopwatch, compared, is_a_step, judge_between, judge_the_bad_end
from triage.speed.stopwatch import TIMED_STAGES, stopwatch
from triage.system.documents import Malformed, as_json, from_json
from triage.system.errors import NoAnswer, ToolMissing
from triage.system.files import digest, scratch_folder
from triage.system.progress import activity
from triage.trials.speeds import DispatchTime, Speed, spelt_time
from triage.verdicts import Outcome, Verdict

Profile = tuple[DispatchTime, ...]


@dataclass(frozen=True)
class _Timed:
    outcome: Outcome
    ratio: Ratio
    profile: Profile | None = None


def most_changed(fast: Profile, slow: Profile, seconds: tuple[float, float]) -> SlowerDispatch | None:
    """Find the dispatch whose time has grown the most. Two compilers fuse differently, so they are matched by op."""

    def by_op(profile: Profile, total: float) -> dict[object, tuple[DispatchTime, float]]:
        found: dict[object, tuple[DispatchTime, float]] = {}
        for each in profile:
            first, before = found.get(key := (each.ops[:1], each.source or each.line), (each, 0.0))
            found[key] = first, before + each.share * total
        return found

    before, after = by_op(fast, seconds[0]), by_op(slow, seconds[1])
    if not (before and after):
        return None
    key = max(after, key=lambda key: after[key][1] - before.get(key, (None, 0))[1])
    (was, earlier), (now, later) = before.get(key, (None, None)), after[key]
    return SlowerDispatch(now.name, now.ops, now.source, later, was.name if was else None, earlier)


@dataclass(kw_only=True)
class Timer(Prober):
    what: str
    """compile or run."""
    stack: ExitStack
    """Keeps the good end's tools."""
    ratios: dict[str, Ratio] = field(default_factory=dict)
    _good: Point | None = None
    _whole: Ratio | None = None
    _profiles: dict[str, Profile] = field(default_factory=dict)

    compares_with_the_good_end: ClassVar[bool] = True

    @property
    def knows_the_failure(self) -> bool:
        return False

    @property
    def has_a_standard(self) -> bool:
        return self._whole is not None

    @contextmanager
    def _ready(self, point: Point, aside: Path | None = None, profiles: bool = False) -> Iterator[Stopwatch]:
        """Run the case once at a point, which warms the caches, and yield its stopwatch.

        A build is profiled while it is there.
        """
        profiles = (
            (profiles or bool(point.source.changing_folders)) and self.what == "run" and not self.case.has_own_command
        )
        examiner = replace(self.examiner, shortcuts=replace(self.examiner.shortcuts, dumps=profiles))
        with point.provide(self.case) as provided:
            case, toolchain = point.set_aside(*provided, aside) if aside else provided
            with examiner.trial(case, toolchain, TIMED_STAGES[self.what][-1]) as trial:
                watch = stopwatch(self.what, trial, aside)
                if profiles:
                    with suppress(NotTimed):
                        self._profiles[point.name] = profile_of(trial, Speed(watch()), with_the_reference=False)
                yield watch

    @cached_property
    def _good_watch(self) -> Stopwatch:
        """A bisection that is resumed may not need it."""
        assert self._good
        aside = self.stack.enter_context(scratch_folder())
        try:
            return self.stack.enter_context(self._ready(self._good, aside))
        except (NotTimed, ToolMissing) as why:
            raise NoAnswer(f"The good end, {self._good}, cannot be timed: {why}") from None

    def begin(self, good: Point) -> None:
        self._good, self.ratios = good, {good.name: Ratio()}
        vars(self).pop("_good_watch", None)
        self.verdicts[good.project, good.name] = Verdict(Outcome.PASSES, why="the others are compared with it")

    def _timed(self, point: Point, whole: Ratio | None) -> _Timed:
        journal, good = self.examiner.journal, self._good
        assert journal and good
        asked = (self.identity_at(point, TIMED_STAGES[self.what][-1]), self.what, good.name, whole and whole.mean)
        if entry := journal.get(key := digest(asked, platform.node(), platform.processor())):
            with suppress(Malformed):
                return from_json(entry, _Timed)
        good_watch = self._good_watch
        with self._ready(point) as watch:
            found = compared(good_watch, watch, judge_between(whole) if whole else judge_the_bad_end)
        timed = _Timed(*found, self._profiles.get(point.name))
        journal.add(key, {"at": point.name, **as_json(timed)}, is_cacheable=timed.outcome is not Outcome.DIFFERENT)
        return timed

    def probe(self, point: Point, *, is_bad_end: bool = False, is_likely_an_end: bool = False) -> Outcome:
        if point is self._good:
            return Outcome.PASSES
        try:
            timed = self._timed(point, None if is_bad_end else self._whole)
        except (NotTimed, ToolMissing) as why:
            verdict = Verdict(Outcome.DIFFERENT, why=str(why))
        else:
            self.ratios[point.name] = timed.ratio
            self._whole = timed.ratio if is_bad_end and timed.outcome is Outcome.SAME else self._whole
            self._profiles |= {point.name: timed.profile} if timed.profile else {}
            doubt = "cannot tell: " * (timed.outcome is Outcome.DIFFERENT)
            verdict = Verdict(timed.outcome, why=f"{doubt}{spelt_time(timed.ratio.seconds)}, {timed.ratio}")
        self.verdicts[point.project, point.name] = verdict
        return verdict.outcome

    def why_not_bad(self, point: Point, outcome: Outcome) -> str:
        if (ratio := self.ratios.get(point.name)) is None:
            return f"The bad end, {point}, cannot be timed: {self.seen_at(point).why}"
        found = f"{point} takes {spelt_time(ratio.seconds)} to {self.what}, {ratio} as {self._good}."
        if outcome is Outcome.PASSES:
            return f"It is not slower: {found}"
        return f"Cannot tell whether it is slower, since the times vary too much: {found}"

    def require_a_step(self, passing: Point, failing: Point) -> None:
        assert self._whole
        fast, slow = self.ratios[passing.name], self.ratios[failing.name]
        if not is_a_step(fast, slow, self._whole):
            raise NoAnswer(
                f"Cannot tell: the bad end takes {self._whole}, but no one step stands out. "
                f"{passing} takes {fast}, and {failing} {slow}."
            )

    def describe(self, answer: Bisection, passing: Point, failing: Point) -> None:
        fast, slow = self.ratios[passing.name], self.ratios[failing.name]
        slowdown = math.exp(slow.mean - fast.mean)
        answer.slowdown, answer.seconds = round(slowdown, 2), (seconds := (slow.seconds / slowdown, slow.seconds))
        for point in (passing, failing) if self.what == "run" else ():
            if point.name not in self._profiles and not point.source.changing_folders:
                with suppress(NotTimed, ToolMissing), activity(f"profiling {point}"), self._ready(point, profiles=True):
                    pass
        profiles = (self._profiles.get(point.name, ()) for point in (passing, failing))
        answer.dispatch = most_changed(next(profiles), next(profiles), seconds)

"""Verdicts from a stopwatch: whether a point is slower than the good end.

A machine's speed drifts, so no time is compared with one that was taken earlier. Each point takes turns with the good
end, whose tools are kept, and only the ratios count. Nothing is journalled, since the machine has a part in it.
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from triage.bisect.prober import Point, Prober
from triage.pipeline.ratios import Ratio, Stopwatch, compared, is_a_step, judge_between, judge_the_bad_end
from triage.pipeline.stopwatch import TIMED_STAGES, NotTimed, stopwatch
from triage.system.errors import NoAnswer, ToolMissing
from triage.verdicts import Outcome, Verdict


@dataclass(kw_only=True)
class Timer(Prober):
    what: str
    """compile or run."""
    stack: ExitStack
    """Keeps the good end's tools."""
    ratios: dict[str, Ratio] = field(default_factory=dict)
    _good: tuple[Point, Stopwatch] | None = None
    _whole: Ratio | None = None

    compares_with_the_good_end: ClassVar[bool] = True

    @property
    def knows_the_failure(self) -> bool:
        return False

    @property
    def has_a_standard(self) -> bool:
        return self._whole is not None

    @contextmanager
    def _ready(self, point: Point, aside: Path | None = None) -> Iterator[Stopwatch]:
        """The first run makes the stage's input, and warms the caches."""
        with point.provide(self.case) as provided:
            case, toolchain = point.set_aside(*provided, aside) if aside else provided
            with self.examiner.trial(case, toolchain, TIMED_STAGES[self.what][-1]) as run:
                yield stopwatch(self.what, case, toolchain, run, aside)

    def begin(self, good: Point) -> None:
        aside = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="triage-")))
        try:
            self._good = good, self.stack.enter_context(self._ready(good, aside))
        except (NotTimed, ToolMissing) as why:
            raise NoAnswer(f"The good end, {good}, cannot be timed: {why}") from None
        self.ratios = {good.name: Ratio()}
        self.verdicts[good.project, good.name] = Verdict(Outcome.PASSES, why="the others are compared with it")

    def probe(self, point: Point, *, is_bad_end: bool = False, is_likely_an_end: bool = False) -> Outcome:
        assert self._good
        if point is self._good[0]:
            return Outcome.PASSES
        judge = judge_between(self._whole) if self._whole and not is_bad_end else judge_the_bad_end
        try:
            with self._ready(point) as watch:
                outcome, ratio = compared(self._good[1], watch, judge)
        except (NotTimed, ToolMissing) as why:
            verdict = Verdict(Outcome.DIFFERENT, why=str(why))
        else:
            self.ratios[point.name], self._whole = ratio, ratio if is_bad_end else self._whole
            verdict = Verdict(outcome, why=f"{'cannot tell: ' if outcome is Outcome.DIFFERENT else ''}{ratio}")
        self.verdicts[point.project, point.name] = verdict
        return verdict.outcome

    def why_not_bad(self, point: Point, outcome: Outcome) -> str:
        assert self._good
        if (ratio := self.ratios.get(point.name)) is None:
            return f"The bad end, {point}, cannot be timed: {self.seen_at(point).why}"
        found = f"{point} takes {ratio} to {self.what} as {self._good[0]}."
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

    def slowdown(self, passing: Point, failing: Point) -> float | None:
        return round(math.exp(self.ratios[failing.name].mean - self.ratios[passing.name].mean), 2)

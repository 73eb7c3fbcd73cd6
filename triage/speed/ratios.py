"""Whether one thing takes longer than another, on a machine whose speed varies."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from triage.system.processes import alone
from triage.verdicts import Outcome

Stopwatch = Callable[[], float]

_LOOKS = {4: 10.2, 6: 5.89, 10: 4.30, 15: 3.79, 22: 3.53, 32: 3.37}
"""After so many rounds the ratios are judged, with Student's t for a one-sided error of 1 in 1,000."""
MOST_ROUNDS = max(_LOOKS)
_LONG_ROUND, _EARLY_MARGINS = 1.0, {1: math.log(3), 2: math.log(1.7)}
"""Rounds of more than a second are judged sooner too, with margins beyond any noise that was seen in such times."""
_MOST_SECONDS = 60.0
_VAGUE = math.log(1.6)
_LEAST, _SURELY = math.log(1.1), math.log(1.05)
"""The bad end is slower if it takes a tenth longer on average, and surely a twentieth."""
# As shares of the whole slowdown. The two sides overlap, so that a point in between gets a verdict too.
_SLOW_FROM, _SURELY_SLOW_FROM, _SURELY_FAST_UP_TO = 0.4, 0.25, 0.55


class NotTimed(Exception):
    """The message says why."""


@dataclass(frozen=True)
class Ratio:
    """The ratio of a point's time to the good end's, as a logarithm."""

    mean: float = 0.0
    low: float = 0.0
    high: float = 0.0
    seconds: float = 0.0
    """The point's own time. Like the ratio, it is a geometric mean."""

    def __str__(self) -> str:
        return f"{math.exp(self.mean):.2f} times as long ({math.exp(self.low):.2f} to {math.exp(self.high):.2f})"


def compared(
    good: Stopwatch, other: Stopwatch, judge: Callable[[Ratio], Outcome], most_rounds: int = MOST_ROUNDS
) -> tuple[Outcome, Ratio]:
    """Take turns until the judge can tell, or the rounds are used up. Who goes first changes each round."""
    logs, own, spent = list[float](), list[float](), 0.0
    with alone():
        for rounds in range(1, most_rounds + 1):
            seconds = {watch: watch() for watch in ((other, good) if rounds % 2 else (good, other))}
            logs.append(math.log(seconds[other] / seconds[good]))
            own.append(seconds[other])
            spent += sum(seconds.values())
            if rounds in _LOOKS:
                margin = _LOOKS[rounds] * statistics.stdev(logs) / math.sqrt(rounds)
            elif rounds in _EARLY_MARGINS and spent > rounds * _LONG_ROUND:
                margin = _EARLY_MARGINS[rounds]
            else:
                continue
            mean = statistics.mean(logs)
            outcome = judge(ratio := Ratio(mean, mean - margin, mean + margin, statistics.geometric_mean(own)))
            # The ratio is reported, so a few short rounds more are worth it even where the verdict is clear.
            is_vague = margin > _VAGUE and rounds < 10 and spent < rounds * _LONG_ROUND
            if (outcome is not Outcome.DIFFERENT and not is_vague) or (rounds >= 10 and spent > _MOST_SECONDS):
                break
    return outcome, ratio


def judge_against(limit: float) -> Callable[[Ratio], Outcome]:
    """Make a judge for which a ratio above the limit is SAME."""

    def judge(ratio: Ratio) -> Outcome:
        if ratio.low > math.log(limit):
            return Outcome.SAME
        return Outcome.PASSES if ratio.high <= math.log(limit) else Outcome.DIFFERENT

    return judge


def judge_a_gain(ratio: Ratio) -> Outcome:
    """Judge a ratio as PASSES if it is measurably faster: by a twentieth on average, and surely by something."""
    if ratio.mean <= -_SURELY and ratio.high < 0:
        return Outcome.PASSES
    return Outcome.SAME if ratio.low > -_LEAST or ratio.mean > 0 else Outcome.DIFFERENT


def judge_the_bad_end(ratio: Ratio) -> Outcome:
    if ratio.mean >= _LEAST and ratio.low > max(_SURELY, ratio.mean / 2):
        return Outcome.SAME
    return Outcome.PASSES if ratio.high < _LEAST else Outcome.DIFFERENT


def judge_between(whole: Ratio) -> Callable[[Ratio], Outcome]:
    def judge(ratio: Ratio) -> Outcome:
        if ratio.mean >= _SLOW_FROM * whole.mean:
            return Outcome.SAME if ratio.low > _SURELY_SLOW_FROM * whole.mean else Outcome.DIFFERENT
        return Outcome.PASSES if ratio.high < _SURELY_FAST_UP_TO * whole.mean else Outcome.DIFFERENT

    return judge


def is_a_step(fast: Ratio, slow: Ratio, whole: Ratio) -> bool:
    """Whether two neighbours differ by more than their noise, and by a real share of the whole slowdown."""
    noise = math.hypot(slow.high - slow.mean, fast.high - fast.mean)
    return slow.mean - fast.mean >= max(_SURELY_SLOW_FROM * whole.mean, noise)

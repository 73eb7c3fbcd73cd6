"""Whether one thing takes longer than another, on a machine whose speed varies."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from triage.verdicts import Outcome

Stopwatch = Callable[[], float]

_LOOKS = {4: 10.2, 6: 5.89, 10: 4.30, 15: 3.79, 22: 3.53, 32: 3.37}
"""After so many rounds the ratios are judged, with Student's t for a one-sided error of 1 in 1,000."""
_LEAST, _SURELY = math.log(1.1), math.log(1.05)
"""The bad end is slower if it takes a tenth longer on average, and surely a twentieth."""
# As shares of the whole slowdown. The two sides overlap, so that a point in between gets a verdict too.
_SLOW_FROM, _SURELY_SLOW_FROM, _SURELY_FAST_UP_TO = 0.4, 0.25, 0.55


@dataclass(frozen=True)
class Ratio:
    """Of a point's time to the good end's, as a logarithm."""

    mean: float = 0.0
    low: float = 0.0
    high: float = 0.0

    def __str__(self) -> str:
        return f"{math.exp(self.mean):.2f} times as long ({math.exp(self.low):.2f} to {math.exp(self.high):.2f})"


def compared(good: Stopwatch, other: Stopwatch, judge: Callable[[Ratio], Outcome]) -> tuple[Outcome, Ratio]:
    """Take turns until the judge can tell, or the rounds are used up. Who goes first changes each round."""
    logs: list[float] = []
    for rounds, t in _LOOKS.items():
        while len(logs) < rounds:
            seconds = {watch: watch() for watch in ((good, other) if len(logs) % 2 else (other, good))}
            logs.append(math.log(seconds[other] / seconds[good]))
        mean, margin = statistics.mean(logs), t * statistics.stdev(logs) / math.sqrt(rounds)
        if (outcome := judge(ratio := Ratio(mean, mean - margin, mean + margin))) is not Outcome.DIFFERENT:
            break
    return outcome, ratio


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

"""Close in on where a history changes between passing and one failure. It knows nothing of commits or graphs.

A history is the indices 0 to n-1, oldest first. DIFFERENT is never taken for either side. Weights and
costs decide only the order of the probes, so in a history with one change they cannot alter the answer.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from triage.verdicts import Outcome

T = TypeVar("T")
Probe = Callable[[int], Outcome]
Cost = Callable[[int], float]
"""What a probe costs on top of an ordinary one, in ordinary probes."""
Ahead = Callable[[Sequence[int], int], None]
"""Told before each probe which indices may come next, and about how many probes are left."""


@dataclass(frozen=True)
class Boundary:
    """A passing and a failing index. Every index between them was probed and could not tell."""

    passing: int
    failing: int

    @property
    def change(self) -> str:
        return "broke" if self.passing < self.failing else "fixed"

    @property
    def before(self) -> int:
        return min(self.passing, self.failing)

    @property
    def after(self) -> int:
        return max(self.passing, self.failing)

    @property
    def hidden(self) -> range:
        return range(self.before + 1, self.after)


def look_nowhere_ahead(upcoming: Sequence[int], left: int) -> None:
    """The `Ahead` of a caller that prepares nothing."""


def _bits(chance: float) -> float:
    """What a yes or no with this chance tells."""
    return -sum(each * math.log2(each) for each in (chance, 1 - chance) if each > 0)


def _best_probe(known: Boundary, weights: Sequence[float], cost: Cost, skipped: Collection[int]) -> int | None:
    """The index that tells the most for its cost."""
    before_it = list(accumulate(weights[known.before + 1 : known.after + 1]))
    skips = sorted(index for index in skipped if index in known.hidden)

    def worth(index: int) -> float:
        # Commits that do not build come in runs, so the more were met, the wider they are avoided.
        at = bisect_left(skips, index)
        distance = min((abs(index - skip) for skip in skips[max(at - 1, 0) : at + 1]), default=1)
        will_tell = distance / (distance + len(skips))
        return will_tell * _bits(before_it[index - known.before - 1] / (before_it[-1] or 1)) / (1 + cost(index))

    return max((index for index in known.hidden if index not in skipped), key=worth, default=None)


def _free(index: int) -> float:
    return 0


def probes_needed(known: Boundary, weights: Sequence[float]) -> dict[int, int]:
    """Count the probes that find each index which may be the first after the change, if none is skipped."""
    needed, waiting = {}, [(known.before, known.after, 0)]
    while waiting:
        before, after, count = waiting.pop()
        if (index := _best_probe(Boundary(before, after), weights, _free, ())) is None:
            needed[after] = count
        else:
            waiting += [(before, index, count + 1), (index, after, count + 1)]
    return needed


def expected_probes(known: Boundary, weights: Sequence[float]) -> float:
    needed = probes_needed(known, weights)
    return sum(weights[index] * count for index, count in needed.items()) / (sum(weights[i] for i in needed) or 1)


def narrow(
    known: Boundary, probe: Probe, cost: Cost = _free, ahead: Ahead = look_nowhere_ahead, weights: Sequence[float] = ()
) -> Boundary:
    """Close in on a change between two ends, which are taken as given."""
    weights, skipped = weights or [1.0] * (known.after + 1), set[int]()
    while (index := _best_probe(known, weights, cost, skipped)) is not None:
        halves = [(known.before + index + 1) // 2, (index + known.after + 1) // 2]
        ahead(halves, round(expected_probes(known, weights)) if not skipped else len(known.hidden).bit_length())
        outcome = probe(index)
        if outcome is Outcome.DIFFERENT:
            skipped.add(index)
        else:
            known = Boundary(index, known.failing) if outcome is Outcome.PASSES else Boundary(known.passing, index)
    return known


def first_that_is_same(items: Sequence[T], probe: Callable[[T], Outcome]) -> tuple[T, bool]:
    """Find the first of some ordered items that is SAME, given that the last is and that the first is the likeliest.

    Also returns whether it is surely the first. It may not be, if those just before it could not tell.
    """
    weights = [0.0, float(len(items)), *[1.0] * (len(items) - 1)]
    found = narrow(Boundary(0, len(items)), lambda index: probe(items[index - 1]), weights=weights)
    return items[found.failing - 1], not found.hidden

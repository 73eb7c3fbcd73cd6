"""Find where a history changes between passing and one failure. It knows nothing of git or wheels.

A history is the indices 0 to n-1, oldest first. DIFFERENT is never taken for either side.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from triage.pipeline import Outcome

Probe = Callable[[int], Outcome]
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


def _ignore(upcoming: Sequence[int], left: int) -> None:
    pass


def narrow(
    known: Boundary, probe: Probe, cost: Callable[[int], int] = lambda index: 0, ahead: Ahead = _ignore
) -> Boundary:
    """Close in on a change between two verified ends. Among the cheapest probes, the most central goes first."""
    skipped: set[int] = set()
    while untested := [index for index in known.hidden if index not in skipped]:
        middle = untested[len(untested) // 2]
        index = min(untested, key=lambda other: (cost(other), abs(other - middle)))
        ahead([(known.before + index + 1) // 2, (index + known.after + 1) // 2], len(untested).bit_length())
        outcome = probe(index)
        if outcome is Outcome.DIFFERENT:
            skipped.add(index)
        else:
            known = Boundary(index, known.failing) if outcome is Outcome.PASSES else Boundary(known.passing, index)
    return known


def _strides(start: int, end: int) -> Iterator[int]:
    """From next to `start`, in steps that double, up to and including `end`."""
    step, direction = 1, 1 if end > start else -1
    while step < abs(end - start):
        yield start + direction * step
        step *= 2
    if end != start:
        yield end


def find_other_end(failing: int, length: int, probe: Probe, ahead: Ahead = _ignore) -> Boundary | None:
    """A passing index, and the nearest failing one on the way to it. None if no index at all passes.

    A fix is looked for first, since upgrading is the cheapest cure. Strides may step over a short spell of
    passing, so the indices that they left out come last.
    """
    order = [*_strides(failing, length - 1), *_strides(failing, 0)]
    order += sorted(set(range(length)) - {failing, *order}, key=lambda index: (abs(index - failing), -index))
    same = [failing]
    for position, index in enumerate(order):
        ahead(order[position + 1 : position + 2], (length - 1).bit_length())
        outcome = probe(index)
        if outcome is Outcome.PASSES:
            on_the_way = [other for other in same if min(index, failing) <= other <= max(index, failing)]
            return Boundary(index, min(on_the_way, key=lambda other: abs(other - index)))
        if outcome is Outcome.SAME:
            same.append(index)
    return None

"""Where a bisection starts: its other end, and how likely each commit is. It knows nothing of git or wheels."""

from collections.abc import Iterator, Sequence

from triage.narrowing import Ahead, Boundary, Probe, look_nowhere_ahead
from triage.verdicts import Outcome

_CHANCES = (0.62, 0.11, 0.05)
"""The chances of the first three suspects. The first is over a half, so that it and its parent are probed first. What
is left over is spread on all commits, and is large enough that wrong guesses cost few probes."""


def weights_for(length: int, suspects: Sequence[int]) -> list[float]:
    """How likely each index is to be the first after the change, given the likeliest in order."""
    chances = dict(zip(suspects, _CHANCES, strict=False))
    rest = (1 - sum(chances.values())) / max(length - 1, 1)
    return [rest + chances.get(index, 0) for index in range(length)]


def _strides(start: int, end: int) -> Iterator[int]:
    """Yield the indices from next to `start`, in steps that double, up to and including `end`."""
    step, direction = 1, 1 if end > start else -1
    while step < abs(end - start):
        yield start + direction * step
        step *= 2
    if end != start:
        yield end


def find_other_end(failing: int, length: int, probe: Probe, ahead: Ahead = look_nowhere_ahead) -> Boundary | None:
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

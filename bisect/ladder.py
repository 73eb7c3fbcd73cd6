"""One rung: a history of points, searched between two ends."""

from collections.abc import Callable, Sequence

from triage.bisect.answer import Bisection
from triage.bisect.prober import Point, Prober
from triage.bisect.search import Boundary, find_other_end, narrow
from triage.errors import NoAnswer
from triage.pipeline import Outcome
from triage.progress import activity


def _short(point: Point) -> str:
    return f"{point.project} {point.name[:10] if len(point.name) == 40 else point.name}"


def search(
    prober: Prober,
    points: Sequence[Point],
    good: int | None,
    bad: int,
    cost: Callable[[int], int] = lambda index: 0,
    prefetch: Callable[[Sequence[int]], None] = lambda indices: None,
) -> Boundary:
    """Verify the ends, find the good one if it is not given, and close in."""
    left = ""

    def probe(index: int, is_bad_end: bool = False) -> Outcome:
        with activity(f"probing {_short(points[index])}{left}"):
            return prober.probe(points[index], is_bad_end)

    def ahead(upcoming: Sequence[int], steps: int) -> None:
        nonlocal left
        left = f", about {steps} left"
        prefetch(upcoming)

    def why(index: int) -> str:
        return prober.seen_at(points[index]).why

    prefetch([] if good is None else [good])
    if (outcome := probe(bad, is_bad_end=True)) is Outcome.PASSES:
        raise NoAnswer(f"The case does not fail on {_short(points[bad])}. Name a failing version with --bad.")
    if outcome is Outcome.DIFFERENT:
        raise NoAnswer(f"{_short(points[bad])} does not show this failure: {why(bad)}")
    if good is None:
        if (known := find_other_end(bad, len(points), probe, ahead)) is None:
            newest = prober.verdicts[points[-1].project, points[-1].name].same
            still = "still fails" if newest else "fails in another way"
            raise NoAnswer(
                f"It {still} on the newest, {_short(points[-1])}, and passes on none of the {len(points)} releases."
            )
    elif (outcome := probe(good)) is Outcome.SAME:
        raise NoAnswer(
            f"The two ends agree: it fails the same way on {_short(points[good])} and {_short(points[bad])}."
        )
    elif outcome is Outcome.DIFFERENT:
        raise NoAnswer(f"The good end, {_short(points[good])}, does not pass: {why(good)}")
    else:
        known = Boundary(good, bad)
    return narrow(known, probe, cost, ahead)


def record(answer: Bisection, prober: Prober, points: Sequence[Point], found: Boundary) -> None:
    answer.project, answer.change = points[found.after].project, found.change
    answer.before, answer.after = points[found.before].name, points[found.after].name
    answer.hidden = [prober.seen_at(points[index]) for index in found.hidden]

"""One rung: a history of points, searched between two ends."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from triage.bisect.answer import Bisection, compare_link
from triage.bisect.prober import Point, Prober
from triage.bisect.search import find_other_end, weights_for
from triage.narrowing import Boundary, Cost, narrow
from triage.system.errors import NoAnswer
from triage.system.progress import activity
from triage.verdicts import Outcome

_SKIPS_BEFORE_DOUBT = 2


@dataclass
class Rung:
    prober: Prober
    points: Sequence[Point]
    suspects: Sequence[str] = ()
    """The names of the likeliest points, the first of them first."""
    shown: Collection[str] = ()
    """The names of the ends that need no probe, since a wheel of the same commit has had one."""
    cost: Cost = lambda index: 0
    prefetch: Callable[[Sequence[int]], None] = lambda indices: None
    on_probe: Callable[[int], None] = lambda left: None
    """Told before each probe about how many are left."""
    _left: str = ""
    _outcomes: dict[int, Outcome] = field(default_factory=dict)

    @property
    def likeliest(self) -> list[int]:
        places = {point.name: index for index, point in enumerate(self.points) if index}
        return [places[name] for name in self.suspects if name in places]

    @property
    def weights(self) -> list[float]:
        return weights_for(len(self.points), self.likeliest)

    def ends(self, change: str) -> tuple[int, int]:
        """The good and the bad one, if the points run from one to the other."""
        return (0, len(self.points) - 1) if change == "broke" else (len(self.points) - 1, 0)

    def _probe(self, index: int, is_bad_end: bool = False) -> Outcome:
        point, first = self.points[index], self.likeliest[:1]
        if index not in self._outcomes:
            with activity(f"probing {point}{self._left}"):
                is_likely = bool(first) and index in (first[0] - 1, first[0])
                self._outcomes[index] = self.prober.probe(point, is_bad_end=is_bad_end, is_likely_an_end=is_likely)
        return self._outcomes[index]

    def _ahead(self, upcoming: Sequence[int], steps: int) -> None:
        self._left = f", about {steps} left"
        self.on_probe(steps)
        self.prefetch(upcoming)

    def _is_shown(self, index: int) -> bool:
        return self.points[index].name in self.shown and not self.prober.compares_with_the_good_end

    def _verify_bad(self, bad: int) -> None:
        point = self.points[bad]
        if (outcome := self._probe(bad, is_bad_end=True)) is not Outcome.SAME:
            raise NoAnswer(self.prober.why_not_bad(point, outcome))

    def _verify_good(self, good: int, bad: int) -> None:
        point = self.points[good]
        if (outcome := self._probe(good)) is not Outcome.PASSES:
            self.prober.doubt_the_repro(point)
        if outcome is Outcome.SAME:
            raise NoAnswer(f"The two ends agree: it fails the same way on {point} and {self.points[bad]}.")
        if outcome is Outcome.DIFFERENT:
            raise NoAnswer(f"The good end, {point}, does not pass: {self.prober.seen_at(point).why}")

    def _verify(self, ends: Boundary) -> None:
        """Probe each end whose side of the change nothing has shown yet."""
        if Outcome.SAME not in self._outcomes.values() and not self._is_shown(ends.failing):
            self._verify_bad(ends.failing)
        if Outcome.PASSES not in self._outcomes.values() and not self._is_shown(ends.passing):
            self._verify_good(ends.passing, ends.failing)

    def _other_end(self, bad: int) -> Boundary:
        if known := find_other_end(bad, len(self.points), self._probe, self._ahead):
            return known
        self.prober.doubt_the_repro(newest := self.points[-1])
        still = "still fails" if self._probe(len(self.points) - 1) is Outcome.SAME else "fails in another way"
        raise NoAnswer(f"It {still} on the newest, {newest}, and passes on none of the {len(self.points)} releases.")

    def search(self, good: int | None, bad: int, *, is_cheap: bool = False) -> Boundary:
        """Find the good end if it is not given, and close in.

        Where probes are cheap, both ends are verified first. Elsewhere an end is verified only if the answer rests
        on it, or if the probes keep failing to tell, as they do when no point at all can be built.
        """
        self.prefetch([] if good is None else [good])
        if good is not None:
            self.prober.begin(self.points[good])
        if is_cheap or good is None or not self.prober.knows_the_failure:
            self._verify_bad(bad)
        ends = self._other_end(bad) if good is None else Boundary(good, bad)
        if is_cheap:
            self._verify(ends)

        def probe(index: int) -> Outcome:
            outcome = self._probe(index)
            if list(self._outcomes.values()).count(Outcome.DIFFERENT) >= _SKIPS_BEFORE_DOUBT:
                self._verify(ends)
            return outcome

        found = narrow(ends, probe, self.cost, self._ahead, self.weights)
        self._verify(ends)
        self.prober.require_a_step(self.points[found.passing], self.points[found.failing])
        return found

    def record(self, answer: Bisection, found: Boundary) -> None:
        points = self.points
        answer.project, answer.change = points[found.after].project, found.change
        answer.before, answer.after = points[found.before].name, points[found.after].name
        answer.hidden = [self.prober.seen_at(points[index]) for index in found.hidden]
        self.prober.describe(answer, points[found.passing], points[found.failing])

    def record_commits(self, answer: Bisection, found: Boundary, subject_of: Callable[[str], str]) -> None:
        self.record(answer, found)
        before, after = self.points[found.before].name, self.points[found.after].name
        answer.commits[answer.project] = [before, after]
        answer.links[answer.project] = compare_link(answer.project, before, after)
        answer.range_sizes[answer.project] = found.after - found.before
        answer.reached, answer.suspects = "commits", []
        answer.name_commit(None if found.hidden else after, subject_of(after))

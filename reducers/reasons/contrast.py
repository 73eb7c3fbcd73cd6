"""Find the nearest variant of a failing program that passes. It knows nothing of formats or tools."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from triage.batches import Screen, screened, take_all
from triage.case import Case
from triage.failures.failure import NO_LOWERING, Reason
from triage.narrowing import Boundary, narrow
from triage.system.processes import thread_pool
from triage.verdicts import Outcome

T = TypeVar("T")

_LARGE = 64


@dataclass(frozen=True)
class Variation(Generic[T]):
    """One thing about a program or its flags. It applies to any smaller program that still has that thing."""

    kind: str
    subject: str | None
    before: str
    """Completes "it fails ...", as in "at opset 11"."""
    after: str
    """Completes "it compiles ...", as in "at opset 13"."""
    edit: Callable[[T], T | None] = lambda program: program
    """None if the program has no such thing, or would not be valid."""
    edit_flags: Callable[[Case], Case] = lambda case: case
    simplifies: bool = True
    """It leads toward the op's most common form, so it can be combined with all others that do."""
    nearer: Sequence["Variation[T]"] = ()
    """Smaller steps in the same direction, the smallest first."""
    opset: int | None = None
    """The one that it goes to."""


Variations = Callable[[T], Iterable[Variation[T]]]
"""Lists a program's changes of one kind, the likeliest first."""


def size_changes(sizes: Iterable[int], to_two: Callable[[T, int], T | None]) -> Iterator[Variation[T]]:
    """An ordinary size in place of each that is empty, a single element, or large."""
    for old in sorted(size for size in sizes if size < 2 or size > _LARGE):

        def edit(program: T, old: int = old) -> T | None:
            return to_two(program, old)

        yield Variation("size", str(old), f"with a dimension of size {old}", "with size 2", edit, simplifies=old == 0)


class Variant(NamedTuple, Generic[T]):
    program: T
    case: Case
    changes: tuple[Variation[T], ...] = ()

    def with_(self, *changes: Variation[T]) -> "Variant[T] | None":
        program, case = self.program, self.case
        for change in changes:
            if (edited := change.edit(program)) is None:
                return None
            program, case = edited, change.edit_flags(case)
        return Variant(program, case, (*self.changes, *changes))


@dataclass
class ContrastSearch(Generic[T]):
    start: Variant[T]
    variations: Sequence[Variations[T]]
    """In the order in which they are preferred, where several would do."""
    passes: Callable[[Variant[T]], bool]
    """Called from several threads."""
    most: int
    """How many variants may be tried in the search for a first one that passes."""
    jobs: int = 1
    screen: Screen[Variant[T]] = take_all
    tried: int = 0

    @property
    def is_exhaustive(self) -> bool:
        return self.tried < self.most

    def _neighbours(self, base: Variant[T]) -> Iterator[Variant[T]]:
        changes = (change for variation in self.variations for change in variation(base.program))
        return filter(None, map(base.with_, changes))

    def _counted(self, variants: Iterator[Variant[T]]) -> Iterator[Variant[T]]:
        for variant in islice(variants, max(self.most - self.tried, 0)):
            self.tried += 1
            yield variant

    def _first_passing(self, variants: Iterator[Variant[T]]) -> Variant[T] | None:
        variants = screened(self._counted(variants), self.screen)
        with thread_pool(self.jobs) as pool:
            while some := list(islice(variants, self.jobs)):
                for variant, passes in zip(some, list(pool.map(self.passes, some)), strict=True):
                    if passes:
                        return variant
        return None

    def _simplest(self) -> Variant[T]:
        """The start with each of its features made the most common one."""
        variant, done = self.start, set()
        for variation in self.variations:
            for change in list(variation(variant.program)):
                if (
                    change.simplifies
                    and (change.kind, change.subject) not in done
                    and (simpler := variant.with_(change))
                ):
                    variant = simpler
                    done.add((change.kind, change.subject))
        return variant

    def _holds(self, changes: Sequence[Variation[T]]) -> bool:
        return (variant := self.start.with_(*changes)) is not None and self.passes(variant)

    def _smallest_step(
        self, change: Variation[T], before: Sequence[Variation[T]], after: Sequence[Variation[T]]
    ) -> Variation[T]:
        """Find the nearest form of a change that still makes the start pass, between those other changes."""
        steps = [*change.nearer, change]

        def probe(count: int) -> Outcome:
            return Outcome.PASSES if self._holds([*before, steps[count - 1], *after]) else Outcome.SAME

        return steps[narrow(Boundary(passing=len(steps), failing=0), probe).passing - 1]

    def _least(self, changes: Sequence[Variation[T]]) -> tuple[Variation[T], ...]:
        """Drop the changes that are not needed, and take the smallest step of each that is."""
        needed = list(changes)
        for change in reversed(changes):
            if len(needed) > 1 and self._holds(rest := [other for other in needed if other is not change]):
                needed = rest
        for index, change in enumerate(needed):
            needed[index] = self._smallest_step(change, needed[:index], needed[index + 1 :])
        return tuple(needed)

    def run(self, combine: bool) -> tuple[Variation[T], ...]:
        """The changes that make the start pass: one if that will do, or with `combine` as few as are found."""
        found = self._first_passing(self._neighbours(self.start))
        if found is None and combine and (simplest := self._simplest()).changes:
            several = [simplest] if len(simplest.changes) > 1 else []
            found = self._first_passing(iter(several)) or self._first_passing(self._neighbours(simplest))
        return self._least(found.changes) if found else ()


def reason_from(changes: Sequence[Variation[T]], op: str | None, outcome: str) -> Reason:
    """Word the changes that make a program pass. `outcome` is what it then does, such as "compiles"."""
    # No change can be left out, so each thing that they undo is a fault of its own. The reason is about the first.
    before, *others = (each.before for each in changes)
    after = " and ".join(each.after for each in changes)
    also = f". It also fails {', and '.join(others)}" if others else ""
    text = f"{op or 'The program'} fails {before}{also}, and {outcome} {after}."
    opset = next((each.opset for each in changes if each.opset), None)
    return Reason(changes[0].kind, changes[0].subject, text, condition=before, change=after, opset=opset)


def no_lowering_for(op: str, subject: str, condition: str) -> Reason:
    """Word the lack of a lowering for an op that is no one thing, such as a custom call.

    `condition` completes "it fails ...".
    """
    text = f"{op} seems to have no lowering {condition}, and no variant of it that was tried compiles."
    return Reason(NO_LOWERING, subject, text, condition=condition)


def no_lowering(op: str, forms: int) -> Reason:
    tried = f"none of the {forms} forms of it that were tried compiles" if forms > 1 else "it has no other form to try"
    return Reason(NO_LOWERING, None, f"{op} seems to have no lowering: {tried}.")

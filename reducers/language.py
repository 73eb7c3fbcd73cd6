"""What the reduction needs to know about one format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from triage.case import Case
from triage.pipeline import Run
from triage.programs.tensors import Array
from triage.reducers.engine import Pass
from triage.reducers.reasons.contrast import Variations

T = TypeVar("T")

DEPTHS = (0, 1, 2, 4, 8, 16, 1 << 30)
"""How far up from the failing op the first guesses reach."""


@dataclass(frozen=True)
class Hints:
    """What the diagnostic suggests, and what passes must leave alone."""

    op: str | None = None
    place: Hashable = None
    """The failing op itself, in the format's own terms."""
    keep_known: bool = False
    """A value that the compiler could work out must not become an input."""
    constant_operands: frozenset[tuple[str, int]] = frozenset()
    """By op and position: those that the original has as constants, so that their being inputs is no reason."""
    dispatch: frozenset[Hashable] = frozenset()
    """The ops that the failing dispatch was made of, in the terms of `place`."""


@dataclass(frozen=True)
class Size:
    ops: int
    bytes: int
    weights: int = 0
    """Bytes of the model's own trained values."""
    elements: int = 0

    def order(self) -> tuple[int, ...]:
        return self.ops, self.weights, self.bytes, self.elements


Origin = Literal["weights", "data"]

OWN_UP_TO = 8 << 20
"""Bytes of the user's values. A program with more is not worth loading to make them up."""


class Own(NamedTuple):
    """A tensor of the user's, or one that was computed from theirs."""

    origin: Origin
    shape: Sequence[int]
    array: Array | None = None
    """None if it cannot be replaced."""
    is_constant: bool = False


class Step(NamedTuple):
    """An input or an op, for drawing."""

    label: str
    makes: Sequence[Hashable]
    reads: Sequence[Hashable] = ()


class Language(ABC, Generic[T]):
    """One case's program in an editable form. Programs are never changed in place."""

    start: T
    passes: Sequence[Pass[T]]
    first_cuts: Sequence[Pass[T]] = ()
    """Those that go straight to where the hints point, so that the whole program need never be tested."""

    @abstractmethod
    def size(self, program: T) -> Size: ...

    @abstractmethod
    def content(self, program: T) -> str:
        """Equal for programs that must get the same verdict."""

    @abstractmethod
    def write(self, program: T, folder: Path, readable: bool = False) -> Case:
        """The program as `folder`/repro.*, with its data."""

    @abstractmethod
    def own_values(self, program: T) -> Mapping[Hashable, Own]: ...

    def with_values(self, program: T, arrays: Mapping[Hashable, Array]) -> T:
        """With these in place of some of its `own_values`."""
        return program

    def is_valid(self, program: T) -> bool:
        """False only if the start was valid and this is not."""
        return True

    def verifies(self, program: T) -> bool:
        """Like `is_valid`, but it costs a process."""
        return True

    def runs(self, program: T) -> bool:
        """Whether an independent implementation can run the program."""
        return False

    def ops(self, program: T) -> list[str]:
        return []

    def views(self, program: T) -> set[tuple[Hashable, Hashable]]:
        """For each op, what it sees of its operands and results, and its attributes."""
        return set()

    def variations(self, program: T) -> Sequence[Variations[T]]:
        """The kinds of variant that can be made of this program, in the order in which they are preferred."""
        return ()

    def with_dispatch(self, program: T, lines: Collection[int]) -> T:
        """The same program, with the ops at these lines of its MLIR as the failing dispatch."""
        return program

    def about(self, program: T, op: str | None) -> T:
        """The same program, with this op as the one to vary."""
        return program

    def is_lowered_by_torch_mlir(self, program: T, op: str) -> bool:
        """Whether the op has one pattern there, which takes it or refuses it whatever surrounds it."""
        return False

    def write_as_text(self, program: T, stem: Path) -> Path | None:
        """For a person to compare with the repro."""
        return None

    def original_size(self) -> Size:
        """Of the input as the user has it."""
        return self.size(self.start)

    def other_forms(self, program: T, case: Case, run: Run) -> list[Path]:
        """Write the confirmed program beside itself in whatever other forms are useful."""
        return []

    def steps(self, program: T) -> list[Step]:
        return []

    def details(self, program: T) -> dict[str, Any]:
        return {}


def ancestors(
    start: Collection[Hashable], parents: Callable[[Hashable], Sequence[Hashable]], depth: int
) -> set[Hashable]:
    """`start`, and whatever feeds it within so many steps."""
    found, layer = set(start), set(start)
    while depth and (layer := {parent for child in layer for parent in parents(child)} - found):
        found |= layer
        depth -= 1
    return found


def smaller_sizes(sizes: set[int]) -> list[dict[int, int]]:
    """Ways to shrink dimensions. Equal sizes stay equal, so that shapes keep fitting each other."""
    large = sorted((size for size in sizes if size > 1), reverse=True)
    together = [{size: 2 for size in large if size > 2}]
    alone = [{size: to} for size in large for to in dict.fromkeys((1, 2, size // 2)) if to < size]
    return [mapping for mapping in together + alone if mapping]

"""What the reduction needs to know about one format, and about the data that a program runs on."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from triage.case import Case
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array
from triage.reducers.engine import Pass
from triage.reducers.reasons.contrast import Variations
from triage.trials.records import Run
from triage.verdicts import Verdict

T = TypeVar("T")

_SMALL_ENOUGH = 16

DEPTHS = (0, 1, 2, 4, 8, 16, 1 << 30)
"""How far up from the failing op the first guesses reach."""

AskAbout = Callable[[Hashable, Callable[[], Case]], Verdict]
"""The verdict on a part of the program. It is given a name for that part, and a way to write it if need be."""
PlainValues = Mapping[int, frozenset[complex]]
"""For each element type in which the original has weights, the values of its constants that are none."""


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
    plain_values: PlainValues = field(default_factory=dict)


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


class DrawnOp(NamedTuple):
    """An input or an op, for drawing."""

    label: str
    makes: Sequence[Hashable]
    reads: Sequence[Hashable] = ()


class Language(ABC, Generic[T]):
    """One case's program in an editable form. Programs are never changed in place."""

    start: T
    passes: Sequence[Pass[T]]
    first_cuts: Sequence[Pass[T]] = ()
    """The passes that go straight to where the hints point, so that the whole program need never be tested."""

    @abstractmethod
    def size(self, program: T) -> Size: ...

    @abstractmethod
    def content(self, program: T) -> str:
        """Return a key that is equal for programs which must get the same verdict."""

    @abstractmethod
    def write(self, program: T, folder: Path, readable: bool = False) -> Case:
        """The program as `folder`/repro.*, with its data."""

    @abstractmethod
    def own_values(self, program: T) -> Mapping[Hashable, Own]: ...

    def with_values(self, program: T, arrays: Mapping[Hashable, Array]) -> T:
        """Put these arrays in the place of some of a program's `own_values`."""
        return program

    def is_valid(self, program: T) -> bool:
        """Tell whether a program is valid. It counts as invalid only if the start was valid."""
        return True

    def verifies(self, program: T) -> bool:
        """Tell whether the toolchain's own verifier accepts a program. That costs a process."""
        return True

    def runs(self, program: T) -> bool:
        """Whether an independent implementation can run the program."""
        return False

    def ops(self, program: T) -> list[str]:
        return []

    def views(self, program: T) -> set[tuple[Hashable, Hashable]]:
        """List, for each op, what it sees of its operands and results, and its attributes."""
        return set()

    def variations(self, program: T) -> Sequence[Variations[T]]:
        """The kinds of variant that can be made of this program, in the order in which they are preferred."""
        return ()

    def with_dispatch(self, program: T, lines: Collection[int]) -> T:
        """The same program, with the ops at these lines of its MLIR as the failing dispatch."""
        return program

    def with_the_first_wrong_op(self, program: T, ask: AskAbout) -> T | None:
        """The same program, with the first op that goes wrong when it runs as the place to cut around."""
        return None

    def op_at_its_place(self, program: T) -> str | None:
        """The op that `with_the_first_wrong_op` found, if the program still has it."""
        return None

    def input_numbers(self, program: T) -> list[int | None]:
        """Say which of the original's inputs each of a program's is. None for one that a cut has made."""
        return []

    def computes_otherwise(self, program: T, variant: T) -> bool:
        """Whether an independent implementation gives other results for the two."""
        return False

    def with_culprit(self, program: T, op: str | None) -> T:
        """The same program, with this op as the one to vary."""
        return program

    def is_lowered_by_torch_mlir(self, program: T, op: str) -> bool:
        """Whether the op has one pattern there, which takes it or refuses it whatever surrounds it."""
        return False

    def what_it_asks_for(self, program: T, op: str) -> tuple[str, str] | None:
        """What tells this use of the op from others that may be lowered, alone and as in "for the target X"."""
        return None

    def write_as_text(self, program: T, stem: Path) -> Path | None:
        """Write a program for a person to compare with the repro."""
        return None

    def original_size(self) -> Size:
        """Measure the input as the user has it."""
        return self.size(self.start)

    def other_forms(self, program: T, case: Case, run: Run) -> list[Path]:
        """Write the confirmed program beside itself in whatever other forms are useful."""
        return []

    def steps(self, program: T) -> list[DrawnOp]:
        return []

    def details(self, program: T) -> dict[str, Any]:
        return {}


def ancestors(
    start: Collection[Hashable], parents: Callable[[Hashable], Sequence[Hashable]], depth: int
) -> set[Hashable]:
    """Collect `start`, and whatever feeds it within so many steps."""
    found, layer = set(start), set(start)
    while depth and (layer := {parent for child in layer for parent in parents(child)} - found):
        found |= layer
        depth -= 1
    return found


def smaller_sizes(sizes: set[int]) -> list[dict[int, int]]:
    """List the ways to shrink dimensions.

    Equal sizes stay equal, so that shapes keep fitting each other.

    No size becomes 1, and different ones stay different where they can. A repro of single elements or of squares would
    pass with a lowering that mixes up its elements or its axes.
    """
    large = sorted((size for size in sizes if size > 2), reverse=True)
    kept = {size for size in sizes if size == 2}
    in_order = {size: to for to, size in enumerate(reversed(large), 2 + len(kept)) if to < size}
    alone = [
        {size: to}
        for size in large
        for to in dict.fromkeys((min(set(range(2, len(sizes) + 3)) - sizes), size // 2))
        if 1 < to < size and (to not in sizes or size > _SMALL_ENOUGH)
    ]
    return [mapping for mapping in (in_order, *alone) if mapping]


@dataclass(frozen=True)
class Feeds:
    values: Mapping[Hashable, Data | Array] = field(default_factory=dict)
    """What the inputs, and where known the inner values, really were."""
    origins: Mapping[Hashable, Origin] = field(default_factory=dict)
    """The origin of each value that is the user's own, or was computed from such."""
    numbers: Mapping[Hashable, int] = field(default_factory=dict)
    """The position of each input that the original has."""

    @classmethod
    def given(cls, inputs: Mapping[Hashable, Data]) -> "Feeds":
        origins: dict[Hashable, Origin] = {key: "data" for key, data in inputs.items() if not data.made_up}
        return cls(inputs, origins, {key: number for number, key in enumerate(inputs)})

    def get(self, key: Hashable) -> Array | None:
        value = self.values.get(key)
        return tensors.load(value) if isinstance(value, Data) else value

    def with_values(self, values: Mapping[Hashable, Data | Array], origins: Mapping[Hashable, Origin]) -> "Feeds":
        return Feeds({**self.values, **values}, {**self.origins, **origins}, self.numbers)

    def only(self, arrays: Mapping[Hashable, Array]) -> "Feeds":
        """Keep only these arrays, after a change of shapes that the inner values no longer fit."""
        return Feeds(dict(arrays), {key: origin for key, origin in self.origins.items() if key in arrays}, self.numbers)

    def renamed(self, names: Mapping[str, str]) -> "Feeds":
        return replace(
            self,
            values={new: self.values[old] for old, new in names.items() if old in self.values},
            origins={new: self.origins[old] for old, new in names.items() if old in self.origins},
            numbers={new: self.numbers[old] for old, new in names.items() if old in self.numbers},
        )

    def own(self, inputs: Mapping[Hashable, Array | None]) -> dict[Hashable, Own]:
        """Pick those of a program's inputs that are the user's."""
        found = ((key, array) for key, array in inputs.items() if key in self.origins)
        return {key: Own(self.origins[key], array.shape, array) for key, array in found if array is not None}


def own_data(inputs: Sequence[Data]) -> dict[Hashable, Own]:
    """Mark the user's data among inputs that a program is given as they are."""
    return {("input", i): Own("data", tensors.shape_of(data)) for i, data in enumerate(inputs) if not data.made_up}


def cropped(array: Array, sizes: Mapping[int, int]) -> Array:
    return array[tuple(slice(sizes.get(size, size)) for size in array.shape)] if array.ndim else array


def content_of(arrays: Sequence[Array]) -> list[str]:
    return [f"{a.dtype}{a.shape}{hashlib.sha256(a.tobytes()).hexdigest()}" for a in arrays]

"""What a function takes: each input's name, type, dimensions and valid values, and the sizes to try it at."""

import enum
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..programs.tensor_files import Array

Shape = tuple[int, ...]
Sizes = dict[str, int]
"""By the name of each dynamic dimension."""

_ROWS = (16, 32, 64, 128, 8)
_PIXELS = (224, 320, 256, 128, 96, 64, 48, 32)
_SIGNAL = (16000, 4096, 1024, 576, 512, 256, 128, 64, 16)
_USUAL_BYTES = 16 << 20
_LAST_RESORT = (4, 2, 1)
_MOST_ON_THEIR_OWN = 6
_STRIDES = (1, 8, 32)
"""Many models take only multiples of their total stride."""


class Role(enum.Enum):
    DATA = "data"
    INDEX = "index"
    MASK = "mask"
    LENGTH = "length"
    SETTING = "setting"
    """A shape, an axis, a scale or the like. It says what is computed, so it is never varied."""


_ROLES_BY_NAME = (
    (re.compile("mask", re.IGNORECASE), Role.MASK),
    (re.compile(r"lengths?\b|lens?\b", re.IGNORECASE), Role.LENGTH),
    (re.compile("position|offset", re.IGNORECASE), Role.SETTING),
)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...]
    """A dynamic dimension has a name. Those of one name have one size."""
    role: Role = Role.DATA
    valid: tuple[float, float] = (-math.inf, math.inf)
    """Both ends are included."""
    axes: tuple[int | str, ...] = ()
    """An index is below each of these sizes."""
    is_divisor: bool = False
    is_whole: bool = False
    """A float that is only valid as a whole number, such as the exponent of a negative base."""
    example: Array | None = None
    """The user's own data."""

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(sizes[dim] if isinstance(dim, str) else dim for dim in self.dims)

    def within(self, low: float, high: float) -> "Input":
        return replace(self, valid=(max(self.valid[0], low), min(self.valid[1], high)))


@dataclass(frozen=True)
class Signature:
    inputs: tuple[Input, ...]
    known: Sizes = field(default_factory=dict)
    """The sizes that the user's data or shapes have."""
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """For the dimensions that an export has bounded."""
    usual: tuple[int, ...] = ()
    """Sizes to try for every dimension alike, where nothing tells a batch from a width."""
    unnamed: Collection[str] = ()
    """The dimensions that the model gives no name, so that several of them may well be one."""
    table_lengths: tuple[int, ...] = ()
    """The lengths of stored tables that are read by position. One of them may be the most that a dimension takes."""
    output_sizes: tuple[int, ...] = ()
    """The static sizes that the outputs are declared with. An exporter may have left its example's length there."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(dim for each in self.inputs for dim in each.dims if isinstance(dim, str)))

    def shapes(self, sizes: Mapping[str, int]) -> list[Shape]:
        return [each.shape(sizes) for each in self.inputs]

    def nbytes(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(each.shape(sizes)) * each.dtype.itemsize for each in self.inputs)

    def with_shapes(self, shapes: Sequence[Sequence[int]]) -> "Signature":
        """Set the shapes of the first inputs.

        A size that contradicts its dimension is taken as it is, and never varied.
        """
        inputs, known = list(self.inputs), dict(self.known)
        for index, (each, shape) in enumerate(zip(self.inputs, shapes, strict=False)):
            pairs = zip(each.dims if len(each.dims) == len(shape) else shape, shape, strict=True)
            dims = (
                dim if isinstance(dim, str) and known.setdefault(dim, size) == size else size for dim, size in pairs
            )
            inputs[index] = replace(each, dims=tuple(dims))
        return replace(self, inputs=tuple(inputs), known=known)

    def with_examples(self, arrays: Sequence[Array]) -> "Signature":
        inputs = (replace(each, example=array) for each, array in zip(self.inputs, arrays, strict=True))
        return replace(self, inputs=tuple(inputs)).with_shapes([array.shape for array in arrays])


def role_by_name(name: str, dtype: np.dtype[Any]) -> Role:
    """Guess an input's role from its name. Any type can hold a mask. Only integers count things."""
    role = next((role for pattern, role in _ROLES_BY_NAME if pattern.search(name)), Role.DATA)
    return role if role is Role.MASK or dtype.kind in "iu" else Role.DATA


def _is_batch(each: Input, axis: int) -> bool:
    name = str(each.dims[axis]).lower()
    return "batch" in name or (axis == 0 and len(each.dims) > 1 and not re.search("seq|len|time|frame", name))


def batches_of(signature: Signature) -> set[str]:
    """Guess which dynamic dimensions count the items of a batch."""
    dims = ((each, axis, dim) for each in signature.inputs for axis, dim in enumerate(each.dims))
    return {dim for each, axis, dim in dims if isinstance(dim, str) and _is_batch(each, axis)}


def _places(signature: Signature) -> dict[str, tuple[int, int]]:
    """The rank and the axis at which each dimension first comes."""
    dims = ((dim, len(each.dims), axis) for each in signature.inputs[::-1] for axis, dim in enumerate(each.dims))
    return {dim: (rank, axis) for dim, rank, axis in dims if isinstance(dim, str)}


def _usual(main: Input) -> tuple[int, ...]:
    """List the sizes at which a model with this input does its real work, the likeliest first."""
    if len(main.dims) > 3:
        return _PIXELS
    row = math.prod(size for size in main.dims if isinstance(size, int))
    return _ROWS if main.dtype.kind in "iub" or row > 2 or len(main.dims) == 1 else _SIGNAL


def _candidates(signature: Signature) -> Iterator[Sizes]:
    known, batches = signature.known, batches_of(signature)
    batch = next((known[name] for name in known if name in batches), 1)
    start = dict.fromkeys(signature.names, batch) | known
    yield from (dict.fromkeys(start, size) | known for size in signature.usual)
    free = [name for name in start if name not in known and name not in batches]
    if not free:
        yield start
        yield from (dict.fromkeys(start, size) | known for size in _ROWS)
        return
    main = next(each for each in signature.inputs if free[0] in each.dims)
    usual, places = _usual(main), _places(signature)
    of_main = {places[name] for name in free if name in main.dims}
    for size in (*usual, *(_SIGNAL if len(main.dims) == 1 else ()), *_LAST_RESORT):
        # What is dynamic in the other inputs is the length, as in a mask, or the batch, as in a state.
        yield start | {name: size for name in free if places[name] in of_main}
        yield start | {name: size for name in free if name in main.dims}
        yield start | dict.fromkeys(free, size)
        if size == usual[-1]:
            # A line of text has a fixed height and any width.
            yield from (start | dict.fromkeys(free, usual[1]) | {free[0]: height} for height in usual)
    yield from (start | dict.fromkeys(free, size) for size in signature.output_sizes)


def first_sizes(signature: Signature) -> list[Sizes]:
    """The first of these that the model accepts is where the search starts."""
    distinct = {str(sizes): sizes for sizes in _candidates(signature)}.values()
    # Many dynamic dimensions multiply to a size that nobody means.
    return sorted(distinct, key=lambda sizes: signature.nbytes(sizes) * (signature.nbytes(sizes) > _USUAL_BYTES))


def _moved(sizes: Sizes, names: Sequence[str], by: int) -> Sizes:
    return sizes | {name: sizes[name] + by for name in names}


def larger_sizes(signature: Signature, first: Sizes) -> list[Sizes]:
    """Every dimension above 1, and odd where it was even. The later ones are for models that refuse that."""
    batches = batches_of(signature)
    # A dimension of 1 beside a batch of 1 is often that batch under another name.
    few = [name for name in first if name in batches or first[name] == 1]
    rest = [name for name in first if name not in few]
    steps = (*_STRIDES, -1)
    grown = [_moved(_moved(first, few, 1), rest, by) for by in (*steps, 0)]
    return [*grown, *(_moved(first, rest, by) for by in steps)]


def _groups(signature: Signature, first: Sizes) -> list[list[str]]:
    """Group the dimensions that change together.

    Unnamed batches go together, and so do unnamed dimensions of one size and place.

    A model often takes a batch of 1 beside a larger one by chance, and nobody means that.
    """
    groups: dict[object, list[str]] = {}
    places, batches = _places(signature), batches_of(signature)
    for name, size in first.items():
        is_batch = name in batches or size in (first[batch] for batch in batches)
        groups.setdefault(name if name not in signature.unnamed else is_batch or (size, places[name]), []).append(name)
    return list(groups.values())


def other_sizes(signature: Signature, first: Sizes, larger: Sizes) -> Iterator[list[Sizes]]:
    """Yield lists of other sizes to try. Of each list, the first that the model accepts is one sample."""
    names = list(larger)
    grown = [name for name in names if larger[name] != first[name]] or names
    few = [name for name in grown if first[name] < 4]
    rest = [name for name in grown if name not in few]
    # Half as large again, so that a vector or a tile has another remainder.
    yield [
        _moved(larger, few, 1) | {name: first[name] + max(first[name] // 2 // unit, 1) * unit for name in rest}
        for unit in (2, *_STRIDES[1:])
    ]
    yield [dict.fromkeys(names, size) for size in (1, 2)]
    groups = _groups(signature, first)
    for group in groups[:_MOST_ON_THEIR_OWN] if len(groups) > 1 else ():
        yield [larger | dict.fromkeys(group, 1)]
        yield [_moved(larger, group, by) for by in _STRIDES]

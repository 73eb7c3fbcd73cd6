"""Sizes for a signature's dynamic dimensions: the usual ones first, and then those at which compilers go wrong."""

import math
import re
from collections.abc import Iterator, Sequence

from .signature import Input, Signature, Sizes

_ROWS = (16, 32, 64, 128, 8)
_PIXELS = (224, 320, 256, 128, 96, 64, 48, 32)
_SIGNAL = (16000, 4096, 1024, 576, 512, 256, 128, 64, 16)
_USUAL_BYTES = 16 << 20
_LAST_RESORT = (4, 2, 1)
_MOST_ON_THEIR_OWN = 6
_STRIDES = (1, 8, 32)
"""Many models take only multiples of their total stride."""


def _is_batch(each: Input, axis: int) -> bool:
    name = str(each.dims[axis]).lower()
    return "batch" in name or (axis == 0 and len(each.dims) > 1 and not re.search("seq|len|time|frame", name))


def _batches(signature: Signature) -> set[str]:
    dims = ((each, axis, dim) for each in signature.inputs for axis, dim in enumerate(each.dims))
    return {dim for each, axis, dim in dims if isinstance(dim, str) and _is_batch(each, axis)}


def _places(signature: Signature) -> dict[str, tuple[int, int]]:
    """The rank and the axis at which each dimension first comes."""
    dims = ((dim, len(each.dims), axis) for each in signature.inputs[::-1] for axis, dim in enumerate(each.dims))
    return {dim: (rank, axis) for dim, rank, axis in dims if isinstance(dim, str)}


def _usual(main: Input) -> tuple[int, ...]:
    """Sizes at which a model with this input does its real work, the likeliest first."""
    if len(main.dims) > 3:
        return _PIXELS
    row = math.prod(size for size in main.dims if isinstance(size, int))
    return _ROWS if main.dtype.kind in "iub" or row > 2 or len(main.dims) == 1 else _SIGNAL


def _candidates(signature: Signature) -> Iterator[Sizes]:
    known, batches = signature.known, _batches(signature)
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


def first_sizes(signature: Signature) -> list[Sizes]:
    """The first of these that the model accepts is where the search starts."""
    distinct = {str(sizes): sizes for sizes in _candidates(signature)}.values()
    # Many dynamic dimensions multiply to a size that nobody means.
    return sorted(distinct, key=lambda sizes: signature.nbytes(sizes) * (signature.nbytes(sizes) > _USUAL_BYTES))


def _moved(sizes: Sizes, names: Sequence[str], by: int) -> Sizes:
    return sizes | {name: sizes[name] + by for name in names}


def larger_sizes(signature: Signature, first: Sizes) -> list[Sizes]:
    """Every dimension above 1, and odd where it was even. The later ones are for models that refuse that."""
    batches = _batches(signature)
    # A dimension of 1 beside a batch of 1 is often that batch under another name.
    few = [name for name in first if name in batches or first[name] == 1]
    rest = [name for name in first if name not in few]
    steps = (*_STRIDES, -1)
    grown = [_moved(_moved(first, few, 1), rest, by) for by in (*steps, 0)]
    return [*grown, *(_moved(first, rest, by) for by in steps)]


def _groups(signature: Signature, first: Sizes) -> list[list[str]]:
    """Unnamed batches go together, and so do unnamed dimensions of one size and place.

    A model often takes a batch of 1 beside a larger one by chance, and nobody means that.
    """
    groups: dict[object, list[str]] = {}
    places, batches = _places(signature), _batches(signature)
    for name, size in first.items():
        is_batch = name in batches or size in (first[batch] for batch in batches)
        groups.setdefault(name if name not in signature.unnamed else is_batch or (size, places[name]), []).append(name)
    return list(groups.values())


def other_sizes(signature: Signature, first: Sizes, larger: Sizes) -> Iterator[list[Sizes]]:
    """Of each list, the first that the model accepts is one sample."""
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

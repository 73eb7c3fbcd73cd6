"""What about some inputs may make a module wrong, each with the nearest inputs that lack it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from triage.programs.tensor_files import Array, is_float
from triage.samples.compare import widened
from triage.samples.signature import Input, Role
from triage.samples.values import range_of, unmasked

Arrays = list[Array]
_INTEGER_EDGES = (2**63, 2**53, 2**32, 2**31, 2**24, 2**16, 2**15, 2**11, 2**8, 2**7, 2**5)
_FLOAT_STEPS = 16
"""For each factor of 4."""
_LEAST_EDGE = 2.0


@dataclass(frozen=True)
class Condition:
    kind: str
    """values or sizes."""
    subject: str | None
    before: str
    """Completes "it fails only ...", as in "from 128 up"."""
    after: str
    """Completes "it passes ...", as in "below that"."""
    without: Arrays
    """Inputs that lack it."""
    also_with: Arrays | None = None
    """Other inputs that have it, and so must fail too."""
    nearer: Sequence["Condition"] = ()
    """Narrower forms of it, the widest first."""


def _with(arrays: Arrays, changed: dict[int, Array]) -> Arrays:
    return [
        np.asarray(changed[index]).astype(array.dtype) if index in changed else array
        for index, array in enumerate(arrays)
    ]


def _resized(inputs: Sequence[Input], arrays: Arrays, name: str, size: int) -> Arrays:
    def resized(each: Input, array: Array) -> Array:
        for axis in (axis for axis, dim in enumerate(each.dims) if dim == name):
            array = np.take(array, np.arange(size), axis, mode="wrap")
        return array

    return list(map(resized, inputs, arrays))


def of_sizes(inputs: Sequence[Input], arrays: Arrays) -> Iterator[Condition]:
    if any(len(each.dims) != array.ndim or not array.size for each, array in zip(inputs, arrays, strict=True)):
        return
    sizes = {
        dim: n
        for each, array in zip(inputs, arrays, strict=True)
        for dim, n in zip(each.dims, array.shape, strict=True)
    }
    for (i, one), (j, other) in combinations(enumerate(arrays), 2):
        for axis in range(-1, -1 - min(one.ndim, other.ndim), -1):
            (least, index), (most, _) = sorted([(one.shape[axis], i), (other.shape[axis], j)])
            if least == 1 < most and isinstance(inputs[index].dims[axis], str):
                equal = _with(arrays, {index: np.repeat(arrays[index], most, axis)})
                yield Condition(
                    "sizes", "broadcast", "when one size is 1 and the other is not", "when they are equal", equal
                )
    for name, size in ((name, size) for name, size in sizes.items() if isinstance(name, str)):
        if size == 1:
            for to in (3, 2):
                yield Condition(
                    "sizes", name, f"when `{name}` is 1", "when it is larger", _resized(inputs, arrays, name, to)
                )
            continue
        own, other_parity = ("odd", "even") if size % 2 else ("even", "odd")
        next_size, next_but_one = (_resized(inputs, arrays, name, size + by) for by in (1, 2))
        yield Condition("sizes", name, f"when `{name}` is {own}", f"when it is {other_parity}", next_size, next_but_one)


def _masks(inputs: Sequence[Input], arrays: Arrays) -> Iterator[Condition]:
    for index, (each, array) in enumerate(zip(inputs, arrays, strict=True)):
        is_open = unmasked(widened(array)) if is_float(array.dtype) else array != 0
        may_be_a_mask = (
            each.role is Role.MASK or array.dtype.kind == "b" or (is_float(array.dtype) and not is_open.all())
        )
        if may_be_a_mask and array.ndim and array.size and not is_open.any(-1).all():
            opened = array.copy()
            opened[..., 0] = np.where(is_open.any(-1), array[..., 0], 0 if is_float(array.dtype) else 1)
            yield Condition(
                "values",
                "mask",
                "for a row that is all masked",
                "when each row keeps an element",
                _with(arrays, {index: opened}),
            )


def _below(arrays: Arrays, data: dict[int, Array], edge: float, words: str) -> Condition:
    """Each value that is too large comes back to somewhere below the edge."""
    changed = {}
    for index, array in data.items():
        if is_float(array.dtype):
            changed[index] = array * min(edge / (np.abs(array[np.isfinite(array)]).max(initial=0) or edge), 1)
        else:
            rest = np.fmod(array, int(edge)) if edge <= np.iinfo(array.dtype).max else array
            changed[index] = np.where((rest == 0) & (array != 0), int(min(edge - 1, np.iinfo(array.dtype).max)), rest)
    sign = " in magnitude" if any((array < 0).any() for array in data.values()) else ""
    return Condition("values", "magnitude", f"from {words} up{sign}", "below that", _with(arrays, changed))


def _magnitudes(arrays: Arrays, data: dict[int, Array]) -> Iterator[Condition]:
    """Yield conditions on how large the values are, the highest edge first."""
    floats = {index: widened(array) for index, array in data.items() if is_float(array.dtype)}
    integers = {index: array for index, array in data.items() if index not in floats}
    largest = max((np.abs(widened(array)).max(initial=0) for array in integers.values()), default=0)
    for edge in (edge for edge in _INTEGER_EDGES if edge <= largest):
        yield _below(arrays, integers, edge, str(edge) if edge <= 2**16 else f"2^{edge.bit_length() - 1}")
    top = max((np.abs(array[np.isfinite(array)]).max(initial=0) for array in floats.values()), default=0)
    for _ in range(8):
        if (top := top / 4) < _LEAST_EDGE:
            break
        edges = [float(f"{top * 4 ** (step / _FLOAT_STEPS):.2g}") for step in range(_FLOAT_STEPS)]
        first, *nearer = (_below(arrays, floats, edge, f"about {edge:g}") for edge in dict.fromkeys(edges))
        yield replace(first, nearer=nearer)


def of_values(inputs: Sequence[Input], arrays: Arrays) -> Iterator[Condition]:
    """Yield the conditions on values that these inputs meet. An input's name is what the text calls its values."""
    yield from _masks(inputs, arrays)
    pairs = list(enumerate(zip(inputs, arrays, strict=True)))
    varied = {
        i: array for i, (each, array) in pairs if each.role in (Role.DATA, Role.INDEX) and array.dtype.kind not in "bc"
    }
    data = {index: array for index, array in varied.items() if inputs[index].role is Role.DATA}
    wide = {index: widened(array) for index, array in varied.items()}
    if odd := {i: np.nan_to_num(a, nan=1, posinf=1, neginf=-1) for i, a in wide.items() if not np.isfinite(a).all()}:
        yield Condition("values", "not finite", "for infinities or NaN", "for finite values", _with(arrays, odd))
    # The least integer has no opposite.
    positive = {
        i: np.abs(a) if is_float(a.dtype) else np.where(a < 0, np.maximum(~a, 1), a)
        for i, a in varied.items()
        if (wide[i] < 0).any()
    }
    for index, array in positive.items():
        name = inputs[index].name
        yield Condition(
            "values", "negative", f"for a negative {name}", "for a positive one", _with(arrays, {index: array})
        )
    if len(positive) > 1:
        yield Condition("values", "negative", "for negative values", "for positive ones", _with(arrays, positive))
    for index, array in data.items():
        if (wide[index] == 0).any():
            others = _with(arrays, {index: np.where(wide[index] == 0, np.ones((), array.dtype), array)})
            yield Condition("values", "zero", f"when the {inputs[index].name} is zero", "for other values", others)
    yield from _magnitudes(arrays, data)
    floats = {index: wide[index] for index, array in data.items() if is_float(array.dtype) and array.size > 1}
    ranges = {index: range_of(array) for index, array in floats.items()}
    if far := {
        i: floats[i] - (low + high) / 2 for i, (low, high) in ranges.items() if abs(low + high) > 20 * (high - low)
    }:
        low, high = ranges[next(iter(far))]
        before = f"for values that lie close together far from zero, such as {low:.5g} to {high:.5g}"
        yield Condition("values", "offset", before, "for the same around zero", _with(arrays, far))
    if tied := {i: a for i, a in floats.items() if len(np.unique(a)) < a.size or (a % 0.5 == 0).any()}:
        random = np.random.default_rng(0)
        apart = {i: a + (np.abs(a).max() or 1) * random.uniform(0.01, 0.05, a.shape) for i, a in tied.items()}
        yield Condition(
            "values",
            "ties",
            "for ties and for values exactly on a step",
            "for values beside them",
            _with(arrays, apart),
        )


def shuffled(inputs: Sequence[Input], arrays: Arrays, seed: int) -> Arrays:
    """Put the same values in another order, so that a pass is no luck of one draw."""
    random = np.random.default_rng(seed)
    pairs = zip(inputs, arrays, strict=True)
    return [
        random.permutation(a.ravel()).reshape(a.shape) if each.role is Role.DATA and is_plain(a) else a
        for each, a in pairs
    ]


def is_plain(array: Array) -> bool:
    """Tell whether an array is no mask, whose pattern matters."""
    return array.dtype.kind != "b" and (not is_float(array.dtype) or bool(unmasked(widened(array)).all()))

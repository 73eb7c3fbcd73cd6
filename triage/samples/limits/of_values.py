"""The values that a model takes for its integers, and for floats that are indices."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np

from ...programs import SMALL_INTEGERS
from ...programs.tensor_files import Array, is_float
from .. import values
from ..search import Refused
from ..signature import Input, Role, Sizes
from .asking import Asking, last_true
from .of_sizes import SizeLimit

_MOST_FOR_A_SETTING = 1 << 16
"""A setting may say how much to allocate."""
_MOST_COLUMNS = 32


class ValueLimit(TypedDict, total=False):
    low: int | None
    high: int | list[int] | None
    """A list has one for each element of the last axis."""
    dim: str
    factor: int
    """`high` is added to so many times the size of `dim`."""
    only: list[Any]
    is_divisor: bool
    is_a_mask: bool


def can_be_invalid(each: Input) -> bool:
    return each.dtype.kind in "iu" or (is_float(each.dtype) and each.role is Role.INDEX)


def compared_range(seen: Sequence[Array]) -> tuple[int, int]:
    filled = [array for array in seen if array.size] or [np.zeros(1)]
    return math.floor(min(array.min() for array in filled)), math.ceil(max(array.max() for array in filled))


def _end_of_the_values(takes: Callable[[int], bool], start: int, end: int, guesses: Sequence[int]) -> int | None:
    """Find the last value from `start` towards `end` that is taken. None if `end` is."""
    sign, taken = (1 if end > start else -1), start
    for guess in (guess for guess in guesses if start <= guess < end):
        if not takes(guess + 1) and takes(guess):
            return guess
    distance = 1
    while taken != end:
        value = start + sign * min(distance, abs(end - start))
        if not takes(value):
            return last_true(takes, taken, value)
        taken, distance = value, distance * 64
    return None


def _value_ends(asking: Asking, number: int, sizes: Sizes, column: int | None = None) -> tuple[int | None, int | None]:
    """Find the least and the most value that an input may be filled with, or else one column of it."""
    each, arrays = asking.signature.inputs[number], asking.arrays_at(sizes)
    place = (...,) if column is None else (..., column)

    def takes(value: int) -> bool:
        filled = arrays[number].copy()
        filled[place] = value
        return asking.accepts([*arrays[:number], filled, *arrays[number + 1 :]])

    start = int(arrays[number][place].min())
    if not takes(start):
        raise Refused("its values depend on each other")
    reach = _MOST_FOR_A_SETTING if each.role is Role.SETTING else 2**31 - 1
    low, high = (int(min(max(end, -reach), reach)) for end in values.limits_of(each.dtype))
    lengths = [sizes.get(axis, 0) if isinstance(axis, str) else axis for axis in each.axes]
    most = _end_of_the_values(takes, start, max(high, start), [n - 1 for n in lengths])
    is_never_negative = compared_range([sample[number] for sample in asking.samples])[0] >= 0
    if most is not None and is_never_negative and takes(0):
        return 0, most
    return _end_of_the_values(takes, start, min(low, start), ()), most


def _by_the_sizes(at: Sizes, most: int, other: Sizes, other_most: int) -> ValueLimit:
    """State an upper end that was found at two sets of sizes."""
    for name in at if most != other_most else ():
        for factor in (1, -1):
            if most - factor * at[name] == other_most - factor * other[name]:
                return ValueLimit(high=most - factor * at[name], dim=name, factor=factor)
    return ValueLimit(high=min(most, other_most))


def _holds_for_the_samples(asking: Asking, number: int, limit: ValueLimit) -> bool:
    for sample, sizes in zip(asking.samples, asking.compared, strict=True):
        low, high = limit.get("low"), limit.get("high")
        more = limit["factor"] * sizes[limit["dim"]] if "dim" in limit else 0
        if (low is not None and (sample[number] < low).any()) or (
            high is not None and (sample[number] > np.add(high, more)).any()
        ):
            return False
    return True


def _value_limits(asking: Asking, number: int, probes: Sequence[Sizes]) -> Iterator[ValueLimit]:
    """Yield limits of an input's values, the best first. Raises Refused."""
    each, seen = asking.signature.inputs[number], [sample[number] for sample in asking.samples]
    is_a_small_vector = all(isinstance(dim, int) for dim in each.dims) and 1 < seen[0].size <= SMALL_INTEGERS
    if each.role is Role.MASK:
        yield ValueLimit(low=0, high=1, is_a_mask=each.name == "attention_mask" and all(a.any(-1).all() for a in seen))
    if each.role is Role.LENGTH and asking.signature.inputs[0].dims:
        longest = asking.signature.inputs[0].dims[-1]
        yield (
            ValueLimit(low=1, high=0, dim=longest, factor=1)
            if isinstance(longest, str)
            else ValueLimit(low=1, high=longest)
        )
    if each.is_divisor:
        yield ValueLimit(is_divisor=all(array.all() for array in seen))
    if each.role is Role.SETTING and is_a_small_vector and "position" not in each.name:
        yield ValueLimit(only=list({str(array): array.tolist() for array in seen}.values()))
    low, most = _value_ends(asking, number, probes[0])
    other_most = _value_ends(asking, number, probes[1])[1] if most is not None and probes[1] != probes[0] else most
    if most is None or other_most is None:
        yield ValueLimit(low=low, high=most)
    else:
        limit = _by_the_sizes(probes[0], most, probes[1], other_most)
        if "dim" in limit and low is not None and low < 0:
            low = max(low, -min(probes[0].values()))
        yield limit | ValueLimit(low=low)
    if each.dims and isinstance(columns := each.dims[-1], int) and columns <= _MOST_COLUMNS:
        ends = [_value_ends(asking, number, probes[0], column)[1] for column in range(columns)]
        yield ValueLimit(low=low, high=[int(values.limits_of(each.dtype)[1]) if end is None else end for end in ends])


def _as_compared(samples: Sequence[Sequence[Array]], number: int) -> ValueLimit:
    low, high = compared_range([sample[number] for sample in samples])
    return ValueLimit(low=low, high=high)


def value_limit(asking: Asking, number: int, probes: Sequence[Sizes]) -> ValueLimit:
    try:
        found = filter(partial(_holds_for_the_samples, asking, number), _value_limits(asking, number, probes))
        return next(found, _as_compared(asking.samples, number))
    except Refused:
        return _as_compared(asking.samples, number)


def two_sets_of_sizes(asking: Asking, limits: Mapping[str, SizeLimit], held: Collection[str]) -> list[Sizes]:
    """Choose the smallest sizes, and others that each differ from those by another amount."""
    known = asking.signature.known
    least = {name: known[name] if name in held else each["low"] for name, each in limits.items()}
    other: Sizes = {}
    for count, (name, each) in enumerate(limits.items(), 1):
        grown = least[name] + count * each.get("step", 0)
        shared = [other[same] for same in each.get("same_as", ()) if same in other]
        other[name] = next(iter(shared), grown if grown <= (each["high"] or grown) else least[name])
    return [sizes if asking.takes(sizes) else dict(known) for sizes in (least, other)]

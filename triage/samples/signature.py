"""What a function takes: each input's name, type, named dimensions and valid values."""

import enum
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..programs.tensor_files import Array

Shape = tuple[int, ...]
Sizes = dict[str, int]
"""By the name of each dynamic dimension."""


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

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(dim for each in self.inputs for dim in each.dims if isinstance(dim, str)))

    def shapes(self, sizes: Mapping[str, int]) -> list[Shape]:
        return [each.shape(sizes) for each in self.inputs]

    def nbytes(self, sizes: Mapping[str, int]) -> int:
        return sum(math.prod(each.shape(sizes)) * each.dtype.itemsize for each in self.inputs)

    def with_shapes(self, shapes: Sequence[Sequence[int]]) -> "Signature":
        """For the first inputs. A size that contradicts its dimension is taken as it is, and never varied."""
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
    """Any type can hold a mask. Only integers count things."""
    role = next((role for pattern, role in _ROLES_BY_NAME if pattern.search(name)), Role.DATA)
    return role if role is Role.MASK or dtype.kind in "iu" else Role.DATA

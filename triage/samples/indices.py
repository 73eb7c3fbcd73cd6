"""Indices of the user's that are out of range, and what their op is meant to make of those."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triage.programs.tensor_files import Array
from triage.samples.signature import Role, Signature

CLAMPED, SKIPPED = "StableHLO says to clamp them", "StableHLO says to skip those updates"
_MOST_LISTED = 4


@dataclass(frozen=True)
class Outside:
    number: int
    """The number of the input."""
    op: str | None
    given: Array
    inside: Array
    """The input with each such index at the nearest end of its range."""
    rule: str | None
    """CLAMPED or SKIPPED. None if the result is not defined."""
    is_only_an_index: bool = True

    def __str__(self) -> str:
        values = list(dict.fromkeys(self.given[self.given != self.inside].tolist()))
        listed = ", ".join(map(str, values[:_MOST_LISTED])) + ", ..." * (len(values) > _MOST_LISTED)
        return f"input {self.number} has indices that are out of range ({listed})"


def outside_of(signature: Signature, arrays: Sequence[Array]) -> list[Outside]:
    """Find the indices that are out of range, for a signature that knows its indices. They may count from the end."""
    found, sizes = [], signature.with_shapes([array.shape for array in arrays]).known
    for number, (each, array) in enumerate(zip(signature.inputs, arrays, strict=False)):
        lengths = [sizes.get(axis, 0) if isinstance(axis, str) else axis for axis in each.axes]
        if each.role is Role.INDEX and array.dtype.kind in "iu" and lengths and all(lengths):
            # An input that has several axes to index has no one range, but none of them is longer than the longest.
            inside = np.clip(array.astype(np.int64), -max(lengths), max(lengths) - 1)
            inside = np.where(inside == array, array, 0).astype(array.dtype)
            found += [Outside(number, None, array, inside, None)] * bool((inside != array).any())
    return found


def inside(found: Sequence[Outside], arrays: Sequence[Array]) -> list[Array]:
    """The inputs with every index in range."""
    changed = {each.number: each.inside for each in found}
    return [changed.get(number, array) for number, array in enumerate(arrays)]

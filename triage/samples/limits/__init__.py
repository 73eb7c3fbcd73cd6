"""Which sizes and values a model takes, as far as its reference can be asked.

A module checks almost nothing, and reads stray memory where its reference would raise. So a caller keeps to these
limits. Where an answer is in doubt, the limit is the narrower one. No limit depends on how long a call takes.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

from ...programs.tensor_files import Array
from ..search import Evaluate
from ..signature import Signature
from .asking import Asking, sizes_of
from .of_sizes import Ends, SizeLimit, size_limits
from .of_values import ValueLimit, can_be_invalid, compared_range, two_sets_of_sizes, value_limit

__all__ = ["Ends", "InputLimits", "find", "without_a_reference"]


class InputLimits(TypedDict):
    """Only built-in types, since another toolchain's Python may find them."""

    dims: list[list[int | str]]
    sizes: dict[str, SizeLimit]
    values: dict[int, ValueLimit]
    """By the number of an input."""


def find(
    signature: Signature,
    evaluate: Evaluate,
    samples: Sequence[Sequence[Array]],
    valid: Mapping[str, Ends],
    held: Collection[str] = (),
) -> InputLimits:
    """Find a model's limits within `valid`, given the inputs that were compared. Raises Refused.

    The dimensions that are `held` depend on each other in a way that the caller knows, and are never varied.
    """

    def merit(arrays: Sequence[Array]) -> tuple[int, int]:
        sizes = sizes_of(signature, arrays)
        return sum(size <= 1 for size in sizes.values()), signature.nbytes(sizes)

    example = min(samples, key=merit)
    asking = Asking(signature.with_examples(example), evaluate, samples)
    numbers = [number for number, each in enumerate(signature.inputs) if can_be_invalid(each)]
    if signature.names or numbers:
        evaluate(list(example))
    sizes = size_limits(asking, valid, held)
    probes = two_sets_of_sizes(asking, sizes, held) if numbers else []
    found = {number: value_limit(asking, number, probes) for number in numbers}
    return InputLimits(dims=[list(each.dims) for each in asking.signature.inputs], sizes=sizes, values=found)


def without_a_reference(
    signature: Signature, samples: Sequence[Sequence[Array]], may_index: bool = True
) -> InputLimits:
    """Keep to the sizes and the integers that were compared. A program that indexes nothing takes larger ones too."""
    signature = signature.with_shapes([array.shape for array in samples[0]])
    compared, sizes = [sizes_of(signature, arrays) for arrays in samples], dict[str, SizeLimit]()
    for name in signature.names:
        seen = {each[name] for each in compared}
        same = [other for other in signature.names if other != name and all(e[other] == e[name] for e in compared)]
        step = math.gcd(*(size - min(seen) for size in seen)) or 1
        high = max(seen) if may_index or len(seen) == 1 else None
        sizes[name] = SizeLimit(low=min(seen), high=high, step=step, same_as=same)
    found = {}
    for number, each in enumerate(signature.inputs):
        if can_be_invalid(each) and (may_index or each.valid != (-math.inf, math.inf)):
            rows = [axis for axis in each.axes if isinstance(axis, int)]
            low, high = compared_range([sample[number] for sample in samples])
            found[number] = ValueLimit(low=min(low, 0) if rows else low, high=max(high, min(rows, default=high) - 1))
    return InputLimits(dims=[list(each.dims) for each in signature.inputs], sizes=sizes, values=found)

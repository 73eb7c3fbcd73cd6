"""Inputs for which a model with random ops gives the same result each time, so that its values can be compared.

A speech or image model scales its noise by a small input, and zero there turns the noise off.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from triage.programs.tensor_files import Array
from triage.samples import search
from triage.samples.search import Evaluate, Refused, Search
from triage.samples.signature import Input, Role, Signature

_MOST_SCALES = 4
_TELLING_VALUES = 64
"""Outputs that have fewer different values may be the same twice by chance."""


def is_repeated(outputs: Sequence[Array], again: Sequence[Array]) -> bool:
    """Tell whether two runs with other random numbers gave the same outputs, and not by chance."""
    is_same = all(np.array_equal(one, other) for one, other in zip(outputs, again, strict=True))
    return is_same and sum(len(np.unique(each)) for each in outputs) >= _TELLING_VALUES


def _may_scale_the_noise(each: Input) -> bool:
    sizes = [size for size in each.dims if isinstance(size, int)]
    return each.dtype.kind == "f" and len(sizes) == len(each.dims) and math.prod(sizes) <= _MOST_SCALES


def _values_if_repeated(signature: Signature, evaluate: Evaluate, wanted: Search) -> int:
    """Count the different values in a model's outputs. 0 if another run gives other ones."""
    with suppress(Refused):
        draw = next(search.made_up(signature, evaluate, replace(wanted, is_on=False)))
        if is_repeated(draw.outputs, evaluate(list(draw.inputs))):
            return sum(len(np.unique(each)) for each in draw.outputs)
    return 0


def _with_zeros(signature: Signature, index: int, zeros: Sequence[int]) -> Signature:
    inputs, each = list(signature.inputs), signature.inputs[index]
    example = np.ones(each.shape({}), each.dtype) if each.example is None else each.example.copy()
    example.flat[list(zeros)] = 0
    inputs[index] = replace(each, role=Role.SETTING, example=example)
    return replace(signature, inputs=tuple(inputs))


def without_noise(signature: Signature, evaluate: Evaluate, wanted: Search) -> Signature:
    """Fix a small input with zeros that make the model repeat itself. Unchanged if there is no such input.

    A zero may also turn off much of the model, as one for the pace of speech does. So those are taken that leave the
    most values in the outputs, and of these the fewest.
    """
    scales = [index for index, each in enumerate(signature.inputs) if _may_scale_the_noise(each)]
    for index in scales[:_MOST_SCALES]:
        size = math.prod(signature.inputs[index].shape({}))
        choices = (zeros for count in range(size + 1) for zeros in combinations(range(size), count))
        quiet = [_with_zeros(signature, index, zeros) for zeros in choices]
        counts = [_values_if_repeated(each, evaluate, wanted) for each in quiet]
        if max(counts):
            return quiet[counts.index(max(counts))]
    return signature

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


def without_noise(signature: Signature, evaluate: Evaluate, wanted: Search) -> Signature:
    """Fix a small input with as few zeros as make the model repeat itself. Unchanged if there is no such input."""
    scales = [index for index, each in enumerate(signature.inputs) if _may_scale_the_noise(each)]
    for index in scales[:_MOST_SCALES]:
        each = signature.inputs[index]
        usual = np.ones(each.shape({}), each.dtype) if each.example is None else each.example
        for zeros in (chosen for count in range(usual.size + 1) for chosen in combinations(range(usual.size), count)):
            (example := usual.copy()).flat[list(zeros)] = 0
            inputs = list(signature.inputs)
            inputs[index] = replace(each, role=Role.SETTING, example=example)
            quiet = replace(signature, inputs=tuple(inputs))
            with suppress(Refused):
                draw = next(search.made_up(quiet, evaluate, replace(wanted, is_on=False)))
                if is_repeated(draw.outputs, evaluate(list(draw.inputs))):
                    return quiet
    return signature

"""Shrink one size in the tensors and, optionally, in the calls' arguments."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triage.programs.torch_calls import Calls, Tensor
from triage.reducers.engine import Pass
from triage.reducers.language import smaller_sizes

_INTEGER = re.compile(r"(?<![\w$.-])\d+(?![\w.])")


def _mappings(program: Calls) -> list[tuple[dict[int, int], bool]]:
    sizes = {size for number in program.inputs for size in program.tensors[number].shape}
    # Each test is an export, so a size that is already small is left alone.
    return [(mapping, inside) for mapping in smaller_sizes({s for s in sizes if s > 4}) for inside in (True, False)]


def _shrink(program: Calls, sites: Sequence[tuple[dict[int, int], bool]]) -> Calls:
    mapping, inside_calls = sites[0]

    def tensor(old: Tensor) -> Tensor:
        shape = tuple(mapping.get(size, size) for size in old.shape)
        # Indices must stay within what they index.
        high = min([old.high, *(new - 1 for size, new in mapping.items() if 0 <= old.low <= old.high < size)])
        if shape == old.shape and high == old.high:
            return old
        return replace(old, shape=shape, low=min(old.low, high), high=high, literal=None)

    def code(text: str) -> str:
        return _INTEGER.sub(lambda n: str(mapping.get(int(n[0]), n[0])), text) if inside_calls else text

    calls = tuple(replace(call, code=code(call.code)) for call in program.calls)
    return replace(program, calls=calls, tensors={number: tensor(old) for number, old in program.tensors.items()})


SHRINK_DIMENSIONS = Pass("shrink dimensions", _mappings, _shrink, together=False)


def _plainer(program: Calls, sites: Sequence[dict[str, Any]]) -> Calls:
    return replace(program, tensors={number: replace(old, **sites[0]) for number, old in program.tensors.items()})


PLAIN_TENSORS: Pass[Calls] = Pass(
    "static sizes, and inputs for weights", lambda _: [{"dynamic": ()}, {"held": ""}], _plainer, together=False
)

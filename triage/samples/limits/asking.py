"""Ask a reference whether it takes some inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...programs.tensor_files import Array
from .. import values
from ..search import Evaluate, Refused
from ..signature import Role, Signature, Sizes


def last_true(holds: Callable[[int], bool], true: int, false: int) -> int:
    while abs(false - true) > 1:
        middle = (true + false) // 2
        true, false = (middle, false) if holds(middle) else (true, middle)
    return true


def sizes_of(signature: Signature, arrays: Sequence[Array]) -> Sizes:
    pairs = (zip(each.dims, array.shape, strict=False) for each, array in zip(signature.inputs, arrays, strict=True))
    return {dim: size for pair in pairs for dim, size in pair if isinstance(dim, str)}


@dataclass
class Asking:
    signature: Signature
    """Its examples are one of the compared samples."""
    evaluate: Evaluate
    samples: Sequence[Sequence[Array]]
    _answers: dict[str, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.compared = [sizes_of(self.signature, arrays) for arrays in self.samples]

    def arrays_at(self, sizes: Sizes) -> list[Array]:
        shapes, random, arrays = self.signature.shapes(sizes), np.random.default_rng(0), []
        longest = shapes[0][-1] if shapes[0] else 1
        for each, shape in zip(self.signature.inputs, shapes, strict=True):
            span = values.span_of(each, values.TYPICAL, sizes, None) or values.Span(1, 1)
            if each.role is Role.LENGTH and sizes != self.signature.known:
                each = replace(each, example=None)
            arrays.append(values.draw(each, span, shape, random, longest))
        return arrays

    def accepts(self, arrays: list[Array]) -> bool:
        try:
            return all(output.size for output in self.evaluate(arrays)) or not self.signature.names
        except Refused:
            return False

    def takes(self, sizes: Sizes, group: Sequence[str] = (), size: int = 1) -> bool:
        """Tell whether the model takes these sizes, with the dimensions of `group` at `size`."""
        sizes = sizes | dict.fromkeys(group, size)
        if (key := str(sizes)) not in self._answers:
            self._answers[key] = size > 0 and (sizes in self.compared or self.accepts(self.arrays_at(sizes)))
        return self._answers[key]

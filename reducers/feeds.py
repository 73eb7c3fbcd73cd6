"""The data of a program that fails when it runs."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensors import Array
from triage.samples.values import example


@dataclass(frozen=True)
class Feeds:
    values: Mapping[Hashable, Data | Array] = field(default_factory=dict)
    """What the inputs, and where known the inner values, really were."""
    weights: frozenset[Hashable] = frozenset()
    """The values that were the model's weights before they became inputs."""

    def get(self, key: Hashable) -> Array | None:
        value = self.values.get(key)
        return tensors.load(value) if isinstance(value, Data) else value

    def with_values(self, arrays: Mapping[Hashable, Array], weights: Sequence[Hashable]) -> "Feeds":
        return Feeds({**self.values, **arrays}, self.weights | set(weights))

    def without_weights(self, keys: Sequence[Hashable]) -> "Feeds":
        """Example values in place of these weights."""
        arrays = {key: array for key in keys if (array := self.get(key)) is not None}
        examples = {key: example(str(key), array.shape, array.dtype) for key, array in arrays.items()}
        return Feeds({**self.values, **examples}, self.weights - set(keys))

    def only(self, arrays: Mapping[Hashable, Array]) -> "Feeds":
        """After a change of shapes, when the inner values no longer fit."""
        return replace(self, values=dict(arrays))


def cropped(array: Array, sizes: Mapping[int, int]) -> Array:
    return array[tuple(slice(sizes.get(size, size)) for size in array.shape)] if array.ndim else array


def content_of(arrays: Sequence[Array]) -> list[str]:
    return [f"{a.dtype}{a.shape}{hashlib.sha256(a.tobytes()).hexdigest()}" for a in arrays]

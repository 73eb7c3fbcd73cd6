"""The data of a program that fails when it runs, and where each value came from."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array
from triage.reducers.language import Origin, Own


@dataclass(frozen=True)
class Feeds:
    values: Mapping[Hashable, Data | Array] = field(default_factory=dict)
    """What the inputs, and where known the inner values, really were."""
    origins: Mapping[Hashable, Origin] = field(default_factory=dict)
    """Of the values that are the user's own, or were computed from such."""
    numbers: Mapping[Hashable, int] = field(default_factory=dict)
    """Of the original's inputs, their positions there."""

    @classmethod
    def given(cls, inputs: Mapping[Hashable, Data]) -> "Feeds":
        origins: dict[Hashable, Origin] = {key: "data" for key, data in inputs.items() if not data.made_up}
        return cls(inputs, origins, {key: number for number, key in enumerate(inputs)})

    def get(self, key: Hashable) -> Array | None:
        value = self.values.get(key)
        return tensors.load(value) if isinstance(value, Data) else value

    def with_values(self, values: Mapping[Hashable, Data | Array], origins: Mapping[Hashable, Origin]) -> "Feeds":
        return Feeds({**self.values, **values}, {**self.origins, **origins}, self.numbers)

    def only(self, arrays: Mapping[Hashable, Array]) -> "Feeds":
        """After a change of shapes, when the inner values no longer fit."""
        return Feeds(dict(arrays), {key: origin for key, origin in self.origins.items() if key in arrays}, self.numbers)

    def renamed(self, names: Mapping[str, str]) -> "Feeds":
        return replace(
            self,
            values={new: self.values[old] for old, new in names.items() if old in self.values},
            origins={new: self.origins[old] for old, new in names.items() if old in self.origins},
            numbers={new: self.numbers[old] for old, new in names.items() if old in self.numbers},
        )

    def own(self, inputs: Mapping[Hashable, Array | None]) -> dict[Hashable, Own]:
        """Those of a program's inputs that are the user's."""
        found = ((key, array) for key, array in inputs.items() if key in self.origins)
        return {key: Own(self.origins[key], array.shape, array) for key, array in found if array is not None}


def own_data(inputs: Sequence[Data]) -> dict[Hashable, Own]:
    """For inputs that a program is given as they are."""
    return {("input", i): Own("data", tensors.shape_of(data)) for i, data in enumerate(inputs) if not data.made_up}


def cropped(array: Array, sizes: Mapping[int, int]) -> Array:
    return array[tuple(slice(sizes.get(size, size)) for size in array.shape)] if array.ndim else array


def content_of(arrays: Sequence[Array]) -> list[str]:
    return [f"{a.dtype}{a.shape}{hashlib.sha256(a.tobytes()).hexdigest()}" for a in arrays]

"""One set of inputs with the outputs that it should give, and the record of which were compared."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from triage.programs import tensors
from triage.programs.data import Data
from triage.samples.search import Label
from triage.samples.signature import Shape

from .ranges import Names, SizeRange

GIVEN, PYTORCH, OTHER_COMPILATION = "the given outputs", "PyTorch", "the reference compilation"
"""Where expected outputs may come from, beside ONNX's two implementations."""
YOUR_DATA = "your data"
IGNORED = "(ignored)"
_MOST_LISTED = 4


def spelt(shapes: Sequence[Shape]) -> str:
    return ", ".join("x".join(map(str, shape)) or "a scalar" for shape in shapes)


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Data, ...]
    expected: tuple[Data, ...]
    source: str | None
    """What computed the expected outputs. None if there are none."""
    label: Label
    usual: tuple[Data, ...] = ()
    """What the first sample gives, if this is a later one."""

    @classmethod
    def given(
        cls, inputs: Sequence[Data], expected: Sequence[Data], source: str | None, words: str = YOUR_DATA
    ) -> "Sample":
        label = Label("given", words if inputs else "no inputs", tuple(map(tensors.shape_of, inputs)))
        return cls(tuple(inputs), tuple(expected), source, label)

    @classmethod
    def read(cls, folder: Path, source: str | None) -> "Sample":
        label = Label.of(json.loads((folder / "label.json").read_text()))
        return cls(tensors.stored(folder, "input"), tensors.stored(folder, "expected"), source, label)

    @property
    def is_made_up(self) -> bool:
        return self.label.kind != "given"

    @property
    def is_an_edge(self) -> bool:
        return self.label.kind not in ("given", "typical")

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.label.shapes

    @property
    def words(self) -> str:
        """What sets it apart. Completes "for ..."."""
        if self.label.kind == "sizes":
            return f"inputs of {spelt(self.shapes)}"
        return f"values from {self.label.values}" if re.match(r"-?\d", self.label.values) else self.label.values


def read_all(folder: Path, source: str | None) -> list[Sample]:
    """Read the samples in a folder's numbered subfolders."""
    places = sorted((label.parent for label in folder.glob("[0-9]*/label.json")), key=lambda place: int(place.name))
    return [Sample.read(place, source) for place in places]


@dataclass(frozen=True)
class Compared:
    shapes: tuple[Shape, ...]
    values: str


@dataclass(frozen=True)
class Agreement:
    """What a module was compared with. If it was wrong, the last sample is the one that showed it."""

    reference: str
    independent: bool
    """False if the reference is another compilation by IREE."""
    samples: tuple[Compared, ...]
    names: Names = ()
    ranges: tuple[SizeRange, ...] = ()
    """The sizes among which the search drew its samples, by each dynamic dimension."""

    def __str__(self) -> str:
        def some(texts: Sequence[str], separator: str) -> str:
            more = f", and {len(texts) - _MOST_LISTED} more" if len(texts) > _MOST_LISTED + 1 else ""
            return separator.join(texts[:_MOST_LISTED] if more else texts) + more

        count = f"{len(self.samples)} samples" if len(self.samples) > 1 else "1 sample"
        values = some(list(Counter(each.values for each in self.samples)), "; ")
        shapes = list(Counter(spelt(each.shapes) for each in self.samples if each.shapes))
        sizes = f" at {len(shapes)} sets of sizes" if len(shapes) > 1 else "".join(f" of {text}" for text in shapes)
        weak = "" if self.independent else ", which is IREE too and may share a bug"
        return f"{self.reference}{weak}, on {count}{sizes[:80]} ({values})"


def why_nothing_was_compared(samples: Sequence[Sample]) -> str | None:
    """Name an output for which the reference never gave a finite value. Outputs that the user gave are meant so."""
    computed = [sample.expected for sample in samples if sample.source != GIVEN]
    for index, each in enumerate(zip(*computed, strict=False)) if len(computed) == len(samples) else ():
        arrays = (tensors.load(data).astype(np.complex128) for data in each)
        if all(array.size and not np.isfinite(array).any() for array in arrays):
            return f"output {index} of the reference has no finite value. Look for NaN in the weights and inputs"
    return None


def remarks_on(samples: Sequence[Sample]) -> Iterator[str]:
    """A sentence for each output whose agreement proves little."""
    for index, each in enumerate(zip(*(sample.expected for sample in samples), strict=False)):
        if any(data.text == IGNORED for data in each):
            continue
        first = tensors.load(each[0])
        if not all(tensors.load(data).tobytes() == first.tobytes() for data in each[1:]):
            continue
        values = first.astype(np.complex64).ravel()
        if not values.size:
            what = "is empty"
        elif not values.any():
            what = "is all zero"
        elif any(sample.is_made_up and sample.inputs for sample in samples[1:]):
            what = "is the same for all inputs that were tried"
        else:
            continue
        yield f"Output {index} of the reference {what}, so its agreement says little."

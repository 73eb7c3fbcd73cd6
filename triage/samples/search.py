"""The search: typical inputs first, and then the edges of values and of sizes.

It is seeded, and knows nothing of who runs the inputs. A set of inputs counts only if the model accepts it.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..programs import tensor_files
from ..programs.tensor_files import Array, is_float
from . import signature as sizes
from . import values
from .signature import Input, Role, Signature, Sizes
from .values import PADDED, TYPICAL, Range, Span

MOST_BYTES = 1 << 30
"""The most bytes of one set of made-up inputs."""
_EDGES_UP_TO = 64 << 20
_FEW_ELEMENTS = 64
"""Inputs that have fewer are drawn twice, since so few values say little."""


@dataclass(frozen=True)
class Search:
    """What the user has said about it."""

    is_on: bool = True
    """If not, there is the user's data, or else one typical sample."""
    bounds: Range | None = None


@dataclass(frozen=True)
class Label:
    """What a sample is."""

    kind: str
    """given, typical, values, sizes or extremes."""
    values: str
    """A few words, such as "your data" or "0 to 255"."""
    shapes: tuple[tuple[int, ...], ...] = ()
    undefined: str = ""
    """Why implementations need not agree on it, if that is known already."""


class Draw(NamedTuple):
    inputs: Sequence[Array]
    outputs: Sequence[Array]
    label: Label


class Refused(Exception):
    """The model does not accept these inputs. The message says why."""


class TooLarge(Refused):
    pass


Evaluate = Callable[[list[Array]], Sequence[Array]]
"""The model's outputs. Raises Refused."""


def _finite(array: Array) -> Array:
    return np.isfinite(array) if array.dtype.isbuiltin == 1 else np.isfinite(array.astype(np.float32))


def _with_care(each: Input, care: int) -> Input:
    """Narrow an input's values. With more care, they are less varied and more often valid."""
    if not care or each.example is not None:
        return each
    return each.within(0.1, 1.0) if is_float(each.dtype) else each.within(care - 1, 1)


@dataclass
class _Maker:
    signature: Signature
    evaluate: Evaluate
    bounds: Range | None
    most_bytes: int

    def __post_init__(self) -> None:
        self.problem: Refused | None = None
        self.tried: set[str] = set()

    def _spans(self, kind: str, chosen: Sizes) -> tuple[list[Span], str]:
        inputs = self.signature.inputs
        usual = [values.span_of(each, TYPICAL, chosen, self.bounds) or Span(1, 1) for each in inputs]
        own = [values.span_of(each, kind, chosen, self.bounds) for each in inputs]
        named = (
            values.words_for(each, span, kind, self.bounds) for each, span in zip(inputs, own, strict=True) if span
        )
        words = list(dict.fromkeys(named))
        words = [word for word in words if word not in ("its settings", "full masks")] or words
        return [span or other for span, other in zip(own, usual, strict=True)], " and ".join(words[:2]) or "no inputs"

    def draw(self, kind: str, chosen: Sizes, label: str, again: bool = False) -> Draw | None:
        """Draw one sample. None if the model refuses it, or if it would be the same as an earlier one."""
        signature = self.signature
        ranges = ((size, signature.ranges.get(name, (1, size))) for name, size in chosen.items())
        if not all(
            low <= size <= high or size == signature.known.get(name)
            for name, (size, (low, high)) in zip(chosen, ranges, strict=True)
        ):
            return None
        if (needed := signature.nbytes(chosen)) > _EDGES_UP_TO and label == "sizes":
            return None
        if needed > self.most_bytes:
            limit = f"the limit is {self.most_bytes / 2**20:,.0f} MB"
            self.problem = self.problem or TooLarge(f"made-up inputs would take {needed / 2**20:,.0f} MB, and {limit}")
            return None
        (spans, words), shapes = self._spans(kind, chosen), signature.shapes(chosen)
        if (key := str((spans, shapes, again))) in self.tried:
            return None
        self.tried.add(key)
        random = np.random.default_rng(zlib.crc32(key.encode()))
        longest = shapes[0][-1] if shapes and shapes[0] else 1
        made = zip(signature.inputs, spans, shapes, strict=True)
        inputs = [values.draw(each, span, shape, random, longest) for each, span, shape in made]
        try:
            return Draw(inputs, self.evaluate(inputs), Label(label, words, tuple(shapes)))
        except Refused as why:
            self.problem = why
            return None

    def first_of(self, kind: str, choices: Iterable[Sizes], label: str) -> tuple[Draw, Sizes] | None:
        return next(((found, chosen) for chosen in choices if (found := self.draw(kind, chosen, label))), None)

    def typical(self) -> tuple[Draw, Sizes] | None:
        """Draw typical values at the first sizes that the model accepts, with finite outputs if that can be done."""
        whole = self.signature
        for chosen in sizes.first_sizes(whole):
            found = []
            for care in range(3):
                self.signature = replace(whole, inputs=tuple(_with_care(each, care) for each in whole.inputs))
                if made := self.draw(TYPICAL, chosen, "typical"):
                    found.append((made, self.signature))
                    if all(each.size and _finite(each).all() for each in made.outputs):
                        break
            else:
                del found[1:]
            if found:
                # Integers stay as careful as they had to be. Floats go on to their edges.
                pairs = zip(whole.inputs, found[0][1].inputs, strict=True)
                self.signature = replace(whole, inputs=tuple(a if is_float(a.dtype) else b for a, b in pairs))
                return found[-1][0], chosen
        return None

    def edges(self, first: Sizes) -> Iterator[Draw | None]:
        is_small = sum(map(np.prod, self.signature.shapes(first))) < _FEW_ELEMENTS
        varies = any(each.role in (Role.DATA, Role.INDEX) for each in self.signature.inputs)
        if is_small and varies:
            yield self.draw(TYPICAL, first, "typical", again=True)
        for kind in (kind for kind in values.KINDS if kind != TYPICAL):
            yield self.draw(kind, first, "values")
            if is_small and self._spans(kind, first)[0] != self._spans(TYPICAL, first)[0] and kind != "zeros":
                yield self.draw(kind, first, "values", again=True)
        if not first:
            return
        larger = first
        if found := self.first_of(TYPICAL, sizes.larger_sizes(self.signature, first), "sizes"):
            larger = found[1]
            yield found[0]
            yield self.draw(PADDED, larger, "values")
        for choices in sizes.other_sizes(self.signature, first, larger):
            yield (found := self.first_of(TYPICAL, choices, "sizes")) and found[0]


def made_up(signature: Signature, evaluate: Evaluate, search: Search, most_bytes: int = MOST_BYTES) -> Iterator[Draw]:
    """Make up the samples that the model accepts. Raises Refused if it accepts nothing."""
    maker = _Maker(signature, evaluate, search.bounds, most_bytes)
    if (found := maker.typical()) is None:
        raise maker.problem or Refused("no sizes fit its inputs")
    yield found[0]
    if not search.is_on or signature.nbytes(found[1]) > _EDGES_UP_TO:
        return
    for each in filter(None, maker.edges(found[1])):
        if any(_finite(output).any() or not output.size for output in each.outputs):
            yield each


def extremes(signature: Signature, evaluate: Evaluate) -> list[Draw]:
    """Draw infinities and each type's limits, at the sizes that are known. A rewrite is held to these too."""
    maker = _Maker(signature, evaluate, None, _EDGES_UP_TO)
    draws = (maker.draw(kind, signature.known, "extremes") for kind in (values.INFINITIES, values.EXTREMES))
    return [each for each in draws if each and each.label.values != "no inputs"]


def save(folder: Path, draw: Draw) -> None:
    for stem, arrays in (("input", draw.inputs), ("expected", draw.outputs)):
        for index, array in enumerate(arrays):
            tensor_files.save(folder, stem, index, array)
    save_label(folder, draw.label)


def save_label(folder: Path, label: Label) -> None:
    """Write a sample's label. It comes last, so a folder that has one is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "label.json").write_text(json.dumps(asdict(label)))

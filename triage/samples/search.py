"""The search: typical inputs first, and then the edges of values and of sizes.

It is seeded, and knows nothing of who runs the inputs. A set of inputs counts only if the model accepts it.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..programs import tensor_files
from ..programs.tensor_files import Array, is_float
from . import ranges, values
from . import signature as sizes
from .ranges import BadRange, Names, SizeRange
from .signature import Input, Role, Signature, Sizes
from .values import PADDED, TYPICAL, Range, Span

MOST_BYTES = 1 << 30
"""The most bytes of one set of made-up inputs."""
TABLE_LENGTHS = range(16, 2049)
"""Those of tables of positions that are tried. A longer input would cost more than all other samples."""
_MOST_TABLES = 6
_EDGES_UP_TO = 64 << 20
_FEW_ELEMENTS = 64
"""Inputs that have fewer are drawn twice, since so few values say little."""


@dataclass(frozen=True)
class Search:
    """What the user has said about it."""

    is_on: bool = True
    """If not, there is the user's data, or else one typical sample."""
    bounds: Range | None = None
    sizes: tuple[SizeRange, ...] = ()
    """The sizes that the module must take. The search covers them to both ends, and tries none outside."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Search":
        """Read what `asdict` has written."""
        stated = tuple(SizeRange(**each) for each in stored["sizes"])
        return cls(stored["is_on"], stored["bounds"] and tuple(stored["bounds"]), stated)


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
    names: Names = ()
    ranges: tuple[SizeRange, ...] = ()
    """The sizes that each dynamic dimension takes, as they were stated or found. Only made-up samples have them."""
    is_needed: bool = False
    """It lies at an end of a stated range."""
    is_repeatable: bool = False
    """The model has random ops, but gives the same outputs each time for these inputs."""

    @classmethod
    def of(cls, stored: dict[str, Any]) -> "Label":
        """Read what `save_label` has written."""
        tuples: dict[str, Any] = {name: tuple(map(tuple, stored.get(name, ()))) for name in ("shapes", "names")}
        tuples["ranges"] = tuple(SizeRange(**each) for each in stored.get("ranges", ()))
        return cls(**stored | tuples)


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


def _as_rising_settings(inputs: Sequence[Input]) -> tuple[Input, ...]:
    """Take scalar floats for settings of rising size, as the bounds of a band of frequencies are."""
    sizes = (10.0**power for power in count(2))
    return tuple(
        replace(each, role=Role.SETTING, example=np.asarray(next(sizes), each.dtype))
        if not each.dims and each.dtype == np.float32 and each.example is None
        else each
        for each in inputs
    )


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
    stated: Mapping[str, SizeRange] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.limits: dict[str, SizeRange] = {}
        """For each dimension of which the model was seen to refuse larger sizes."""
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

    def _range_of(self, name: str) -> SizeRange:
        found = ranges.of_the_export(self.signature, name)
        return found.within(self.stated.get(name, found)).within(self.limits.get(name, found))

    def _takes(self, name: str, size: int) -> bool:
        is_known = size == self.signature.known.get(name) and name not in self.stated
        return is_known or self._range_of(name).holds(size)

    def labelled(self, draw: Draw) -> Draw:
        """Write into a sample's label what is known of the dimensions."""
        known = tuple(map(self._range_of, self.signature.names))
        return draw._replace(label=replace(draw.label, names=ranges.names_of(self.signature), ranges=known))

    def draw(self, kind: str, chosen: Sizes, label: str, again: bool = False) -> Draw | None:
        """Draw one sample. None if the model refuses it, or if it would be the same as an earlier one."""
        signature = self.signature
        if not all(self._takes(name, size) for name, size in chosen.items()):
            return None
        if (needed := signature.nbytes(chosen)) > _EDGES_UP_TO and label == "sizes" and not self.stated:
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
        stated = list(self.stated.values())
        for chosen in (way for usual in sizes.first_sizes(whole) for way in ranges.moved_into(whole, usual, stated)):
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

    def _at(self, first: Sizes, name: str, size: int) -> Draw | None:
        found = self.first_of(TYPICAL, ranges.with_size(self.signature, first, name, size), "sizes")
        return found and found[0]

    def stated_ends(self, typical: Draw, first: Sizes) -> list[Draw]:
        """List the typical sample, and one at each end of each stated range. Raises BadRange."""
        drawn = [typical]
        for name, stated in self.stated.items():
            for end in filter(None, (stated.low, stated.high)):
                names, self.problem = ranges.names_of(self.signature), None
                if any(ranges.sizes_in(names, each.label.shapes)[name] == end for each in drawn):
                    continue
                if (found := self._at(first, name, end)) is None:
                    why = self.problem or f"its export is only for {ranges.of_the_export(self.signature, name)}"
                    raise BadRange(f"--sizes asks for {name} = {end}, which the model itself does not take: {why}")
                drawn.append(found)
        return [each._replace(label=replace(each.label, is_needed=bool(self.stated))) for each in drawn]

    def inside_the_ranges(self, first: Sizes) -> Iterator[Draw | None]:
        for name, stated in self.stated.items():
            yield from (self._at(first, name, size) for size in ranges.inner_sizes(stated))
        if len(self.stated) > 1:
            yield self.draw(TYPICAL, first | {name: each.low for name, each in self.stated.items()}, "sizes")
            yield self.draw(TYPICAL, first | {name: s.high or s.low for name, s in self.stated.items()}, "sizes")

    def find_limits(self, first: Sizes) -> list[Draw]:
        """Find each dimension that the model takes up to a table's length and no further, and draw it there."""
        found, lengths = [], [each for each in self.signature.table_lengths if each in TABLE_LENGTHS][-_MOST_TABLES:]
        for name in [name for name in first if name not in {*self.stated, *sizes.batches_of(self.signature)}]:
            for length in (length for length in lengths if length > first[name]):
                if not self._at(first, name, length + 1) and (at_the_end := self._at(first, name, length)):
                    # A model that refuses odd sizes takes larger ones all the same.
                    if not self._at(first, name, 2 * length):
                        self.limits[name] = SizeRange(name, high=length)
                        found.append(at_the_end)
                    break
        return [each for each in found if sum(output.nbytes for output in each.outputs) <= _EDGES_UP_TO]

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
    """Make up the samples that the model accepts. Raises Refused if it accepts nothing, and BadRange."""
    maker = _Maker(signature, evaluate, search.bounds, most_bytes, ranges.by_dimension(signature, search.sizes))
    if (found := maker.typical()) is None:
        if maker.stated:
            raise BadRange(f"the model itself takes no inputs within --sizes: {maker.problem or 'none fit its export'}")
        raise maker.problem or Refused("no sizes fit its inputs")
    if not all(_finite(output).any() for output in found[0].outputs if output.size):
        other = replace(maker, signature=replace(signature, inputs=_as_rising_settings(signature.inputs)))
        if (again := other.typical()) and all(_finite(output).all() for output in again[0].outputs):
            maker, found = other, again
    typical, first = found
    has_edges = search.is_on and signature.nbytes(first) <= _EDGES_UP_TO
    needed = maker.stated_ends(typical, first)
    at_the_limits = maker.find_limits(first) if has_edges else []
    yield from map(maker.labelled, needed)
    if not has_edges:
        return
    for each in filter(None, chain(maker.edges(first), maker.inside_the_ranges(first), at_the_limits)):
        if any(_finite(output).any() or not output.size for output in each.outputs):
            yield maker.labelled(each)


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

"""The sizes that a module must take: the ranges that the user states, and the sizes at which to try them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .signature import Shape, Signature, Sizes, batches_of

Names = tuple[tuple[str, ...], ...]
"""For each input, the name of each dimension. That of a static one is empty."""


@dataclass(frozen=True)
class SizeRange:
    """The sizes of one dynamic dimension. Both ends are included."""

    name: str
    """The dimension's name, or INPUT:AXIS with the input's name or number."""
    low: int = 1
    high: int | None = None

    def holds(self, size: int) -> bool:
        return self.low <= size <= (math.inf if self.high is None else self.high)

    def within(self, other: "SizeRange") -> "SizeRange":
        highs = [high for high in (self.high, other.high) if high is not None]
        return replace(self, low=max(self.low, other.low), high=min(highs, default=None))

    def __str__(self) -> str:
        if self.high is None:
            return f"{self.name} from {self.low} up"
        return f"{self.name} = {self.low}" if self.low == self.high else f"{self.name} from {self.low} to {self.high}"


class BadRange(Exception):
    """A stated range names no dynamic dimension, or has sizes that the model itself refuses. The message says which."""


def names_of(signature: Signature) -> Names:
    return tuple(tuple(dim if isinstance(dim, str) else "" for dim in each.dims) for each in signature.inputs)


def sizes_in(names: Names, shapes: Sequence[Shape]) -> Sizes:
    """Read the size of each dynamic dimension from a sample's shapes."""
    pairs = (zip(dims, shape, strict=False) for dims, shape in zip(names, shapes, strict=False))
    return {name: size for pair in pairs for name, size in pair if name}


def _dimension(signature: Signature, name: str) -> str:
    """Find the dynamic dimension that the user means by a name."""
    if name in signature.names:
        return name
    places = {
        f"{key}:{axis}": dim
        for number, each in enumerate(signature.inputs)
        for key in (each.name, number)
        for axis, dim in enumerate(each.dims)
    }
    if isinstance(found := places.get(name), str):
        return found
    problem = "names no dimension of an input" if found is None else f"names a dimension that is fixed at {found}"
    dynamic = f"The dynamic ones are {', '.join(signature.names)}" if signature.names else "None is dynamic"
    raise BadRange(f"--sizes {name} {problem}. {dynamic}")


def by_dimension(signature: Signature, stated: Sequence[SizeRange]) -> dict[str, SizeRange]:
    """Give each stated range its dimension's own name. Raises BadRange."""
    found: dict[str, SizeRange] = {}
    for each in stated:
        name = _dimension(signature, each.name)
        found[name] = both = replace(each, name=name).within(found.get(name, each))
        if not both.holds(both.low):
            raise BadRange(f"--sizes gives {name} ranges that have no size in common")
    return found


def of_the_export(signature: Signature, name: str) -> SizeRange:
    """Return the range to which an export has bounded a dimension, which is open if it has not."""
    low, high = signature.ranges.get(name, (1, math.inf))
    return SizeRange(name, max(int(low), 1), int(high) if high < 2**31 else None)


def with_size(signature: Signature, sizes: Sizes, name: str, size: int) -> list[Sizes]:
    """List the ways to give a dimension a size: alone, or with those that may be the same under another name."""
    batches = batches_of(signature)
    alike = [other for other in sizes if sizes[other] == sizes[name] and (other in batches) == (name in batches)]
    alone, together = sizes | {name: size}, sizes | dict.fromkeys(alike, size)
    return [together, alone] if name in signature.unnamed else [alone, together]


def moved_into(signature: Signature, sizes: Sizes, ranges: Sequence[SizeRange]) -> Iterator[Sizes]:
    """Yield the ways to move each size to the nearest one in its range."""
    for each in ranges:
        if not each.holds(sizes[each.name]):
            end = each.low if sizes[each.name] < each.low else each.high
            for way in with_size(signature, sizes, each.name, end or each.low):
                yield from moved_into(signature, way, [other for other in ranges if other is not each])
            return
    yield sizes


def inner_sizes(stated: SizeRange) -> list[int]:
    """Choose sizes inside a range: beside each end and in the middle, so that both parities are among them."""
    middle = [] if stated.high is None else [stated.high - 1, math.isqrt(stated.low * stated.high)]
    return [size for size in dict.fromkeys([stated.low + 1, *middle]) if stated.holds(size)]

"""Values for one input: typical ones, and each kind of edge."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..programs.tensor_files import Array, is_float
from .signature import Input, Role, Shape

Range = tuple[float, float]
TYPICAL, EXTREMES, INFINITIES, PADDED = "typical", "extremes", "infinities", "padded"
_MASKED_FROM = 990.0
_MASK_GAP = 20

SHORT_SUM = 2048.0
"""So many terms cost no more than any op's rounding is allowed."""
FOR_EACH_TERM = 2.0**-24 / 6
MOST_FOR_A_SUM = 0.02


class Span(NamedTuple):
    low: float
    high: float
    style: str = "spread"

    @property
    def words(self) -> str:
        ends = (f"{end:.{3 if abs(end) < 100 else 6}g}" if isinstance(end, float) else f"{end}" for end in self[:2])
        return _WORDS.get(self.style) or " to ".join(ends)


class ValueKind(NamedTuple):
    floats: Span | None
    integers: Span | None
    near: Callable[[float, float], Span | None]
    """For an input whose range is known, from the user's data or their bounds."""


def _wider(low: float, high: float) -> Span:
    """Make a range twice as wide, but never with another sign."""
    half = (high - low) / 2
    return Span(
        max(low - half, low / 2) if low >= 0 else low - half, min(high + half, high / 2) if high <= 0 else high + half
    )


_ALL = Span(-math.inf, math.inf)
KINDS = {
    TYPICAL: ValueKind(Span(-1.0, 1.0, "typical"), Span(1, 99), Span),
    "wide": ValueKind(Span(-8.0, 8.0), Span(-99, 99), _wider),
    "negative": ValueKind(
        Span(-8.0, -0.1), Span(-99, -1), lambda low, high: Span(low, low / 16) if low < 0 < high else None
    ),
    "ties": ValueKind(Span(-3.0, 3.0, "ties"), Span(-2, 2, "ties"), lambda low, high: Span(low, high, "ties")),
    "large": ValueKind(Span(0.0, 255.0), _ALL, lambda low, high: None),
    "large and negative": ValueKind(Span(-255.0, -100.0), None, lambda low, high: None),
    "offset": ValueKind(Span(999.0, 1001.0), None, lambda low, high: None),
    "zeros": ValueKind(
        Span(0.0, 0.0, "zeros"),
        Span(0, 0, "zeros"),
        lambda *ends: Span(0, 0, "zeros") if ends[0] <= 0 <= ends[1] else None,
    ),
    PADDED: ValueKind(None, None, lambda low, high: None),
}
"""In the order in which they are tried. Where a kind has nothing for an input, that one gets typical values."""

_WORDS = {
    "ties": "zeros and ties",
    "zeros": "zeros",
    "indices": "every valid index",
    "negative indices": "negative indices",
    "full": "full masks",
    PADDED: "padded masks",
    "shorter": "shorter lengths",
    "bits": "random bits",
    "kept": "its settings",
    EXTREMES: "the type's extremes",
    INFINITIES: "infinities",
}


_NEAR_YOUR_DATA = {
    TYPICAL: "the range of your data",
    "wide": "twice the range of your data",
    "negative": "the negative range of your data",
}


def words_for(each: Input, span: Span, kind: str, bounds: Range | None) -> str:
    """The ends of a span that follows the user's data are values of theirs, so reports do not get them."""
    follows_the_data = (
        each.example is not None and span.style == "spread" and (bounds is None or each.role is Role.INDEX)
    )
    return _NEAR_YOUR_DATA.get(kind, span.words) if follows_the_data else span.words


def unmasked(array: Array) -> Array:
    """Which elements are ordinary values: finite, and no mask.

    A mask is one of up to three large values, each give or take a hundredth, that stand far apart from the rest.
    """
    sizes = np.abs(array)
    ordinary = rest = np.isfinite(sizes)
    for _ in range(3):
        if (top := sizes[rest].max(initial=0)) < _MASKED_FROM:
            break
        rest = rest & (sizes < 0.99 * top)
        if rest.any() and sizes[rest].max() * _MASK_GAP < top:
            ordinary = rest
    return np.asarray(ordinary)


def limits_of(dtype: np.dtype[Any]) -> Range:
    module: Any = np
    if dtype.isbuiltin != 1:
        import ml_dtypes as module
    if is_float(dtype):
        return float(module.finfo(dtype).min), float(module.finfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (int(module.iinfo(dtype).min), int(module.iinfo(dtype).max))


def range_of(example: Array) -> Range:
    """Find the range of an example's ordinary values. One value alone stands for those around it."""
    if not is_float(example.dtype):
        return (int(example.min()), int(example.max())) if example.size else (0, 1)
    values = np.real(example).astype(np.float64)
    values = values[unmasked(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
    if low < high:
        return (low, high)
    return (min(low / 2, low * 1.5), max(low / 2, low * 1.5)) if low else (-1.0, 1.0)


def _valid(each: Input, sizes: Mapping[str, int]) -> Range:
    low, high = limits_of(each.dtype)
    lengths = [sizes.get(axis, math.inf) if isinstance(axis, str) else axis for axis in each.axes]
    length = min(lengths, default=math.inf)
    return max(low, each.valid[0], -length), min(high, each.valid[1], length - 1)


def _of_an_index(each: Input, kind: str, valid: Range) -> Span | None:
    if kind == "negative" and valid[0] < 0 and (each.example is None or range_of(each.example)[0] < 0):
        return Span(valid[0], -1, "negative indices")
    return {TYPICAL: Span(0, valid[1], "indices"), "ties": Span(0, valid[1], "ties")}.get(kind)


def _of_data(each: Input, kind: str, bounds: Range | None) -> Span | None:
    if kind in (EXTREMES, INFINITIES):
        return Span(-math.inf, math.inf, kind) if kind == EXTREMES or is_float(each.dtype) else None
    if bounds:
        span = KINDS[kind].near(*bounds)
        return span and span._replace(low=max(span.low, bounds[0]), high=min(span.high, bounds[1]))
    if each.example is not None:
        return KINDS[kind].near(*range_of(each.example))
    return KINDS[kind].floats if is_float(each.dtype) else KINDS[kind].integers


def span_of(each: Input, kind: str, sizes: Mapping[str, int], bounds: Range | None) -> Span | None:
    """Choose an input's values for a kind of sample. None if this kind has nothing for it.

    Typical values always exist.
    """
    valid = _valid(each, sizes)
    if kind == PADDED and each.role is Role.LENGTH and len(each.dims) == 1 and each.dtype.kind in "iu":
        return Span(0, 0, "shorter")
    if each.role in (Role.SETTING, Role.LENGTH):
        return Span(0, 0, "kept") if kind == TYPICAL else None
    if each.role is Role.MASK:
        return {TYPICAL: Span(0, 1, "full"), PADDED: Span(0, 1, PADDED)}.get(kind)
    if each.dtype.kind == "b":
        return {TYPICAL: Span(0, 1, "bits"), "wide": Span(0, 1, "bits"), PADDED: Span(0, 1, PADDED)}.get(kind)
    if each.role is Role.INDEX:
        if each.axes and valid[1] < limits_of(each.dtype)[1]:
            return _of_an_index(each, kind, valid)
        # Nothing says where the indices end, so they stay where they are likely to be valid.
        low, high = (0, 99) if each.example is None else range_of(each.example)
        span = {TYPICAL: Span(low, high), "ties": Span(low, high, "ties")}.get(kind)
    else:
        span = _of_data(each, kind, bounds)
    if span is None:
        return None
    low, high = max(span.low, valid[0]), min(span.high, valid[1])
    if not is_float(each.dtype):
        low, high = math.ceil(low), math.floor(high)
    if low > high or (each.is_divisor and low == high == 0):
        nearest = min(max(1, valid[0]), valid[1])
        return Span(nearest, nearest) if kind == TYPICAL else None
    return Span(low, high, "spread" if span.style == "typical" and (low, high) != (-1, 1) else span.style)


def _spread(span: Span, dtype: np.dtype[Any], count: int, random: np.random.Generator) -> Array:
    """Draw values over a span, with both its ends, which a few random ones would miss."""
    if is_float(dtype):
        values: Array = random.uniform(span.low, span.high, count)
    elif span.high - span.low < count:
        # Each value is there, and so is each index.
        values = np.resize(np.arange(span.low, span.high + 1, dtype=np.int64 if span.low < 0 else np.uint64), count)
        random.shuffle(values)
        return values
    else:
        wide = np.int64 if span.low < 0 else np.uint64
        values = random.integers(span.low, span.high, count, dtype=wide, endpoint=True)  # type: ignore[call-overload]
    if count > 3:
        values[random.choice(count, 2, replace=False)] = span.low, span.high
    return values


def _ties(span: Span, dtype: np.dtype[Any], count: int, random: np.random.Generator) -> Array:
    """A few values, each many times. Floats lie on halves where they can, which is where rounding has ties."""
    step = 0.5 if is_float(dtype) else 1
    first = max(math.ceil(span.low / step), min(math.floor(span.high / step), 6) - 12)
    levels = [level * step for level in range(first, first + 13) if level * step <= span.high]
    levels = levels if len(levels) > 1 else [span.low, span.high]
    # Fewer values for fewer elements, and those nearest to zero.
    return random.choice(np.array(sorted(levels, key=abs)[: max(count // 2, 2)], object), count)


def _resized(example: Array, shape: Shape) -> Array:
    """Give an example another shape. Positions go on counting. In all else, the last element is repeated."""
    if example.shape == shape:
        return example
    if not example.size:
        return np.zeros(shape, example.dtype)
    if example.shape[-1] > 1 and (np.diff(example.astype(np.float64)) == 1).all():
        return np.broadcast_to(np.arange(shape[-1]) + example.flat[0], shape)
    return example[
        np.ix_(*(np.minimum(np.arange(new), old - 1) for new, old in zip(shape, example.shape, strict=True)))
    ]


def _mask(each: Input, shape: Shape, is_padded: bool, random: np.random.Generator) -> Array:
    """Draw a mask. Each row keeps its first element, since a row with none is rarely defined."""
    full = np.ones(shape, each.dtype) if each.example is None else _resized(each.example, shape)
    if not is_padded or not shape or shape[-1] < 2:
        return full
    rows = (shape[0], *[1] * (len(shape) - 1)) if len(shape) > 1 else (1,)
    is_additive = is_float(each.dtype) and full.max(initial=-1) <= 0
    off = min(full.min(initial=0), -1e4) if is_additive else 0
    return np.where(np.arange(shape[-1]) < random.integers(1, shape[-1], rows), full, off)


def _kept(each: Input, shape: Shape, longest: int, random: np.random.Generator) -> Array:
    if each.example is not None:
        values = _resized(each.example, shape)
        return (
            np.minimum(values, longest) if each.role is Role.LENGTH and values.shape != each.example.shape else values
        )
    if is_float(each.dtype):
        return random.uniform(0.5, 1.0, shape)
    return np.full(shape, longest if each.role is Role.LENGTH else 1)


def _shorter(lengths: Array) -> Array:
    """Shorten lengths as in a padded batch. They fall, and the first of several stays, since some models need that."""
    shares = np.linspace(1, 0.5, len(lengths)) if len(lengths) > 1 else 0.5
    return np.asarray(np.ceil(lengths.max(initial=1) * np.broadcast_to(shares, lengths.shape)))


def _with_outliers(span: Span, dtype: np.dtype[Any], count: int, random: np.random.Generator) -> Array:
    """Draw ordinary values, of which a few are far out. Those show what a wrong form lets them spread to."""
    values = (random.uniform(-1, 1, count) if is_float(dtype) else random.integers(1, 8, count)).astype(object)
    outliers = [math.inf, -math.inf] if span.style == INFINITIES else [span.high, span.low]
    places = random.choice(count, min(max(count // 8, 1), 2, count), replace=False)
    values[places] = outliers[: len(places)]
    return values


def draw(each: Input, span: Span, shape: Shape, random: np.random.Generator, longest: int = 1) -> Array:
    """Draw one input's values. `longest` is the length of the main input."""
    count, dtype = math.prod(shape), each.dtype
    if span.style == "kept":
        values = _kept(each, shape, longest, random)
    elif span.style == "shorter":
        values = _shorter(_kept(each, shape, longest, random))
    elif span.style in ("full", PADDED):
        values = _mask(each, shape, span.style == PADDED, random)
    elif span.style == "bits":
        values = random.random(shape) < 0.5
        values = np.asarray(values | (np.arange(shape[-1]) == 0) if len(shape) > 1 else values)
    else:
        if span.style == "typical":
            values = random.uniform(0.1, 1.0, count) * random.choice([-1, 1], count)
        else:
            styles = {"ties": _ties, EXTREMES: _with_outliers, INFINITIES: _with_outliers}
            values = styles.get(span.style, _spread)(span, dtype, count, random)
        values = values.astype(np.float64 if is_float(dtype) else np.int64 if span.low < 0 else np.uint64)
        values = np.rint(values) if each.is_whole else values
        if each.is_divisor:
            # The least integer has no quotient by -1.
            is_bad = (values == 0) | ((values == -1) & (not is_float(dtype)))
            values = np.where(is_bad, np.array(span.high if span.high > 0 else span.low, values.dtype), values)
    with np.errstate(all="ignore"):
        return np.array(values.reshape(shape).astype(dtype))


def example(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Make values that depend on the name alone. Integers are 1, the likeliest valid index, size and divisor."""
    if is_float(dtype):
        span = Span(-1.0, 1.0, "typical")
    elif dtype.kind == "b":
        span = Span(0, 1, "bits")
    else:
        span = Span(1, 1)
    return draw(Input(name, dtype, tuple(shape)), span, tuple(shape), np.random.default_rng(zlib.crc32(name.encode())))


def cost_of_the_order(terms: float) -> float:
    """What the order of a float32 sum can cost, beside the sum. It runs in a model's own Python too.

    At worst each term costs half a unit in the last place. The comparison's margin makes up for taking a third of that.
    """
    return min(max(terms - SHORT_SUM, 0) * FOR_EACH_TERM, MOST_FOR_A_SUM)

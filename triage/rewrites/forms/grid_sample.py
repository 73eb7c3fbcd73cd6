"""GridSample as arithmetic on the grid, and gathers from the flattened image."""

from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import onnx_ir as ir

from triage.rewrites.sites import Builder, Site

_CUBIC = -0.75
"""The coefficient that the op's definition fixes."""
_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class _Tap(NamedTuple):
    index: Any
    weight: Any
    is_inside: Any


def _reflected(op: Builder, x: Any, low: Any, high: Any) -> Any:
    period = op.Max(op.Mul(op.Sub(high, low), 2), 1e-12)
    distance = op.Abs(op.Sub(x, low))
    within = op.Sub(distance, op.Mul(op.Floor(op.Div(distance, period)), period))
    return op.Add(op.Min(within, op.Sub(period, within)), low)


def _cubic_weight(op: Builder, distance: Any, is_near: bool) -> Any:
    a = _CUBIC
    first, *rest = (a + 2, -(a + 3), 0.0, 1.0) if is_near else (a, -5 * a, 8 * a, -4 * a)
    value = op.Mul(distance, first)
    for coefficient in rest[:-1]:
        value = op.Mul(op.Add(value, coefficient), distance)
    return op.Add(value, rest[-1])


def _places(op: Builder, mode: str, x: Any) -> Iterator[tuple[Any, Any]]:
    """The whole coordinates that a point is made from, with their weights."""
    if mode == "nearest":
        yield op.Round(x), None
        return
    below = op.Floor(x)
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        distance = op.Abs(op.Sub(x, place := op.Add(below, offset)))
        yield place, op.Sub(1, distance) if mode == "linear" else _cubic_weight(op, distance, offset in (0, 1))


def _taps(at: Site, coordinate: Any, size: Any) -> Iterator[_Tap]:
    op, padding, mode = at.op, at.attribute("padding_mode", "zeros"), at.attribute("mode", "linear")
    length = op.Cast(size, to=at.dtype(1))
    last = op.Sub(length, 1)
    margin = 0.0 if at.attribute("align_corners", 0) else 0.5
    low, high = op.constant(-margin, at.dtype(1).numpy()), op.Add(last, margin)
    x = op.Add(op.Mul(op.Mul(op.Add(coordinate, 1), 0.5), op.Sub(high, low)), low)
    if padding == "reflection":
        x = _reflected(op, x, low, high)
    for place, weight in _places(op, _MODES.get(mode, mode), x):
        inside = op.Min(op.Max(_reflected(op, place, low, high) if padding == "reflection" else place, 0), last)
        is_inside = op.Equal(place, inside) if padding == "zeros" else None
        yield _Tap(op.Cast(op.Round(inside), to=ir.DataType.INT64), weight, is_inside)


def as_gathers(at: Site) -> ir.Value:
    op, count = at.op, len(at.dims(0)) - 2

    def shape(*sizes: Any) -> Any:
        return op.Concat(*(op.Reshape(size, [1]) for size in sizes), axis=0)

    sizes = [at.size(0, axis) for axis in range(2, count + 2)]
    results = [at.size(1, axis) for axis in range(1, count + 1)]
    batch, channels, points = at.size(0, 0), at.size(0, 1), reduce(op.Mul, results)
    image = op.Reshape(at.operand(0), shape(batch, channels, reduce(op.Mul, sizes)))
    grid = op.Reshape(at.operand(1), shape(batch, op.constant(1, "int64"), points, op.constant(count, "int64")))
    # The grid lists a point's coordinates from the last dimension to the first.
    by_axis = [list(_taps(at, op.Gather(grid, count - 1 - axis, axis=3), size)) for axis, size in enumerate(sizes)]
    terms = []
    for corner in product(*by_axis):
        index = corner[0].index
        for tap, size in zip(corner[1:], sizes[1:], strict=True):
            index = op.Add(op.Mul(index, size), tap.index)
        term = op.GatherElements(image, op.Expand(index, shape(batch, channels, points)), axis=2)
        if inside := [tap.is_inside for tap in corner if tap.is_inside is not None]:
            term = op.Where(reduce(op.And, inside), term, op.constant(0, at.dtype(0).numpy()))
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            weight = reduce(op.Mul, weights)
            term = op.Mul(term, weight if at.dtype(0) == at.dtype(1) else op.Cast(weight, to=at.dtype(0)))
        terms.append(term)
    result: ir.Value = op.Reshape(reduce(op.Add, terms), shape(batch, channels, *results))
    return result

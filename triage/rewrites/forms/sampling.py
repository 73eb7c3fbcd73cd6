"""Resize and GridSample, as weighted sums of gathered elements."""

import math
from collections.abc import Iterator
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from triage.programs.tensor_files import Array
from triage.rewrites.sites import Declined, OpBuilder, Site

_FOR_ALL_AXES = ("axes", "keep_aspect_ratio_policy", "extrapolation_value")
_SMALL = 2048
"""Up to so many weights, the slow implementation that defines the op is asked."""

_CUBIC = -0.75
"""The coefficient that the op's definition fixes."""
_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def _optional(at: Site, index: int) -> Array | None:
    return at.known(index) if at.has(index) and at.known(index).size else None


def _resized_identity(
    at: Site, length: int, roi: Array | None, scale: float | None, size: int | None, outside: float
) -> Array:
    """Resize an identity matrix, whose row i then tells how much element i adds to each result."""
    operands = {
        "roi": None if roi is None else np.array([0, roi[0], 1, roi[1]], np.float32),
        "scales": None if scale is None else np.array([1, scale], np.float32),
        "sizes": None if size is None else np.array([length, size], np.int64),
    }
    attributes = {name: value for name, value in at.attributes.items() if name not in _FOR_ALL_AXES}
    names = ["" if array is None else name for name, array in operands.items()]
    node = helper.make_node("Resize", ["x", *names], ["y"], extrapolation_value=outside, **attributes)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    stored = [numpy_helper.from_array(array, name) for name, array in operands.items() if array is not None]
    graph = helper.make_graph([node], "probe", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", min(at.opset, 19))], ir_version=9)
    is_small = length * (size or length * (scale or 1)) <= _SMALL
    evaluator = ReferenceEvaluator(model) if is_small else onnxruntime.InferenceSession(model.SerializeToString())
    return np.asarray(evaluator.run(None, {"x": np.eye(length, dtype=np.float32)})[0])  # type: ignore[index]


def _along(at: Site, x: Any, axis: int, weights: Array) -> Any:
    """Resize one axis. `weights` has a row for each of its elements, and a column for each result."""
    op, rank = at.op, len(at.dims(0))
    taps = max(int((weights != 0).sum(0).max(initial=1)), 1)
    indices = np.argsort(weights == 0, axis=0, kind="stable")[:taps]
    factors = np.take_along_axis(weights, indices, 0)
    if taps == 1 and np.isin(factors, (0, 1)).all():
        return op.Gather(x, indices[0].astype(np.int64), axis=axis)
    dtype = at.dtype(0).numpy()
    if dtype.kind in "iub":
        raise Declined
    factors = factors.astype(dtype).reshape([*factors.shape, *[1] * (rank - axis - 1)])
    terms = op.Gather(x, indices.astype(np.int64), axis=axis)
    # Some results have fewer taps than others, and an infinity times their spare weight of 0 would be NaN.
    terms = terms if factors.all() else op.Where(factors != 0, terms, 0.0)
    return at.reduce("ReduceSum", op.Mul(terms, factors), [axis])


def resize_as_gathers(at: Site) -> ir.Value:
    """Resize as weighted sums of gathered elements, one axis after another.

    The weights are not worked out here. The reference resizes an identity matrix, and so tells them for every mode.
    """
    x, rank = at.operand(0), len(at.dims(0))
    axes = [axis % rank for axis in at.attribute("axes", range(rank))]
    crops = at.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi, scales, sizes = (_optional(at, 1) if crops else None), _optional(at, 2), _optional(at, 3)
    if sizes is not None and (policy := at.attribute("keep_aspect_ratio_policy", "stretch")) != "stretch":
        lengths = np.array([at.static_size(0, axis) for axis in axes])
        scale = (min if policy == "not_larger" else max)(sizes / lengths)
        if any(math.floor(np.float32(scale) * length) != int(scale * length + 0.5) for length in lengths):
            raise Declined
        scales, sizes = np.full(len(axes), scale), None
    is_outside = np.zeros([1] * rank, bool)
    for index, axis in enumerate(axes):
        part = None if roi is None else roi[[index, index + len(axes)]]
        scale, size = (None if each is None else each[index].item() for each in (scales, sizes))
        if (scale == 1 or (size is not None and size == at.dims(0)[axis])) and (part is None or list(part) == [0, 1]):
            continue
        length = at.static_size(0, axis)
        weights = _resized_identity(at, length, part, scale, size, outside=0.0)
        x = _along(at, x, axis, weights)
        if crops:
            marked = (_resized_identity(at, length, part, scale, size, outside=1.0) != weights).all(0)
            is_outside = is_outside | marked.reshape([-1 if each == axis else 1 for each in range(rank)])
    return at.op.Where(is_outside, at.attribute("extrapolation_value", 0.0), x) if is_outside.any() else x


class _Tap(NamedTuple):
    index: Any
    weight: Any
    is_inside: Any


def _reflected(op: OpBuilder, x: Any, low: Any, high: Any) -> Any:
    period = op.Max(op.Mul(op.Sub(high, low), 2), 1e-12)
    distance = op.Abs(op.Sub(x, low))
    within = op.Sub(distance, op.Mul(op.Floor(op.Div(distance, period)), period))
    return op.Add(op.Min(within, op.Sub(period, within)), low)


def _cubic_weight(op: OpBuilder, distance: Any, is_near: bool) -> Any:
    a = _CUBIC
    first, *rest = (a + 2, -(a + 3), 0.0, 1.0) if is_near else (a, -5 * a, 8 * a, -4 * a)
    value = op.Mul(distance, first)
    for coefficient in rest[:-1]:
        value = op.Mul(op.Add(value, coefficient), distance)
    return op.Add(value, rest[-1])


def _places(op: OpBuilder, mode: str, x: Any) -> Iterator[tuple[Any, Any]]:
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


def grid_sample_as_gathers(at: Site) -> ir.Value:
    """Write GridSample as arithmetic on the grid, and gathers from the flattened image."""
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

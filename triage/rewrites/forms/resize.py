"""Resize as weighted sums of gathered elements, one axis after another.

The weights are not worked out here. The reference resizes an identity matrix, and so tells them for every mode.
"""

import math
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from triage.programs.tensor_files import Array
from triage.rewrites.sites import Declined, Site

_FOR_ALL_AXES = ("axes", "keep_aspect_ratio_policy", "extrapolation_value")
_SMALL = 2048
"""Up to so many weights, the slow implementation that defines the op is asked."""


def _optional(at: Site, index: int) -> Array | None:
    return at.known(index) if at.has(index) and at.known(index).size else None


def _resized_identity(
    at: Site, length: int, roi: Array | None, scale: float | None, size: int | None, outside: float
) -> Array:
    """Row i tells how much element i adds to each result."""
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
    """`weights` has a row for each element of the axis, and a column for each result."""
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


def as_gathers(at: Site) -> ir.Value:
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

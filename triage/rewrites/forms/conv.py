"""Convolutions without strides, and ConvTranspose as a Conv or as a matrix product."""

import math
from functools import reduce
from typing import Any

import onnx_ir as ir

from triage.rewrites.evaluation import dims_of
from triage.rewrites.sites import Declined, Site

_TO_THE_END = 2**63 - 1


def without_strides(at: Site) -> ir.Value:
    """Compute every position and keep every nth. Where there is only one, its window is all that is read."""
    op, x, count = at.op, at.operand(0), len(at.dims(1)) - 2
    strides, dilations = (list(at.attribute(name, [1] * count)) for name in ("strides", "dilations"))
    if set(strides) == {1} or at.attribute("auto_pad", "NOTSET").startswith("SAME"):
        raise Declined
    pads = list(at.attribute("pads", [0] * 2 * count))
    results = dims_of(at.node.outputs[0]) or (None,) * (count + 2)
    stepped = []
    for index, stride in enumerate(strides):
        axis = index + 2
        needed = (at.static_size(1, axis) - 1) * dilations[index] + 1 - pads[index]
        size = at.dims(0)[axis]
        if stride > 1 and results[axis] == 1 and size is not None and needed > 0:
            pads[count + index] = max(needed - size, 0)
            x = op.Slice(x, [0], [needed], [axis]) if needed < size else x
        elif stride > 1:
            stepped.append(index)
    attributes = at.attributes | {"strides": [1] * count, "pads": pads, "auto_pad": "NOTSET"}
    y: ir.Value = getattr(op, at.node.op_type)(x, *at.node.inputs[1:], **attributes)
    for index in stepped:
        y = op.Slice(y, [0], [_TO_THE_END], [index + 2], [strides[index]])
    return y


def without_idle_strides(at: Site) -> ir.Value:
    """Drop the strides only if each is along an axis with one result. Any other would multiply the work."""
    results, strides = dims_of(at.node.outputs[0]), at.attribute("strides", ())
    if results is None or any(stride > 1 and size != 1 for stride, size in zip(strides, results[2:], strict=False)):
        raise Declined
    return without_strides(at)


def _flipped_weights(at: Site, kernel: list[int]) -> Any:
    op, groups = at.op, at.attribute("group", 1)
    inputs, outputs = at.static_size(1, 0) // groups, at.static_size(1, 1)
    weights = op.Transpose(op.Reshape(at.operand(1), [groups, inputs, outputs, -1]), perm=[0, 2, 1, 3])
    backwards = list(range(math.prod(kernel)))[::-1]
    return op.Reshape(op.Gather(weights, backwards, axis=3), [groups * outputs, inputs, *kernel])


def _cropped(at: Site, index: int, stride: int, reach: int) -> tuple[int, int]:
    """How many results are dropped before the first that is kept, and after the last."""
    count, auto_pad = len(at.dims(1)) - 2, at.attribute("auto_pad", "NOTSET")
    extra = at.attribute("output_padding", [0] * count)[index]
    if shape := at.attribute("output_shape"):
        total = (at.static_size(0, index + 2) - 1) * stride + reach + extra - shape[index - count]
    elif auto_pad.startswith("SAME"):
        total = reach + extra - stride
    else:
        pads = at.attribute("pads", [0] * 2 * count)
        return pads[index], pads[count + index] - extra
    if total < 0:
        raise Declined
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before - extra


def transposed_as_conv(at: Site) -> ir.Value:
    op, count = at.op, len(at.dims(1)) - 2
    kernel = [at.static_size(1, axis) for axis in range(2, count + 2)]
    strides, dilations = (list(at.attribute(name, [1] * count)) for name in ("strides", "dilations"))
    # One zero is added after each axis, and each position between or beside the elements reads that.
    x = op.Pad(at.operand(0), [0] * (count + 4) + [1] * count)
    for index, stride in enumerate(strides):
        size, reach = at.size(0, index + 2), (kernel[index] - 1) * dilations[index] + 1
        before, after = _cropped(at, index, stride, reach)
        last = op.Mul(op.Sub(size, 1), stride)
        positions = op.Range(op.constant(before + 1 - reach, "int64"), op.Add(last, reach - after), 1)
        nearest = op.Div(op.Min(op.Max(positions, 0), last), stride)
        x = op.Gather(x, op.Where(op.Equal(op.Mul(nearest, stride), positions), nearest, size), axis=index + 2)
    attributes = {"dilations": dilations, "group": at.attribute("group", 1), "kernel_shape": kernel}
    result: ir.Value = op.Conv(x, _flipped_weights(at, kernel), *at.node.inputs[2:], **attributes)
    return result


def transposed_as_matmul(at: Site) -> ir.Value:
    """Where the stride is the kernel, as in upsampling, each element makes a block of its own."""
    op, count = at.op, len(at.dims(1)) - 2
    inputs, outputs, *kernel = (at.static_size(1, axis) for axis in range(count + 2))
    is_plain = at.attribute("group", 1) == 1 and set(at.attribute("dilations", [1])) == {1}
    if not is_plain or list(at.attribute("strides", [1] * count)) != kernel:
        raise Declined
    if any(_cropped(at, index, size, size) != (0, 0) for index, size in enumerate(kernel)):
        raise Declined
    batch, sizes = at.size(0, 0), [at.size(0, index + 2) for index in range(count)]
    weights = op.Transpose(op.Reshape(at.operand(1), [inputs, -1]))
    y = op.MatMul(weights, op.Reshape(at.operand(0), op.sizes(batch, inputs, reduce(op.Mul, sizes))))
    pairs = (axis for index in range(count) for axis in (2 + count + index, 2 + index))
    y = op.Transpose(op.Reshape(y, op.sizes(batch, outputs, *kernel, *sizes)), perm=[0, 1, *pairs])
    result: ir.Value = op.Reshape(y, op.sizes(batch, outputs, *map(op.Mul, sizes, kernel)))
    return op.Add(result, op.Reshape(at.operand(2), [-1, *[1] * count])) if at.has(2) else result

"""Ops that slide a window, as a gather of each window's elements and a reduction. The sizes must be static."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from triage.programs.tensor_files import Array
from triage.rewrites.forms.stable import narrowed, widened
from triage.rewrites.sites import Declined, Site

_MOST_INDICES = 1 << 24


def _along(at: Site, name: str, index: int, default: int) -> int:
    values = at.attribute(name)
    return int(values[index]) if values else default


def _windows(at: Site, index: int, kernel: list[int], size: int) -> tuple[Array, Array]:
    """Return a row of positions for each window along one axis, and whether each is within the padding's ends."""
    stride, dilation = _along(at, "strides", index, 1), _along(at, "dilations", index, 1)
    reach, auto_pad = (kernel[index] - 1) * dilation + 1, at.attribute("auto_pad", "NOTSET")
    before, after = _along(at, "pads", index, 0), _along(at, "pads", len(kernel) + index, 0)
    if auto_pad.startswith("SAME"):
        total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    starts = np.arange(-before, size + after - reach + 1, stride)
    if not starts.size:
        raise Declined
    if at.attribute("ceil_mode", 0) and starts[-1] + reach < size + after and starts[-1] + stride < size:
        starts = np.append(starts, starts[-1] + stride)
    positions = starts[:, None] + dilation * np.arange(kernel[index])
    return positions, positions < size + after


def pool_as_gathers(at: Site) -> list[ir.Value]:
    op, name, kernel, dtype = at.op, at.node.op_type, list(at.attribute("kernel_shape")), at.dtype(0)
    if any(result.uses() or result.is_graph_output() for result in at.node.outputs[1:]):
        raise Declined
    power, count = at.attribute("p", 2), len(kernel)
    x: Any = at.operand(0) if name == "MaxPool" else widened(at)
    x = op.Pow(op.Abs(x), float(power)) if name == "LpPool" else x
    least = -math.inf if dtype.is_floating_point() else dtype.min
    # One neutral element is added after each axis, and each position in the padding reads that.
    x = op.Pad(x, [0] * (count + 4) + [1] * count, op.constant(least if name == "MaxPool" else 0, x.dtype.numpy()))
    for index in range(count):
        axis, size = index + 2, at.static_size(0, index + 2)
        positions, is_padded = _windows(at, index, kernel, size)
        is_inside = (positions >= 0) & (positions < size)
        x = op.Gather(x, np.where(is_inside, positions, size), axis=axis)
        x = at.reduce("ReduceMax" if name == "MaxPool" else "ReduceSum", x, [axis + 1])
        if name == "AveragePool":
            counts = (is_padded if at.attribute("count_include_pad", 0) else is_inside).sum(1)
            x = op.Div(x, counts.reshape([-1, *[1] * (count - 1 - index)]).astype(x.dtype.numpy()))
    return [narrowed(at, op.Pow(x, 1 / power) if name == "LpPool" else x)] * len(at.node.outputs)


def col2im_as_gather(at: Site) -> ir.Value:
    op, image, block = at.op, at.known(1).tolist(), at.known(2).tolist()
    pixels, taps, blocks = math.prod(image), math.prod(block), at.static_size(0, 2)
    if pixels * taps > _MOST_INDICES:
        raise Declined
    # For each element of a block and each block, the pixel that it is added to.
    pixel, is_inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    for index, size in enumerate(image):
        positions = _windows(at, index, block, size)[0].T
        pixel = np.kron(pixel * size, np.ones_like(positions)) + np.kron(np.ones_like(pixel), positions)
        is_inside = np.kron(is_inside, (positions >= 0) & (positions < size))
    tap, place = np.nonzero(is_inside)
    sources = np.full((pixels, taps), taps * blocks)
    sources[pixel[tap, place], tap] = tap * blocks + place
    x = op.Pad(op.Reshape(at.operand(0), [0, at.static_size(0, 1) // taps, taps * blocks]), [0] * 5 + [1])
    result: ir.Value = op.Reshape(at.reduce("ReduceSum", op.Gather(x, sources, axis=2), [3]), [0, 0, *image])
    return result

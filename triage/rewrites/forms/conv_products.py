"""Convolutions as matrix products and as sums of shifted products, for which a CPU has far better code."""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from triage.rewrites.evaluation import Dims, dims_of
from triage.rewrites.sites import Declined, Site

_TO_THE_END = 2**63 - 1
_MOST_SLICES = 49
"""A kernel with more elements is gathered, since each slice is code to compile."""
_MOST_ELEMENTS = 1 << 28
"""The most elements of all windows side by side."""


@dataclass(frozen=True)
class _Windows:
    """A Conv's padded input, with its channels first or last."""

    at: Site
    is_last: bool

    @property
    def kernel(self) -> list[int]:
        return [self.at.static_size(1, axis) for axis in range(2, len(self.at.dims(1)))]

    @property
    def axes(self) -> list[int]:
        return [index + (1 if self.is_last else 2) for index in range(len(self.kernel))]

    def _steps(self, name: str) -> list[int]:
        return list(self.at.attribute(name, [1] * len(self.kernel)))

    @property
    def _reaches(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.kernel, self._steps("dilations"), strict=True)]

    def _pads(self) -> list[tuple[int, int]]:
        at, count, auto_pad = self.at, len(self.kernel), self.at.attribute("auto_pad", "NOTSET")
        if not auto_pad.startswith("SAME"):
            pads = list(at.attribute("pads", [0] * 2 * count))
            return list(zip(pads[:count], pads[count:], strict=True))
        found = []
        for index, (stride, reach) in enumerate(zip(self._steps("strides"), self._reaches, strict=True)):
            size = at.static_size(0, index + 2) if stride > 1 else 1
            total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            found.append((before, total - before))
        return found

    def padded(self) -> Any:
        op, x, count = self.at.op, self.at.operand(0), len(self.kernel)
        x = op.Transpose(x, perm=[0, *range(2, count + 2), 1]) if self.is_last else x
        pads = np.zeros((2, count + 2), np.int64)
        pads[:, self.axes] = np.transpose(self._pads())
        return op.Pad(x, pads.flatten()) if pads.any() else x

    def shifted(self) -> list[Any]:
        """List, for each element of the kernel, what it is multiplied with."""
        x, strides, found = self.padded(), self._steps("strides"), []
        for tap in itertools.product(*map(range, self.kernel)):
            starts = [place * step for place, step in zip(tap, self._steps("dilations"), strict=True)]
            ends = [start + 1 - reach or _TO_THE_END for start, reach in zip(starts, self._reaches, strict=True)]
            is_all = {*self._reaches, *strides} == {1}
            found.append(x if is_all else self.at.op.Slice(x, starts, ends, self.axes, strides))
        return found

    def counts(self) -> list[Any]:
        """How many windows each axis has."""
        op, each = self.at.op, enumerate(zip(self._pads(), self._reaches, self._steps("strides"), strict=True))
        return [
            op.Add(op.Div(op.Add(self.at.size(0, index + 2), sum(pads) - reach), stride), 1)
            for index, (pads, reach, stride) in each
        ]

    def side_by_side(self) -> Any:
        """Each window's elements along the channel axis, in the kernel's order and within that by channel."""
        op, count = self.at.op, len(self.kernel)
        if math.prod(self.kernel) <= _MOST_SLICES:
            parts = self.shifted()
            return op.Concat(*parts, axis=-1 if self.is_last else 1) if len(parts) > 1 else parts[0]
        x, steps = self.padded(), zip(self._steps("strides"), self._steps("dilations"), strict=True)
        each = zip(self.axes, self.kernel, self.counts(), steps, strict=True)
        for axis, size, windows, (stride, dilation) in reversed(list(each)):
            starts = op.Unsqueeze(op.Range(op.constant(0, np.int64), op.Mul(windows, stride), stride), [1])
            x = op.Gather(x, op.Add(starts, np.arange(size) * dilation), axis=axis)
        places = [self.axes[0] + 2 * index for index in range(count)]
        taps = [place + 1 for place in places]
        return op.Transpose(x, perm=[0, *places, *taps, 2 * count + 1] if self.is_last else [0, *taps, 1, *places])

    def finished(self, y: Any) -> ir.Value:
        """Add the bias to a result, and put its channels first."""
        op, count = self.at.op, len(self.kernel)
        if self.at.has(2):
            y = op.Add(y, self.at.operand(2) if self.is_last else op.Reshape(self.at.operand(2), [-1, *[1] * count]))
        result: ir.Value = op.Transpose(y, perm=[0, count + 1, *range(1, count + 1)]) if self.is_last else y
        return result


def _elements(dims: Dims | None) -> int:
    return math.prod(size or 1 for size in dims or ())


def _as_matmul(windows: _Windows) -> ir.Value:
    at, op, count = windows.at, windows.at.op, len(windows.kernel)
    outputs, inner = at.static_size(1, 0), at.static_size(1, 1) * math.prod(windows.kernel)
    if at.attribute("group", 1) != 1 or _elements(dims_of(at.node.outputs[0])) // outputs * inner > _MOST_ELEMENTS:
        raise Declined
    weights = op.Reshape(op.Transpose(at.operand(1), perm=[0, *range(2, count + 2), 1]), [outputs, inner])
    x, batch, counts = windows.side_by_side(), at.size(0, 0), windows.counts()
    places = reduce(op.Mul, counts)
    if windows.is_last:
        y = op.MatMul(op.Reshape(x, op.sizes(op.Mul(batch, places), inner)), op.Transpose(weights))
        return windows.finished(op.Reshape(y, op.sizes(batch, *counts, outputs)))
    lead = [] if at.dims(0)[0] == 1 else [batch]
    y = op.MatMul(weights, op.Reshape(x, op.sizes(*lead, inner, places)))
    return windows.finished(op.Reshape(y, op.sizes(batch, outputs, *counts)))


def as_matmul(at: Site) -> ir.Value:
    return _as_matmul(_Windows(at, is_last=False))


def as_matmul_with_channels_last(at: Site) -> ir.Value:
    return _as_matmul(_Windows(at, is_last=True))


def as_shifted_products(at: Site) -> ir.Value:
    windows, op, channels = _Windows(at, is_last=False), at.op, at.static_size(1, 0)
    is_depthwise = at.static_size(1, 1) == 1 and at.attribute("group", 1) == channels > 1
    if not is_depthwise or math.prod(windows.kernel) > _MOST_SLICES:
        raise Declined
    weights = op.Reshape(at.operand(1), [channels, -1])
    shape = [channels, *[1] * len(windows.kernel)]
    products = (
        op.Mul(x, op.Reshape(op.Gather(weights, tap, axis=1), shape)) for tap, x in enumerate(windows.shifted())
    )
    return windows.finished(reduce(op.Add, products))

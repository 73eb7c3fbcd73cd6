"""Quantization as plain arithmetic, for each tensor, axis or block."""

from typing import Any

import numpy as np
import onnx_ir as ir

from triage.rewrites.forms import elementwise
from triage.rewrites.sites import OpBuilder, Site

_FLOAT = ir.DataType.FLOAT


def _spread(at: Site, index: int) -> Any:
    """A scale or a zero point in float32, in a shape that broadcasts against the data."""
    op, value = at.op, at.op.Cast(at.operand(index), to=_FLOAT)
    if at.dims(index) in ((), (1,)):
        return op.Reshape(value, []) if at.dims(index) else value
    rank = len(at.dims(0))
    axis = at.attribute("axis", 1) % rank
    if block := at.attribute("block_size", 0):
        return op.Gather(value, op.Div(op.Range(0, at.size(0, axis), 1), block), axis=axis)
    return op.Reshape(value, [-1, *[1] * (rank - 1 - axis)])


def _rounded_into(op: OpBuilder, x: Any, zero: Any, dtype: ir.DataType) -> ir.Value:
    x = op.Round(x) if zero is None else op.Add(op.Round(x), zero)
    # The compiler converts a float as if the integer had a sign.
    whole = op.Cast(op.Min(op.Max(x, float(dtype.min)), float(dtype.max)), to=ir.DataType.INT32)
    result: ir.Value = op.Cast(whole, to=dtype)
    return result


def dequantize(at: Site) -> ir.Value:
    op, x = at.op, at.op.Cast(at.operand(0), to=_FLOAT)
    if at.has(2):
        x = op.Sub(x, _spread(at, 2))
    result: ir.Value = op.Cast(op.Mul(x, _spread(at, 1)), to=at.result_dtype)
    return result


def quantize(at: Site) -> ir.Value:
    op, dtype = at.op, at.result_dtype
    x = op.Div(op.Cast(at.operand(0), to=_FLOAT), _spread(at, 1))
    if dtype.is_integer():
        return _rounded_into(op, x, _spread(at, 2) if at.has(2) else None, dtype)
    # The zero point of a float type must be zero.
    return elementwise.to_float8(op, x, dtype, saturate=at.attribute("saturate", 1))


def matmul(at: Site) -> ir.Value:
    """Write QLinearMatMul as arithmetic, with its sums in int32 as the op defines them."""
    op = at.op

    def parameter(index: int, dtype: ir.DataType) -> Any:
        """One number, or else one for each row of the first operand or each column of the second."""
        value = op.Cast(at.operand(index), to=dtype)
        if at.dims(index) == (1,):
            return op.Reshape(value, [])
        return op.Reshape(value, np.array([-1, 1])) if index < 3 and len(at.dims(index)) == 1 else value

    whole = ir.DataType.INT32
    a, b = (op.Sub(op.Cast(at.operand(index), to=whole), parameter(index + 2, whole)) for index in (0, 3))
    scale = op.Div(op.Mul(parameter(1, _FLOAT), parameter(4, _FLOAT)), parameter(6, _FLOAT))
    return _rounded_into(op, op.Mul(op.Cast(op.MatMul(a, b), to=_FLOAT), scale), parameter(7, _FLOAT), at.dtype(7))

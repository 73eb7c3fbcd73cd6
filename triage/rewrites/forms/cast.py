"""Casts by way of a type that the compiler gets right."""

from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Builder, Declined, Site

_T = ir.DataType
_FLOAT8 = (_T.FLOAT8E4M3FN, _T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2, _T.FLOAT8E5M2FNUZ)
_UNSIGNED = (_T.UINT8, _T.UINT16, _T.UINT32)


def to_float8(op: Builder, x: Any, dtype: ir.DataType, saturate: bool) -> ir.Value:
    """`x` is in float32. The compiler lowers CastLike where it lacks Cast, and never saturates."""
    if dtype not in _FLOAT8:
        raise Declined
    if saturate:
        largest = float(dtype.max)
        x = op.Where(op.Greater(x, largest), largest, op.Where(op.Less(x, -largest), -largest, x))
    result: ir.Value = op.tape.CastLike(x, op.constant([0], dtype.numpy()), saturate=0)
    return result


def through_float32(at: Site) -> ir.Value:
    op, source, target = at.op, at.dtype(0), at.result_dtype
    if source not in _FLOAT8 and target not in _FLOAT8:
        raise Declined
    x = at.operand(0) if source == _T.FLOAT else op.Cast(at.operand(0), to=_T.FLOAT)
    if target in _FLOAT8:
        return to_float8(op, x, target, saturate=at.attribute("saturate", 1))
    if target == _T.FLOAT:
        raise Declined
    result: ir.Value = op.Cast(x, to=target)
    return result


def through_int64(at: Site) -> ir.Value:
    """Between floats and unsigned integers, which the compiler converts as if they had a sign."""
    types = (at.dtype(0), at.result_dtype)
    if not (any(each in _UNSIGNED for each in types) and any(each.is_floating_point() for each in types)):
        raise Declined
    result: ir.Value = at.op.Cast(at.op.Cast(at.operand(0), to=_T.INT64), to=at.result_dtype)
    return result

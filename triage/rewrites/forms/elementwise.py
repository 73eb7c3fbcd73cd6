"""Elementwise ops: casts by way of a type that the compiler gets right, Mod, and explicit broadcasts."""

from functools import reduce
from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Declined, OpBuilder, Site

_T = ir.DataType
_FLOAT8 = (_T.FLOAT8E4M3FN, _T.FLOAT8E4M3FNUZ, _T.FLOAT8E5M2, _T.FLOAT8E5M2FNUZ)
_UNSIGNED = (_T.UINT8, _T.UINT16, _T.UINT32)


def to_float8(op: OpBuilder, x: Any, dtype: ir.DataType, saturate: bool) -> ir.Value:
    """Cast float32 to a float of 8 bits. The compiler lowers CastLike where it lacks Cast, and never saturates."""
    if dtype not in _FLOAT8:
        raise Declined
    if saturate:
        largest = float(dtype.max)
        x = op.Where(op.Greater(x, largest), largest, op.Where(op.Less(x, -largest), -largest, x))
    # IREE gives 0 for what should round up to the smallest normal number.
    normal, size = float(dtype.tiny), op.Abs(x)
    rounds_up = op.And(op.GreaterOrEqual(size, normal * (1 - float(dtype.eps) / 2)), op.Less(size, normal))
    x = op.Where(rounds_up, op.Mul(op.Sign(x), normal), x)
    result: ir.Value = op.tape.CastLike(x, op.constant([0], dtype.numpy()), saturate=0)
    return result


def cast_through_float32(at: Site) -> ir.Value:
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


def cast_through_int64(at: Site) -> ir.Value:
    """Cast by way of int64 between floats and unsigned integers, which the compiler converts as if they had a sign."""
    types = (at.dtype(0), at.result_dtype)
    if not (any(each in _UNSIGNED for each in types) and any(each.is_floating_point() for each in types)):
        raise Declined
    result: ir.Value = at.op.Cast(at.op.Cast(at.operand(0), to=_T.INT64), to=at.result_dtype)
    return result


def mod_from_fmod(at: Site) -> ir.Value:
    """The remainder that takes the divisor's sign, from the one that takes the dividend's."""
    op, divisor = at.op, at.operand(1)
    if at.attribute("fmod", 0):
        raise Declined
    rest = op.Mod(at.operand(0), divisor, fmod=1)
    has_the_other_sign = op.Less(op.Mul(op.Sign(rest), op.Sign(divisor)), 0)
    result: ir.Value = op.Add(rest, op.Mul(divisor, op.Cast(has_the_other_sign, to=at.dtype(1))))
    return result


def explicit_broadcast(at: Site) -> ir.Value:
    """Make an op's dynamic sizes equal first, since a compiler may assume that none of them is 1."""
    op, count = at.op, len(at.node.inputs)
    operands: list[Any] = [at.operand(index) for index in range(count)]
    for axis in range(-max(len(at.dims(index)) for index in range(count)), 0):
        sized = [index for index in range(count) if len(at.dims(index)) >= -axis and at.dims(index)[axis] != 1]
        dynamic = [index for index in sized if at.dims(index)[axis] is None]
        if len(sized) < 2 or not dynamic:
            continue
        static = [at.size(index, axis) for index in sized if index not in dynamic]
        # A size of 0 beats one of 1, so this is no maximum.
        sizes = (at.size(index, axis) for index in dynamic)
        size = static[0] if static else reduce(lambda a, b: op.Where(op.Equal(a, 1), b, a), sizes)
        positions = op.Range(op.constant(0, "int64"), size, 1)
        for index in dynamic:
            operands[index] = op.Gather(operands[index], op.Min(positions, op.Sub(at.size(index, axis), 1)), axis=axis)
    if operands == list(at.node.inputs):
        raise Declined
    result: ir.Value = getattr(op.tape, at.node.op_type)(*operands, **at.attributes)
    return result

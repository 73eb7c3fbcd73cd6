"""Ops whose textbook formula, which is their ONNX function body, overflows or cancels. These forms do neither."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Declined, Site

_BITS = 7


def widened(at: Site, index: int = 0) -> Any:
    """An operand of 16 bits in float32."""
    is_narrow = at.dtype(index) in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    return at.op.Cast(at.operand(index), to=ir.DataType.FLOAT) if is_narrow else at.operand(index)


def narrowed(at: Site, x: Any) -> ir.Value:
    """Cast a result back to the type of the first operand."""
    result: ir.Value = x if x.dtype == at.dtype(0) else at.op.Cast(x, to=at.dtype(0))
    return result


def _standardized(at: Site, x: Any, axes: Sequence[int]) -> tuple[Any, Any, Any]:
    """Standardize values, and also return their mean and inverse deviation.

    The variance is taken after the mean is gone.
    """
    op, mean = at.op, at.reduce("ReduceMean", x, axes, keep=True)
    centred = op.Sub(x, mean)
    variance = at.reduce("ReduceMean", op.Mul(centred, centred), axes, keep=True)
    inverse = op.Reciprocal(op.Sqrt(op.Add(variance, at.attribute("epsilon", 1e-5))))
    return op.Mul(centred, inverse), mean, inverse


def layer_normalization(at: Site) -> list[ir.Value]:
    op, rank = at.op, len(at.dims(0))
    normal, *statistics = _standardized(at, widened(at), range(at.attribute("axis", -1) % rank, rank))
    y = op.Mul(narrowed(at, normal), at.operand(1))
    stashed = [op.Cast(each, to=at.attribute("stash_type", 1)) for each in statistics]
    return [op.Add(y, at.operand(2)) if at.has(2) else y, *stashed]


def group_normalization(at: Site) -> ir.Value:
    op, groups, rank = at.op, at.attribute("num_groups"), len(at.dims(0))
    normal = narrowed(at, _standardized(at, op.Reshape(widened(at), [0, groups, -1]), [2])[0])
    shape = op.Shape(at.operand(0))
    # Before opset 21 there is one scale for each group, and from then on one for each channel.
    normal, per = (normal, [-1, 1]) if at.opset < 21 else (op.Reshape(normal, shape), [-1, *[1] * (rank - 2)])
    scale, bias = (op.Reshape(at.operand(index), per) for index in (1, 2))
    result: ir.Value = op.Reshape(op.Add(op.Mul(normal, scale), bias), shape)
    return result


def log_sum_exp(at: Site) -> ir.Value:
    op, rank = at.op, len(at.dims(0))
    axes = at.known(1).tolist() if at.has(1) else at.attribute("axes", [])
    if not at.dtype(0).is_floating_point() or 0 in at.dims(0) or not rank:
        raise Declined
    if not axes and at.attribute("noop_with_empty_axes", 0):
        return at.operand(0)
    x, axes = widened(at), [axis % rank for axis in axes] or list(range(rank))
    top = at.reduce("ReduceMax", x, axes, keep=True)
    # An infinite maximum is the result, but cannot be taken away.
    top = op.Where(op.Less(op.Abs(top), math.inf), top, 0.0)
    y = op.Add(op.Log(at.reduce("ReduceSum", op.Exp(op.Sub(x, top)), axes, keep=True)), top)
    return narrowed(at, y if at.attribute("keepdims", 1) else op.Squeeze(y, axes))


def _softplus(at: Site, x: Any) -> Any:
    op = at.op
    small = op.Exp(op.Neg(op.Abs(x)))
    # Where 1 would swallow it, the logarithm is its own series.
    series = op.Mul(small, op.Sub(1.0, op.Mul(small, op.Sub(0.5, op.Div(small, 3.0)))))
    return op.Add(op.Relu(x), op.Where(op.Less(small, 0.02), series, op.Log(op.Add(small, 1.0))))


def softplus(at: Site) -> ir.Value:
    return narrowed(at, _softplus(at, widened(at)))


def mish(at: Site) -> ir.Value:
    return narrowed(at, at.op.Mul(x := widened(at), at.op.Tanh(_softplus(at, x))))


def _by_squaring(op: Any, base: Any, exponent: Any) -> Any:
    """Compute a power by squaring, for a whole exponent of up to `_BITS` bits.

    Unlike a logarithm, this is exact wherever the result can be.
    """
    result, rest = None, op.Abs(exponent)
    for _ in range(_BITS):
        half = op.Floor(op.Mul(rest, 0.5))
        factor = op.Where(op.Greater(op.Sub(rest, op.Mul(half, 2.0)), 0.5), base, 1.0)
        result, base, rest = factor if result is None else op.Mul(result, factor), op.Mul(base, base), half
    return op.Where(op.Less(exponent, 0.0), op.Reciprocal(result), result)


def _by_the_logarithm(op: Any, base: Any, exponent: Any) -> Any:
    """A result that is a whole number but for its rounding is made one, since a cast may follow."""
    rough = op.Exp(op.Mul(op.Log(base), exponent))
    whole = op.Floor(op.Add(rough, 0.5))
    rough = op.Where(op.Less(op.Abs(op.Sub(rough, whole)), op.Mul(rough, 2e-6)), whole, rough)
    return op.Where(op.Equal(base, 1.0), 1.0, rough)


def power(at: Site) -> ir.Value:
    """Write Pow as the power of the base's magnitude, with the sign put back."""
    if not at.dtype(0).is_floating_point():
        raise Declined
    op, x = at.op, widened(at)
    y = op.Cast(at.operand(1), to=x.dtype)
    # LLVM turns `floor(y) == y` into a call that IREE cannot link.
    is_odd, is_broken = (op.Greater(op.Sub(each, op.Floor(each)), 0.0) for each in (op.Mul(y, 0.5), y))
    is_small_and_whole = op.And(op.Not(is_broken), op.Less(op.Abs(y), 2.0**_BITS))
    size = op.Where(is_small_and_whole, _by_squaring(op, op.Abs(x), y), _by_the_logarithm(op, op.Abs(x), y))
    # The reciprocal tells the sign of a zero.
    is_negative = op.Or(op.Less(x, 0.0), op.Less(op.Reciprocal(x), 0.0))
    has_no_root = op.And(is_broken, op.And(op.Less(x, 0.0), op.Greater(x, -math.inf)))
    signed = op.Where(op.And(is_negative, op.And(is_odd, op.Not(is_broken))), op.Neg(size), size)
    return narrowed(at, op.Where(has_no_root, math.nan, signed))

"""Ops that only move elements: Pad, Compress, NonZero, ReverseSequence and Reshape."""

import math
from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Declined, OpBuilder, Site


def _folded_back(op: OpBuilder, mode: str, positions: Any, length: Any) -> Any:
    """The element that each position stands for, inside the tensor or outside it."""
    if mode == "edge":
        return op.Max(op.Min(positions, op.Sub(length, 1)), 0)
    if mode == "wrap":
        return op.Mod(positions, length)
    period = op.Max(op.Mul(op.Sub(length, 1), 2), 1)
    within = op.Mod(op.Abs(positions), period)
    return op.Min(within, op.Sub(period, within))


def pad_as_gather(at: Site) -> ir.Value:
    """Pad without the modes that read the tensor itself."""
    op, x, mode, rank = at.op, at.operand(0), at.attribute("mode", "constant"), len(at.dims(0))
    if mode == "constant":
        raise Declined
    axes = [int(axis) % rank for axis in at.known(3)] if at.has(3) else range(rank)
    for index, axis in enumerate(axes):
        before, after = (op.Gather(at.operand(1), place) for place in (index, index + len(axes)))
        if op.known(before) == 0 and op.known(after) == 0:
            continue
        # Negative padding crops first.
        start = op.Max(op.Neg(before), 0)
        length = op.Add(op.Sub(at.size(0, axis), start), op.Min(after, 0))
        positions = op.Range(op.Neg(op.Max(before, 0)), op.Add(length, op.Max(after, 0)), 1)
        x = op.Gather(x, op.Add(_folded_back(op, mode, positions, length), start), axis=axis)
    return x


def compress_as_gather(at: Site) -> ir.Value:
    """Write Compress as a Gather."""
    op, axis = at.op, at.attribute("axis")
    x = op.Reshape(at.operand(0), [-1]) if axis is None else at.operand(0)
    result: ir.Value = op.Gather(x, op.Squeeze(op.NonZero(at.operand(1)), [0]), axis=axis or 0)
    return result


def non_zero_as_a_permutation(at: Site) -> ir.Value:
    """Move the positions of the true elements to the front, and cut the others off.

    In piper, IREE 3.14.0 gives twice the positions for a later NonZero, as if it added to those of an earlier one.
    """
    op, rank = at.op, len(at.dims(0))
    if not rank:
        raise Declined
    is_true = op.Cast(op.Reshape(at.operand(0), [-1]), to=ir.DataType.BOOL)
    ones = op.Cast(is_true, to=ir.DataType.INT64)
    count, so_far = op.ReduceSum(ones), op.CumSum(ones, op.constant(0, "int64"))
    positions = op.Range(op.constant(0, "int64"), op.Gather(op.Shape(ones), op.constant(0, "int64")), 1)
    places = op.Where(is_true, op.Sub(so_far, 1), op.Add(count, op.Sub(positions, so_far)))
    rest, rows = op.Slice(op.ScatterElements(places, places, positions), [0], count), list[ir.Value]()
    for axis in range(rank - 1, 0, -1):
        outer = op.Div(rest, size := op.Max(at.size(0, axis), 1))
        rows.insert(0, op.Sub(rest, op.Mul(outer, size)))
        rest = outer
    result: ir.Value = op.Concat(*(op.Unsqueeze(row, [0]) for row in (rest, *rows)), axis=0)
    return result


def reverse_sequence_as_gather(at: Site) -> ir.Value:
    """Write ReverseSequence as a Gather from the rows of all sequences, one after another."""
    op, x, time_axis, rank = at.op, at.operand(0), at.attribute("time_axis", 0), len(at.dims(0))
    length, batch = at.size(0, time_axis), at.size(0, 1 - time_axis)
    positions = op.Unsqueeze(op.Range(op.constant(0, "int64"), length, 1), [1 - time_axis])
    sequences = op.Unsqueeze(op.Range(op.constant(0, "int64"), batch, 1), [time_axis])
    lengths = op.Unsqueeze(at.operand(1), [time_axis])
    mirrored = op.Sub(op.Sub(lengths, 1), positions)
    sources = op.Where(op.Less(mirrored, 0), op.Add(op.Mul(lengths, 0), positions), mirrored)
    rows = op.Add(op.Mul(sequences, length), sources) if time_axis else op.Add(op.Mul(sources, batch), sequences)
    flat = op.Reshape(x, op.sizes(op.Mul(length, batch), *(at.size(0, axis) for axis in range(2, rank))))
    result: ir.Value = op.Gather(flat, rows, axis=0)
    return result


def reshape_in_two_steps(at: Site) -> ir.Value:
    """Join only the static dimensions after the last dynamic one first, and then the rest."""
    dims = at.dims(0)
    kept = max((axis + 1 for axis, size in enumerate(dims) if size is None), default=0)
    tail = [size or 0 for size in dims[kept:]]
    if not kept or len(tail) < 2 or not math.prod(tail):
        raise Declined
    target = at.known(1)
    # A 0 copies the operand's dimension at its place, and the first step moves those that it joins.
    if not at.attribute("allowzero", 0) and (target[kept:] == 0).any():
        raise Declined
    joined = at.op.Reshape(at.operand(0), [0] * kept + [math.prod(tail)])
    joined.shape = ir.Shape([*(at.operand(0).shape or ())[:kept], math.prod(tail)])
    result: ir.Value = at.op.Reshape(joined, at.operand(1), **at.attributes)
    return result


def reshape_through_a_vector(at: Site) -> ir.Value:
    """Join all dimensions first, where the last of several dynamic ones is split anew."""
    dims, target = at.dims(0), at.known(1)
    if dims.count(None) < 2 or dims[-1] is not None or len(target) < 2 or (target == 0).any():
        raise Declined
    result: ir.Value = at.op.Reshape(at.op.Reshape(at.operand(0), [-1]), at.operand(1))
    return result


def if_with_a_scalar_condition(at: Site) -> list[ir.Value]:
    """ONNX takes any condition of one element, and the compiler only one of rank 0 or 1."""
    if len(at.dims(0)) < 2:
        raise Declined
    made = at.op.tape.If(at.op.Reshape(at.operand(0), []), _outputs=len(at.node.outputs), **at.attributes)
    return [made] if isinstance(made, ir.Value) else list(made)

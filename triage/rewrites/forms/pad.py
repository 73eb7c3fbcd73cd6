"""Pad without the modes that read the tensor itself."""

from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Builder, Declined, Site


def _folded_back(op: Builder, mode: str, positions: Any, length: Any) -> Any:
    """The element that each position stands for, inside the tensor or outside it."""
    if mode == "edge":
        return op.Max(op.Min(positions, op.Sub(length, 1)), 0)
    if mode == "wrap":
        return op.Mod(positions, length)
    period = op.Max(op.Mul(op.Sub(length, 1), 2), 1)
    within = op.Mod(op.Abs(positions), period)
    return op.Min(within, op.Sub(period, within))


def as_gather(at: Site) -> ir.Value:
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

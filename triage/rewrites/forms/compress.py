"""Compress as a Gather."""

import onnx_ir as ir

from triage.rewrites.sites import Site


def as_gather(at: Site) -> ir.Value:
    op, axis = at.op, at.attribute("axis")
    x = op.Reshape(at.operand(0), [-1]) if axis is None else at.operand(0)
    result: ir.Value = op.Gather(x, op.Squeeze(op.NonZero(at.operand(1)), [0]), axis=axis or 0)
    return result

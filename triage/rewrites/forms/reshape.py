"""A Reshape that joins dynamic dimensions and static ones at once, which a lowering may take for a single join."""

import math

import onnx_ir as ir

from triage.rewrites.sites import Declined, Site


def in_two_steps(at: Site) -> ir.Value:
    """First only the static dimensions after the last dynamic one are joined, and then the rest."""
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

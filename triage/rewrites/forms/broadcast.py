"""An elementwise op whose dynamic sizes are made equal first, since a compiler may assume that none of them is 1."""

from functools import reduce
from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Declined, Site


def explicit(at: Site) -> ir.Value:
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

"""Convolutions without strides."""

import onnx_ir as ir

from triage.rewrites.evaluation import dims_of
from triage.rewrites.sites import Declined, Site

_TO_THE_END = 2**63 - 1


def without_strides(at: Site) -> ir.Value:
    """Compute every position and keep every nth. Where there is only one, its window is all that is read."""
    op, x, count = at.op, at.operand(0), len(at.dims(1)) - 2
    strides, dilations = (list(at.attribute(name, [1] * count)) for name in ("strides", "dilations"))
    if set(strides) == {1} or at.attribute("auto_pad", "NOTSET").startswith("SAME"):
        raise Declined
    pads = list(at.attribute("pads", [0] * 2 * count))
    results = dims_of(at.node.outputs[0]) or (None,) * (count + 2)
    stepped = []
    for index, stride in enumerate(strides):
        axis = index + 2
        needed = (at.static_size(1, axis) - 1) * dilations[index] + 1 - pads[index]
        size = at.dims(0)[axis]
        if stride > 1 and results[axis] == 1 and size is not None and needed > 0:
            pads[count + index] = max(needed - size, 0)
            x = op.Slice(x, [0], [needed], [axis]) if needed < size else x
        elif stride > 1:
            stepped.append(index)
    attributes = at.attributes | {"strides": [1] * count, "pads": pads, "auto_pad": "NOTSET"}
    y: ir.Value = getattr(op, at.node.op_type)(x, *at.node.inputs[1:], **attributes)
    for index in stepped:
        y = op.Slice(y, [0], [_TO_THE_END], [index + 2], [strides[index]])
    return y

"""An op computed in another element type, with casts before and after it."""

import onnx_ir as ir

from triage.rewrites.node_choice import NodeChoice
from triage.rewrites.sites import Declined, Site, replace_nodes


def rewrite(model: ir.Model, nodes: NodeChoice, to: int) -> bool:
    old = nodes["element"]

    def replacement(at: Site) -> list[ir.Value]:
        node, op = at.node, at.op
        if not any(value is not None and value.dtype == old for value in node.inputs):
            raise Declined
        operands = [op.Cast(each, to=to) if each is not None and each.dtype == old else each for each in node.inputs]
        made = getattr(op.tape, node.op_type)(
            *operands, _domain=node.domain, _outputs=len(node.outputs), **at.attributes
        )
        results = [made] if isinstance(made, ir.Value) else made
        for new, before in zip(results, node.outputs, strict=True):
            new.shape = before.shape
            if before.dtype:
                new.dtype = ir.DataType(to) if before.dtype == old else before.dtype
        pairs = zip(results, node.outputs, strict=True)
        return [op.Cast(new, to=old) if before.dtype == old else new for new, before in pairs]

    return replace_nodes(model, nodes, replacement)

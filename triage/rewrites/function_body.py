"""An op as the function that ONNX defines it by."""

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from triage.rewrites.folding import fold
from triage.rewrites.node_choice import NodeChoice
from triage.rewrites.sites import chosen_nodes

_DOMAIN = "expanded"


def _body(node: ir.Node, opset: int) -> onnx.FunctionProto | None:
    """Sets the attributes that the node leaves at their defaults, since the body refers to them."""
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    for name, formal in schema.attributes.items():
        if name not in node.attributes and formal.default_value.type:
            node.attributes[name] = ir.serde.deserialize_attribute(formal.default_value)
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        types = [each and each.type and ir.serde.serialize_value(each).type for each in node.inputs]
        text = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            opset,
            ir.serde.serialize_node(node).SerializeToString(),
            [(each or onnx.TypeProto()).SerializeToString() for each in types],
        )
    else:
        text = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    return onnx.FunctionProto.FromString(text) if text else None


def rewrite(model: ir.Model, nodes: NodeChoice) -> bool:
    chosen = chosen_nodes(model, nodes)
    others = set(ir.traversal.RecursiveGraphIterator(model.graph))
    for number, node in enumerate(chosen):
        if body := _body(node, model.opset_imports[node.domain]):
            body.domain, body.name = _DOMAIN, f"{node.op_type}{number}"
            for entry in body.opset_import:
                entry.version = model.opset_imports.setdefault(entry.domain, entry.version)
            # A body lists the op's optional outputs, but may compute only those that the node asks for.
            del body.output[len(node.outputs) :]
            function = ir.serde.deserialize_function(body)
            model.functions[function.identifier()] = function
            node.domain, node.op_type = body.domain, body.name
    if not model.functions:
        return False
    common.InlinePass()(model)
    # A body works out its shapes and axes as it goes, which the lowerings need as constants.
    fold(model, lambda node: node not in others)
    return True

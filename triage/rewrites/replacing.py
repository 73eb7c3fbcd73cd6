"""Rewrites that put other nodes in the place of some."""

from collections.abc import Sequence
from importlib import import_module

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from triage.rewrites import NodeChoice
from triage.rewrites.forms.elementwise import explicit_broadcast
from triage.rewrites.sites import Declined, Site, chosen_nodes, replace_nodes
from triage.rewrites.whole_model import fold

_DOMAIN = "expanded"


def _body(node: ir.Node, opset: int) -> onnx.FunctionProto | None:
    """Return a node's function body. Attributes that it leaves at their defaults are set, since the body refers to
    them.
    """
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


def function_body(model: ir.Model, nodes: NodeChoice) -> bool:
    """An op as the function that ONNX defines it by."""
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


def cast_around(model: ir.Model, nodes: NodeChoice, to: int) -> bool:
    """An op computed in another element type, with casts before and after it."""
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


def equivalent(model: ir.Model, nodes: NodeChoice, form: str) -> bool:
    """Replace nodes by other ops that compute the same. `form` is MODULE.FUNCTION in `forms`."""
    module, _, function = form.partition(".")
    return replace_nodes(model, nodes, getattr(import_module(f".forms.{module}", __package__), function))


def explicit_broadcasts(model: ir.Model, ops: Sequence[str]) -> bool:
    """Every broadcast of a dynamic size made explicit."""
    return sum(replace_nodes(model, {"op": op}, explicit_broadcast) for op in ops) > 0

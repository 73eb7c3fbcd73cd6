"""Which nodes of the model a failure is about."""

from collections.abc import Iterator

from onnx import ModelProto, NodeProto, helper

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import op_name
from triage.remedies.remedy import Situation
from triage.rewrites.node_choice import NodeChoice, spelt

_SMALL_REPRO = 5


def _shown_by(situation: Situation) -> ModelProto:
    return (
        onnx_files.load(situation.repro.path)
        if situation.repro and situation.repro.format == "onnx"
        else situation.model
    )


def suspects(situation: Situation) -> list[NodeProto]:
    """A node of the failing op, and then one of each other op that a small repro needs."""
    model = _shown_by(situation)
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    nodes = [node for node in onnx_files.all_nodes(nodes) if node.op_type != "Constant"]
    blamed = [node for node in nodes if op_name(node) == situation.failure.op]
    if model is situation.model and (
        located := onnx_graphs.failing_node(
            model.graph, situation.failure.op, situation.run.mlir, situation.failure.line
        )
    ):
        blamed = [located] if op_name(located) == situation.failure.op else blamed
    others = nodes[::-1] if len(nodes) <= _SMALL_REPRO else []
    first: dict[str, NodeProto] = {}
    for node in (*blamed[::-1], *others):
        first.setdefault(node.op_type, node)
    return list(first.values())


def element_types(node: NodeProto, situation: Situation) -> list[str]:
    """Of its first operand and its first result, by their NumPy names."""
    graph = onnx_graphs.inferred(_shown_by(situation)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    elements = filter(None, (types.get(name) for name in (*node.input[:1], *node.output[:1])))
    return [helper.tensor_dtype_to_np_dtype(element).name for element in dict.fromkeys(elements)]


def like(node: NodeProto, situation: Situation) -> Iterator[NodeChoice]:
    """The nodes that fail as this one does, by the narrowest description first."""
    reason = situation.failure.reason if op_name(node) == situation.failure.op else None
    attributes: dict[str, str | None] = {
        each.name: spelt(helper.get_attribute_value(each))
        for each in node.attribute
        if not (each.HasField("g") or each.HasField("t"))
    }
    if reason and reason.kind == "attribute" and reason.subject:
        yield NodeChoice(op=node.op_type, attributes={reason.subject: attributes.get(reason.subject)})
    elif not situation.failure.hides_its_cause:
        graph = onnx_graphs.inferred(_shown_by(situation)).graph
        typed = (value for value in (*graph.value_info, *graph.output) if value.name == node.output[0])
        if (dims := next(map(onnx_graphs.dims_of, typed), None)) is not None:
            yield NodeChoice(op=node.op_type, attributes=attributes, dims=list(dims))
    yield NodeChoice(op=node.op_type)

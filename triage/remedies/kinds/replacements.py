"""Remedies that replace the failing nodes: by their function body, in another type, or by an equivalent form."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import cast

import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import op_name
from triage.remedies.kinds.forms import FORMS, Form
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites import NodeChoice, spelt
from triage.rewrites.apply import Rewrite
from triage.samples.onnx.signature import BROADCASTING

_SMALL_REPRO = 5

_T = TensorProto
_WIDER = {
    "int8": (_T.INT8, _T.INT32),
    "uint8": (_T.UINT8, _T.INT32),
    "int16": (_T.INT16, _T.INT32),
    "uint16": (_T.UINT16, _T.INT32),
    "int32": (_T.INT32, _T.INT64),
    "uint32": (_T.UINT32, _T.INT64),
    "bool": (_T.BOOL, _T.INT32),
    "float16": (_T.FLOAT16, _T.FLOAT),
    "bfloat16": (_T.BFLOAT16, _T.FLOAT),
}
_LOSSY = {
    "uint64": (_T.UINT64, _T.INT64, "is only for values below 2^63"),
    "int64": (_T.INT64, _T.INT32, "is only for values that fit 32 bits"),
    "float64": (_T.DOUBLE, _T.FLOAT, "has the precision of float32"),
}
_IN_FLOATS = "is exact only while its operands and results stay below 2^24, and fit their type"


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
    """List the NumPy names of the types of a node's first operand and its first result."""
    graph = onnx_graphs.inferred(_shown_by(situation)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    elements = filter(None, (types.get(name) for name in (*node.input[:1], *node.output[:1])))
    return [helper.tensor_dtype_to_np_dtype(element).name for element in dict.fromkeys(elements)]


def _attributes_of(node: NodeProto) -> dict[str, str | None]:
    plain = (each for each in node.attribute if not (each.HasField("g") or each.HasField("t")))
    return {each.name: spelt(helper.get_attribute_value(each)) for each in plain}


def like(node: NodeProto, situation: Situation) -> Iterator[NodeChoice]:
    """The nodes that fail as this one does, by the narrowest description first."""
    reason = situation.failure.reason if op_name(node) == situation.failure.op else None
    attributes = _attributes_of(node)
    if reason and reason.kind == "attribute" and reason.subject:
        yield NodeChoice(op=node.op_type, attributes={reason.subject: attributes.get(reason.subject)})
    elif not situation.failure.hides_its_cause:
        graph = onnx_graphs.inferred(_shown_by(situation)).graph
        typed = (value for value in (*graph.value_info, *graph.output) if value.name == node.output[0])
        if (dims := next(map(onnx_graphs.dims_of, typed), None)) is not None:
            yield NodeChoice(op=node.op_type, attributes=attributes, dims=list(dims))
    yield NodeChoice(op=node.op_type)


def function_body(situation: Situation) -> Iterator[Remedy]:
    for node in suspects(situation):
        with suppress(onnx.defs.SchemaError):
            schema = onnx.defs.get_schema(node.op_type, onnx_graphs.opset_of(situation.model, node.domain), node.domain)
            if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
                for nodes in like(node, situation):
                    rewrite = Rewrite("function_body", {"nodes": nodes})
                    yield Remedy(f"{node.op_type} as its ONNX function body", [rewrite])


def _casts(element: str) -> Iterator[tuple[int, int, str | None]]:
    if element in _WIDER:
        yield *_WIDER[element], None
    if element in _LOSSY:
        yield _LOSSY[element]
    if "int" in element and (row := _WIDER.get(element) or _LOSSY.get(element)):
        yield row[0], _T.FLOAT, _IN_FLOATS


def _cast_around(situation: Situation) -> Iterator[Remedy]:
    """Propose casts around an op, for a type that does not compile, or for any type if its numbers are wrong."""
    reason = situation.failure.reason
    for node in suspects(situation)[:1]:
        elements = [reason.subject or ""] if reason and reason.kind == "element-type" else []
        for element in elements or (element_types(node, situation) if situation.failure.is_wrong_numbers else ()):
            for old, new, cost in _casts(element):
                name = onnx.helper.tensor_dtype_to_np_dtype(new).name
                rewrite = Rewrite("cast_around", {"nodes": NodeChoice(op=node.op_type, element=old), "to": new})
                limit = cost and f"{node.op_type} on {element} {cost}."
                yield Remedy(f"{node.op_type} in {name}, between casts", [rewrite], limit=limit)


def widening_cast(situation: Situation) -> Iterator[Remedy]:
    return (change for change in _cast_around(situation) if change.limit is None)


def narrowing_cast(situation: Situation) -> Iterator[Remedy]:
    return (change for change in _cast_around(situation) if change.limit)


def equivalent_form(situation: Situation, for_speed: bool = False) -> Iterator[Remedy]:
    """Propose the other forms of the failing ops: those that were written as cures, or else those for speed."""
    for node in suspects(situation):
        for form in (form for form in FORMS if node.op_type in form.ops and form.is_for_speed == for_speed):
            for nodes in like(node, situation):
                yield _in_its_form(form, nodes)


def form_for_speed(situation: Situation) -> Iterator[Remedy]:
    return equivalent_form(situation, for_speed=True)


def _in_its_form(form: Form, nodes: NodeChoice) -> Remedy:
    return Remedy(f"{nodes['op']} {form.text}", [Rewrite("equivalent", {"nodes": nodes, "form": form.function})])


def usual_forms(situation: Situation) -> Iterator[Remedy]:
    """Propose a form for each kind of node in the model that is known to fail."""
    nodes = list(onnx_files.all_nodes(situation.model.graph.node))
    for form in FORMS:
        for op, wanted in product(form.ops, form.usually_for):
            attributes = wanted.get("attributes", {}).items()
            if any(node.op_type == op and attributes <= _attributes_of(node).items() for node in nodes):
                yield _in_its_form(form, cast(NodeChoice, {"op": op, **wanted}))


def forms_of_the_failing_node(situation: Situation) -> Iterator[Remedy]:
    """Propose the forms of the op that the log names, for the nodes that are most like the one at which it points.

    A form for speed takes another way through code generation, so it is a likely cure of a failure there.
    """
    forms = [form for form in FORMS if situation.failure.kind == "codegen-error" or not form.is_for_speed]
    for node in (node for node in suspects(situation) if op_name(node) == situation.failure.op):
        for form in (form for form in forms if node.op_type in form.ops):
            yield _in_its_form(form, next(like(node, situation)))


def explicit_broadcasts(situation: Situation) -> Iterator[Remedy]:
    """Propose explicit broadcasts for a model that is wrong at some sizes, whichever op is to blame."""
    if situation.reason == "sizes":
        ops = sorted({node.op_type for node in onnx_files.all_nodes(situation.model.graph.node)} & set(BROADCASTING))
        yield Remedy("every broadcast made explicit", [Rewrite("explicit_broadcasts", {"ops": ops})])


def lossless(situation: Situation) -> Iterator[Remedy]:
    """Propose the replacements that lose nothing, the least invasive first."""
    for propose in (widening_cast, equivalent_form, explicit_broadcasts, function_body, form_for_speed):
        yield from propose(situation)


def after(narrowing: Callable[[Situation], Iterator[Remedy]]) -> Callable[[Situation], Iterator[Remedy]]:
    """Follow each change of `narrowing` with a replacement that needs the sizes or the values that it fixes."""

    def propose(situation: Situation) -> Iterator[Remedy]:
        for then in (*equivalent_form(situation), *function_body(situation)):
            # Narrowing changes the shapes that a narrower choice of nodes goes by.
            for first in narrowing(situation) if "dims" not in then.rewrites[0].arguments["nodes"] else ():
                yield first.followed_by(then)

    return propose

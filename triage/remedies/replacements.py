"""Remedies that replace the failing nodes: by their function body, in another type, or by an equivalent form."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import onnx
from onnx import TensorProto

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.remedies.forms import FORMS
from triage.remedies.nodes import element_types, like, suspects
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import Rewrite
from triage.rewrites.node_choice import NodeChoice
from triage.samples.onnx.signature import BROADCASTING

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
    """For a type that does not compile, or for any type of an op whose numbers are wrong."""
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


def equivalent_form(situation: Situation, also_for_speed: bool = False) -> Iterator[Remedy]:
    for node in suspects(situation):
        for form in (form for form in FORMS if node.op_type in form.ops and (also_for_speed or not form.is_for_speed)):
            for nodes in like(node, situation):
                rewrite = Rewrite("equivalent", {"nodes": nodes, "form": form.function})
                yield Remedy(f"{node.op_type} {form.text}", [rewrite])


def explicit_broadcasts(situation: Situation) -> Iterator[Remedy]:
    """For a model that is wrong at some sizes, whichever op is to blame."""
    if situation.reason == "sizes":
        ops = sorted({node.op_type for node in onnx_files.all_nodes(situation.model.graph.node)} & set(BROADCASTING))
        yield Remedy("every broadcast made explicit", [Rewrite("explicit_broadcasts", {"ops": ops})])


def after(narrowing: Callable[[Situation], Iterator[Remedy]]) -> Callable[[Situation], Iterator[Remedy]]:
    """For a replacement that needs the sizes or the values that `narrowing` fixes."""

    def propose(situation: Situation) -> Iterator[Remedy]:
        for then in (*equivalent_form(situation), *function_body(situation)):
            # Narrowing changes the shapes that a narrower choice of nodes goes by.
            for first in narrowing(situation) if "dims" not in then.rewrites[0].arguments["nodes"] else ():
                yield first.followed_by(then)

    return propose

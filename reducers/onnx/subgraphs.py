"""Get inside If, Loop, Scan and local functions."""

from collections.abc import Sequence

import onnx.inliner
from onnx import GraphProto, helper

from triage.programs.onnx.files import all_nodes, subgraphs
from triage.programs.onnx.graphs import inferred, op_name, outer_reads
from triage.reducers.engine import Pass
from triage.reducers.language import DEPTHS
from triage.reducers.onnx import cut
from triage.reducers.onnx.program import OnnxProgram, constants, refill, rename, sweep

_MOST_BODIES = 2


def _sites(program: OnnxProgram) -> list[tuple[int, int]]:
    return [(index, k) for index, node in enumerate(program.graph.node) for k in range(len(subgraphs(node)))]


def _holding_the_op(program: OnnxProgram) -> list[tuple[int, int]]:
    bodies = ((site, subgraphs(program.graph.node[site[0]])[site[1]]) for site in _sites(program))
    return [site for site, body in bodies if any(op_name(node) == program.hints.op for node in all_nodes(body.node))]


def _typed_body(program: OnnxProgram, site: tuple[int, int]) -> GraphProto:
    return subgraphs(inferred(program.copy()).graph.node[site[0]])[site[1]]


def _enter(program: OnnxProgram, sites: Sequence[tuple[int, int]]) -> OnnxProgram | None:
    """Make a body the main graph. What it read from outside becomes inputs and constants."""
    body, stored = _typed_body(program, sites[0]), constants(program.graph)
    for name in outer_reads(body):
        if name in stored:
            body.initializer.append(stored[name])
            body.initializer[-1].name = name
        elif program.can_cross_boundary(name):
            body.input.append(program.types[name])
        else:
            return None
    model = program.copy()
    model.graph.CopyFrom(body)
    return program.with_model(model)


def _places_inside(program: OnnxProgram) -> list[tuple[tuple[int, int], int]]:
    """List the bodies that hold the failing op, with the depths of a cut. Only the failing node's, if that is known."""
    place = program.producers.get(str(program.hints.place))
    bodies = [site for site in _holding_the_op(program) if place in (None, site[0])]
    return [(site, depth) for depth in DEPTHS for site in bodies[:_MOST_BODIES]]


def _cut_inside(program: OnnxProgram, sites: Sequence[tuple[tuple[int, int], int]]) -> OnnxProgram | None:
    site, depth = sites[0]
    if (body := _enter(program, [site])) is None:
        return None
    at = next((index for index, node in enumerate(body.graph.node) if op_name(node) == program.hints.op), None)
    if at is None:
        return _cut_inside(body, [(_holding_the_op(body)[0], depth)])
    return cut.around(body, [(at, depth)])


def _inline(program: OnnxProgram, sites: Sequence[tuple[int, int]]) -> OnnxProgram | None:
    """Put one branch in the place of its If, or one iteration in the place of its Loop."""
    node, body = program.graph.node[sites[0][0]], _typed_body(program, sites[0])
    results = [value.name for value in body.output][node.op_type == "Loop" :]
    if node.op_type not in ("If", "Loop") or len(results) != len(node.output):
        return None
    model = program.copy()
    carried = {value.name: name for value, name in zip(body.input[2:], node.input[2:], strict=False)}
    model.graph.input.extend(body.input[:2])
    rename(body, carried, definitions=False)
    made = {name for inner in body.node for name in inner.output}
    direct = {old: new for old, new in zip(results, node.output, strict=True) if old in made}
    rename(body, direct)
    copies = [
        helper.make_node("Identity", [direct.get(old, carried.get(old, old))], [new])
        for old, new in zip(results, node.output, strict=True)
        if direct.get(old) != new
    ]
    nodes = list(program.graph.node)
    nodes[sites[0][0] : sites[0][0] + 1] = [*body.node, *copies]
    refill(model.graph.node, nodes)
    model.graph.initializer.extend(body.initializer)
    sweep(model.graph)
    return program.with_model(model)


def _inner_nodes(program: OnnxProgram) -> list[tuple[int, int, str]]:
    bodies = ((site, subgraphs(program.graph.node[site[0]])[site[1]]) for site in _sites(program))
    return [(*site, n.output[0]) for site, body in bodies for n in body.node if n.input and len(n.output) == 1]


def _bypass_inside(program: OnnxProgram, sites: Sequence[tuple[int, int, str]]) -> OnnxProgram:
    """Bypass a node inside a body, for a failure that needs the control flow itself.

    The checker rejects the edits that change a type.
    """
    model = program.copy()
    for index, k, name in sites:
        body = subgraphs(model.graph.node[index])[k]
        for node in [node for node in body.node if list(node.output) == [name]]:
            rename(body, {name: node.input[0]}, definitions=False)
        inputs = subgraphs(program.graph.node[index])[k].input
        sweep(body)
        refill(body.input, inputs)
    sweep(model.graph)
    return program.with_model(model)


def inlined(program: OnnxProgram) -> OnnxProgram:
    return program.with_model(onnx.inliner.inline_local_functions(program.model))


def _inline_functions(program: OnnxProgram, sites: Sequence[object]) -> OnnxProgram | None:
    try:
        return inlined(program)
    except (onnx.checker.ValidationError, RuntimeError):
        return None


def _function_nodes(program: OnnxProgram) -> list[int]:
    """List the nodes to cut around once the functions are inlined.

    Inlining alone may grow the model, so a part of the result is offered as well.
    """
    flat = _inline_functions(program, ()) if program.model.functions else None
    return list(range(-1, len(flat.graph.node))) if flat else []


def _into_functions(program: OnnxProgram, sites: Sequence[int]) -> OnnxProgram | None:
    flat = inlined(program)
    return flat if sites[0] < 0 else cut.keep(flat, {sites[0]})


ENTER_THE_FAILING_BODY = Pass("enter the body with the failing op", _holding_the_op, _enter, together=False)
AROUND_THE_OP_IN_A_BODY = Pass("cut the failing op out of its body", _places_inside, _cut_inside, together=False)
ENTER_BODIES = Pass("enter a body", _sites, _enter, together=False)
INLINE_BODIES = Pass("inline a body", _sites, _inline, together=False)
BYPASS_INSIDE = Pass("bypass nodes in bodies", _inner_nodes, _bypass_inside)
INLINE_FUNCTIONS = Pass("inline local functions", _function_nodes, _into_functions, together=False)

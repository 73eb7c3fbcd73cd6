"""Give a value that a Loop carries one type throughout, as the compiler needs it.

ONNX's inference never passes the shape of an initial value into the body, since a turn may change it.
"""

import onnx_ir as ir
from onnx_ir.passes import common
from onnx_ir.traversal import RecursiveGraphIterator

from triage.rewrites.evaluation import dims_of


def _infer(model: ir.Model) -> None:
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _settle(model: ir.Model, loop: ir.Node) -> bool:
    """Assume that each carried value keeps the shape that it starts with. Undo that unless a turn is seen to."""
    body = loop.attributes["body"].as_graph()
    rows = zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], loop.outputs, strict=False)
    carried = [(first, *others) for first, *others in rows if first is not None and first.shape is not None]
    if all(len(set(map(dims_of, values))) == 1 for values in carried):
        return False
    values = (value for graph in model.graphs() for node in graph for value in node.outputs)
    before = {value: value.shape for value in (*values, *body.inputs)}
    for first, entering, _, _ in carried:
        entering.shape = ir.Shape(dims_of(first) or ())
    _infer(model)
    if not all(dims_of(leaving) == dims_of(first) for first, _, leaving, _ in carried):
        for value, shape in before.items():
            value.shape = shape
        return False
    for _, entering, _, last in carried:
        last.shape = ir.Shape(dims_of(entering) or ())
    _infer(model)
    return True


def settled_loops(model: ir.Model) -> bool:
    """Declare the shapes of the carried values of each Loop that keeps them."""
    loops = [node for node in RecursiveGraphIterator(model.graph) if node.op_type == "Loop"]
    return sum(_settle(model, loop) for loop in loops) > 0

"""Drop attributes and optional inputs."""

from collections.abc import Sequence

from triage.programs.onnx.files import all_nodes
from triage.reducers.engine import Pass
from triage.reducers.onnx.program import OnnxProgram, refill, sweep


def attribute_names(program: OnnxProgram) -> list[tuple[str, str]]:
    nodes = (node for node in all_nodes(program.graph.node) if node.op_type != "Constant")
    return list(dict.fromkeys((node.op_type, a.name) for node in nodes for a in node.attribute if not a.HasField("g")))


def drop_attributes(program: OnnxProgram, sites: Sequence[tuple[str, str]]) -> OnnxProgram | None:
    model = program.copy()
    for node in all_nodes(model.graph.node):
        if any((node.op_type, attribute.name) in sites for attribute in node.attribute):
            refill(node.attribute, [a for a in node.attribute if (node.op_type, a.name) not in sites])
    return program.with_model(model) if model != program.model else None


def _later_inputs(program: OnnxProgram) -> list[tuple[int, int]]:
    """The checker tells which of them are optional."""
    nodes = enumerate(program.graph.node)
    return [(index, at) for index, node in nodes for at, name in enumerate(node.input) if at and name][::-1]


def _drop_input(program: OnnxProgram, sites: Sequence[tuple[int, int]]) -> OnnxProgram:
    model = program.copy()
    index, at = sites[0]
    names = model.graph.node[index].input
    names[at] = ""
    while not names[-1] and len(names) > 1:
        names.pop()
    sweep(model.graph)
    return program.with_model(model)


DROP_ATTRIBUTES = Pass("drop attributes", attribute_names, drop_attributes, changes_meaning=True)
DROP_OPTIONAL_INPUTS = Pass("drop optional inputs", _later_inputs, _drop_input, together=False, changes_meaning=True)

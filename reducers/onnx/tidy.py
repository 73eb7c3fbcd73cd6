"""Drop attributes, optional inputs and what only describes the model, and give its values short names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from triage.programs.onnx.files import all_graphs, all_nodes, all_tensors
from triage.reducers.engine import Pass
from triage.reducers.onnx.program import OnnxProgram, refill, rename, sweep


def _metadata(program: OnnxProgram) -> OnnxProgram:
    model = program.copy()
    for name in ("producer_name", "producer_version", "domain", "model_version", "training_info"):
        model.ClearField(name)
    nodes = list(all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]))
    values = [value for graph in all_graphs(model) for value in (*graph.input, *graph.output, *graph.value_info)]
    for part in (model, *model.functions, *all_graphs(model), *nodes, *values, *all_tensors(model)):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    for node in nodes:
        node.ClearField("name")
        for attribute in node.attribute:
            attribute.ClearField("doc_string")
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
    for graph in all_graphs(model):
        graph.name = "g"
    symbols: dict[str, str] = {}
    for dim in (dim for value in values for dim in value.type.tensor_type.shape.dim):
        dim.ClearField("denotation")
        if dim.dim_param:
            dim.dim_param = symbols.setdefault(
                dim.dim_param, chr(ord("A") + len(symbols) % 26) * (1 + len(symbols) // 26)
            )
    return program.with_model(model)


def _unused(program: OnnxProgram) -> OnnxProgram:
    model = program.copy()
    nodes = list(all_nodes(model.graph.node))
    functions = {(function.domain, function.name): function for function in model.functions}
    called = []
    for node in nodes:
        if function := functions.pop((node.domain, node.op_type), None):
            called.append(function)
            nodes += all_nodes(function.node)
    domains = {"", *(node.domain for node in nodes)}
    refill(model.functions, called)
    refill(model.opset_import, [opset for opset in model.opset_import if opset.domain in domains])
    return program.with_model(model)


def _inner_types(program: OnnxProgram) -> OnnxProgram:
    model = program.copy()
    del model.graph.value_info[:]
    return program.with_model(model)


def _short_names(program: OnnxProgram) -> OnnxProgram:
    model = program.copy()
    defined = []
    for graph in all_graphs(model):
        defined += [*(v.name for v in graph.input), *(t.name for t in graph.initializer)]
        defined += [name for node in graph.node for name in node.output if name]
    letters = "abcdefghijklmnopqrstuvwxyz"
    short = (letters[n % 26] + (str(n // 26) if n >= 26 else "") for n in count())
    names = dict(zip(dict.fromkeys(defined), short, strict=False))
    rename(model.graph, names)
    feeds = program.feeds and program.feeds.with_values(program.inputs, {}).renamed(names)
    return program.with_model(
        model, feeds=feeds, hints=replace(program.hints, place=names.get(str(program.hints.place)))
    )


def _apply(program: OnnxProgram, steps: Sequence[Callable[[OnnxProgram], OnnxProgram]]) -> OnnxProgram:
    for step in steps:
        program = step(program)
    return program


TIDY: Pass[OnnxProgram] = Pass(
    "drop metadata and names", lambda _: (_metadata, _unused, _inner_types, _short_names), _apply
)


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

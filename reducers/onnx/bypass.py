"""Bypass an inner node: its users read one of its inputs instead. Helps when both ends of a chain matter."""

from collections.abc import Sequence

from triage.programs.onnx.graphs import reads
from triage.reducers.engine import Pass
from triage.reducers.onnx.program import OnnxProgram, rename, sweep


def _type(program: OnnxProgram, name: str) -> object:
    return (
        (program.dims(name), program.types[name].type.tensor_type.elem_type) if program.dims(name) is not None else name
    )


def _sites(program: OnnxProgram) -> list[tuple[str, str]]:
    used = {name for node in program.graph.node for name in reads(node)}
    found = []
    for node in program.graph.node:
        for output in used.intersection(node.output[:1]):
            alike = [name for name in node.input if name and _type(program, name) == _type(program, output)]
            # The longest path is the likeliest to hold the other end.
            found += [(output, name) for name in sorted(alike, key=lambda n: -program.producers.get(n, -1))[:1]]
    return found


def _bypass(program: OnnxProgram, sites: Sequence[tuple[str, str]]) -> OnnxProgram:
    names: dict[str, str] = {}
    for output, source in sites:
        names[output] = names.get(source, source)
    model = program.copy()
    rename(model.graph, names, definitions=False)
    sweep(model.graph)
    return program.with_model(model)


BYPASS = Pass("bypass nodes", _sites, _bypass)

"""Turn values into constants: those that follow from constants and static shapes, or that a run showed."""

from collections.abc import Sequence

import numpy as np
from onnx import helper, numpy_helper

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import reads
from triage.programs.tensor_files import Array
from triage.reducers.engine import Pass
from triage.reducers.onnx.program import OnnxProgram, constants, is_small, refill, sweep


def _evaluated(program: OnnxProgram) -> dict[str, Array]:
    from onnx.reference import ReferenceEvaluator

    opsets = {opset.domain: opset.version for opset in program.model.opset_import}
    values = {n: onnx_files.to_array(t) for n, t in constants(program.graph).items() if n in program.known}
    for node in program.graph.node:
        if not program.known.issuperset(node.output) or node.output[0] in values:
            continue
        feeds = {name: values[name] for name in node.input if name in values}
        if node.op_type in ("Shape", "Size") and program.is_static(node.input[0]):
            feeds = {node.input[0]: np.broadcast_to(0, [size or 0 for size in program.dims(node.input[0]) or ()])}
        if set(feeds) == set(reads(node)):
            try:
                results = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
            except Exception:
                continue  # an op that the evaluator lacks or rejects stays as it is
            values |= {name: v for name, v in zip(node.output, results, strict=False) if isinstance(v, np.ndarray)}
    return values


def _sites(program: OnnxProgram) -> list[tuple[str, Array]]:
    outputs = {value.name for value in program.graph.output}
    nodes = [n for n in program.graph.node if n.op_type != "Constant" and len(n.output) == 1]
    names = [node.output[0] for node in nodes if node.output[0] not in outputs]
    values = _evaluated(program) if program.known.intersection(names) else {}
    for name in names if program.feeds else ():
        dims, element = (
            program.dims(name),
            program.types[name].type.tensor_type.elem_type if name in program.types else 0,
        )
        if (
            program.feeds
            and name not in program.feeds.origins  # a constant would no longer be known as the user's
            and dims is not None
            and is_small(dims, element)
            and (seen := program.feeds.get(name)) is not None
        ):
            values.setdefault(name, seen)
    return [(name, values[name]) for name in names if name in values and values[name].nbytes <= onnx_files.LARGE]


def _fold(program: OnnxProgram, sites: Sequence[tuple[str, Array]]) -> OnnxProgram:
    model, folded = program.copy(), dict(sites)
    graph = model.graph
    for node in graph.node:
        if node.output and (name := node.output[0]) in folded:
            node.CopyFrom(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(folded[name])))
    refill(graph.value_info, [value for value in graph.value_info if value.name not in folded])
    sweep(graph)
    return program.with_model(model)


FOLD = Pass("fold constants", _sites, _fold)

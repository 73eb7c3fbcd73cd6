"""Questions about an ONNX graph."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from triage.programs.onnx.files import all_nodes, subgraphs

Dims = tuple[int | None, ...]

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_OPERATOR = re.compile(rb'"(onnx\.\w+)"')
_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError, IndexError)


def op_name(node: NodeProto) -> str:
    return f"onnx.{node.op_type}"


def opset_of(model: ModelProto, domain: str = "") -> int:
    names = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
    return next((each.version for each in model.opset_import if each.domain in names), 0)


def real_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that have no stored default."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs use."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        names += outer_reads(graph)
    return names


def outer_reads(graph: GraphProto) -> list[str]:
    own = {*(v.name for v in graph.input), *(t.name for t in graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    used = [*(name for node in graph.node for name in reads(node)), *(value.name for value in graph.output)]
    return [name for name in dict.fromkeys(used) if name not in own]


def count_ops(model: ModelProto) -> int:
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    return sum(node.op_type != "Constant" for node in all_nodes(nodes))


def dims_of(value: ValueInfoProto) -> Dims | None:
    """A tensor's dimensions, with None for each dynamic one. None if it is not a tensor of known rank."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    # PaddlePaddle writes an unknown size as -1.
    dims = value.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def inferred(model: ModelProto) -> ModelProto:
    """The model with the types that the importer would see."""
    try:
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
    except _ONNX_ERRORS:
        return model


def why_invalid(model: ModelProto) -> str | None:
    """The complaint of the checker with strict shape inference, if it has one."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except _ONNX_ERRORS as error:
        return " ".join(str(error).split())[:400]
    return None


def complaint_about(model: ModelProto) -> str | None:
    """Like `why_invalid`, but equal for two models that differ only in their names."""
    return (complaint := why_invalid(model)) and re.sub(r", node name: [^)]*", "", complaint)


def _is_random(node: NodeProto) -> bool:
    return node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) > 2 and bool(node.input[2]))


def random_values(nodes: Sequence[NodeProto]) -> set[str]:
    """The values that two correct implementations need not agree on."""
    tainted: set[str] = set()
    for node in nodes:
        if any(map(_is_random, all_nodes([node]))) or tainted.intersection(reads(node)):
            tainted.update(name for name in node.output if name)
    return tainted


def nodes_by_line(graph: GraphProto, mlir: Path, lines: Collection[int]) -> dict[int, NodeProto]:
    """The top-level nodes that these lines of the imported file are in.

    The importer keeps the nodes' order, so a line says which node of its type it is.
    """
    owners: dict[bytes, list[NodeProto]] = {}
    for node in graph.node:
        for inner in all_nodes([node]):
            owners.setdefault(op_name(inner).encode(), []).append(node)
    found, counts = dict[int, NodeProto](), Counter[bytes]()
    with mlir.open("rb") as stream:
        for number, text in enumerate(islice(stream, max(lines, default=0)), 1):
            if (op := _OPERATOR.search(text, 0, 2000)) and op[1] != b"onnx.Constant":
                if number in lines and counts[op[1]] < len(owners.get(op[1], ())):
                    found[number] = owners[op[1]][counts[op[1]]]
                counts[op[1]] += 1
    return found


def failing_node(graph: GraphProto, op: str | None, mlir: Path | None, line: int | None) -> NodeProto | None:
    """The top-level node that a diagnostic is about, if that can be told."""
    owners = [node for node in graph.node for inner in all_nodes([node]) if op_name(inner) == op]
    if len(owners) < 2 or not (mlir and mlir.exists() and line):
        return owners[0] if len(owners) == 1 else None
    return next((node for node in nodes_by_line(graph, mlir, [line]).values() if node in owners), None)

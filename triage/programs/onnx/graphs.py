"""Questions about an ONNX graph."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from triage.programs.onnx.files import all_nodes, subgraphs
from triage.programs.torch_calls import short_source

Dims = tuple[int | None, ...]

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_OPERATOR = re.compile(rb'"(onnx\.\w+)"')
_ONNX_ERRORS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError, IndexError)

_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)

REDUCING = {
    *("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp"),
    *("GlobalAveragePool", "GlobalLpPool", "AveragePool", "LpPool"),
}
"""Each result is a sum of the operand's size over the result's."""

ALONG_AN_AXIS = {"MatMul": -1, "Gemm": -1, "Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1, "CumSum": -1}
"""Each sums along one axis of its first operand, by default this one."""

NORMALIZING = {"LayerNormalization": -1, "RMSNormalization": -1, "InstanceNormalization": 2, "GroupNormalization": 2}
"""Each sums over all axes of its first operand from one on, by default this one."""

SUMMING = {*REDUCING, *ALONG_AN_AXIS, *NORMALIZING, "Conv", "ConvTranspose", "Einsum", "MeanVarianceNormalization"}


def op_name(node: NodeProto) -> str:
    return f"onnx.{node.op_type}"


def opset_of(model: ModelProto, domain: str = "") -> int:
    names = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
    return next((each.version for each in model.opset_import if each.domain in names), 0)


def has_another_rank(value: ValueInfoProto, rank: int) -> bool:
    """Tell whether a value declares another rank. The text format and some exporters write an unknown one as 0."""
    return len(dims_of(value) or ()) not in (0, rank)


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
    """Return the checker's complaint, in words that are equal for two models which differ only in their names."""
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


def place_of(node: NodeProto) -> tuple[str | None, str | None]:
    """The PyTorch module and source line behind an ONNX node, where the export recorded them."""
    recorded = {entry.key: entry.value for entry in node.metadata_props}
    module = None
    with suppress(ValueError, SyntaxError, TypeError):
        # The last scope is the op itself.
        module = next(reversed(ast.literal_eval(recorded.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]), None)
    if module is None and node.name.startswith("/"):
        module = ".".join(node.name.split("/")[1:-1])
    # The dynamo exporter lists frames from the outside in, the TorchScript one from the inside out.
    frames = _FRAME.findall(recorded.get("pkg.torch.onnx.stack_trace", ""))[::-1] + _FRAME.findall(node.doc_string)
    lines = [f"{a or c}:{b or d}" for a, b, c, d in frames if "/torch/" not in (a or c)]
    source = short_source(lines[0]) if lines else None
    # A layer that a normalization was folded into is recorded as that normalization. Its weight keeps its own name.
    if "FuseBatchNormInto" in recorded.get("pkg.onnxscript.rewriter.rule_name", ""):
        weight = node.input[1] if len(node.input) > 1 else ""
        module = weight.removesuffix(".weight") if weight.endswith(".weight") else str(module or "").rpartition(".")[0]
        source = source and source.rpartition(":")[0]
    return re.sub(r"^inner\.?", "", str(module or "")) or None, source

"""The PyTorch module and source line behind an ONNX node, where the export recorded them."""

import ast
import re
from contextlib import suppress

from onnx import NodeProto

from triage.programs.torch_calls import short_source

_FRAME = re.compile(r'File "(.+?)", line (\d+)|^(\S+\.py)\((\d+)\)', re.MULTILINE)


def place_of(node: NodeProto) -> tuple[str | None, str | None]:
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

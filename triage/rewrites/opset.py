"""Another opset, by ONNX's version converter."""

import onnx
import onnx_ir as ir
from onnx_ir.traversal import RecursiveGraphIterator
from onnxscript import version_converter


def rewrite(model: ir.Model, version: int) -> bool:
    if model.opset_imports.get("", version) == version:
        return False
    # Its conversion of GroupNormalization to opset 21 forgets this attribute.
    nodes = (node for node in RecursiveGraphIterator(model.graph) if node.op_type == "GroupNormalization")
    epsilons = {node.outputs[0].name: node.attributes.get("epsilon") for node in nodes}
    # onnxscript converts from opset 18 upward itself, and hands the rest to onnx without the weights.
    version_converter.convert_version(model, version, fallback=True)
    if model.opset_imports[""] != version:
        raise ValueError(f"ONNX's version converter cannot take this model to opset {version}")
    for node in RecursiveGraphIterator(model.graph):
        if node.op_type == "GroupNormalization" and (epsilon := epsilons.get(node.outputs[0].name)):
            node.attributes["epsilon"] = epsilon
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return True

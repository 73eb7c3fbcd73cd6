"""Constant folding, by onnxscript's optimizer. An If whose condition becomes constant gives way to its branch."""

from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer

from triage.rewrites.evaluation import Known, make_constant

_MOST_ROUNDS = 8


def _by_default(node: ir.Node) -> bool | None:
    # Shapes and paddings often start as a ConstantOfShape. A large result is still left alone.
    return True if node.op_type == "ConstantOfShape" else None


def _fold_splits(model: ir.Model, should_fold: Callable[[ir.Node], bool | None]) -> bool:
    """The optimizer passes over each op that has several results, and a shape is often taken apart by a Split."""
    known, changed = Known(model.opset_imports.get("", 1)), False
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.op_type == "Split" and should_fold(node) is not False:
            for value in node.outputs:
                if value.uses() and (array := known(value)) is not None:
                    make_constant(value, array, before=node)
                    changed = True
    return changed


def fold(model: ir.Model, should_fold: Callable[[ir.Node], bool | None] = _by_default) -> bool:
    changed = False
    for _ in range(_MOST_ROUNDS):
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
        folded = optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=should_fold).modified
        if not (_fold_splits(model, should_fold) or folded):
            break
        common.RemoveUnusedNodesPass()(model)
        common.NameFixPass()(model)
        changed = True
    return changed


def rewrite(model: ir.Model) -> bool:
    inlined = bool(model.functions) and common.InlinePass()(model).modified
    # The importer takes an input that has a stored default for a constant too.
    common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 4)
    return fold(model) or inlined

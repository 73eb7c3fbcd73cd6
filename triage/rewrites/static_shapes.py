"""Inputs of fixed shapes."""

from collections.abc import Sequence

import onnx_ir as ir

from triage.rewrites.evaluation import dims_of


def real_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def rewrite(model: ir.Model, shapes: Sequence[Sequence[int]]) -> bool:
    changed = False
    for value, shape in zip(real_inputs(model), shapes, strict=True):
        changed |= dims_of(value) != tuple(shape)
        value.shape = ir.Shape(shape)
    # Inference keeps a declared -1 or name, even where it now knows the size.
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        for value in node.outputs:
            if (dims := dims_of(value)) is not None:
                value.shape = ir.Shape(dims)
    return changed

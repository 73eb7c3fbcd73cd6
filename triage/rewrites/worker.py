"""Change an ONNX model with some of `rewrites`, one after another, in a worker."""

import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

_EMBED_UP_TO = 1 << 30


def apply(model: ir.Model, steps: Sequence[tuple[str, dict[str, object]]]) -> bool:
    """Make each step's rewrite, by its name and arguments. Only a folding that follows another may change nothing."""
    for number, (name, arguments) in enumerate(steps):
        changed = import_module(f".{name}", __package__).rewrite(model, **arguments)
        if not changed and (number == 0 or name != "folding"):
            return False
    common.RemoveUnusedNodesPass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return True


def rewrite_file(source: Path, target: Path, steps: Sequence[tuple[str, dict[str, object]]]) -> bool:
    """Write the changed model. Returns False, and writes nothing, if a step finds nothing to change."""
    logging.disable(logging.WARNING)
    model = ir.load(source)
    if not apply(model, steps):
        return False
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > _EMBED_UP_TO:
        ir.save(model, target, external_data=f"{target.name}.data")
    else:
        ir.save(ir.external_data.load_to_model(model), target)
    return True

"""Change an ONNX model with some of `rewrites`, one after another, in a worker."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common

from triage.rewrites import carried, replacing, whole_model

REWRITES: dict[str, Callable[..., bool]] = {
    "opset": whole_model.convert_opset,
    "folding": whole_model.folding,
    "static_shapes": whole_model.static_shapes,
    "output_ranks": whole_model.output_ranks,
    "declared_shapes": whole_model.declared_shapes,
    "constant_inputs": whole_model.constant_inputs,
    "function_body": replacing.function_body,
    "cast_around": replacing.cast_around,
    "equivalent": replacing.equivalent,
    "explicit_broadcasts": replacing.explicit_broadcasts,
}
"""By the name that a `Rewrite` has."""
_EMBED_UP_TO = 1 << 30


def apply(model: ir.Model, steps: Sequence[tuple[str, dict[str, object]]]) -> bool:
    """Make each step's rewrite, by its name and arguments. Only a folding that follows another may change nothing."""
    for number, (name, arguments) in enumerate(steps):
        changed = REWRITES[name](model, **arguments)
        if not changed and (number == 0 or name != "folding"):
            return False
    common.RemoveUnusedNodesPass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    # A size that has become known before a Loop must be known inside it too.
    carried.settled_loops(model)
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

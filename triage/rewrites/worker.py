"""Change an ONNX model with some of `rewrites`, one after another.

Usage: rewrites.worker SOURCE TARGET STEPS

STEPS is JSON: a list of pairs of a rewrite's name and its arguments. If one changes nothing, no file is
written; only a folding that follows another rewrite may be idle. The last line printed says why a model could not be
changed.
"""

import json
import logging
import os
import sys
from importlib import import_module

import onnx_ir as ir
from onnx_ir.passes import common

_EMBED_UP_TO = 1 << 30


def apply(model: ir.Model, steps: list[tuple[str, dict[str, object]]]) -> bool:
    for number, (name, arguments) in enumerate(steps):
        changed = import_module(f".{name}", __package__).rewrite(model, **arguments)
        if not changed and (number == 0 or name != "folding"):
            return False
    common.RemoveUnusedNodesPass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return True


def main(source: str, target: str, steps: str) -> None:
    logging.disable(logging.WARNING)
    try:
        model = ir.load(source)
        if not apply(model, json.loads(steps)):
            return
    except Exception as error:
        sys.exit(" ".join(str(error).split())[:300] or repr(error))
    weights = [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    if sum(tensor.nbytes for tensor in weights if tensor is not None) > _EMBED_UP_TO:
        ir.save(model, target, external_data=os.path.basename(target) + ".data")
    else:
        ir.save(ir.external_data.load_to_model(model), target)

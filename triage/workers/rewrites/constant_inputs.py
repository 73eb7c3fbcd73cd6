"""Constants in place of some inputs. The inputs stay, unread, so that the model is called as before."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir


def rewrite(model: ir.Model, values: Mapping[str, Any]) -> bool:
    chosen = [value for value in model.graph.inputs if value.name in values and value.uses()]
    for value in chosen:
        assert value.name and value.dtype
        tensor = ir.tensor(np.array(values[value.name], value.dtype.numpy()))
        node = ir.node("Constant", [], {"value": tensor})
        constant = node.outputs[0]
        constant.name, constant.type, constant.shape = f"{value.name}_fixed", value.type, ir.Shape(tensor.shape.numpy())
        model.graph.insert_before(model.graph[0], node)
        ir.convenience.replace_all_uses_with(value, constant, replace_graph_outputs=True)
    return bool(chosen)

"""Constants in place of some inputs. The inputs stay, unread, so that the model is called as before."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from triage.rewrites.evaluation import make_constant


def rewrite(model: ir.Model, values: Mapping[str, Any]) -> bool:
    chosen = [value for value in model.graph.inputs if value.name in values and value.uses()]
    for value in chosen:
        assert value.name and value.dtype
        make_constant(value, np.array(values[value.name], value.dtype.numpy()), before=model.graph[0])
    return bool(chosen)

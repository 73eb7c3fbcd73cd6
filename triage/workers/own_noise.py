"""Measure how far onnxruntime's outputs move when a model's weights change in their last bits.

Usage: own_noise MODEL INPUT...

No two implementations round alike, so none can be held to agree more closely than this. The last line printed is
JSON: for each output, the largest difference in one element, and the largest in norm.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx

from . import tensor_files
from .reference import session_for

_RUNS = 24
_NUDGE = 2.0**-21
"""Four units in the last place of a float32."""
_WEIGHTS = range(17, 1 << 20)
"""By their number of elements. Smaller tensors are often settings, such as the scales of a Resize."""


def main(path: str, *inputs: str) -> None:
    model, folder = onnx.load(path, load_external_data=False), Path(path).absolute().parent
    graph = model.graph
    stored, listed = {tensor.name for tensor in graph.initializer}, {value.name for value in graph.input}
    names = [value.name for value in graph.input if value.name not in stored]
    feeds = {name: tensor_files.load(Path(file)) for name, file in zip(names, inputs, strict=True)}
    weights = {}
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and int(np.prod(tensor.dims)) in _WEIGHTS:
            weights[tensor.name] = onnx.numpy_helper.to_array(tensor, str(folder))
            if tensor.name not in listed:
                graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    if not weights:
        sys.exit("the model has no weights")
    # From this version on, an input overrides the stored tensor of its name.
    model.ir_version = max(model.ir_version, 4)
    session, random = session_for(model, folder), np.random.default_rng(0)
    exact = session.run(None, feeds)
    noise = np.zeros((len(exact), 2))
    for _ in range(_RUNS):
        nudged = {
            name: (array * (1 + _NUDGE * random.uniform(-1, 1, array.shape))).astype(np.float32)
            for name, array in weights.items()
        }
        for index, (ours, theirs) in enumerate(zip(session.run(None, feeds | nudged), exact, strict=True)):
            if np.shape(ours) == np.shape(theirs):
                noise[index] = np.fmax(noise[index], tensor_files.distance(ours, theirs))
    print(json.dumps(noise.tolist()))

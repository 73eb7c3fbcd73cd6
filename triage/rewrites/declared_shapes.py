"""Types and shapes for the values that inference leaves without, as onnxruntime computes them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from triage.programs import tensor_files
from triage.rewrites.static_shapes import real_inputs
from triage.samples.onnx.session import session_for


def _lacks_a_shape(value: ir.Value) -> bool:
    return bool(value.name) and value.shape is None and (value.type is None or isinstance(value.type, ir.TensorType))


def rewrite(model: ir.Model, samples: Sequence[Sequence[str]], with_sizes: bool) -> bool:
    """Each sample is the files of one set of inputs. `with_sizes` declares the sizes that all of them agree on."""
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    values = [value for node in model.graph for value in node.outputs if _lacks_a_shape(value)]
    if not values:
        return False
    probe = ir.to_proto(model)
    listed = {output.name for output in probe.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values if value.name not in listed)
    stored = [each.const_value for each in model.graph.initializers.values()]
    folder = next((Path(each.base_dir) for each in stored if isinstance(each, ir.ExternalTensor)), Path())
    session, names = session_for(probe, folder), [value.name for value in real_inputs(model)]
    runs = []
    for files in samples:
        feeds = {name: tensor_files.load(Path(file)) for name, file in zip(names, files, strict=True)}
        runs.append(session.run([value.name for value in values], feeds))
    for value, arrays in zip(values, zip(*runs, strict=True), strict=True):
        if all(isinstance(array, np.ndarray) and array.ndim == arrays[0].ndim for array in arrays):
            sizes = zip(*(array.shape for array in arrays), strict=True)
            value.dtype = ir.DataType.from_numpy(arrays[0].dtype)
            value.shape = ir.Shape([seen[0] if with_sizes and len(set(seen)) == 1 else None for seen in sizes])
    return any(value.shape is not None for value in values)

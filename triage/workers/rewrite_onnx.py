"""Rewrite an ONNX model in a way that may get it past a failure.

Usage: rewrite_onnx fold|static[:SHAPE...]|OPSET SOURCE TARGET
"""

import os

import onnx
import onnxruntime


def main(how: str, source: str, target: str) -> None:
    if how == "fold":
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = target
        onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        return
    model = onnx.load(source)
    if how.startswith("static"):
        shapes = [[int(size) for size in shape.split("x") if size] for shape in how.split(":")[1:]]
        stored = {tensor.name for tensor in model.graph.initializer}
        for index, value in enumerate(value for value in model.graph.input if value.name not in stored):
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if not dim.HasField("dim_value") or dim.dim_value < 0:
                    dim.dim_value = shapes[index][axis] if index < len(shapes) else 1
        del model.graph.value_info[:]
    else:
        model = onnx.version_converter.convert_version(model, int(how))
    onnx.save(model, target, save_as_external_data=True, location=os.path.basename(target) + ".data")

"""Compute an ONNX model's outputs with onnxruntime, or with onnx.reference for what that lacks.

Usage: reference MODEL FOLDER outputs|values FIRST INPUT...

FIRST is the one of the two to try first.
`outputs` writes FOLDER/expected.N.*. `values` writes every value of the main graph as FOLDER/value.N.*, with
the names in FOLDER/values.json. The last line printed names the implementation.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from . import tensor_files

Evaluator = Callable[[dict[str, Any]], list[Any]]


def session_for(model: onnx.ModelProto, folder: Path, optimized: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _onnxruntime(model: onnx.ModelProto, folder: Path) -> Evaluator:
    # It hands back the types that NumPy lacks as plain integers.
    for output in model.graph.output:
        element = output.type.tensor_type.elem_type
        if element and onnx.helper.tensor_dtype_to_np_dtype(element).name in tensor_files.RAW_TYPES:
            raise TypeError(f"cannot return the type of {output.name}")
    return partial(session_for(model, folder).run, None)


def _onnx_reference(model: onnx.ModelProto, folder: Path) -> Evaluator:
    from onnx.reference import ReferenceEvaluator

    onnx.load_external_data_for_model(model, str(folder))
    evaluator = ReferenceEvaluator(model)
    return lambda feeds: list(evaluator.run(None, feeds))


EVALUATORS = {"onnxruntime": _onnxruntime, "onnx.reference": _onnx_reference}


def main(path: str, into: str, wanted: str, first: str, *inputs: str) -> None:
    model = onnx.load(path, load_external_data=False)
    graph, folder = model.graph, Path(into)
    stored = {tensor.name for tensor in graph.initializer}
    names = [value.name for value in graph.input if value.name not in stored]
    feeds = {name: tensor_files.load(Path(file)) for name, file in zip(names, inputs, strict=True)}
    if wanted == "values":
        known, types = ({value.name for value in graph.output}, {value.name: value for value in graph.value_info})
        for name in (name for node in graph.node for name in node.output if name and name not in known):
            graph.output.append(types.get(name, onnx.ValueInfoProto(name=name)))

    problems, status = [], 1
    for name in sorted(EVALUATORS, key=lambda name: name != first):
        try:
            results = EVALUATORS[name](model, Path(path).absolute().parent)(feeds)
            break
        except Exception as error:
            problems.append(f"{name}: {' '.join(str(error).split())[:200]}")
            status = tensor_files.INPUTS_REFUSED if isinstance(error, InvalidArgument) else status
    else:
        print("; ".join(problems))
        sys.exit(status)

    kept = {o.name: value for o, value in zip(graph.output, results, strict=True) if tensor_files.can_store(value)}
    if wanted == "outputs" and not all(output.name in kept for output in graph.output):
        sys.exit("an output is not a tensor of numbers")
    values = list(kept.values()) if wanted == "values" else results
    for index, value in enumerate(values):
        tensor_files.save(folder, "value" if wanted == "values" else "expected", index, value)
    if wanted == "values":
        (folder / "values.json").write_text(json.dumps({"names": list(kept)}))
    print(name)

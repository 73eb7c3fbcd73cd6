"""Times onnxruntime.

Usage: samples.onnx.timing MODEL TASK FOLDER THREADS

FOLDER has the inputs. The task `turns` answers the pipe FOLDER/requests, with all of onnxruntime's optimizations. The
task `nodes` writes FOLDER/nodes.json: the seconds of each node as it is written, by the name of its first result.
"""

import json
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.samples.onnx.session import session_for
from triage.samples.turns import serve

_PROFILED_CALLS = 3


def _feeds(model: onnx.ModelProto, folder: Path) -> dict[str, Any]:
    given = zip(onnx_graphs.real_inputs(model.graph), tensors.stored(folder, "input"), strict=True)
    return {
        value.name: tensors.load(data).astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value, data in given
    }


def main(file: str, task: str, place: str, threads: str) -> None:
    path, folder = Path(file), Path(place)
    model = onnx.load(path, load_external_data=False)
    feeds, options = _feeds(model, folder), onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    if task == "turns":
        session = session_for(model, path.parent, options, is_optimized=True)
        serve(lambda: session.run(None, feeds), str(folder / "requests"), int(threads))
        return
    for node in onnx_files.all_nodes(model.graph.node):
        node.name = next(iter(node.output), "")
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = session_for(model, path.parent, options)
    for _ in range(_PROFILED_CALLS):
        session.run(None, feeds)
    seconds: dict[str, float] = {}
    for event in json.loads(Path(session.end_profiling()).read_text("utf-8")):
        if (name := event["name"].removesuffix("_kernel_time")) != event["name"]:
            seconds[name] = min(event["dur"] / 1e6, seconds.get(name, float("inf")))
    (folder / "nodes.json").write_text(json.dumps(seconds), "utf-8")

"""Times onnxruntime, in a worker."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.samples.onnx.session import session_for
from triage.speed.turns import serve
from triage.system.files import scratch_folder

_PROFILED_CALLS = 3


def _prepared(path: Path, inputs: Sequence[Data], threads: int) -> tuple[onnx.ModelProto, dict[str, Any], Any]:
    """Return the model, its feeds and the options of a session."""
    model, options = onnx.load(path, load_external_data=False), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    feeds = {
        value.name: tensors.load(data).astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value, data in zip(onnx_graphs.real_inputs(model.graph), inputs, strict=True)
    }
    return model, feeds, options


def take_turns(path: Path, inputs: Sequence[Data], requests: str, threads: int) -> None:
    """Time the model, with all of onnxruntime's optimizations, whenever the pipe `requests` asks for a turn."""
    model, feeds, options = _prepared(path, inputs, threads)
    session = session_for(model, path.parent, options, is_optimized=True)
    serve(lambda: session.run(None, feeds), requests, threads)


def time_each_node(path: Path, inputs: Sequence[Data], threads: int) -> dict[str, float]:
    """Return the seconds of each node as it is written, by the name of its first result."""
    model, feeds, options = _prepared(path, inputs, threads)
    for node in onnx_files.all_nodes(model.graph.node):
        node.name = next(iter(node.output), "")
    with scratch_folder() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = session_for(model, path.parent, options)
        for _ in range(_PROFILED_CALLS):
            session.run(None, feeds)
        events = json.loads(Path(session.end_profiling()).read_text("utf-8"))
    seconds: dict[str, float] = {}
    for event in events:
        if (name := event["name"].removesuffix("_kernel_time")) != event["name"]:
            seconds[name] = min(event["dur"] / 1e6, seconds.get(name, float("inf")))
    return seconds

"""onnxruntime as a reference: each op as it is written, unless it is to be timed."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime


def session_for(model: onnx.ModelProto, folder: Path, options: Any = None, is_optimized: bool = False) -> Any:
    options = options or onnxruntime.SessionOptions()
    if not is_optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])

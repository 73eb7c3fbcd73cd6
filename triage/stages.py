"""The table of stages. What each one runs is in the file of its name in `pipeline/stages`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    subject: str
    """What an issue's title calls it."""
    expected: str
    """What an issue says should have happened."""
    project: str
    """Whose tracker gets a failure that has no known owner."""
    tools: tuple[str, ...] = ()
    """The public commands that do its work."""
    other_logs: tuple[str, ...] = ()
    """The names of its logs in e2eshark and alt_e2eshark."""


TABLE = (
    Stage(
        "model-run",
        subject="The export",
        expected="The model exports.",
        project="pytorch",
        other_logs=("setup", "construct_inputs", "native_inference"),
    ),
    Stage(
        "onnx-import",
        subject="onnx-import",
        expected="The model imports.",
        project="torch-mlir",
        tools=("iree-import-onnx", "torch-mlir-import-onnx"),
        other_logs=("torch-onnx", "import_model"),
    ),
    Stage(
        "torch-mlir",
        subject="torch-mlir-opt",
        expected="The program compiles.",
        project="torch-mlir",
        tools=("torch-mlir-opt",),
        other_logs=("onnxtotorch", "preprocessing"),
    ),
    Stage(
        "iree-compile",
        subject="iree-compile",
        expected="The program compiles.",
        project="iree",
        tools=("iree-compile", "iree-opt"),
        other_logs=("compilation",),
    ),
    Stage(
        "inference",
        subject="iree-run-module",
        expected="The module runs and gives the reference's outputs.",
        project="iree",
        tools=("iree-run-module", "iree-benchmark-module"),
        other_logs=("failedinference", "compiled_inference", "results-summary", "postprocessing"),
    ),
)

STAGES = tuple(stage.name for stage in TABLE)
TOOL_STAGES = {tool: stage.name for stage in TABLE for tool in stage.tools}


def stage_named(name: str | None) -> Stage:
    """A failure that names no stage is taken for the compiler's."""
    return TABLE[STAGES.index(name if name in STAGES else "iree-compile")]

"""Find the first node whose value differs from the reference's."""

from collections.abc import Mapping
from pathlib import Path

from triage.case import Case
from triage.pipeline import Shortcuts, run_stages
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.reducers.onnx.program import OnnxProgram, refill
from triage.samples.compare import compare
from triage.samples.tolerance import Tolerance
from triage.toolchains import Toolchain


def first_divergence(
    program: OnnxProgram, values: Mapping[str, Data], case: Case, toolchain: Toolchain, scratch: Path
) -> str | None:
    """One compilation with every value as an output. It may fuse differently, so the answer is only a guess."""
    skipped = program.known | onnx_graphs.random_values(program.graph.node)
    names = [
        name for name in program.producers if name in values and name not in skipped and program.dims(name) is not None
    ]
    if not names:
        return None
    model = program.copy()
    refill(model.graph.output, [program.types[name] for name in names])
    onnx_files.save(model, scratch / "every-value.onnx")
    probe = case.on_file(scratch / "every-value.onnx", case.inputs, tuple(values[name] for name in names))
    run = run_stages(probe, toolchain, scratch / "every-value", shortcuts=Shortcuts(warm=True))
    slightly = None
    for name, actual in zip(names, tensors.stored(run.folder / "data", "actual"), strict=False):
        if mismatch := compare(
            tensors.load(actual), tensors.load(values[name]), Tolerance.of(case.options.tolerance, ())
        ):
            if mismatch.is_gross:
                return name
            slightly = slightly or name
    return slightly

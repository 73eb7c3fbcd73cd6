"""Whose bug it is, with the evidence."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from triage.diagnosis.findings import Diagnosis
from triage.diagnosis.lab import Lab, same_apart_from_op
from triage.errors import ToolMissing
from triage.failures import Failure
from triage.pipeline import Case, Run, reference
from triage.pipeline.compare import compare
from triage.pipeline.mlir_tool import MlirTool, entry_function
from triage.pipeline.stages import head_of
from triage.programs import onnx_files, onnx_graphs, tensors
from triage.programs.data import Data
from triage.programs.mlir_to_onnx import to_onnx
from triage.toolchains import cache, flags
from triage.toolchains.index import is_version

_IREES_OWN_PASSES = ("iree-", "torch-iree-")
_NOT_ABOUT_THE_MODEL = ("environment", "bad-flag", "bad-input", "version-mismatch", "parse-error", "out-of-memory")
_READ_UP_TO = 64 << 20


def blame(failure: Failure, owner: str, why: str, verified: bool = True) -> Failure:
    return replace(failure, owner=owner, evidence=(why,), owner_verified=verified)


def _exporter(case: Case) -> str:
    return "pytorch" if case.format == "pytorch" else "user"


def check_model(case: Case, run: Run, failure: Failure, lab: Lab) -> Failure:
    """An invalid model, or inputs that no implementation takes, are no bug of the compiler's."""
    if failure.kind == "invalid-model":
        return blame(failure, _exporter(case), "the ONNX checker rejects the model")
    if failure.kind in _NOT_ABOUT_THE_MODEL or failure.stage == "model-run":
        return failure
    model: ModelProto | None = onnx_files.load(run.onnx) if run.onnx else None
    if model is None and run.mlir and run.mlir.stat().st_size < _READ_UP_TO:
        with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
            tool = MlirTool.of(case, lab.toolchain)
            found = tool.read(run.mlir, Path(scratch))
            if (
                failure.stage != "inference"
                and not tool.convert(run.mlir, Path("/dev/null"))
                and failure.kind != "crash"
            ):
                invalid = replace(
                    failure, kind="invalid-model" if failure.kind != "unknown" else "parse-error", advice=""
                )
                return blame(invalid, "user", "the input does not verify, before any pass has run")
            function = entry_function(found[0], case.options.function) if found else None
            model = to_onnx(function, found[0].resources, with_weights=True) if found and function else None
    if model is None:
        return failure
    complaint = onnx_graphs.why_invalid(model)
    # A complaint about another op does not explain this failure.
    if complaint and failure.kind == "crash" and run.onnx is None:
        # The MLIR is what the user gave, it verifies, and no input that verifies may crash the compiler.
        return replace(failure, details=failure.details | {"onnx_checker": complaint})
    if complaint and (failure.op is None or failure.op.removeprefix("onnx.") in complaint):
        invalid = replace(failure, kind="invalid-model", advice="Fix whatever wrote the model.")
        return blame(invalid, _exporter(case), f"the ONNX checker rejects the model: {complaint}")
    if failure.stage == "inference":
        return _against_the_reference(case, run, failure, model)
    return failure


def _against_the_reference(case: Case, run: Run, failure: Failure, model: ModelProto) -> Failure:
    """Where the expected outputs came with the case, ask ONNX's two implementations whose side they are on."""
    if failure.details.get("reference") in ("onnxruntime", "onnx.reference", "the reference compilation"):
        return failure

    def agree(ours: Sequence[Data], theirs: Sequence[Data]) -> bool:
        pairs = zip(map(tensors.load, ours), map(tensors.load, theirs), strict=False)
        return len(ours) == len(theirs) and not any(compare(a, b, case.options.tolerance) for a, b in pairs)

    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        folder = Path(name)
        path = run.onnx or folder / "model.onnx"
        if run.onnx is None:
            onnx_files.save(model, path)
        try:
            outputs, source = reference.outputs_of(path, run.inputs, folder, case.options)
            if failure.kind != "numerics" or not agree(tensors.stored(run.folder / "data", "actual"), outputs):
                return failure
            if case.format != "pytorch":
                second = replace(case.options, evaluator="onnx.reference")
                if agree(reference.outputs_of(path, run.inputs, folder, second)[0], run.expected):
                    # onnxruntime is as wrong as IREE here, so a reduction must not rely on it.
                    return replace(failure, details=failure.details | {"evaluator": second.evaluator})
        except reference.NoReference as error:
            if failure.kind != "numerics" and "out of" in str(error):
                return blame(failure, "user", f"the reference refuses these inputs too: {error}")
            return failure
    what = "PyTorch's outputs, so the export already differs" if case.format == "pytorch" else "the given outputs"
    agreed = replace(failure, details=failure.details | {"agrees_with": source}, advice="")
    return blame(agreed, _exporter(case), f"IREE agrees with {source} on the ONNX, and both differ from {what}")


def from_the_pass(run: Run, failure: Failure, found: Diagnosis) -> Failure:
    """The owner of a compile failure, by where it happens."""
    through_torch = run.mlir is not None and b"torch." in head_of(run.mlir)
    where = f"in the pass {found.failing_pass}" if found.failing_pass else "there"
    if failure.stage == "torch-mlir":
        return blame(failure, "torch-mlir", f"torch-mlir-opt fails on its own, {where}")
    if found.phase is None:
        return failure
    if found.phase == "input" and through_torch and run.compile_input == run.mlir:
        own = (found.pass_flag or "").startswith(_IREES_OWN_PASSES) and failure.kind != "unsupported-op"
        if own:
            return blame(failure, "iree", f"it fails {where}, which is IREE's own")
        return blame(failure, "torch-mlir", f"it fails while torch-mlir's code lowers the input, {where}")
    if through_torch and failure.kind == "linalg-shape-mismatch":
        return blame(
            failure, "torch-mlir", f"torch-mlir made the op, which turns out invalid in the {found.phase} phase", False
        )
    past = "the input is lowered without error, and " if found.phase != "input" else ""
    return blame(failure, "iree", f"{past}it fails in IREE's {found.phase} phase, {where}".removesuffix(", there"))


def from_another_backend(case: Case, run: Run, failure: Failure, lab: Lab) -> Failure:
    """Wrong numbers that another back end gets right come from code generation."""
    if case.options.backend in (None, "vmvx") or any("hal-target" in flag for flag in case.options.compile_flags):
        return failure
    other = lab.run(case.with_options(backend="vmvx"), "inference")
    if other.stages["inference"].status == "passed":
        return blame(
            failure, "iree", f"the numbers are right with the vmvx back end, and wrong with {case.options.backend}"
        )
    through_torch = run.mlir is not None and b"torch." in head_of(run.mlir)
    if other.stages["inference"].status == "mismatch":
        why = "two back ends both give wrong numbers, which points at the lowering that they share"
        return blame(failure, "torch-mlir" if through_torch else "iree", why, verified=False)
    return blame(failure, "iree", "IREE's module gives the wrong numbers", verified=False)


def in_torch_mlir_alone(case: Case, run: Run, failure: Failure, lab: Lab, found: Diagnosis) -> None:
    """Whether torch-mlir's own tool shows it too, if one is at hand. IREE runs a variant of its pipeline."""
    assert run.mlir
    cached = [
        entry.version for entry in cache.installed() if entry.project == "torch-mlir" and is_version(entry.version)
    ]
    for source in filter(None, [lab.toolchain.spec.torch_mlir, "current", *cached[-1:]]):
        toolchain = lab.toolchain.variant("torch-mlir", source)
        with suppress(ToolMissing):
            other = lab.run(case.on_file(run.mlir), "torch-mlir", toolchain)
            if same_apart_from_op(failure, other.failures):
                found.torch_mlir_pipeline = other.stages["torch-mlir"].argv[1]
                found.torch_mlir_version = toolchain.tools("torch-mlir").version
                return
    found.torch_mlir_pipeline = flags.torch_mlir_pipeline(None, from_onnx=b"onnx" in head_of(run.mlir))

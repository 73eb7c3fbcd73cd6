"""An invalid model, missing weights, or data that no implementation agrees with are no bug of the compiler's."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from triage.diagnosis.inquiry import Inquiry
from triage.pipeline.mlir_tool import MlirTool, entry_function
from triage.pipeline.oracles import reference
from triage.pipeline.oracles.of_onnx import by_onnx
from triage.pipeline.oracles.oracle import CannotRun
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Module
from triage.programs.mlir.to_onnx import to_onnx
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.samples import missing_weights
from triage.samples.sample import GIVEN, PYTORCH, Sample

_READ_UP_TO = 64 << 20


def applies(it: Inquiry) -> bool:
    return it.failure.kind == "invalid-model" or (it.failure.traits.has_culprit and it.failure.stage != "model-run")


def _author(it: Inquiry) -> str:
    """Who wrote the program that the compiler was given."""
    if it.case.format != "pytorch":
        return "user"
    return "pytorch" if it.run.onnx else "torch-mlir"


def check_model(it: Inquiry) -> Iterator[Inquiry]:
    run, failure = it.run, it.failure
    model: ModelProto | None = None
    if run.onnx and failure.kind == "invalid-model":
        yield it.blaming(_author(it), "the ONNX checker rejects the model", verified=True)
    elif run.onnx:
        model = onnx_files.load(run.onnx)
    elif run.mlir and run.mlir.exists() and run.mlir.stat().st_size < _READ_UP_TO:
        with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
            tool = MlirTool.of(it.case, it.toolchain)
            if (
                failure.stage != "inference"
                and failure.kind != "crash"
                and not tool.convert(run.mlir, Path("/dev/null"))
            ):
                kind = "parse-error" if failure.kind == "unknown" else "invalid-model"
                why = "the input does not verify, before any pass has run"
                yield it.blaming(_author(it), why, verified=True, kind=kind, advice="")
            elif found := tool.read(run.mlir, Path(scratch)):
                module = found[0]
                if _needs_its_weights(it, module, Path(scratch)):
                    why = "the input has no weights, and with made-up ones this failure is gone"
                    advice = "The weights were left out of this file. Use the file that has them."
                    yield it.blaming("user", why, verified=True, kind="invalid-model", advice=advice)
                elif function := entry_function(module, it.case.options.function):
                    model = to_onnx(function, module.resources, with_weights=True)
    if model is not None:
        yield from _check_onnx(it, model)


def _needs_its_weights(it: Inquiry, module: Module, scratch: Path) -> bool:
    """Whether the program names resources that it does not hold, and fails this way only for that."""

    text = mlir_files.generic_text(module)
    if (filled := missing_weights.filled(text, module.resources)) == text:
        return False
    mlir_files.write(filled, module.resources, scratch / "filled.mlir")
    case = it.case.on_file(scratch / "filled.mlir", it.case.inputs, it.case.expected)
    found = it.examining().ask(case, it.toolchain)
    # Another error counts only where the message itself speaks of the weights.
    return found.passes or (not found.same and it.failure.kind == "invalid-model")


def _check_onnx(it: Inquiry, model: ModelProto) -> Iterator[Inquiry]:
    failure, complaint = it.failure, onnx_graphs.why_invalid(model)
    # A complaint about another op does not explain this failure.
    names_the_op = bool(complaint and failure.op and failure.op.removeprefix("onnx.") in re.findall(r"\w+", complaint))
    if complaint and failure.kind == "crash" and it.run.onnx is None:
        # The MLIR is what the user gave, it verifies, and no input that verifies may crash the compiler.
        yield replace(it, failure=failure.with_details(onnx_checker=complaint))
    elif complaint and (failure.op is None or names_the_op):
        why, advice = f"the ONNX checker rejects the model: {complaint}", "Fix whatever wrote the model."
        yield it.blaming(_author(it), why, verified=names_the_op, kind="invalid-model", advice=advice)
    elif failure.stage == "inference" and failure.details.get("reference") in (None, GIVEN, PYTORCH):
        with tempfile.TemporaryDirectory(prefix="triage-") as folder:
            path = it.run.onnx or Path(folder, "model.onnx")
            if it.run.onnx is None:
                onnx_files.save(model, path)
            try:
                yield from _against_the_references(it, path, Path(folder))
            except reference.InputsRefused as error:
                if failure.kind != "numerics":
                    yield it.blaming("user", f"the reference refuses these inputs too: {error}", verified=True)
            except (reference.NoReference, CannotRun):
                pass


def _against_the_references(it: Inquiry, model: Path, folder: Path) -> Iterator[Inquiry]:
    """Where the expected outputs came with the case, ask ONNX's two implementations whose side they are on."""
    run, options, failure = it.run, it.case.options, it.failure

    def agree(ours: Sequence[Data], theirs: Sequence[Data]) -> bool:
        oracle = by_onnx(it.case, model, ())
        (ruling,) = oracle.rulings([(Sample.given(run.inputs, theirs, GIVEN), ours)], oracle.tolerance)
        return ruling.outcome in ("equal", "rounding")

    outputs, source = reference.outputs_of(model, run.inputs, folder, options)
    if failure.kind != "numerics" or not agree(tensors.stored(run.folder / "data", "actual"), outputs):
        return
    if it.case.format != "pytorch":
        second = replace(options, evaluator="onnx.reference")
        if agree(reference.outputs_of(model, run.inputs, folder / "second", second)[0], run.expected):
            # onnxruntime is as wrong as IREE here, so a reduction must not rely on it.
            yield replace(it, failure=failure.with_details(evaluator=second.evaluator))
            return
    what = "PyTorch's outputs, so the export already differs" if it.case.format == "pytorch" else GIVEN
    why = f"IREE agrees with {source} on the ONNX, and both differ from {what}"
    yield it.blaming(_author(it), why, verified=True, advice="", details=failure.details | {"agrees_with": source})

"""An invalid model, missing weights, or data that no implementation agrees with are no bug of the compiler's."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from triage.diagnosis.inquiry import Inquiry
from triage.oracles import reference
from triage.oracles.of_onnx import by_onnx
from triage.oracles.oracle import CannotRun
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Module
from triage.programs.mlir.to_onnx import to_onnx
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.samples.sample import GIVEN, PYTORCH, Sample
from triage.system.files import scratch_folder
from triage.trials import mlir_as_given
from triage.trials.mlir_tool import MlirTool, entry_function

_READ_UP_TO = 64 << 20


def applies(inquiry: Inquiry) -> bool:
    if inquiry.failure.traits.has_culprit and inquiry.failure.is_no_bug:
        return False
    return inquiry.failure.kind == "invalid-model" or (
        inquiry.failure.traits.has_culprit and inquiry.failure.stage != "model-run" and not inquiry.failure.is_slow
    )


def _author(inquiry: Inquiry) -> str:
    """Name who wrote the program that the compiler was given."""
    if not inquiry.case.is_pytorch:
        return "user"
    return "pytorch" if inquiry.run.onnx else "torch-mlir"


def check_model(inquiry: Inquiry) -> Iterator[Inquiry]:
    run, failure = inquiry.run, inquiry.failure
    model: ModelProto | None = None
    if run.onnx and failure.kind == "invalid-model":
        yield inquiry.blaming(_author(inquiry), "the ONNX checker rejects the model", verified=True)
    elif run.onnx:
        model = onnx_files.load(run.onnx)
    elif run.mlir and run.mlir.exists() and run.mlir.stat().st_size < _READ_UP_TO:
        with scratch_folder() as scratch:
            tool = MlirTool.of(inquiry.case, inquiry.toolchain)
            if failure.stage != "inference" and not failure.is_crash and not tool.convert(run.mlir, Path("/dev/null")):
                kind = "parse-error" if failure.kind == "unknown" else "invalid-model"
                why = "the input does not verify, before any pass has run"
                yield inquiry.blaming(_author(inquiry), why, verified=True, kind=kind, advice="")
            elif found := tool.read(run.mlir, scratch):
                module = found[0]
                if _needs_its_weights(inquiry, module, scratch):
                    why = "the input has no weights, and with made-up ones this failure is gone"
                    advice = "The weights were left out of this file. Use the file that has them."
                    yield inquiry.blaming("user", why, verified=True, kind="invalid-model", advice=advice)
                elif function := entry_function(module, inquiry.case.options.function):
                    model = to_onnx(function, module.resources, with_weights=True)
    if model is not None:
        yield from _check_onnx(inquiry, model)


def _needs_its_weights(inquiry: Inquiry, module: Module, scratch: Path) -> bool:
    """Whether the program names resources that it does not hold, and fails this way only for that."""

    text = mlir_files.generic_text(module)
    if (filled := mlir_as_given.filled(text, module.resources)) == text:
        return False
    mlir_files.write(filled, module.resources, scratch / "filled.mlir")
    case = inquiry.case.on_file(scratch / "filled.mlir", inquiry.case.inputs, inquiry.case.expected)
    found = inquiry.examining().ask(case, inquiry.toolchain)
    # Another error counts only where the message itself speaks of the weights.
    return found.passes or (not found.same and inquiry.failure.kind == "invalid-model")


def _misdeclared_output(inquiry: Inquiry, model: ModelProto) -> str | None:
    """Name an output that has another rank in the reference than the model declares, which the compiler believes."""
    if inquiry.failure.details.get("reference") != GIVEN and not inquiry.case.expected:
        for value, data in zip(model.graph.output, inquiry.run.expected, strict=False):
            if onnx_graphs.has_another_rank(value, rank := len(tensors.shape_of(data))):
                return f"the output {value.name} has {rank} dimensions, and the model declares another number"
    return None


def _check_onnx(inquiry: Inquiry, model: ModelProto) -> Iterator[Inquiry]:
    failure, complaint = inquiry.failure, onnx_graphs.why_invalid(model)
    # A complaint about another op does not explain this failure.
    names_the_op = bool(complaint and failure.op and failure.op.removeprefix("onnx.") in re.findall(r"\w+", complaint))
    if misdeclared := _misdeclared_output(inquiry, model):
        advice = "Fix whatever wrote the model. `triage fix` can declare the right rank."
        yield inquiry.blaming(_author(inquiry), misdeclared, verified=False, kind="invalid-model", advice=advice)
    elif complaint and failure.is_crash and inquiry.run.onnx is None:
        # The MLIR is what the user gave, it verifies, and no input that verifies may crash the compiler.
        yield replace(inquiry, failure=failure.with_details(onnx_checker=complaint))
    elif complaint and (failure.op is None or names_the_op):
        why, advice = f"the ONNX checker rejects the model: {complaint}", "Fix whatever wrote the model."
        yield inquiry.blaming(_author(inquiry), why, verified=names_the_op, kind="invalid-model", advice=advice)
    elif failure.stage == "inference" and failure.details.get("reference") in (None, GIVEN, PYTORCH):
        with scratch_folder() as folder:
            path = inquiry.run.onnx or folder / "model.onnx"
            if inquiry.run.onnx is None:
                onnx_files.save(model, path)
            try:
                yield from _against_the_references(inquiry, path, folder)
            except reference.InputsRefused as error:
                if not failure.is_wrong_numbers:
                    yield inquiry.blaming("user", f"the reference refuses these inputs too: {error}", verified=True)
            except (reference.NoReference, CannotRun):
                pass


def _against_the_references(inquiry: Inquiry, model: Path, folder: Path) -> Iterator[Inquiry]:
    """Where the expected outputs came with the case, ask ONNX's two implementations whose side they are on."""
    run, options, failure = inquiry.run, inquiry.case.options, inquiry.failure

    def agree(ours: Sequence[Data], theirs: Sequence[Data]) -> bool:
        oracle = by_onnx(inquiry.case, model, ())
        (ruling,) = oracle.rulings([(Sample.given(run.inputs, theirs, GIVEN), ours)])
        return ruling.outcome in ("equal", "rounding")

    outputs, source = reference.outputs_of(model, run.inputs, folder, options)
    if not failure.is_wrong_numbers or not agree(tensors.stored(run.folder / "data", "actual"), outputs):
        return
    if not inquiry.case.is_pytorch:
        second = replace(options, evaluator="onnx.reference")
        if agree(reference.outputs_of(model, run.inputs, folder / "second", second)[0], run.expected):
            # onnxruntime is as wrong as IREE here, so a reduction must not rely on it.
            yield replace(inquiry, failure=failure.with_details(evaluator=second.evaluator))
            return
    what = "PyTorch's outputs, so the export already differs" if inquiry.case.is_pytorch else GIVEN
    why = f"IREE agrees with {source} on the ONNX, and both differ from {what}"
    yield inquiry.blaming(
        _author(inquiry), why, verified=True, advice="", details=failure.details | {"agrees_with": source}
    )

"""Whether a module goes wrong only because some of the user's indices are out of range."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from triage.diagnosis.inquiry import Inquiry
from triage.failures.reason import Reason
from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.tensor_files import Array
from triage.samples import indices
from triage.samples.mlir.indices import outside
from triage.samples.onnx.signature import signature_of
from triage.system.errors import BadInput
from triage.system.files import scratch_folder
from triage.trials.mlir_tool import read_entry

_ADVICE = "Keep the indices in range. The program does not say what it gives for others."


def applies(inquiry: Inquiry) -> bool:
    has_integers = any(tensors.dtype_in(data).kind in "iu" for data in inquiry.case.inputs)
    is_at_run_time = inquiry.failure.stage == "inference" and inquiry.failure.kind in (
        "numerics",
        "crash",
        "runtime-error",
    )
    return has_integers and is_at_run_time and "edge" not in inquiry.failure.details


def _outside(inquiry: Inquiry, arrays: Sequence[Array]) -> list[indices.Outside]:
    if inquiry.run.onnx:
        return indices.outside_of(signature_of(onnx_files.load(inquiry.run.onnx)), arrays)
    entry = read_entry(inquiry.run.mlir, inquiry.case, inquiry.toolchain) if inquiry.run.mlir else None
    return outside(entry.function, arrays) if entry else []


def _passes_on(inquiry: Inquiry, arrays: Sequence[Array]) -> bool:
    with scratch_folder() as folder:
        case = replace(inquiry.case, inputs=tensors.store(folder, "input", arrays), expected=())
        return inquiry.examining().ask(case.without_search(), inquiry.toolchain).passes


def find_indices_out_of_range(inquiry: Inquiry) -> Iterator[Inquiry]:
    with suppress(BadInput):
        arrays = list(map(tensors.load, inquiry.run.inputs))
        if not (found := _outside(inquiry, arrays)) or not _passes_on(inquiry, indices.inside(found, arrays)):
            return
        first, failure = found[0], inquiry.failure
        op, change = failure.op or first.op, "with those in range"
        text = f"{op or 'The model'} fails since {first}, and passes {change}."
        text += f" {first.rule}." if first.rule else ""
        reason = Reason("index", f"input {first.number}", text, condition="for indices out of range", change=change)
        if first.rule:
            yield inquiry.blaming(
                "iree", f"it fails only for indices out of range, and {first.rule}", verified=True, op=op, reason=reason
            )
        else:
            yield inquiry.blaming(
                "user",
                f"input {first.number} has indices out of range",
                verified=True,
                op=op,
                reason=reason,
                advice=_ADVICE,
            )

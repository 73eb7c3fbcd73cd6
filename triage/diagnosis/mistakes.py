"""Failures that may be no bug: indices out of range, a time limit that is too short, and MLIR for another release.

MLIR that this release refuses, but another accepts, was written for that one's dialects. It is not invalid.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.inquiry import Inquiry
from triage.failures.failure import Reason
from triage.narrowing import Boundary, narrow
from triage.programs import tensors
from triage.programs.mlir import files as mlir_files
from triage.programs.onnx import files as onnx_files
from triage.programs.tensor_files import Array
from triage.samples import indices
from triage.samples.mlir.signature import outside
from triage.samples.onnx.signature import signature_of
from triage.system.errors import BadInput, TriageError
from triage.system.files import scratch_folder
from triage.toolchains import Toolchain
from triage.toolchains.index import releases
from triage.trials.mlir_tool import MlirTool, iree_opt, read_entry
from triage.verdicts import Outcome

_ADVICE = "Keep the indices in range. The program does not say what it gives for others."

_NAMES_A_DIALECT = re.compile(r"dialect|attribute|operation|custom op|' op ")
_ANY_RELEASE_REFUSES = re.compile(r"undeclared SSA|redefinition of|different type than prior|match function result")
_RELEASES_BACK = (0, 5, 10, 14, 20)
"""These are tried, counted from the latest, before the file counts as invalid. Each costs a download."""

_USUAL_SECONDS = {"model-run": 600.0, "onnx-import": 30.0, "inference": 30.0}
_TO_COMPILE, _FOR_AN_OP, _FOR_A_MEGABYTE = 10.0, 0.1, 0.2


def may_be_out_of_range(inquiry: Inquiry) -> bool:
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


def may_be_for_another_release(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    if not inquiry.case.is_mlir or failure.stage != "iree-compile":
        return False
    may_be_refused = failure.kind in ("parse-error", "verifier-error", "unknown")
    is_about_an_op = failure.op or _NAMES_A_DIALECT.search(failure.message)
    return may_be_refused and bool(is_about_an_op) and not _ANY_RELEASE_REFUSES.search(failure.message)


def _reading(inquiry: Inquiry, toolchain: Toolchain) -> Outcome:
    """Have some tools parse and verify the program. PASSES if they do."""
    assert inquiry.run.mlir
    with suppress(TriageError):
        is_read = MlirTool(iree_opt(toolchain.iree)).convert(inquiry.run.mlir, Path("/dev/null"))
        return Outcome.PASSES if is_read else Outcome.SAME
    return Outcome.DIFFERENT


def _with_the_release(inquiry: Inquiry, release: str) -> Inquiry:
    using, what = inquiry.toolchain.iree.version, inquiry.failure.op or "The program"
    text = f"{what} is written for another release: IREE {release} reads the file, and {using} does not."
    reason = Reason("version", release, text, condition=f"on IREE {using}", change=f"on IREE {release}")
    advice = f"Use `--iree {release}`, or write the file again with tools that go with IREE {using}."
    failure = replace(inquiry.failure, kind="version-mismatch", reason=reason, advice=advice)
    return replace(inquiry, failure=failure.blamed_on("unknown", f"IREE {release} reads it", verified=False))


def find_its_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Find the last release that reads the program, starting from the latest and some older ones."""
    if _reading(inquiry, inquiry.toolchain) is not Outcome.SAME:
        return
    with suppress(TriageError):
        known = releases("iree", inquiry.toolchain.spec.find_links)

        def probe(index: int) -> Outcome:
            if known[index] == inquiry.toolchain.iree.version:
                return Outcome.SAME
            return _reading(inquiry, inquiry.toolchain.variant("iree", known[index]))

        refusing = None
        for index in (len(known) - 1 - back for back in _RELEASES_BACK if back < len(known)):
            if probe(index) is Outcome.PASSES:
                yield _with_the_release(inquiry, known[index])
                if refusing is not None:
                    yield _with_the_release(inquiry, known[narrow(Boundary(index, refusing), probe).passing])
                return
            refusing = index


def usual_seconds(inquiry: Inquiry) -> float:
    """What a healthy program of this size stays within, with a wide margin."""
    run, stage = inquiry.run, inquiry.failure.stage or ""
    files = [path for path in (run.mlir, run.onnx) if path and path.exists()]
    ops = mlir_files.head_of(run.mlir).count(b" = ") if run.mlir else 0
    megabytes = max((path.stat().st_size for path in files), default=0) / 2**20
    return round(_USUAL_SECONDS.get(stage, _TO_COMPILE) + _FOR_AN_OP * ops + _FOR_A_MEGABYTE * megabytes)


def may_need_more_time(inquiry: Inquiry) -> bool:
    return inquiry.failure.is_timeout and inquiry.case.options.timeout < usual_seconds(inquiry)


def as_too_short(inquiry: Inquiry, why: str, verified: bool) -> Inquiry:
    advice = f"Raise --timeout. A program of this size may well take {usual_seconds(inquiry):g} s."
    return inquiry.blaming("user", why, verified=verified, advice=advice)


def with_more_time(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Run the case again with a longer limit.

    Until the longer run has shown a hang too, the limit is the likelier cause.
    """
    seconds = usual_seconds(inquiry)
    yield as_too_short(inquiry, "--timeout is short for a program of this size", verified=False)
    found = inquiry.examining().ask(inquiry.case.with_options(timeout=seconds), inquiry.toolchain)
    yield inquiry if found.same else as_too_short(inquiry, f"it ends within {seconds:g} s", verified=True)

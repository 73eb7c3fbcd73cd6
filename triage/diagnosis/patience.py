"""Whether a stage that ran out of time hangs, or was only given too little."""

from collections.abc import Iterator

from triage.diagnosis.inquiry import Inquiry
from triage.programs.mlir import files as mlir_files

_USUAL_SECONDS = {"model-run": 600.0, "onnx-import": 30.0, "inference": 30.0}
_TO_COMPILE, _FOR_AN_OP, _FOR_A_MEGABYTE = 10.0, 0.1, 0.2


def usual_seconds(inquiry: Inquiry) -> float:
    """What a healthy program of this size stays within, with a wide margin."""
    run, stage = inquiry.run, inquiry.failure.stage or ""
    files = [path for path in (run.mlir, run.onnx) if path and path.exists()]
    ops = mlir_files.head_of(run.mlir).count(b" = ") if run.mlir else 0
    megabytes = max((path.stat().st_size for path in files), default=0) / 2**20
    return round(_USUAL_SECONDS.get(stage, _TO_COMPILE) + _FOR_AN_OP * ops + _FOR_A_MEGABYTE * megabytes)


def applies(inquiry: Inquiry) -> bool:
    return inquiry.failure.is_timeout and inquiry.case.options.timeout < usual_seconds(inquiry)


def as_too_short(inquiry: Inquiry, why: str, verified: bool) -> Inquiry:
    advice = f"Raise --timeout. A program of this size may well take {usual_seconds(inquiry):g} s."
    return inquiry.blaming("user", why, verified=verified, advice=advice)


def with_more_time(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Until the longer run has shown a hang too, the limit is the likelier cause."""
    seconds = usual_seconds(inquiry)
    yield as_too_short(inquiry, "--timeout is short for a program of this size", verified=False)
    found = inquiry.examining().ask(inquiry.case.with_options(timeout=seconds), inquiry.toolchain)
    yield inquiry if found.same else as_too_short(inquiry, f"it ends within {seconds:g} s", verified=True)

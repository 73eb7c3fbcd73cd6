"""Whether the latest release has the failure too, for the kinds whose signature says little of their cause."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from triage.diagnosis.findings import Workaround
from triage.diagnosis.inquiry import Inquiry
from triage.examiner import Examiner
from triage.remedies.releases import newer_iree
from triage.system.errors import TriageError

NAME = "the latest release"


def applies(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    is_vague = failure.kind == "timeout" or (failure.stage == "inference" and failure.kind != "slow")
    return (
        is_vague
        and failure.traits.has_culprit
        and failure.stage != "model-run"
        and "agrees_with" not in failure.details
    )


def on_the_latest_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """The whole model, on the very inputs that it fails on."""
    case, run = inquiry.case, inquiry.run
    if (latest := newer_iree(inquiry.toolchain)) is None:
        return
    if case.format == "pytorch" and (program := run.onnx or run.mlir):
        case = case.on_file(program)
    if run.inputs or run.expected:
        case = replace(case, inputs=run.inputs, expected=run.expected).without_search()
    toolchain = inquiry.toolchain.variant("torch-mlir", None).variant("iree", latest)
    examiner = Examiner(inquiry.failure)
    with suppress(TriageError):
        if examiner.ask(case, toolchain).passes:
            through = examiner.last_stage(toolchain)
            way = Workaround(
                f"IREE {latest}, the latest release", True, through, through == "inference", f"IREE {latest}"
            )
            yield inquiry.finding(workarounds=[way, *inquiry.found.workarounds], passes_on=latest)

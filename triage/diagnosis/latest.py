"""Whether the latest release has the failure too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from triage.case import Case
from triage.diagnosis.findings import Workaround
from triage.diagnosis.inquiry import Inquiry
from triage.examiner import Examiner
from triage.remedies.releases import newer_iree
from triage.system.errors import TriageError
from triage.toolchains import Toolchain

NAME = "the latest release"


def applies(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    return (
        failure.traits.has_culprit
        and not failure.is_no_bug
        and failure.kind != "slow"
        and failure.stage != "model-run"
        and "agrees_with" not in failure.details
    )


def comes_first(inquiry: Inquiry) -> bool:
    """Where a signature says little of the cause, a reduction easily slides to another bug."""
    return applies(inquiry) and (inquiry.failure.kind == "timeout" or inquiry.failure.stage == "inference")


def tools_of(toolchain: Toolchain, release: str) -> Toolchain:
    return toolchain.variant("torch-mlir", None).variant("iree", release)


def _passing(inquiry: Inquiry, case: Case, is_whole: bool) -> Iterator[Inquiry]:
    if (latest := newer_iree(inquiry.toolchain)) is None:
        return
    toolchain, examiner = tools_of(inquiry.toolchain, latest), Examiner(inquiry.failure)
    with suppress(TriageError):
        if examiner.ask(case, toolchain).passes:
            through = examiner.last_stage(toolchain)
            text = f"IREE {latest}, the latest release"
            way = Workaround(text, is_whole, through, through == "inference").on_release(latest, inquiry.toolchain)
            others = (each for each in inquiry.found.workarounds if each.text != text)
            yield inquiry.finding(workarounds=[way, *others], passes_on=latest if is_whole else None)


def with_the_repro(inquiry: Inquiry) -> Iterator[Inquiry]:
    """For a command that stops at the repro."""
    if inquiry.repro and not any(way.release or way.regressed_from for way in inquiry.found.workarounds):
        yield from _passing(inquiry, inquiry.repro.case, is_whole=False)


def on_the_latest_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """The whole model, on the very inputs that it fails on."""
    case, run = inquiry.case, inquiry.run
    if case.format == "pytorch" and (program := run.onnx or run.mlir):
        case = case.on_file(program)
    if run.inputs or run.expected:
        case = replace(case, inputs=run.inputs, expected=run.expected).without_search()
    return _passing(inquiry, case, is_whole=True)

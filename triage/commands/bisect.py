"""`triage bisect`: choose the case to ask about, and store the answer with its result."""

from triage.bisect.answer import Bisection, Question
from triage.commands.on_a_failure import last_stage, require_at_hand
from triage.commands.settings import Settings
from triage.opening.cases import OpenedCase, is_at_hand
from triage.opening.option_warnings import warn_of_idle_options
from triage.results.folders import folder_for_bisection
from triage.system.errors import BadInput
from triage.toolchains import Toolchain


def _bisect_a_slowdown(opened: OpenedCase, settings: Settings, question: Question) -> Bisection:
    """Bisect by timing the whole case. The answer is no part of its stored failure."""
    from triage.bisect import run as bisection

    if question.slower not in ("compile", "run"):
        raise BadInput(f"--slower takes compile or run, not {question.slower}.")
    if not question.good:
        raise BadInput("--slower needs --good, a release or commit that is fast.")
    case = require_at_hand(opened.case if question.repo == "torch" else opened.whole)
    case = case.with_options(finds_reference=False, max_slowdown=None).without_search()
    warn_of_idle_options(opened.given, [opened.case], settings.last)
    subject = bisection.BisectedCase(case, Toolchain(opened.toolchain), last="iree-compile")
    with folder_for_bisection(opened.result, case.name, settings.out) as folder:
        return bisection.bisect(question, subject, folder)


def bisect_failure(opened: OpenedCase, settings: Settings, question: Question) -> Bisection:
    from triage.bisect import run as bisection
    from triage.reports.write import write_report

    if question.slower:
        return _bisect_a_slowdown(opened, settings, question)
    given, result, failure = opened.given, opened.result, opened.failure
    if question.repo == "torch":
        if not opened.stored.is_pytorch:
            raise BadInput("--repo torch needs a PyTorch case: torch has no part in running ONNX or MLIR.")
        case, original = (
            opened.smallest if failure is None or failure.stage == "model-run" else opened.case,
            opened.case,
        )
    elif failure and failure.stage == "model-run":
        raise BadInput(f"This failure is in the export, which {question.repo} has no part in. Use --repo torch.")
    elif failure and failure.kind == "parse-error" and is_at_hand(opened.whole):
        # Its repro is only the lines up to the error, which no release accepts.
        case = original = opened.whole
    else:
        case, original = opened.smallest, opened.whole
    warn_of_idle_options(given, [opened.case], settings.last)
    stored = (
        [] if given.toolchain.as_of else [p for p in ("iree", "torch", "torch-mlir") if not given.toolchain.source(p)]
    )
    toolchain = Toolchain(opened.toolchain)
    versions = {name: version for name, version in opened.versions.items() if name in stored}
    if opened.reported and not failure and "iree" in stored and not question.bad:
        versions = opened.reported.where_it_fails(case, toolchain)
    subject = bisection.BisectedCase(
        case=require_at_hand(case),
        toolchain=toolchain,
        failure=None if given.command else failure,
        original=original if original != case and is_at_hand(original) else None,
        versions=versions,
        ops=result.repro.op_names if result and result.repro else (),
        failing_pass=result.diagnosis.failing_pass if result else None,
        last=last_stage(case, given, settings),
    )
    with folder_for_bisection(result, case.name, settings.out) as folder:
        answer = bisection.bisect(question, subject, folder)
        if result and not given.command and (answer.change or len(answer.probes) > 2):
            result.bisection = answer
            if result.failure and answer.upstream and answer.is_upstreams and answer.change == "broke":
                result.failure = result.failure.blamed_on(
                    "llvm", answer.upstream.partition(": ")[2].rstrip("."), verified=False
                )
            # A new report replays the stored commands and packs the files that they name.
            if result.report and not opened.stranger:
                result.report = write_report(result, Toolchain(result.toolchain))
            elif result.report:
                answer.notes.append("This result came from elsewhere, so its issue is rewritten only with --trust.")
            result.save()
    return answer

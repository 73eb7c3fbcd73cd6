"""The commands that carry on from one failure: reduce, check, bisect and report."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from triage.bisect.answer import Bisection, Question
from triage.errors import BadInput, NoAnswer
from triage.files import shown
from triage.jobs.cases import Given, Opened, is_at_hand, smallest_case, whole_case
from triage.jobs.one_model import analyse, folder_for, holding, reduce_in, run_in
from triage.jobs.settings import Settings
from triage.pipeline import Case, Outcome, Verdict, run_stages, verdict
from triage.pipeline.verdicts import judge
from triage.reducers.reduce import prepare
from triage.reports import script
from triage.reports.results import Result, load_result
from triage.toolchains import Toolchain

_RETRIES = 4
_QUICK_SECONDS = 2.0


def _last(case: Case, given: Given, settings: Settings) -> str:
    """`-- iree-compile ...` asks about that command alone."""
    return "iree-compile" if list(given.command[:1]) == ["iree-compile"] and not case.inputs else settings.last


def _does_not_fail(result: Result) -> NoAnswer:
    case = result.case
    if case.test and case.test.script:
        return NoAnswer(f"{case.test.script.name} does not exit with 0 on the input, so there is no failure to keep.")
    tools = "the command" if case.has_own_command else f"IREE {result.run.versions.get('iree', '')}".strip()
    return NoAnswer(" ".join([f"{case.name} does not fail with {tools}.", *result.run.notes]))


@contextmanager
def _failing(opened: Opened, given: Given, settings: Settings) -> Iterator[tuple[Result, Toolchain, bool]]:
    """The case's result in its locked folder, after seeing it fail. The flag says that it failed only on a retry."""
    toolchain, case, stored = Toolchain(opened.toolchain), opened.case, opened.result
    settings = replace(settings, last=_last(case, given, settings))
    if stored and not is_at_hand(case):
        if not (stored.repro and stored.repro.path.exists()):
            raise BadInput(f"{shown(case.path)}, the input of {shown(stored.dir)}, is gone.")
        case, stored = given.applied_to(stored.repro.case), None
    with folder_for(case, stored.dir.parent if stored else settings.out) as (folder, earlier):
        prepare(case, toolchain, settings.jobs)
        result, retries = run_in(folder, earlier, case, toolchain, settings), 0
        while (
            result.failure is None
            and retries < _RETRIES
            and sum(r.seconds for r in result.run.stages.values()) < _QUICK_SECONDS
        ):
            retries += 1
            result = run_in(folder, result, case, toolchain, replace(settings, fresh=True))
        if result.failure is None:
            raise _does_not_fail(result)
        if case.test and case.test.match and judge(case, result.run, result.failure).outcome is not Outcome.SAME:
            raise NoAnswer(f"The output does not match {case.test.match}. It says: {result.failure.message}")
        if opened.failure and not given.command and judge(case, result.run, opened.failure).outcome is not Outcome.SAME:
            result.notes.append(f"This is another failure than the stored one, which was: {opened.failure.signature}")
        yield result, toolchain, retries > 0


def reduce(opened: Opened, given: Given, settings: Settings) -> Result:
    with _failing(opened, given, settings) as (result, toolchain, flaky):
        assert result.failure
        if result.failure.kind == "environment":
            raise NoAnswer(f"The failure is in the environment, not in the input: {result.failure.message}")
        result.analysed = ""
        reduce_in(result, toolchain, settings, flaky)
        assert result.repro
        script.write_beside(result.repro)
        return result


def check(opened: Opened, given: Given, settings: Settings) -> Verdict:
    """With the tools that the user names or has, never the stored ones: `git bisect run` relies on that."""
    stored, case, failure = opened.toolchain, smallest_case(opened, given), opened.failure
    spec = given.toolchain if failure else stored
    if failure and failure.stage == "torch-mlir" and not (spec.torch_mlir or spec.iree):
        spec = replace(spec, torch_mlir="current")
    toolchain = Toolchain(spec)
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    if failure is None and (settings.out / case.name).exists():
        earlier = load_result(settings.out / case.name)
        failure = earlier.failure if earlier and earlier.case == case else None
    if failure:
        return verdict(case, toolchain, failure)
    with tempfile.TemporaryDirectory(prefix="triage-") as folder:
        run = run_stages(case, toolchain, Path(folder), last=_last(case, given, settings))
        if run.failure and run.failure.kind == "environment":
            return Verdict(Outcome.DIFFERENT, run.failure, run.failure.message)
        return judge(case, run, run.failure) if run.failure else Verdict(Outcome.PASSES)


def bisect(opened: Opened, given: Given, settings: Settings, question: Question) -> Bisection:
    from triage.bisect import run as bisection
    from triage.reports.write import write_report

    toolchain, result = Toolchain(opened.toolchain), opened.result
    if question.repo == "torch":
        if opened.case.format != "pytorch":
            raise BadInput("--repo torch needs a PyTorch case: torch has no part in running ONNX or MLIR.")
        in_export = opened.failure is None or opened.failure.stage == "model-run"
        case, original = smallest_case(opened, given) if in_export else opened.case, opened.case
    elif opened.failure and opened.failure.stage == "model-run":
        raise BadInput(f"This failure is in the export, which {question.repo} has no part in. Use --repo torch.")
    else:
        case, original = smallest_case(opened, given), whole_case(opened)
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    repro = result.repro if result else None
    subject = bisection.Subject(
        case,
        toolchain,
        None if given.command else opened.failure,
        original if original != case and is_at_hand(original) else None,
        {
            name: version
            for name, version in opened.versions.items()
            if not given.toolchain.as_of
            and name in ("iree", "torch", "torch-mlir")
            and not given.toolchain.source(name)
        },
        repro.op_names if repro else (),
        result.diagnosis.failing_pass if result else None,
        _last(case, given, settings),
    )
    folder = result.dir if result else settings.out.absolute() / f"{case.name}-bisect"
    with holding(folder):
        answer = bisection.bisect(question, subject, folder)
        if result and not given.command and (answer.change or len(answer.probes) > 2):
            result.bisection = answer
            if result.report:
                result.report = write_report(result, Toolchain(result.toolchain))
            result.save()
    return answer


def report(opened: Opened, given: Given, settings: Settings, repository: str | None = None) -> Result:
    """The result with its issue and zip. Those that exist stay as they are, with any edits of the user's."""
    from triage.reports.write import addressed_to, write_report

    result = opened.result
    made = result and result.repro and result.report and result.report.issue.exists() and result.report.zip.exists()
    if not (result and made and given == Given(trust=given.trust) and not settings.fresh):
        with _failing(opened, given, settings) as (result, toolchain, _):
            analyse(result, toolchain, settings)
            result.report = result.report or write_report(result, toolchain)
    assert result.report
    result.report = addressed_to(result.report, repository) if repository else result.report
    return result

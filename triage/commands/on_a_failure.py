"""`triage reduce`, `check` and `report`, which carry on from a failure once they have seen it again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from triage.case import Case
from triage.commands.run import run_in
from triage.commands.settings import Settings
from triage.examiner import FLAKY_REPEATS, STUDY_SECONDS, Examiner
from triage.opening.cases import OpenedCase, is_at_hand
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.user_options import Given
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.results.folders import folder_for
from triage.results.result import Result, load_result
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import shown
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Verdict


def last_stage(case: Case, given: Given, settings: Settings) -> str:
    """Choose the stage to stop after. `-- iree-compile ...` asks about that command alone."""
    return "iree-compile" if list(given.command[:1]) == ["iree-compile"] and not case.inputs else settings.last


def _does_not_fail(result: Result) -> NoAnswer:
    case = result.case
    if case.test and case.test.script:
        return NoAnswer(f"{case.test.script.name} does not exit with 0 on the input, so there is no failure to keep.")
    tools = "the command" if case.has_own_command else f"IREE {result.run.versions.get('iree', '')}".strip()
    return NoAnswer(" ".join([f"{case.name} does not fail with {tools}.", *result.run.notes, *result.notes]))


def require_at_hand(case: Case) -> Case:
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    return case


def _run_until_it_fails(result: Result, toolchain: Toolchain, settings: Settings) -> tuple[Result, int]:
    """A quick case that passed may be flaky. Returns the last result, and how often such a case must be run."""
    examiner, results = Examiner(repeats=FLAKY_REPEATS), [result]
    quick = result.run.seconds * FLAKY_REPEATS < STUDY_SECONDS
    if result.failure or not quick or not examiner.study(result.case, toolchain, settings.last).same:
        return result, 1

    def attempt() -> Verdict:
        results.append(run_in(result.dir, results[-1], result.case, toolchain, replace(settings, fresh=True)))
        return examiner.judge(result.case, results[-1].run)

    examiner.insist(attempt, patience=2)
    return results[-1], FLAKY_REPEATS


@contextmanager
def seen_failing(opened: OpenedCase, settings: Settings) -> Iterator[tuple[Result, Toolchain, int]]:
    """The case's result in its locked folder, after seeing it fail, and how often it must be run to fail."""
    stored, case = opened.result, opened.case if is_at_hand(opened.stored) else opened.repro
    if case is None:
        raise BadInput(f"{shown(opened.stored.path)}, the input of this result, is gone.")
    toolchain, settings = Toolchain(opened.toolchain), replace(settings, last=last_stage(case, opened.given, settings))
    warn_of_idle_options(opened.given, [opened.case if is_at_hand(opened.stored) else case], settings.last)
    out, own = (stored.dir.parent, stored.dir) if stored and is_at_hand(stored.case) else (settings.out, None)
    with folder_for(case, out, own) as (folder, earlier):
        result, repeats = _run_until_it_fails(
            run_in(folder, earlier, case, toolchain, settings, shortcuts_for(case, toolchain)), toolchain, settings
        )
        if opened.reported and not opened.failure:
            opened.reported.note_in(result)
        if result.failure is None:
            raise _does_not_fail(result)
        same = Examiner(opened.failure or result.failure).judge(case, result.run).same
        if not same and case.test and case.test.match:
            raise NoAnswer(f"The output does not match {case.test.match}. It says: {result.failure.message}")
        if not same and opened.failure and not opened.given.command:
            result.notes.append(f"This is another failure than the stored one, which was: {opened.failure.signature}")
        yield result, toolchain, repeats


def reduce_failure(opened: OpenedCase, settings: Settings) -> Result:
    """Reduce a failing case to the smallest input with the same failure."""
    with seen_failing(opened, settings) as (result, toolchain, repeats):
        from triage.commands.analysis import reduce_and_place

        assert result.failure
        if result.failure.kind == "environment":
            raise NoAnswer(f"The failure is in the environment, not in the input: {result.failure.message}")
        result.forget("cause", "analysis")
        reduce_and_place(result, toolchain, settings, repeats)
        return result


def check_failure(opened: OpenedCase, settings: Settings) -> Verdict:
    """Judge a case with the tools that the user names or has.

    `git bisect run` needs it never to take the stored ones.
    """
    case, failure = require_at_hand(opened.smallest), opened.failure
    spec = opened.given.toolchain if failure else opened.toolchain
    if failure and failure.stage == "torch-mlir" and not (spec.torch_mlir or spec.iree):
        spec = replace(spec, torch_mlir="current")
    if failure is None and (earlier := load_result(settings.out / case.name)) and earlier.case == case:
        failure = earlier.failure
    warn_of_idle_options(opened.given, [case], settings.last)
    flaky = opened.result and opened.result.repro and opened.result.repro.flaky
    examiner = Examiner(failure, repeats=FLAKY_REPEATS if flaky else 1, shortcuts=Shortcuts())
    found = examiner.ask(case, Toolchain(spec), None if failure else last_stage(case, opened.given, settings))
    if failure and found.seen and not found.same and Match.OTHER_BUILD.may_hold(failure, found.seen):
        advice = "It cannot be compared with the stored crash, which is from another build. Run the case with this one."
        return replace(found, why=f"{found.why[:100]}. {advice}")
    return found


def report_failure(opened: OpenedCase, settings: Settings, repository: str | None = None) -> Result:
    """The result with its issue and zip. Those that exist stay as they are, with any edits of the user's."""
    from triage.commands.analysis import analyse
    from triage.reports.write import addressed_to, write_report

    result, given = opened.result, opened.given
    made = result and result.repro and result.report and result.report.issue.exists() and result.report.zip.exists()
    if not (result and made and given == Given(trust=given.trust) and not settings.fresh and not settings.checkouts):
        with seen_failing(opened, settings) as (result, toolchain, _):
            analyse(result, toolchain, settings)
            result.report = result.report or write_report(result, toolchain)
    assert result.report
    result.report = addressed_to(result.report, repository) if repository else result.report
    return result

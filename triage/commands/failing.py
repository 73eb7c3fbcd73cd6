"""See a case fail again, as the commands that carry on from a failure must."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from triage.case import Case
from triage.commands.run import run_in
from triage.commands.settings import Settings
from triage.examiner import FLAKY_REPEATS, STUDY_SECONDS, Examiner
from triage.opening.cases import Subject, is_at_hand
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.user_options import Given
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.results.folders import folder_for
from triage.results.result import Result
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import shown
from triage.toolchains import Toolchain
from triage.verdicts import Verdict


def last_stage(case: Case, given: Given, settings: Settings) -> str:
    """`-- iree-compile ...` asks about that command alone."""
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
def seen_failing(opened: Subject, settings: Settings) -> Iterator[tuple[Result, Toolchain, int]]:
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

"""The commands that carry on from one failure: reduce, check, bisect and report."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from triage.bisect.answer import Bisection, Question
from triage.errors import BadInput, NoAnswer
from triage.files import shown
from triage.jobs.cases import Opened, is_at_hand
from triage.jobs.folders import folder_for, folder_for_bisection
from triage.jobs.given import Given
from triage.jobs.idle_options import warn_of_idle_options
from triage.jobs.one_model import run_in
from triage.jobs.settings import Settings
from triage.pipeline import Case, Examiner, Match, Shortcuts, Verdict
from triage.pipeline.examiner import FLAKY_REPEATS, STUDY_SECONDS
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.reports.results import Result, load_result
from triage.toolchains import Toolchain


def _last(case: Case, given: Given, settings: Settings) -> str:
    """`-- iree-compile ...` asks about that command alone."""
    return "iree-compile" if list(given.command[:1]) == ["iree-compile"] and not case.inputs else settings.last


def _does_not_fail(result: Result) -> NoAnswer:
    case = result.case
    if case.test and case.test.script:
        return NoAnswer(f"{case.test.script.name} does not exit with 0 on the input, so there is no failure to keep.")
    tools = "the command" if case.has_own_command else f"IREE {result.run.versions.get('iree', '')}".strip()
    return NoAnswer(" ".join([f"{case.name} does not fail with {tools}.", *result.run.notes, *result.notes]))


def _require_at_hand(case: Case) -> Case:
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    return case


def _run_until_it_fails(result: Result, toolchain: Toolchain, settings: Settings) -> tuple[Result, int]:
    """A quick case that passed may be flaky. Returns the last result, and how often such a case must be run."""
    examiner, results = Examiner(None, repeats=FLAKY_REPEATS), [result]
    quick = result.run.seconds * FLAKY_REPEATS < STUDY_SECONDS
    if result.failure or not quick or not examiner.study(result.case, toolchain, settings.last).same:
        return result, 1

    def attempt() -> Verdict:
        results.append(run_in(result.dir, results[-1], result.case, toolchain, replace(settings, fresh=True)))
        return examiner.judge(result.case, results[-1].run)

    examiner.insist(attempt, patience=2)
    return results[-1], FLAKY_REPEATS


@contextmanager
def _failing(opened: Opened, settings: Settings) -> Iterator[tuple[Result, Toolchain, int]]:
    """The case's result in its locked folder, after seeing it fail, and how often it must be run to fail."""
    stored, case = opened.result, opened.case if is_at_hand(opened.stored) else opened.repro
    if case is None:
        raise BadInput(f"{shown(opened.stored.path)}, the input of this result, is gone.")
    toolchain, settings = Toolchain(opened.toolchain), replace(settings, last=_last(case, opened.given, settings))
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


def reduce(opened: Opened, settings: Settings) -> Result:
    with _failing(opened, settings) as (result, toolchain, repeats):
        from triage.jobs.analysis import find_the_place, reduce_in
        from triage.reports.write import write_script

        assert result.failure
        if result.failure.kind == "environment":
            raise NoAnswer(f"The failure is in the environment, not in the input: {result.failure.message}")
        result.analysed = ""
        reduce_in(result, toolchain, settings, repeats)
        write_script(result)
        find_the_place(result, toolchain, settings)
        return result


def check(opened: Opened, settings: Settings) -> Verdict:
    """With the tools that the user names or has, never the stored ones: `git bisect run` relies on that."""
    case, failure = _require_at_hand(opened.smallest), opened.failure
    spec = opened.given.toolchain if failure else opened.toolchain
    if failure and failure.stage == "torch-mlir" and not (spec.torch_mlir or spec.iree):
        spec = replace(spec, torch_mlir="current")
    if failure is None and (earlier := load_result(settings.out / case.name)) and earlier.case == case:
        failure = earlier.failure
    warn_of_idle_options(opened.given, [case], settings.last)
    flaky = opened.result and opened.result.repro and opened.result.repro.flaky
    examiner = Examiner(failure, repeats=FLAKY_REPEATS if flaky else 1, shortcuts=Shortcuts())
    found = examiner.ask(case, Toolchain(spec), None if failure else _last(case, opened.given, settings))
    if failure and found.seen and not found.same and Match.OTHER_BUILD.may_hold(failure, found.seen):
        advice = "It cannot be compared with the stored crash, which is from another build. Run the case with this one."
        return replace(found, why=f"{found.why[:100]}. {advice}")
    return found


def _bisect_a_slowdown(opened: Opened, settings: Settings, question: Question) -> Bisection:
    """The whole case is timed, and the answer is no part of its stored failure."""
    from triage.bisect import run as bisection

    if question.slower not in ("compile", "run"):
        raise BadInput(f"--slower takes compile or run, not {question.slower}.")
    if not question.good:
        raise BadInput("--slower needs --good, a release or commit that is fast.")
    case = _require_at_hand(opened.case if question.repo == "torch" else opened.whole)
    case = case.with_options(finds_reference=False).without_search()
    warn_of_idle_options(opened.given, [opened.case], settings.last)
    subject = bisection.Subject(case, Toolchain(opened.toolchain), last="iree-compile")
    with folder_for_bisection(opened.result, case.name, settings.out) as folder:
        return bisection.bisect(question, subject, folder)


def bisect(opened: Opened, settings: Settings, question: Question) -> Bisection:
    from triage.bisect import run as bisection
    from triage.reports.write import write_report

    if question.slower:
        return _bisect_a_slowdown(opened, settings, question)
    given, result, failure = opened.given, opened.result, opened.failure
    if question.repo == "torch":
        if opened.stored.format != "pytorch":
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
    subject = bisection.Subject(
        case=_require_at_hand(case),
        toolchain=toolchain,
        failure=None if given.command else failure,
        original=original if original != case and is_at_hand(original) else None,
        versions=versions,
        ops=result.repro.op_names if result and result.repro else (),
        failing_pass=result.diagnosis.failing_pass if result else None,
        last=_last(case, given, settings),
    )
    with folder_for_bisection(result, case.name, settings.out) as folder:
        answer = bisection.bisect(question, subject, folder)
        if result and not given.command and (answer.change or len(answer.probes) > 2):
            result.bisection = answer
            # A new report replays the stored commands and packs the files that they name.
            if result.report and not opened.stranger:
                result.report = write_report(result, Toolchain(result.toolchain))
            elif result.report:
                answer.notes.append("This result came from elsewhere, so its issue is rewritten only with --trust.")
            result.save()
    return answer


def report(opened: Opened, settings: Settings, repository: str | None = None) -> Result:
    """The result with its issue and zip. Those that exist stay as they are, with any edits of the user's."""
    from triage.jobs.analysis import analyse
    from triage.reports.write import addressed_to, write_report

    result, given = opened.result, opened.given
    made = result and result.repro and result.report and result.report.issue.exists() and result.report.zip.exists()
    if not (result and made and given == Given(trust=given.trust) and not settings.fresh and not settings.checkouts):
        with _failing(opened, settings) as (result, toolchain, _):
            analyse(result, toolchain, settings)
            result.report = result.report or write_report(result, toolchain)
    assert result.report
    result.report = addressed_to(result.report, repository) if repository else result.report
    return result

"""What follows a failing run: find the op, reduce, explain, report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triage.commands.settings import Settings
from triage.diagnosis.diagnose import (
    AFTER_THE_REDUCTION,
    ALL_BLOCKERS,
    BEFORE_THE_REDUCTION,
    THE_DISPATCH,
    THE_INDICES,
    THE_LATEST,
    THE_LINE,
    THE_REPRO_ON_THE_LATEST,
    THE_TIME_LIMIT,
    Experiment,
    diagnose,
)
from triage.diagnosis.inquiry import Diagnosis, Inquiry, Workaround
from triage.dispatches import DISPATCH_FILE
from triage.examiner import Budget, Examiner
from triage.failures import Failure
from triage.reducers.reduce import explain_case, reduce_case
from triage.reducers.reduction import Control
from triage.remedies.bench import with_changes
from triage.remedies.kinds.settings import upgrade_to
from triage.reports.write import withdraw_report, write_report, write_script
from triage.results.result import Result
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import digest, scratch_folder
from triage.system.progress import announce
from triage.toolchains import Toolchain

_PATIENCE_SECONDS = 22.0
"""On a large model, the analysis waits for a long experiment until it has taken two failing runs and this long."""
_PATIENCE_AT_RUN_TIME = 28.0
"""Beside one failing run, if that got to its module. Such a run is long, and so is each repeat of it."""
_LARGE = 1 << 20


def _later_release(result: Result, toolchain: Toolchain) -> Control | None:
    """Return the release on which the whole model was seen to pass, as the control of a reduction."""
    if (release := result.diagnosis.passes_on) is None:
        return None
    return Control(release, with_changes(result.case, toolchain, [upgrade_to(release)])[1])


def _reduce_in(
    result: Result, toolchain: Toolchain, settings: Settings, repeats: int = 1, control: Control | None = None
) -> None:
    assert result.failure
    result.notes += withdraw_report(result)
    result.repro = None
    result.save()
    examiner = Examiner(result.failure, repeats=repeats)

    def on_dispatch(name: str, path: Path) -> None:
        result.diagnosis.dispatch_name, result.diagnosis.dispatch = name, path
        result.save()
        announce(result)

    repro = reduce_case(
        result.trial(toolchain),
        examiner,
        jobs=settings.jobs,
        max_time=settings.max_time,
        on_best=lambda: announce(result),
        on_dispatch=on_dispatch,
        control=_later_release(result, toolchain) or control,
    )
    result.repro = repro
    _learn_from_the_repro(result)
    result.save()


def _learn_from_the_repro(result: Result) -> None:
    failure, repro = result.failure, result.repro
    assert failure and repro
    if len(repro.failure.signatures) > 1 or failure.stage == "inference":
        failure = failure.also_seen_as(repro.failure.signatures)
    if failure.is_wrong_numbers:
        failure = failure.with_details(gross=repro.failure.details.get("gross", True))
    if (name := repro.details.get("dispatch")) and (path := result.dir / DISPATCH_FILE).exists():
        result.diagnosis.dispatch_name, result.diagnosis.dispatch = name, path
    result.failure = replace(failure, op=failure.op or repro.failure.op, reason=repro.failure.reason or failure.reason)
    result.diagnosis.module = repro.details.get("module") or result.diagnosis.module
    result.diagnosis.source = repro.details.get("source") or result.diagnosis.source
    announce(result)


@dataclass
class _Analysis:
    """The steps after a failing run. Each adds to the result, which is then saved and announced."""

    result: Result
    toolchain: Toolchain
    settings: Settings

    def __post_init__(self) -> None:
        self.seconds = self.settings.diagnosis_time
        self.examiner = Examiner()
        patience = self.seconds / Settings().diagnosis_time
        seconds, has_run = self.result.run.seconds, self.failure.stage == "inference" and not self.failure.is_slow
        usual = seconds + _PATIENCE_AT_RUN_TIME if has_run else 2 * seconds + _PATIENCE_SECONDS
        self.for_long_ones = Budget(patience * usual)

    @property
    def failure(self) -> Failure:
        assert self.result.failure
        return self.result.failure

    def _found(self, failure: Failure) -> None:
        self.result.failure = failure
        self.result.save()
        announce(self.result)

    def _allowed(self, experiment: Experiment, budget: Budget) -> Budget:
        program = self.result.run.mlir
        if experiment.may_be_long and program and program.exists() and program.stat().st_size > _LARGE:
            return min(budget, self.for_long_ones, key=lambda each: each.end)
        return budget

    def diagnose(self, *experiments: Experiment) -> None:
        result = self.result
        # Even with no time at all, that experiment can say that a limit is short.
        for experiment in (each for each in experiments if self.settings.diagnosis_time > 0 or each is THE_TIME_LIMIT):
            inquiry = Inquiry(
                case=result.case.for_failures_of(self.failure.kind),
                run=result.run,
                toolchain=self.toolchain,
                last=self.settings.last,
                failure=self.failure,
                found=result.diagnosis,
                examiner=self.examiner,
                repro=result.repro.trial(self.toolchain) if result.repro else None,
                checkouts=self.settings.checkouts,
            )
            budget = Budget(self.seconds)
            allowed = self._allowed(experiment, budget)
            if (further := diagnose(inquiry, experiment, allowed)) is not inquiry:
                result.diagnosis = further.found
                self._found(further.failure)
            self.seconds = budget.left

    def find_the_op(self) -> None:
        self.diagnose(*BEFORE_THE_REDUCTION)
        if self.failure.op is None:
            self.diagnose(ALL_BLOCKERS)

    def find_the_reason(self) -> None:
        """Find the reason without a reduction, for a failure whose signature does not tell its cause."""
        result, failure, budget = self.result, self.failure, Budget(self.seconds)
        if not failure.hides_its_cause or failure.reason or self.settings.diagnosis_time <= 0:
            return
        with scratch_folder() as folder, suppress(NoAnswer):
            found = explain_case(
                result.trial(self.toolchain), failure, jobs=self.settings.jobs, seconds=self.seconds / 2, folder=folder
            )
            if not found.is_finished:
                result.diagnosis.unfinished.append("the reason")
            self._found(found.failure)
        self.seconds = budget.left

    @property
    def may_reduce(self) -> bool:
        is_wanted = self.settings.reduce and not _is_a_mistake(self.failure)
        return is_wanted and self.failure.traits.reducible and "agrees_with" not in self.failure.details

    def reduce(self, control: Control | None = None) -> None:
        if _has_a_finished_repro(self.result):
            _learn_from_the_repro(self.result)
        elif self.may_reduce:
            try:
                _reduce_in(self.result, self.toolchain, self.settings, control=control)
            except (NoAnswer, BadInput) as why:
                self.result.notes.append(str(why))

    def explain(self, experiments: Sequence[Experiment], control: Control | None) -> None:
        self.find_the_op()
        self.reduce(control)
        if self.result.repro is None:
            self.find_the_reason()
        self.diagnose(*experiments)

    def repro_shows_another_bug(self) -> bool:
        """Whether the repro fails on a release that the original passes on, and so is about another bug."""
        repro, later = self.result.repro, _later_release(self.result, self.toolchain)
        return bool(repro and later and not Examiner(repro.failure).ask(repro.case, later.toolchain).passes)


def _is_a_mistake(failure: Failure | None) -> bool:
    return failure is not None and failure.is_no_bug


def _needs_no_issue(failure: Failure | None) -> bool:
    """A budget is the user's own, so a module that is past it is reduced, but is nobody's bug."""
    return failure is not None and (failure.is_no_bug or failure.is_too_big)


def _has_a_finished_repro(result: Result) -> bool:
    return bool(result.repro and result.repro.complete and result.repro.path.exists())


def name_the_cause(result: Result, toolchain: Toolchain, settings: Settings) -> None:
    """Do enough of the analysis to group the failure with others."""
    steps, result.diagnosis.unfinished = _Analysis(result, toolchain, settings), []
    steps.find_the_op()
    steps.find_the_reason()
    if not result.diagnosis.has_all_blockers:
        steps.diagnose(ALL_BLOCKERS)
    if steps.failure.is_wrong_numbers and steps.failure.op is None:
        steps.reduce()
    # What the time cut short is tried again by the next run.
    result.forget("cause", "analysis")
    if not result.diagnosis.unfinished:
        result.mark_done("cause")
    result.save()


def reduce_and_place(result: Result, toolchain: Toolchain, settings: Settings, repeats: int) -> None:
    """A repro, with only the cheap experiments that go with it."""
    steps = _Analysis(result, toolchain, settings)
    steps.diagnose(THE_INDICES, THE_LATEST)
    _reduce_in(result, toolchain, settings, repeats)
    write_script(result)
    steps.diagnose(THE_LINE, THE_DISPATCH, THE_REPRO_ON_THE_LATEST)


def _settings_of_analysis(settings: Settings) -> str:
    return digest(settings.reduce, settings.diagnosis_time, *settings.checkouts)


def _is_analysed(result: Result, settings: Settings) -> bool:
    repro, report = result.repro, result.report
    has_report = (report and report.zip.exists() and report.issue.exists()) or _needs_no_issue(result.failure)
    if not has_report or (repro and not _has_a_finished_repro(result)):
        return False
    return result.is_done("analysis", _settings_of_analysis(settings)) or bool(repro and not settings.reduce)


def analyse(
    result: Result,
    toolchain: Toolchain,
    settings: Settings,
    known: Workaround | None = None,
    control: Control | None = None,
) -> None:
    """Do everything that follows a failing run, unless it is done already.

    `known` is what `fix` has seen to work, and `control` the same if it can be tried on a candidate.
    """
    is_done = _is_analysed(result, settings) and known in (None, *result.diagnosis.workarounds)
    if result.failure is None or result.failure.kind == "environment" or is_done:
        return

    result.failure, result.notes = result.run.failure, []
    result.forget("cause", "analysis")
    result.diagnosis = Diagnosis(workarounds=[known] if known else [])
    steps = _Analysis(result, toolchain, settings)
    if _has_a_finished_repro(result):
        _learn_from_the_repro(result)
    experiments = [each for each in AFTER_THE_REDUCTION if not (known and each.may_be_long)]
    steps.explain(experiments, control)
    if steps.may_reduce and steps.repro_shows_another_bug():
        ways = [way for way in result.diagnosis.workarounds if way.on_whole_model]
        result.failure, result.repro = result.run.failure, None
        result.diagnosis = Diagnosis(workarounds=ways, passes_on=result.diagnosis.passes_on)
        _Analysis(result, toolchain, settings).explain(experiments, control)
    if _needs_no_issue(result.failure):
        result.notes += withdraw_report(result)
        if result.repro and not _is_a_mistake(result.failure):
            write_script(result)
    else:
        result.report = write_report(result, toolchain)
    result.mark_done("cause")
    result.mark_done("analysis", _settings_of_analysis(settings))
    result.save()

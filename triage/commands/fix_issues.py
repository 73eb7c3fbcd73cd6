"""A repro and an issue draft for each bug that `triage fix` met, with the remedy as its workaround."""

import glob
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.case import Case
from triage.commands.analysis import analyse
from triage.commands.run import run_in
from triage.commands.settings import Settings
from triage.diagnosis.inquiry import Workaround
from triage.diagnosis.workarounds import workaround_of
from triage.failures import Failure
from triage.failures.cause import cause_of
from triage.handover.fix_files import copy_program
from triage.programs import tensors
from triage.reducers.reduction import Control
from triage.remedies.bench import Attempt, with_changes
from triage.remedies.outcome import Obstacle, SearchOutcome
from triage.results.fix import FOLDER, Fix
from triage.results.folders import folder_for
from triage.results.result import Result
from triage.speed.timing import is_slow, slowness
from triage.system.files import safe_name
from triage.system.own_files import OwnFiles
from triage.system.progress import activity, announce, shown_on
from triage.trials.trial import Shortcuts
from triage.verdicts import Outcome

Drafted = dict[object, Path | None]
"""By cause: its issue, or None if it is no bug to file."""


def _as_workaround(met: Obstacle, outcome: SearchOutcome) -> Workaround | None:
    """The change that got past a failure, with what was seen of it."""
    if not met.change.is_a_cure:
        return None
    changes = outcome.attempt.changes
    if outcome.remaining is None and changes:
        found = workaround_of(met.change, outcome.attempt, met.attempt.toolchain)
        others = [change.text for change in changes if change != met.change and change not in met.attempt.changes]
        texts = [met.change.text, *others] if met.change in changes else others
        found = found if met.change in changes else replace(found, release=None, regressed_from=None)
        return replace(found, text=", and then ".join(dict.fromkeys(texts)))
    if met.cures_the_repro:
        return Workaround(met.change.text, on_whole_model=False, through=met.failure.stage or "")
    return None


def _as_control(met: Obstacle, outcome: SearchOutcome) -> Control | None:
    """A flag or a release that the whole model needs and that was seen to cure its failing ops."""
    change, attempt = met.change, met.attempt
    is_enough = outcome.remaining is None and outcome.attempt.changes == (*attempt.changes, change)
    if not (is_enough and met.cures_the_repro) or change.rewrites or attempt.case.is_pytorch:
        return None
    return Control(change.text, with_changes(attempt.case, attempt.toolchain, [change])[1], change.edit)


@dataclass
class Drafts:
    fix: Fix
    result: Result
    """The result of the unchanged model."""
    settings: Settings
    drafted: Drafted = field(default_factory=dict)
    _reduced: dict[object, Failure] = field(default_factory=dict)
    """By cause: the failure as its reduction has explained it."""

    def _kept(self, attempt: Attempt, name: str) -> Case:
        """The model as it was when it met a failure, in files that outlast the search."""
        case = attempt.case
        if case.is_pytorch:
            return replace(case, model=replace(case.model, name=name))
        folder = self.result.dir / FOLDER / "models"
        with OwnFiles(self.result.dir).writing(f"{FOLDER}/models/{glob.escape(name)}.*"):
            path = copy_program(case.path, folder / f"{name}{case.path.suffix.lower()}")
            inputs = tensors.store(folder, f"{name}.input", map(tensors.load, case.inputs))
            expected = tensors.store(folder, f"{name}.expected", map(tensors.load, case.expected))
        inputs = tuple(replace(new, made_up=old.made_up) for new, old in zip(inputs, case.inputs, strict=True))
        kept = case.on_file(path, inputs, expected if case.is_mlir else ())
        return replace(kept, model=replace(kept.model, name=name))

    def _analysed(
        self, attempt: Attempt, failure: Failure, known: Workaround | None, control: Control | None
    ) -> Result:
        settings = replace(self.settings, max_time=None, fresh=False)
        if not attempt.changes:
            analyse(self.result, attempt.toolchain, settings, known, control)
            return self.result
        name = safe_name(f"{len(attempt.changes) + 1}-{failure.op or failure.kind}").replace(".", "-")
        case = self._kept(attempt, name).for_failures_of(failure.kind)
        with folder_for(case, self.result.dir / FOLDER / "bugs") as (folder, earlier):
            result = run_in(folder, earlier, case, attempt.toolchain, settings, Shortcuts(warm=True))
            analyse(result, attempt.toolchain, settings, known, control)
            return result

    def _issue(
        self, attempt: Attempt, failure: Failure, known: Workaround | None = None, control: Control | None = None
    ) -> Path | None:
        """One for each cause, however many nodes had it."""
        cause, named = cause_of(failure, self.fix.name).key, failure.op or failure.kind
        if cause not in self.drafted:
            with activity(f"drafting the issue for {named}"), shown_on(None):
                result = self._analysed(attempt, failure, known, control)
            self._reduced[cause] = result.failure or failure
            is_bug = result.advice and result.advice.is_to_file
            self.drafted[cause] = result.report.issue if result.report and is_bug else None
            if result.advice and not is_bug:
                self.fix.notes.append(f"No issue for {named}. {result.advice.text}")
        return self.drafted[cause]

    def _explained(self, failure: Failure) -> Failure:
        """Add the op and the reason that the search had no time for."""
        reduced = self._reduced.get(cause_of(failure, self.fix.name).key, failure)
        if not failure.is_repeated_by(reduced):
            return failure
        return replace(failure, op=failure.op or reduced.op, reason=failure.reason or reduced.reason)

    def write(self, outcome: SearchOutcome) -> None:
        fix = self.fix
        for step, met in zip(fix.steps[len(fix.steps) - len(outcome.met) :], outcome.met, strict=True):
            step.issue = self._issue(met.attempt, met.failure, _as_workaround(met, outcome), _as_control(met, outcome))
            step.failure = self._explained(step.failure)
            fix.save()
            announce(fix)
        if outcome.remaining:
            fix.remaining_issue = self._issue(outcome.attempt, outcome.remaining)
        before, limit = fix.speed_before, self.result.case.options.max_slowdown
        if before and limit and is_slow(before, limit) is Outcome.SAME:
            fix.speed_issue = self._issue(outcome.attempt, slowness(before))
        fix.mark_done("issues")
        fix.save()
        announce(fix)

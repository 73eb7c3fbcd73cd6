"""The course of `triage fix`: each failure and change as it comes, the outcome, and then the issues."""

from collections.abc import Sequence
from itertools import pairwise

from triage.cli.display import Teller
from triage.cli.output import fact, say, show_error, table
from triage.cli.story import outcome_of, show_gains, show_place_and_sizes, show_profile
from triage.failures import Failure
from triage.reports.suite.groups import Suite
from triage.results.fix import FOLDER, Fix, FixStep
from triage.samples.ranges import SizeRange
from triage.system.files import shown

_ALL_ROWS_UP_TO = 60


def _named(failure: Failure) -> str:
    return f"{failure.kind} at {failure.op}" if failure.op else failure.kind


def _reason(failure: Failure) -> str:
    reason = failure.reason
    return (reason.condition or reason.kind).replace("`", "") if reason else "-"


def _row(fix: Fix) -> list[str]:
    if fix.runs:
        now = "runs"
    elif fix.remaining:
        now = "fails"
    else:
        now = "not compared"
    return [fix.name, now, "; ".join(fix.changes)[:90] or "-", _named(fix.remaining) if fix.remaining else "-"]


def _row_of_a_step(step: FixStep, before: FixStep | None) -> list[str]:
    change = f"{step.change}{'' if step.is_needed else ' (taken back)'}"
    if before and before.is_one_of_many and step.is_one_of_many:
        return ["", "", f"together with: {change}"]
    return [_named(step.failure), _reason(step.failure), change]


class FixStory(Teller):
    fix: Fix | None = None
    has_files = False

    def _show_step(self, fix: Fix) -> None:
        if fix.runs and fix.module:
            fact("works", f"{shown(fix.module)} {fix.outcome}. The search goes on.", err=self.err)
            return
        if fix.speed_before:
            last = fix.tried[-1:]
            self.tell("before", str(fix.speed_before))
            self.tell("tried", *(f"{each.change}: {outcome_of(each)}" for each in last))
            return
        step = fix.steps[-1]
        if step.change:
            fact("change", step.change, err=self.err)
        else:
            show_error(step.failure, with_message=False, err=self.err)
            reason = step.failure.reason
            fact(
                *(("reason", reason.text.replace("`", "")) if reason else ("error", step.failure.message[:200])),
                err=self.err,
            )

    def _show_outcome(self, fix: Fix) -> None:
        say(err=self.err)
        if fix.runs:
            colour = "green"
        elif fix.remaining:
            colour = "red"
        else:
            colour = "yellow"
        say(f"{fix.name} {fix.outcome}", fg=colour, bold=True, err=self.err)
        rows = [_row_of_a_step(step, before) for before, step in pairwise([None, *fix.steps]) if step]
        none = "none yet: the time ran out" if fix.ran_out_of_time else "none found"
        rows += [[_named(fix.remaining), _reason(fix.remaining), none]] if fix.remaining and not fix.module else []
        if rows:
            table(["failure", "reason", "change"], rows, err=self.err)
        self.tell("also", *(each.change for each in fix.tried if each.is_kept and each.gain is None))
        if fix.speed_before:
            show_gains(fix.speed_before, fix.tried, self.err)
        if fix.speed_before and fix.speed:
            show_profile(fix.speed, self.err)
        self.tell("target", fix.target)
        show_place_and_sizes(fix, self.err)
        self.tell("speed", str(fix.speed) if fix.speed else None)
        self.tell("agrees", fix.compared and f"with {fix.compared}")
        self.tell("sizes", ", ".join(str(SizeRange(name, *ends)) for name, ends in fix.valid_sizes.items()) or None)
        self.tell("passes", fix.reached if fix.remaining else None)
        self.tell("error", fix.remaining.message[:240] if fix.remaining and not fix.cannot_tell else None)
        self.tell("cannot tell", fix.cannot_tell)
        self.tell("limits", *(limit for limit in fix.limits if limit != fix.cannot_tell))
        fact("export", *(fix.export_lines or "").splitlines(), err=self.err)
        for label, path in (
            ("model", fix.model),
            ("module", fix.module),
            ("build", fix.script),
            ("caller", fix.caller),
            ("recipe", fix.recipe),
            ("check", fix.check),
        ):
            self.tell(label, shown(path) if path else None)

    def _show_all(self, fixes: Sequence[Fix]) -> None:
        listed = [fix for fix in fixes if len(fixes) <= _ALL_ROWS_UP_TO or fix.steps or fix.remaining]
        table(["model", "now", "changes", "what remains"], map(_row, listed), err=self.err)
        running = [fix for fix in fixes if fix.runs]
        changed = [fix for fix in running if fix.changes]
        say(err=self.err)
        say(f"{len(running)} of {len(fixes)} models run, {len(changed)} of them after changes", bold=True, err=self.err)
        limited = sum(bool(fix.limits) for fix in changed)
        self.tell("limits", f"{limited} of the fixes have limits; see each fix.json" if limited else None)
        self.tell("results", f"{shown(fixes[0].dir.parent)}/MODEL/{FOLDER}" if fixes else None)

    def show_issues(self, fixes: Sequence[Fix]) -> None:
        issues = (
            path
            for fix in fixes
            for path in (*(step.issue for step in fix.steps), fix.remaining_issue, fix.speed_issue)
        )
        self.tell("issue", *dict.fromkeys(shown(path) for path in issues if path))

    def show_the_gate(self, fixes: Sequence[Fix]) -> None:
        compared = [(fix, fix.baseline) for fix in fixes if fix.baseline]
        worse = [f"{fix.name} {way}" for fix, since in compared for way in since.worse]
        fact("worse", *worse, err=self.err)
        for fix, since in (each for each in compared if each[1].needless):
            release = f"IREE {fix.versions.get('iree')}"
            fact("needless", f"With {release}, {fix.name} no longer needs: {'; '.join(since.needless)}", err=self.err)
        fact("baseline", "Nothing has got worse." if compared and not worse else None, err=self.err)

    def update(self, found: object) -> None:
        if isinstance(found, list):
            self._show_all(found)
        if isinstance(found, Suite):
            self.tell("reports", ", ".join(map(shown, found.files.values())))
        if not isinstance(found, Fix):
            return
        self.fix = fix = found
        self.has_files = self.has_files or fix.runs or fix.is_done("search")
        if not fix.is_done("search"):
            self._show_step(fix)
            return
        if self.is_new("outcome"):
            self._show_outcome(fix)
        self.show_issues([fix])
        self.tell("note", *(note.replace("`", "") for note in fix.notes))

    def break_off(self) -> None:
        if self.has_files and self.fix:
            fact("results", shown(self.fix.dir / FOLDER), err=self.err)

"""The course of `triage fix`: each failure and change as it comes, the outcome, and then the issues."""

from triage.cli.output import fact, say, show_error, table
from triage.failures import Failure
from triage.files import shown
from triage.reports.fixes import FOLDER, Fix


def _named(failure: Failure) -> str:
    return f"{failure.kind} at {failure.op}" if failure.op else failure.kind


def _reason(failure: Failure) -> str:
    reason = failure.reason
    return (reason.condition or reason.kind).replace("`", "") if reason else "-"


class FixStory:
    def __init__(self, err: bool) -> None:
        self.err = err
        self.fix: Fix | None = None
        self._told: set[object] = set()

    def _once(self, label: str, *lines: str | None) -> None:
        fact(label, *(line for line in lines if (label, line) not in self._told), err=self.err)
        self._told.update((label, line) for line in lines)

    def _show_step(self, fix: Fix) -> None:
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
        needed = sum(step.is_needed for step in fix.steps)
        changes = f"after {needed} change{'s' if needed > 1 else ''}" if needed else "as it is"
        say(err=self.err)
        if fix.runs:
            say(f"{fix.name} runs {changes}", fg="green", bold=True, err=self.err)
        elif fix.remaining:
            say(f"{fix.name} still fails {changes}", fg="red", bold=True, err=self.err)
        else:
            say(
                f"{fix.name} passes {fix.reached} {changes}, but was not compared", fg="yellow", bold=True, err=self.err
            )
        rows = [
            [_named(step.failure), _reason(step.failure), f"{step.change}{'' if step.is_needed else ' (taken back)'}"]
            for step in fix.steps
        ]
        rows += [[_named(fix.remaining), _reason(fix.remaining), "none found"]] if fix.remaining else []
        if rows:
            table(["failure", "reason", "change"], rows, err=self.err)
        self._once("agrees", fix.compared and f"with {fix.compared}")
        self._once("passes", fix.reached if fix.remaining else None)
        self._once("error", fix.remaining.message[:240] if fix.remaining else None)
        self._once("limits", *fix.limits)
        fact("export", *(fix.export_lines or "").splitlines(), err=self.err)
        for label, path in (("model", fix.model), ("module", fix.module), ("build", fix.script)):
            self._once(label, shown(path) if path else None)

    def go_on(self, found: object) -> None:
        if not isinstance(found, Fix):
            return
        self.fix = fix = found
        if not fix.is_built:
            self._show_step(fix)
            return
        if "outcome" not in self._told:
            self._told.add("outcome")
            self._show_outcome(fix)
        issues = [*(step.issue for step in fix.steps), fix.remaining_issue]
        self._once("issue", *dict.fromkeys(shown(path) for path in issues if path))
        self._once("note", *(note.replace("`", "") for note in fix.notes))

    def break_off(self) -> None:
        if self.fix and self.fix.is_built:
            fact("results", shown(self.fix.dir / FOLDER), err=self.err)

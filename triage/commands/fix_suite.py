"""`triage fix` on several models: every search first, and then one issue for each cause."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triage.commands.driver import Driver
from triage.commands.gate import fixes_in, hold_to
from triage.commands.settings import Settings
from triage.commands.suite_task import Task
from triage.failures import Failure
from triage.failures.cause import cause_of
from triage.opening.many import open_models
from triage.opening.selection import Selection
from triage.opening.user_options import Given
from triage.reports.suite.groups import CANNOT_TELL, Row, Suite
from triage.results.fix import Fix
from triage.results.folders import holding
from triage.system.progress import announce
from triage.toolchains import Toolchain


def _fixes(driver: Driver) -> list[Fix]:
    return [row.fix for row in driver.rows.values() if row.fix]


def _bugs(fix: Fix) -> Iterator[tuple[Failure, Path | None]]:
    yield from ((step.failure, step.issue) for step in fix.steps)
    if fix.remaining:
        yield fix.remaining, fix.remaining_issue


def _drafting_tasks(driver: Driver) -> Iterator[Task]:
    """Yield a task that drafts the issue for the first model of each cause."""
    seen = frozenset[object]()
    for fix in _fixes(driver):
        causes = {cause_of(failure, fix.name).key for failure, _ in _bugs(fix)}
        if fix.is_done("search") and not causes <= seen:
            task = driver.tasks[fix.name]
            yield replace(task, work="fix", settings=replace(task.settings, fresh=False), drafted=seen & causes)
            seen |= causes


def _share_issues(fixes: Sequence[Fix]) -> None:
    issues = {cause_of(failure, fix.name).key: issue for fix in fixes for failure, issue in _bugs(fix) if issue}
    for fix in (fix for fix in fixes if fix.is_done("search") and any(_bugs(fix))):
        for step in fix.steps:
            step.issue = issues.get(cause_of(step.failure, fix.name).key)
        fix.remaining_issue = issues.get(cause_of(fix.remaining, fix.name).key) if fix.remaining else None
        with holding(fix.dir):
            fix.save()


def _verdict_on(fix: Fix) -> str | None:
    """Return what the fix's row in a suite has as its verdict."""
    if fix.remaining:
        return cause_of(fix.remaining, fix.name)[0]
    return CANNOT_TELL if fix.cannot_tell else None


def fix_models(
    texts: Sequence[str],
    given: Given,
    settings: Settings,
    selection: Selection,
    scheduler: str | None,
    baseline: Path | None = None,
) -> list[Fix]:
    from triage.reports.suite.files import write_suite_files

    before = fixes_in(baseline, settings.out)
    models = open_models(texts, given, selection, settings.out, settings.last)
    driver = Driver(models, Toolchain(given.toolchain), settings, scheduler, Row.after_fix)
    driver.perform_all(
        "fixing the models", lambda task: replace(task, work="fix", settings=replace(task.settings, reduce=False))
    )
    announce(_fixes(driver))
    if settings.reduce:
        driver.perform("drafting one issue for each cause", list(_drafting_tasks(driver)))
        _share_issues(_fixes(driver))
    suite = Suite(list(driver.rows.values()), skipped=models.skipped, shard=selection.shard)
    if before is not None:
        for fix in _fixes(driver):
            hold_to(fix, before)
        suite.baseline = {name: _verdict_on(fix) for name, fix in before.items()}
    write_suite_files(suite, driver.out)
    announce(suite)
    return _fixes(driver)

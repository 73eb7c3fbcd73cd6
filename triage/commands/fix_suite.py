"""`triage fix` on several models: every search first, and then one issue for each cause."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from triage.commands.fix import fix_after
from triage.commands.fix_issues import Drafted
from triage.commands.local_executor import LocalExecutor
from triage.commands.run import run_in
from triage.commands.settings import Settings
from triage.commands.suite import chosen_cases, require_tools, unreadable_result
from triage.commands.suite_task import Task, in_its_folder
from triage.opening.selection import Selection
from triage.opening.user_options import Given
from triage.pipeline import Shortcuts
from triage.remedies.search import cause_of
from triage.results.fix import Fix
from triage.results.result import Result
from triage.system.progress import activity, announce, log
from triage.toolchains import Toolchain


def _unfixed(result: Result) -> Fix:
    return Fix(result.name, result.dir, remaining=result.failure, notes=result.notes)


def _perform(drafted: Drafted, task: Task, toolchain: Toolchain, shortcuts: Shortcuts) -> Fix:
    def work(folder: Path, earlier: Result | None) -> Fix:
        result = run_in(folder, earlier, task.case, toolchain, task.settings, shortcuts)
        return fix_after(result, toolchain, task.settings, drafted)

    found = in_its_folder(task, toolchain, work)
    return found if isinstance(found, Fix) else _unfixed(found)


def _causes(fix: Fix) -> set[object]:
    return {cause_of(failure) for failure in (*(step.failure for step in fix.steps), fix.remaining) if failure}


def _first_of_each_cause(fixes: Sequence[Fix]) -> list[str]:
    seen, names = set[object](), []
    for fix in fixes:
        if fix.is_built and not _causes(fix) <= seen:
            seen |= _causes(fix)
            names.append(fix.name)
    return names


def _share_issues(fixes: Sequence[Fix]) -> None:
    issues = {cause_of(step.failure): step.issue for fix in fixes for step in fix.steps if step.issue}
    issues |= {cause_of(fix.remaining): fix.remaining_issue for fix in fixes if fix.remaining and fix.remaining_issue}
    for fix in fixes:
        for step in fix.steps:
            step.issue = issues.get(cause_of(step.failure))
        fix.remaining_issue = issues.get(cause_of(fix.remaining)) if fix.remaining else None


def fix_models(texts: Sequence[str], given: Given, settings: Settings, selection: Selection) -> list[Fix]:
    cases, unreadable, *_ = chosen_cases(texts, given, selection, settings)
    toolchain, out = Toolchain(given.toolchain), settings.out.absolute()
    require_tools(cases, toolchain, settings.last)
    executor, work = LocalExecutor(toolchain, settings.jobs), partial(_perform, {})
    by_name = {case.name: case for case in cases}
    fixes: dict[str, Fix] = {}

    def perform(title: str, names: Sequence[str], settings: Settings) -> None:
        tasks = [Task(by_name[name], toolchain.spec, replace(settings, out=out, jobs=1)) for name in names]
        with activity(title) as show:
            for done, fix in enumerate(executor.each(work, tasks), 1):
                fixes[fix.name] = fix
                show(f"{done} of {len(tasks)}")
                log.info(f"[{done}/{len(tasks)}] {fix.name} {fix.outcome}")

    def in_order() -> list[Fix]:
        return [*(fixes[name] for name in by_name), *(fix for name, fix in fixes.items() if name not in by_name)]

    perform("fixing the models", list(by_name), replace(settings, reduce=False))
    for path, why in unreadable.items():
        result = unreadable_result(path, why, list(fixes), toolchain, out)
        fixes[result.name] = _unfixed(result)
    announce(in_order())
    if settings.reduce:
        perform("drafting one issue for each cause", _first_of_each_cause(in_order()), replace(settings, fresh=False))
        _share_issues(in_order())
    return in_order()

"""A suite: every model's stages, then one example of each cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from triage.bisect.answer import Question, repo_for
from triage.case import Case
from triage.commands.bisect import bisect_failure
from triage.commands.local_executor import Executor, LocalExecutor
from triage.commands.run import triage_model
from triage.commands.settings import Settings
from triage.commands.suite_task import Task, not_run
from triage.opening.attachments.files import is_attachment
from triage.opening.cases import Opened, open_case
from triage.opening.flag_file import case_of
from triage.opening.models import open_model
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.selection import Selection, as_expected, read_expectations, select
from triage.opening.user_options import Given
from triage.pipeline.stages import stages_of
from triage.programs.model import SUFFIXES, Model
from triage.reports.suite.groups import Row, Suite, rows_in
from triage.results.folders import folder_for
from triage.results.result import Result, load_result
from triage.system.errors import BadInput
from triage.system.files import safe_name
from triage.system.progress import activity, log
from triage.toolchains import Toolchain

_EXAMPLES_TO_TRY = 3


@dataclass(frozen=True)
class SuiteSettings:
    baseline: Path | None = None
    bisect: bool = False
    scheduler: str | None = None
    reports: bool = False
    """Write the suite's files even for one model."""


def baseline_in(folder: Path | None) -> list[Row] | None:
    if folder is None:
        return None
    if not (rows := rows_in(folder)):
        raise BadInput(f"--baseline {folder} holds no results.")
    return rows


def suite_of(
    rows: list[Row], expected: dict[str, bool], baseline: list[Row] | None, skipped: Sequence[str] = ()
) -> Suite:
    causes = None if baseline is None else {row.name: row.cause for row in baseline}
    return Suite(rows, expected, causes, skipped, baseline_reasons={row.name: row.reason for row in baseline or ()})


def _perform(executor: Executor, tasks: Sequence[Task], title: str, rows: dict[str, Row]) -> None:
    with activity(title) as show:
        for done, result in enumerate(executor.run(tasks), 1):
            rows[result.name] = row = Row.of(result)
            show(f"{done} of {len(tasks)}")
            log.info(f"[{done}/{len(tasks)}] {row.name}: {row.cause or 'passed'}")


def _examples(rows: dict[str, Row], tasks: dict[str, Task], executor: Executor) -> None:
    """Reduce and bundle the smallest member of each cause, or the next if that one gives no repro."""
    tried: set[str] = set()
    for _ in range(_EXAMPLES_TO_TRY):
        chosen = []
        for group in Suite(list(rows.values())).groups:
            done = any(row.json["repro"] and row.json["report"] and row.name in tried for row in group.members)
            untried = [row.name for row in group.members if row.name in tasks and row.name not in tried]
            chosen += [] if done else untried[:1]
        tried.update(chosen)
        if chosen:
            _perform(
                executor,
                [replace(tasks[name], analyse=True) for name in chosen],
                "reducing one model of each cause",
                rows,
            )


def unreadable_result(path: str, why: str, taken: Sequence[str], toolchain: Toolchain, out: Path) -> Result:
    file = Path(path).absolute()
    name = safe_name(file.parent.name if file.stem == "model" else file.stem)
    name = safe_name(f"{file.parent.name}-{file.name}") if name in taken else name
    case = Case(Model(name, SUFFIXES.get(file.suffix.lower(), "onnx"), file))
    with folder_for(case, out) as (folder, _):
        return not_run(case, toolchain.spec, folder, "invalid-model", why)


def _bisect_causes(suite: Suite, settings: Settings) -> None:
    """Each cause that the baseline did not have, once."""
    known = {(cause, suite.baseline_reasons.get(name)) for name, cause in (suite.baseline or {}).items()}
    for group in suite.groups:
        example = group.example
        if known & {(example.cause, example.reason), (example.cause, None)} or example.failure["owner"] == "user":
            continue
        repo = repo_for(example.failure["stage"], example.failure["owner"])
        opened = open_case(str(example.folder), settings.out, Given())
        bisect_failure(opened, settings, Question(repo))
        if result := load_result(example.folder):
            suite.rows[suite.rows.index(example)] = Row.of(result)


class Chosen(NamedTuple):
    cases: list[Case]
    """With the user's options."""
    unreadable: dict[str, str]
    """Files, with their problems."""
    skipped: list[str]
    attachments: dict[str, Opened]
    """By the names of their cases."""


def chosen_cases(texts: Sequence[str], given: Given, selection: Selection, settings: Settings) -> Chosen:
    opened: dict[Path | None, Opened] = {}

    def model_of(text: str) -> Model:
        if not is_attachment(text):
            return open_model(text)
        attachment = open_case(text, settings.out, given)
        opened[attachment.stored.path] = attachment
        return attachment.stored.model

    models, unreadable, skipped = select(texts, selection, model_of)
    cases = []
    for model in models:
        if model.path in opened:
            cases.append(replace(opened[model.path].case, model=model))
            continue
        try:
            case = case_of(model)
        except BadInput as error:
            if len(models) == 1:
                raise
            unreadable[str(model.path)] = str(error)
        else:
            cases.append(given.applied_to(case))
    warn_of_idle_options(given, cases, settings.last)
    return Chosen(cases, unreadable, skipped, {m.name: opened[m.path] for m in models if m.path in opened})


def _beside_its_report(row: Row, opened: Opened, settings: Settings, *, bisects: bool) -> Row:
    """Say whether this is the failure that was reported. If that is gone, a bisection looks for its fix."""
    if opened.reported is None or (result := load_result(row.folder)) is None:
        return row
    if bisects and result.failure is None and opened.reported.was_tried_in(result):
        result.bisection = bisect_failure(opened, settings, Question("iree"))
    opened.reported.note_in(result)
    return Row.of(result)


def require_tools(cases: Sequence[Case], toolchain: Toolchain, last: str) -> None:
    """A tool that cannot be had ends a suite with one message, not with one failure a model."""
    stages = (stage.depends(case) for case in cases for _, stage in stages_of(case, toolchain.spec, last))
    for project in {project for needs in stages for project in needs.projects if toolchain.spec.uses(project)}:
        toolchain.tools(project)


def run_models(
    texts: Sequence[str], given: Given, settings: Settings, selection: Selection, extra: SuiteSettings
) -> Suite:
    cases, unreadable, skipped, attachments = chosen_cases(texts, given, selection, settings)
    expectations, baseline = read_expectations(selection.expected_failures), baseline_in(extra.baseline)
    toolchain = Toolchain(given.toolchain)
    settings = replace(settings, out=settings.out.absolute())
    alone = len(cases) == 1 and not (unreadable or extra.scheduler or selection.shard)
    rows: dict[str, Row] = {}
    if alone:
        rows[cases[0].name] = Row.of(triage_model(cases[0], toolchain, settings))
    else:
        executor: Executor = LocalExecutor(toolchain, settings.jobs)
        if extra.scheduler:
            from triage.commands.dask_executor import ClusterExecutor

            executor = ClusterExecutor(extra.scheduler)
        else:
            require_tools(cases, toolchain, settings.last)
        tasks = {case.name: Task(case, toolchain.spec, settings) for case in cases}
        _perform(executor, list(tasks.values()), "running the models", rows)
        if settings.reduce:
            _examples(rows, tasks, executor)
    for name, opened in attachments.items():
        rows[name] = _beside_its_report(rows[name], opened, settings, bisects=extra.bisect)
    ordered = [rows[case.name] for case in cases]
    for path, why in unreadable.items():
        ordered.append(Row.of(unreadable_result(path, why, [row.name for row in ordered], toolchain, settings.out)))
    suite = suite_of(ordered, as_expected(ordered, expectations), baseline, skipped)
    if extra.bisect:
        _bisect_causes(suite, settings)
    if extra.reports or not alone:
        from triage.reports.suite.files import write_suite_files

        write_suite_files(suite, settings.out)
    return suite

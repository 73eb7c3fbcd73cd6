"""A suite: every model's stages, then one example of each cause. `triage merge` makes one suite of several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage.bisect.answer import Bisection, Question, repo_for
from triage.case import Case
from triage.commands.bisect import bisect_failure
from triage.commands.driver import Driver
from triage.commands.inbox import answer_all
from triage.commands.run import triage_model
from triage.commands.settings import Settings
from triage.opening.cases import OpenedCase, open_case
from triage.opening.many import open_models
from triage.opening.selection import Selection, as_expected, read_expectations
from triage.opening.user_options import Given
from triage.reports.suite.groups import Row, Suite, rows_in, setting_of
from triage.results.fix import forget_fix
from triage.results.folders import folder_for, receive
from triage.results.result import load_result, was_made_here
from triage.stages import STAGES
from triage.system.errors import BadInput, TriageError
from triage.system.files import read_json, shown
from triage.system.progress import log
from triage.toolchains import Toolchain

_EXAMPLES_TO_TRY = 3


@dataclass(frozen=True)
class SuiteSettings:
    baseline: Path | None = None
    bisect: bool = False
    scheduler: str | None = None
    reports: bool = False
    """Write the suite's files even for one model."""
    nightlies: bool = True
    ci_wheels: bool = True
    clone: bool = True
    passes: bool = True
    """These four are as in a `Question`."""

    def question(self, repo: str, settings: Settings) -> Question:
        rungs = {name: getattr(self, name) for name in ("nightlies", "ci_wheels", "clone", "passes")}
        return Question(repo, checkouts=settings.checkouts, **rungs)


def baseline_in(folder: Path | None, out: Path) -> list[Row] | None:
    """The rows to compare with. A run may not write over them, or its retry would take a new failure for an old one."""
    if folder is None:
        return None
    if not (rows := rows_in(folder)):
        raise BadInput(f"--baseline {folder} holds no results.")
    if any(out.resolve() in (row.folder.parent.resolve(), row.folder.resolve().parent) for row in rows):
        raise BadInput(f"This run would write over its baseline in {folder}. Give it another folder with --out.")
    return rows


def _verdict_before(before: Row, now: Row | None) -> str | None:
    """The baseline's verdict on a model. A failure in a stage that this run left out is not fixed by that."""
    stage = before.failure.get("stage") or "inference"
    is_left_out = now is not None and not now.verdict and now.json["stages"].get(stage) == "notrun"
    return None if is_left_out and stage != "torch-mlir" else before.verdict


def suite_of(
    rows: list[Row], expected: dict[str, bool], baseline: list[Row] | None, skipped: Sequence[str] = ()
) -> Suite:
    now = {row.name: row for row in rows}
    causes = None if baseline is None else {row.name: _verdict_before(row, now.get(row.name)) for row in baseline}
    reasons, speeds = {row.name: row.reason for row in baseline or ()}, {row.name: row.speed for row in baseline or ()}
    return Suite(
        rows,
        expected,
        causes,
        skipped,
        baseline_reasons=reasons,
        baseline_speeds=speeds,
        baseline_setting=setting_of(baseline) if baseline else None,
    )


def _is_known(row: Row, baseline: Sequence[Row] | None) -> bool:
    return any(each.cause == row.cause and each.reason in (row.reason, None) for each in baseline or ())


def _reduce_examples(driver: Driver, baseline: Sequence[Row] | None) -> None:
    """Reduce and bundle the smallest member of each new cause, or the next if that one gives no repro."""
    tried: set[str] = set()
    for _ in range(_EXAMPLES_TO_TRY):
        chosen = []
        for group in Suite(list(driver.rows.values())).groups:
            done = any(row.json["repro"] and row.json["report"] and row.name in tried for row in group.members)
            untried = [row.name for row in group.members if row.name in driver.tasks and row.name not in tried]
            is_idle = _is_known(group.example, baseline) or (tried and group.example.failure["owner"] == "user")
            chosen += [] if done or is_idle else untried[:1]
        tried.update(chosen)
        tasks = [replace(driver.tasks[name], work="analyse") for name in chosen]
        driver.perform("reducing one model of each cause", tasks)


def _bisected(opened: OpenedCase, settings: Settings, question: Question) -> Bisection | None:
    """A package index that cannot be reached must not cost a suite its reports."""
    try:
        return bisect_failure(opened, settings, question)
    except TriageError as why:
        log.warning(f"Warning: {opened.stored.name} was not bisected. {why}")
        return None


def _bisect_causes(suite: Suite, baseline: Sequence[Row] | None, settings: Settings, extra: SuiteSettings) -> None:
    """Each cause that the baseline did not have, once."""
    for group in suite.groups:
        example = group.example
        if _is_known(example, baseline):
            continue
        if example.failure["owner"] == "user":
            log.warning(f"Warning: {example.name} was not bisected, since its failure is no bug of the tools.")
            continue
        repo = repo_for(example.failure["stage"], example.failure["owner"])
        opened = open_case(str(example.folder), settings.out, Given())
        _bisected(opened, settings, extra.question(repo, settings))
        if result := load_result(example.folder):
            suite.rows[suite.rows.index(example)] = replace(Row.of(result), answer=example.answer)


def _beside_its_report(row: Row, opened: OpenedCase, settings: Settings, extra: SuiteSettings) -> Row:
    """Say whether this is the failure that was reported. If that is gone, a bisection looks for its fix."""
    if opened.reported is None or (result := load_result(row.folder)) is None:
        return row
    if extra.bisect and result.failure is None and opened.reported.was_tried_in(result):
        result.bisection = _bisected(opened, settings, extra.question("iree", settings))
    opened.reported.settle(result)
    opened.reported.note_in(result)
    return Row.of(result)


def _require_a_module_to_judge(case: Case | None, settings: Settings, extra: SuiteSettings) -> None:
    if case is None or case.test:
        raise BadInput("--module is judged against one model.")
    options, stages = case.options, (settings.first, settings.last)
    budgets = (options.max_slowdown, options.max_module_size, options.max_peak_memory)
    if extra.bisect or any(budgets) or stages != (STAGES[0], STAGES[-1]):
        raise BadInput("--module compiles nothing, so it takes no --bisect, --speed, --runfrom, --runupto or budget.")
    if not (options.module and options.module.is_file()):
        raise BadInput(f"--module {options.module} is no file.")


def run_models(
    texts: Sequence[str], given: Given, settings: Settings, selection: Selection, extra: SuiteSettings
) -> Suite:
    models = open_models(texts, given, selection, settings.out, settings.last)
    expectations, baseline = read_expectations(selection.expected_failures), baseline_in(extra.baseline, settings.out)
    toolchain = Toolchain(given.toolchain)
    settings = replace(settings, out=settings.out.absolute())
    alone = len(models.cases) == 1 and not (models.unreadable or extra.scheduler or selection.shard)
    if given.options.module:
        from triage.opening.recipes import for_a_built_module

        _require_a_module_to_judge(models.cases[0] if alone else None, settings, extra)
        case, spec = for_a_built_module(models.cases[0], given.toolchain, given.trust)
        rows = {case.name: Row.of(triage_model(case, Toolchain(spec), settings))}
    elif alone:
        rows = {case.name: Row.of(triage_model(case, toolchain, settings)) for case in models.cases}
    else:
        driver = Driver(models, toolchain, settings, extra.scheduler, Row.of)
        driver.perform_all("running the models")
        if settings.reduce:
            _reduce_examples(driver, baseline)
        rows = driver.rows
    for name, opened in models.attachments.items():
        rows[name] = _beside_its_report(rows[name], opened, settings, extra)
    ordered = list(rows.values())
    suite = suite_of(ordered, as_expected(ordered, expectations), baseline, models.skipped)
    suite.shard = selection.shard
    if not alone and any(opened.reported for opened in models.attachments.values()):
        answer_all(suite, models.attachments)
    if extra.bisect:
        _bisect_causes(suite, baseline, settings, extra)
    if extra.reports or not alone:
        from triage.reports.suite.files import write_suite_files

        write_suite_files(suite, settings.out)
    return suite


def _copied(row: Row, out: Path) -> Row:
    source = load_result(row.folder)
    if source is None or row.folder.parent == out:
        return row
    # Shards run on other machines, so an earlier merge's folder may have the model under another path.
    earlier = load_result(out / row.folder.name)
    case = earlier.case if earlier and earlier.name == source.name else source.case
    with folder_for(case, out, own=out / row.folder.name) as (folder, earlier):
        files = (path for path in row.folder.rglob("*") if path.is_file() and not path.is_symlink())
        by_name = {str(path.relative_to(row.folder)): path for path in files}
        if row.fix:
            forget_fix(folder)
        return (Row.after_fix if row.fix else Row.of)(receive(folder, earlier, by_name, trusted=was_made_here(source)))


def _missing_shards(suites: Mapping[Path, Mapping[str, Any]]) -> list[str]:
    """Name the shards that no folder's suite.json has. Raises BadInput if the shards do not belong together."""
    shards: dict[tuple[int, int], Path] = {}
    for folder, about in {folder.resolve(): about for folder, about in suites.items()}.items():
        match about.get("shard"):
            case [int(index), int(count)]:
                if (other := shards.setdefault((index, count), folder)) != folder:
                    raise BadInput(f"{shown(other)} and {shown(folder)} are both shard {index}/{count}.")
    if len(counts := sorted({count for _, count in shards})) > 1:
        raise BadInput(f"These are shards of different splits, in {' and in '.join(map(str, counts))} parts.")
    return [f"{index}/{count}" for count in counts for index in range(1, count + 1) if (index, count) not in shards]


def merge_folders(
    folders: Sequence[Path], out: Path, baseline: Path | None = None, expected_failures: Path | None = None
) -> Suite:
    """One output folder and one report from several, as from the shards of a CI matrix."""
    from triage.reports.suite.files import write_suite_files

    before, expectations = baseline_in(baseline, out), read_expectations(expected_failures)
    found: dict[str, Row] = {}
    suites = {folder: read_json(folder / "suite.json") for folder in folders}
    missing = _missing_shards(suites)
    for folder, about in suites.items():
        rows = rows_in(folder, Row.after_fix if about.get("after_fix") else Row.of)
        if not rows and not about.get("shard"):  # a shard may have got no model
            raise BadInput(f"{folder} holds no results.")
        for row in rows:
            if row.name in found and found[row.name].folder != row.folder:
                raise BadInput(f"{row.name} is in both {shown(found[row.name].folder)} and {shown(row.folder)}.")
            found[row.name] = row
    merged = [_copied(row, out.absolute()) for row in sorted(found.values(), key=lambda row: row.name)]
    suite = suite_of(merged, as_expected(merged, expectations), before)
    suite.missing_shards = missing
    suite.skipped = sorted({str(name) for about in suites.values() for name in about.get("skipped", ())})
    write_suite_files(suite, out)
    return suite

"""The commands as functions. docs/python.md has an example of each.

Errors are `TriageError`s: `BadInput`, `ToolMissing`, and `NoAnswer` where a command would exit with 1.
"""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from triage.bisect.answer import Bisection, Question
from triage.case import Export, Options
from triage.commands.bisect import bisect_failure
from triage.commands.fix_suite import fix_models
from triage.commands.gate import fixes_in, hold_to
from triage.commands.on_a_failure import check_failure, reduce_failure, report_failure
from triage.commands.settings import Settings
from triage.commands.suite import SuiteSettings, merge_folders, run_models
from triage.failures import Failure
from triage.failures.failure import Reason
from triage.failures.sources import classify_sources
from triage.opening.cases import OpenedCase, open_case
from triage.opening.catalogue import catalogue
from triage.opening.selection import Selection
from triage.opening.user_options import Given
from triage.programs.model import Model
from triage.reducers.repro import Repro
from triage.reports.suite.groups import Suite
from triage.results.advice import Advice
from triage.results.fix import Fix
from triage.results.result import Report, Result
from triage.samples.ranges import SizeRange
from triage.samples.search import Search
from triage.system.errors import BadInput, NoAnswer, ToolMissing, TriageError
from triage.toolchains import ToolchainSpec
from triage.verdicts import Outcome, Verdict

__all__ = [
    "Advice", "BadInput", "Bisection", "Export", "Failure", "Fix", "Given", "Model", "NoAnswer", "Options", "Outcome",
    "Question", "Reason", "Report", "Repro", "Result", "Search", "Selection", "Settings", "SizeRange", "Suite",
    "SuiteSettings", "ToolMissing", "ToolchainSpec", "TriageError", "Verdict", "bisect", "check", "classify", "fix",
    "fix_all", "merge", "models", "reduce", "report", "run",
]  # fmt: skip

Name = str | PathLike[str]


def _opened(case: Name | None, given: Given | None, settings: Settings | None) -> tuple[OpenedCase, Settings]:
    settings = settings or Settings()
    return open_case(None if case is None else fspath(case), settings.out, given or Given()), settings


def run(
    *models: Name,
    given: Given | None = None,
    settings: Settings | None = None,
    selection: Selection | None = None,
    suite: SuiteSettings | None = None,
) -> Suite:
    """Run the stages; classify, diagnose, reduce and bundle what fails."""
    texts = [fspath(model) for model in models]
    return run_models(
        texts, given or Given(), settings or Settings(), selection or Selection(), suite or SuiteSettings()
    )


def fix(
    model: Name | None = None,
    *,
    given: Given | None = None,
    settings: Settings | None = None,
    like: Name | None = None,
    baseline: Name | None = None,
) -> Fix:
    """Change a model until it runs. With `Settings(reduce=False)`, no issues are drafted."""
    from triage.commands.fix import fix_model

    opened, settings = _opened(model, given, settings)
    out = opened.result.dir.parent if opened.result else settings.out
    before = fixes_in(Path(baseline) if baseline else None, out)
    found = fix_model(opened, settings, Path(like) if like else None)
    if before is not None:
        hold_to(found, before, is_alone=True)
    return found


def fix_all(
    *models: Name,
    given: Given | None = None,
    settings: Settings | None = None,
    selection: Selection | None = None,
    scheduler: str | None = None,
    baseline: Name | None = None,
) -> list[Fix]:
    """Run `fix` on each model that `run` would take. A cause that several have gets one issue."""
    texts = [fspath(model) for model in models]
    before = Path(baseline) if baseline else None
    return fix_models(texts, given or Given(), settings or Settings(), selection or Selection(), scheduler, before)


def classify(*sources: Name, rules: Sequence[Path] = ()) -> list[Failure]:
    """The failures in log files and result folders. Runs nothing."""
    return [failure for _, failure in classify_sources([fspath(source) for source in sources], rules)]


def reduce(case: Name | None = None, *, given: Given | None = None, settings: Settings | None = None) -> Result:
    """The result, whose `repro` is the smallest input with the same failure."""
    return reduce_failure(*_opened(case, given, settings))


def bisect(
    question: Question, case: Name | None = None, *, given: Given | None = None, settings: Settings | None = None
) -> Bisection:
    """Where the failure came or went. Without an answer, `change` is None and the first note says why."""
    return bisect_failure(*_opened(case, given, settings), question)


def check(case: Name | None = None, *, given: Given | None = None, settings: Settings | None = None) -> Verdict:
    """Whether the case shows its failure with the given tools, or else with this environment's."""
    return check_failure(*_opened(case, given, settings))


def report(
    case: Name | None = None,
    *,
    given: Given | None = None,
    settings: Settings | None = None,
    repository: str | None = None,
) -> Result:
    """The result, whose `report` has the issue text and the zip. Nothing is sent anywhere."""
    return report_failure(*_opened(case, given, settings), repository)


def merge(
    *folders: Name, out: Path = Path("triage-out"), baseline: Path | None = None, expected_failures: Path | None = None
) -> Suite:
    """One output folder and one report from several."""
    return merge_folders(list(map(Path, folders)), out, baseline, expected_failures)


def models() -> list[Model]:
    """The catalogue."""
    return list(catalogue().values())

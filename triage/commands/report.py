"""`triage report`: a failure's issue and zip."""

from triage.commands.failing import seen_failing
from triage.commands.settings import Settings
from triage.opening.cases import Subject
from triage.opening.user_options import Given
from triage.results.result import Result


def report_failure(opened: Subject, settings: Settings, repository: str | None = None) -> Result:
    """The result with its issue and zip. Those that exist stay as they are, with any edits of the user's."""
    from triage.commands.analysis import analyse
    from triage.reports.write import addressed_to, write_report

    result, given = opened.result, opened.given
    made = result and result.repro and result.report and result.report.issue.exists() and result.report.zip.exists()
    if not (result and made and given == Given(trust=given.trust) and not settings.fresh and not settings.checkouts):
        with seen_failing(opened, settings) as (result, toolchain, _):
            analyse(result, toolchain, settings)
            result.report = result.report or write_report(result, toolchain)
    assert result.report
    result.report = addressed_to(result.report, repository) if repository else result.report
    return result

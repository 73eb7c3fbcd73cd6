"""`triage reduce`: the smallest input with the same failure."""

from triage.errors import NoAnswer
from triage.jobs.cases import Opened
from triage.jobs.one_failure import seen_failing
from triage.jobs.settings import Settings
from triage.reports.results import Result


def reduce_failure(opened: Opened, settings: Settings) -> Result:
    with seen_failing(opened, settings) as (result, toolchain, repeats):
        from triage.jobs.analysis import find_the_place, reduce_in
        from triage.reports.write import write_script

        assert result.failure
        if result.failure.kind == "environment":
            raise NoAnswer(f"The failure is in the environment, not in the input: {result.failure.message}")
        result.analysed = ""
        reduce_in(result, toolchain, settings, repeats)
        write_script(result)
        find_the_place(result, toolchain, settings)
        return result

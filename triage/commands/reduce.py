"""`triage reduce`: the smallest input with the same failure."""

from triage.commands.failing import seen_failing
from triage.commands.settings import Settings
from triage.opening.cases import Subject
from triage.results.result import Result
from triage.system.errors import NoAnswer


def reduce_failure(opened: Subject, settings: Settings) -> Result:
    with seen_failing(opened, settings) as (result, toolchain, repeats):
        from triage.commands.analysis import reduce_and_place

        assert result.failure
        if result.failure.kind == "environment":
            raise NoAnswer(f"The failure is in the environment, not in the input: {result.failure.message}")
        result.forget("cause", "analysis")
        reduce_and_place(result, toolchain, settings, repeats)
        return result

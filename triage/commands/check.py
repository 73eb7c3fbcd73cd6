"""`triage check`: whether a case shows its failure with the tools at hand."""

from dataclasses import replace

from triage.commands.failing import last_stage, require_at_hand
from triage.commands.settings import Settings
from triage.examiner import FLAKY_REPEATS, Examiner
from triage.opening.cases import Subject
from triage.opening.option_warnings import warn_of_idle_options
from triage.results.result import load_result
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Verdict


def check_failure(opened: Subject, settings: Settings) -> Verdict:
    """With the tools that the user names or has, never the stored ones: `git bisect run` relies on that."""
    case, failure = require_at_hand(opened.smallest), opened.failure
    spec = opened.given.toolchain if failure else opened.toolchain
    if failure and failure.stage == "torch-mlir" and not (spec.torch_mlir or spec.iree):
        spec = replace(spec, torch_mlir="current")
    if failure is None and (earlier := load_result(settings.out / case.name)) and earlier.case == case:
        failure = earlier.failure
    warn_of_idle_options(opened.given, [case], settings.last)
    flaky = opened.result and opened.result.repro and opened.result.repro.flaky
    examiner = Examiner(failure, repeats=FLAKY_REPEATS if flaky else 1, shortcuts=Shortcuts())
    found = examiner.ask(case, Toolchain(spec), None if failure else last_stage(case, opened.given, settings))
    if failure and found.seen and not found.same and Match.OTHER_BUILD.may_hold(failure, found.seen):
        advice = "It cannot be compared with the stored crash, which is from another build. Run the case with this one."
        return replace(found, why=f"{found.why[:100]}. {advice}")
    return found

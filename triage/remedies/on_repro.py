"""Try a change on the small repro, which costs a fraction of trying it on the model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from triage.case import Case
from triage.examiner import Examiner
from triage.pipeline.ratios import NotTimed
from triage.pipeline.stopwatch import TURN, Benchmark
from triage.remedies.bench import with_changes
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import CannotRewrite, rewritten
from triage.system.errors import TriageError
from triage.system.files import scratch_folder
from triage.toolchains import Toolchain
from triage.verdicts import Outcome, Verdict

_FAST_ENOUGH = 2e-3
"""Seconds for the repro's ops. Below that, no other remedy is timed."""
_MANY_TIMES = 3


def _fits(change: Remedy, situation: Situation) -> bool:
    repro = situation.repro
    return repro is not None and change.fits_the_repro and (repro.format == "onnx" or not change.rewrites)


@contextmanager
def _changed(change: Remedy, situation: Situation) -> Iterator[tuple[Case, Toolchain]]:
    assert situation.repro
    case, toolchain = with_changes(situation.repro, situation.toolchain, [change])
    with scratch_folder() as folder:
        if change.rewrites:
            if not rewritten(case.path, target := folder / "repro.onnx", change.rewrites, case.options):
                raise CannotRewrite("There is nothing to change.")
            case = case.on_file(target, case.inputs)
        yield case, toolchain


def on_the_repro(change: Remedy, situation: Situation) -> Verdict | None:
    """What the repro does with the change. None if it cannot tell, and SAME if the change cannot be made."""
    if not _fits(change, situation):
        return None
    try:
        with _changed(change, situation) as (case, toolchain):
            examiner = Examiner(situation.failure)
            found = examiner.ask(case, toolchain)
            # A module that reads stray memory may be right by chance.
            return examiner.ask(case, toolchain) if found.passes and situation.failure.stage == "inference" else found
    except (CannotRewrite, TriageError) as why:
        return Verdict(Outcome.SAME, why=str(why))


def _seconds(change: Remedy, situation: Situation) -> float:
    """Infinite unless the repro then runs."""
    with suppress(CannotRewrite, TriageError, NotTimed), _changed(change, situation) as (case, toolchain):
        case = case.without_search().with_options(max_slowdown=None)
        with Examiner().trial(case, toolchain, "inference") as trial:
            if trial.run.stages["inference"].status == "passed":
                return Benchmark.of(trial, TURN / 5).seconds()
    return math.inf


def a_far_faster_one(change: Remedy, others: Sequence[Remedy], situation: Situation) -> Remedy | None:
    """`change` cures the repro. Of the other replacements of the op, one that does so in a fraction of the time."""

    def replaces(each: Remedy) -> bool:
        is_a_form = any(rewrite.name in ("equivalent", "function_body") for rewrite in each.rewrites)
        return is_a_form and each.limit is None and _fits(each, situation)

    rivals = {each.text: each for each in reversed(others) if replaces(each) and each.text != change.text}
    if not (replaces(change) and rivals and _FAST_ENOUGH < (own := _seconds(change, situation)) < math.inf):
        return None
    times = {text: _seconds(each, situation) for text, each in rivals.items()}
    fastest = min(times, key=times.__getitem__)
    return rivals[fastest] if times[fastest] * _MANY_TIMES < own else None

"""Time a module that runs, in turns with its reference, and say whether it is slow."""

import math
from contextlib import suppress
from dataclasses import replace

from triage.case import Case
from triage.failures import Failure, failure_of
from triage.programs.tensors import shape_of
from triage.speed.profile import profile_of
from triage.speed.ratios import NotTimed, compared, judge_against
from triage.speed.reference import timed_reference
from triage.speed.stopwatch import TURN, Benchmark
from triage.system.errors import BadInput
from triage.system.progress import activity
from triage.trials.records import StageRecord
from triage.trials.speeds import Speed, spelt_ratio, spelt_time
from triage.trials.trial import Trial
from triage.verdicts import Outcome

LEAST_SECONDS = 1e-4
"""A shorter call is mostly the cost of calling."""
_GLANCE = 0.02


def measured(module: Trial, original: Case, limit: float | None) -> tuple[Speed, str | None]:
    """With why the reference could not be timed. Without a limit to decide on, one short turn is taken of each.

    Raises NotTimed.
    """
    benchmark, inputs = Benchmark.of(module, TURN if limit else _GLANCE), module.run.inputs
    speed, why = Speed(0, threads=benchmark.threads), None
    with suppress(BadInput):
        speed = replace(speed, shapes=tuple(tuple(shape_of(data)) for data in inputs))
    with timed_reference(original, module.toolchain, inputs, benchmark.threads, benchmark.turn) as reference:
        try:
            first = reference and reference.watch()
        except NotTimed as error:
            reference, why = None, f"The reference could not be timed: {error}."
        if reference is None or not first:
            return replace(speed, seconds=min(benchmark.seconds() for _ in range(3 if limit else 1))), why
        if limit is None:
            seconds = benchmark.seconds()
            return replace(
                speed, seconds=seconds, reference=reference.name, reference_seconds=first, ratio=seconds / first
            ), None
        ratio = compared(reference.watch, benchmark.seconds, judge_against(limit))[1]
    return replace(
        speed,
        seconds=ratio.seconds,
        reference=reference.name,
        reference_seconds=ratio.seconds / math.exp(ratio.mean),
        ratio=math.exp(ratio.mean),
        ratio_range=(math.exp(ratio.low), math.exp(ratio.high)),
    ), None


def is_slow(speed: Speed, limit: float) -> Outcome:
    """SAME if it is, and DIFFERENT if there is no telling."""
    if speed.ratio_range is None:
        return Outcome.DIFFERENT
    if speed.ratio_range[1] <= limit or speed.seconds < LEAST_SECONDS:
        return Outcome.PASSES
    return Outcome.SAME if speed.ratio_range[0] > limit else Outcome.DIFFERENT


def slowness(speed: Speed) -> Failure:
    failure = failure_of("inference", "slow", "", f"[SLOW] {speed}", owner="iree")
    failure = failure.with_details(seconds=speed.seconds, ratio=speed.ratio or 0, reference=speed.reference or "")
    return replace(failure, op=where.ops[0], line=where.line) if (where := speed.slowest) else failure


def _remark(speed: Speed, limit: float) -> str | None:
    if speed.ratio_range is None:
        return None
    low, high = map(spelt_ratio, speed.ratio_range)
    if is_slow(speed, limit) is Outcome.DIFFERENT:
        return f"Cannot tell whether it is slow: it takes {low} to {high} times as long, and the limit is {limit:g}."
    is_brief = speed.seconds < LEAST_SECONDS and speed.ratio_range[1] > limit
    return (
        f"A call of under {spelt_time(LEAST_SECONDS)} is mostly overhead, and is not called slow." if is_brief else None
    )


def timed(trial: Trial, record: StageRecord, limit: float) -> StageRecord:
    """`record` is of an inference that has passed."""
    try:
        with activity("timing"):
            speed, why = measured(trial, trial.case, limit)
            speed = replace(speed, dispatches=profile_of(trial, speed))
    except NotTimed as error:
        return record.uncompared(f"The module could not be timed: {error}.", by_machine=True)
    record = replace(record, speed=speed, notes=(*record.notes, *filter(None, [_remark(speed, limit)])))
    if why:
        return record.uncompared(why, by_machine=True)
    if (outcome := is_slow(speed, limit)) is not Outcome.SAME:
        return replace(record, undecided=record.undecided or (outcome is Outcome.DIFFERENT and not trial.case.is_mlir))
    failure = slowness(speed)
    with trial.run.log("inference").open("a", encoding="utf-8") as log:
        log.write(f"{failure.message}\n")
    return replace(record, status="failed", failures=(failure,), cannot_tell="")

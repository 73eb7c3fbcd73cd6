"""Time a module that runs, in turns with its reference, and say whether it is slow."""

import math
import os
import queue
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from triage.case import Case, limits_of
from triage.failures import Failure, failure_of
from triage.programs.data import Data
from triage.programs.tensors import shape_of
from triage.samples.sample import PYTORCH
from triage.speed.generation import GenerationBenchmark
from triage.speed.profile import profile_of
from triage.speed.ratios import MOST_ROUNDS, NotTimed, Stopwatch, compared, judge_against
from triage.speed.stopwatch import TURN, Benchmark
from triage.speed.turns import ANSWER
from triage.system import processes
from triage.system.errors import BadInput
from triage.system.files import scratch_folder
from triage.system.processes import CallFailed
from triage.system.processes.supervise import Sink
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.exports import call_on_the_model
from triage.trials.records import StageRecord
from triage.trials.speeds import Speed, TokenTimes, spelt_ratio, spelt_time
from triage.trials.trial import REFERENCE_PYTHON, Trial
from triage.verdicts import Outcome

_SLOWER_IN_PYTORCH = ("eager-attention", "batched-experts")
"""Changes of a fix that the reference, at its best, does without."""

LEAST_SECONDS = 1e-4
"""A shorter call is mostly the cost of calling."""
_GLANCE = 0.02


class TimedReference(NamedTuple):
    name: str
    watch: Stopwatch


def _take_turns(
    case: Case, toolchain: Toolchain, inputs: Sequence[Data] | None, threads: int, pipe: Path, hear: Sink
) -> None:
    """Load the reference in a worker, which times itself at each request on the pipe. Raises CallFailed."""
    limits = replace(limits_of(case.options), seconds=None)
    if case.is_onnx:
        args = (case.path, inputs, str(pipe), threads)
        processes.call(REFERENCE_PYTHON, "speed.in_onnxruntime.take_turns", args, limits, hear=hear)
        return
    changes = tuple(name for name in case.options.export.changes if name not in _SLOWER_IN_PYTORCH)
    function, shapes = ("generate_in_turns", []) if inputs is None else ("take_turns", [list(map(shape_of, inputs))])
    case = case.with_export(changes=changes)
    function, arguments = f"speed.in_pytorch.{function}", (str(pipe), threads, *shapes)
    call_on_the_model(case, toolchain, function, *arguments, cwd=pipe.parent, limits=limits, hear=hear)


@contextmanager
def _serving(work: Callable[[Path, Sink], None], case: Case, requests: Path, turn: float) -> Iterator[Stopwatch]:
    """Start `work` on a pipe, and yield a stopwatch that asks it for a turn."""
    answers, output = queue.Queue[float | None](), bytearray()

    def hear(block: bytes) -> None:
        output.extend(block)
        if found := re.search(rf"{ANSWER}(\S+)\n".encode(), output):
            seconds = float(found[1])
            output.clear()
            answers.put(seconds)

    def seconds() -> float:
        pipe.write(f"{turn}\n".encode())
        for _ in range(int(10 * case.options.timeout) + 1):
            with suppress(queue.Empty):
                if (answer := answers.get(timeout=0.1)) is not None:
                    return answer
                if isinstance(error := served.exception(), CallFailed | None):
                    raise NotTimed(str(error or "it ended")[:200])
                raise error
        raise NotTimed("it hit the time limit")

    os.mkfifo(requests)
    # Opened for reading too, so that it does not wait for the other end.
    with requests.open("r+b", buffering=0) as pipe, processes.thread_pool(1) as pool:
        served = pool.submit(work, requests, hear)
        served.add_done_callback(lambda _: answers.put(None))
        yield seconds


@contextmanager
def timed_reference(
    case: Case, toolchain: Toolchain, inputs: Sequence[Data] | None, threads: int, turn: float
) -> Iterator[TimedReference | None]:
    """Yield a stopwatch of the case's reference, or None for MLIR and for a module that runs on another machine.

    A PyTorch model is called on those of its own inputs that have these shapes. Without `inputs`, it generates.
    """
    if case.is_mlir or case.options.is_over_ssh:
        yield None
        return
    work = partial(_take_turns, case, toolchain, inputs, threads)
    with scratch_folder() as folder, _serving(work, case, folder / "requests", turn) as watch:
        yield TimedReference(PYTORCH if case.is_pytorch else "onnxruntime", watch)


def _in_turns(
    own: Stopwatch, reference: TimedReference | None, speed: Speed, limit: float | None, most_rounds: int
) -> tuple[Speed, str | None]:
    why = None
    try:
        first = reference and reference.watch()
    except NotTimed as error:
        reference, why = None, f"The reference could not be timed: {error}."
    if reference is None or not first:
        return replace(speed, seconds=min(own() for _ in range(3 if limit else 1))), why
    speed = replace(speed, reference=reference.name)
    if limit is None:
        return replace(speed, seconds=(seconds := own()), reference_seconds=first, ratio=seconds / first), None
    ratio = compared(reference.watch, own, judge_against(limit), most_rounds)[1]
    return replace(
        speed,
        seconds=ratio.seconds,
        reference_seconds=ratio.seconds / math.exp(ratio.mean),
        ratio=math.exp(ratio.mean),
        ratio_range=(math.exp(ratio.low), math.exp(ratio.high)),
    ), None


def measured(
    module: Trial, original: Case, limit: float | None, most_rounds: int = MOST_ROUNDS
) -> tuple[Speed, str | None]:
    """Time a module beside its reference. Also returns why that could not be timed.

    Without a limit to decide on, one short turn is taken of each.

    Raises NotTimed.
    """
    benchmark, inputs = Benchmark.of(module, TURN if limit else _GLANCE), module.run.inputs
    speed = Speed(0, threads=benchmark.threads)
    with suppress(BadInput):
        speed = replace(speed, shapes=tuple(tuple(shape_of(data)) for data in inputs))
    with timed_reference(original, module.toolchain, inputs, benchmark.threads, benchmark.turn) as reference:
        return _in_turns(benchmark.seconds, reference, speed, limit, most_rounds)


def measured_generation(
    benchmark: GenerationBenchmark, original: Case, toolchain: Toolchain, limit: float | None, most_rounds: int
) -> Speed:
    """Time a whole generation beside PyTorch's. Raises NotTimed."""
    threads = benchmark.later.threads
    with timed_reference(original, toolchain, None, threads, benchmark.later.turn) as reference:
        speed = _in_turns(benchmark.seconds, reference, Speed(0, threads=threads), limit, most_rounds)[0]
    return replace(speed, tokens=TokenTimes(benchmark.count, benchmark.first_seconds, benchmark.later_seconds))


def is_slow(speed: Speed, limit: float) -> Outcome:
    """Judge a module's speed: SAME if it is slow, and DIFFERENT if there is no telling."""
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
    """Time a module whose inference has passed, and add that to its record."""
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
        return replace(record, undecided=record.undecided or (outcome is Outcome.DIFFERENT and bool(speed.reference)))
    failure = slowness(speed)
    with trial.run.log("inference").open("a", encoding="utf-8") as log:
        log.write(f"{failure.message}\n")
    return replace(record, status="failed", failures=(failure,), cannot_tell="")

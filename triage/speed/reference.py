"""A case's reference as a stopwatch: onnxruntime or PyTorch, loaded once in a process of its own."""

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
from triage.programs.data import Data
from triage.samples.sample import PYTORCH
from triage.speed.ratios import NotTimed, Stopwatch
from triage.speed.turns import ANSWER
from triage.system import processes
from triage.system.files import scratch_folder
from triage.system.processes import CallFailed
from triage.system.processes.supervise import Sink
from triage.toolchains import Toolchain
from triage.trials.exports import call_on_the_model
from triage.trials.trial import REFERENCE_PYTHON

_SLOWER_IN_PYTORCH = ("eager-attention", "batched-experts")
"""Changes of a fix that the reference, at its best, does without."""


class TimedReference(NamedTuple):
    name: str
    watch: Stopwatch


def _take_turns(case: Case, toolchain: Toolchain, inputs: Sequence[Data], threads: int, pipe: Path, hear: Sink) -> None:
    """Load the reference in a worker, which times itself at each request on the pipe. Raises CallFailed."""
    limits = replace(limits_of(case.options), seconds=None)
    if case.is_onnx:
        args = (case.path, inputs, str(pipe), threads)
        processes.call(REFERENCE_PYTHON, "speed.in_onnxruntime.take_turns", args, limits, hear=hear)
        return
    changes = tuple(name for name in case.options.export.changes if name not in _SLOWER_IN_PYTORCH)
    case, function = case.with_export(changes=changes), "speed.in_pytorch.take_turns"
    call_on_the_model(case, toolchain, function, str(pipe), threads, cwd=pipe.parent, limits=limits, hear=hear)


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
    case: Case, toolchain: Toolchain, inputs: Sequence[Data], threads: int, turn: float
) -> Iterator[TimedReference | None]:
    """None for MLIR. A PyTorch model is called on its example, which is also a module's first sample."""
    if case.is_mlir:
        yield None
        return
    work = partial(_take_turns, case, toolchain, inputs, threads)
    with scratch_folder() as folder, _serving(work, case, folder / "requests", turn) as watch:
        yield TimedReference(PYTORCH if case.is_pytorch else "onnxruntime", watch)


def node_seconds(model: Path, case: Case, inputs: Sequence[Data], threads: int) -> dict[str, float]:
    """Time each node in onnxruntime, by the name of its first result. Empty if that cannot run the model."""
    function, limits = "speed.in_onnxruntime.time_each_node", limits_of(case.options)
    with suppress(CallFailed):
        return dict(processes.call(REFERENCE_PYTHON, function, (model, inputs, threads), limits))
    return {}

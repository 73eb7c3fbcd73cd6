"""A case's reference as a stopwatch: onnxruntime or PyTorch, loaded once in a process of its own."""

import os
import queue
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Case, limits_of
from triage.pipeline.ratios import NotTimed, Stopwatch
from triage.programs import tensors
from triage.programs.data import Data
from triage.samples.sample import PYTORCH
from triage.samples.turns import ANSWER
from triage.system import processes
from triage.system.files import read_json, scratch_folder, write_json
from triage.system.processes import Command
from triage.toolchains import Toolchain
from triage.trials.trial import REFERENCE_MODULES

_SLOWER_IN_PYTORCH = ("eager-attention", "batched-experts")
"""Changes of a fix that the reference, at its best, does without."""


class TimedReference(NamedTuple):
    name: str
    watch: Stopwatch


def _onnx_worker(model: Path, task: str, inputs: Sequence[Data], folder: Path, threads: int) -> Command:
    tensors.store(folder, "input", map(tensors.load, inputs))
    args = (str(model), task, str(folder), str(threads))
    return processes.worker(sys.executable, "samples.onnx.timing", *args, preload=REFERENCE_MODULES)


def _torch_worker(case: Case, toolchain: Toolchain, folder: Path, threads: int) -> Command:
    from triage.trials.exports import export_job, torch_worker

    case = case.with_export(
        changes=tuple(name for name in case.options.export.changes if name not in _SLOWER_IN_PYTORCH)
    )
    write_json(folder / "job.json", export_job(case, toolchain))
    return torch_worker(case, toolchain, folder, "timing", "job.json", str(folder / "requests"), str(threads))


@contextmanager
def _serving(command: Command, case: Case, requests: Path, turn: float) -> Iterator[Stopwatch]:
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
                served.result()
                raise NotTimed(output.decode(errors="replace").strip().rpartition("\n")[2][:200] or "it crashed")
        raise NotTimed("it hit the time limit")

    os.mkfifo(requests)
    # Opened for reading too, so that it does not wait for the other end.
    with requests.open("r+b", buffering=0) as pipe, processes.thread_pool(1) as pool:
        served = pool.submit(processes.run, command, hear, replace(limits_of(case.options), seconds=None))
        served.add_done_callback(lambda _: answers.put(None))
        yield seconds


@contextmanager
def timed_reference(
    case: Case, toolchain: Toolchain, inputs: Sequence[Data], threads: int, turn: float
) -> Iterator[TimedReference | None]:
    """None for MLIR. A PyTorch model is called on its example, which is also a module's first sample."""
    if case.format == "mlir":
        yield None
        return
    with scratch_folder() as folder:
        if case.format == "pytorch":
            name, command = PYTORCH, _torch_worker(case, toolchain, folder, threads)
        else:
            name, command = "onnxruntime", _onnx_worker(case.path, "turns", inputs, folder, threads)
        with _serving(command, case, folder / "requests", turn) as watch:
            yield TimedReference(name, watch)


def node_seconds(model: Path, case: Case, inputs: Sequence[Data], threads: int) -> dict[str, float]:
    """onnxruntime's, by each node's first result. Empty if it cannot run the model."""
    with scratch_folder() as place:
        command = _onnx_worker(model, "nodes", inputs, place, threads)
        processes.run(command, lambda output: None, limits_of(case.options))
        return read_json(place / "nodes.json")

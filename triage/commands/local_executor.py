"""Where tasks run: on this machine's threads, each with its own processes."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

import psutil

from triage.commands.suite_task import Task, perform
from triage.results.result import Result
from triage.system.processes import thread_pool
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts

_BASE_BYTES = 300 << 20
_PYTORCH_BYTES = 4 << 30
# Imported MLIR spells each byte with two, and the importer and the compiler hold several copies.
_BYTES_PER_BYTE = 10


class Executor(Protocol):
    def run(self, tasks: Sequence[Task]) -> Iterator[Result]:
        """Each task's result, stored in the output folder, as it finishes."""


def memory_estimate(task: Task) -> int:
    path = task.case.model.path
    if task.case.is_pytorch or path is None:
        return _PYTORCH_BYTES
    files = [path, *path.parent.glob(f"{path.stem}*.data")] if path.exists() else []
    return _BASE_BYTES + _BYTES_PER_BYTE * sum(file.stat().st_size for file in files)


class LocalExecutor:
    """Starts a task only while the estimates of those that run fit the memory. One alone always starts."""

    def __init__(self, toolchain: Toolchain, jobs: int, memory: int | None = None) -> None:
        self.toolchain, self.jobs = toolchain, jobs
        self.memory = memory or int(psutil.virtual_memory().available * 0.9)
        self.shortcuts = Shortcuts(warm=True)

    def run(self, tasks: Sequence[Task]) -> Iterator[Result]:
        running: dict[Future[Result], int] = {}

        def finished() -> Iterator[Result]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                yield future.result()

        with thread_pool(self.jobs) as pool:
            for task in tasks:
                needs = memory_estimate(task)
                while running and (len(running) >= self.jobs or sum(running.values()) + needs > self.memory):
                    yield from finished()
                running[pool.submit(perform, task, self.toolchain, self.shortcuts)] = needs
            while running:
                yield from finished()

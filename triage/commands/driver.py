"""Takes many models through a command, here or on a cluster, and keeps a row for each."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import psutil

from triage.case import Case
from triage.commands.run import require_a_known_target
from triage.commands.settings import Settings
from triage.commands.suite_task import Task, not_run, perform
from triage.opening.many import ModelList
from triage.pipeline.stages import stages_of
from triage.programs.model import SUFFIXES, Model
from triage.reports.suite.groups import Row
from triage.results.folders import folder_for
from triage.results.result import Result
from triage.system.files import safe_name
from triage.system.processes import thread_pool
from triage.system.progress import activity, log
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


def _require_tools(cases: Sequence[Case], toolchain: Toolchain, last: str) -> None:
    """A tool that cannot be had ends a suite with one message, not with one failure a model."""
    stages = (stage.depends(case) for case in cases for _, stage in stages_of(case, toolchain.spec, last))
    for project in {project for needs in stages for project in needs.projects if toolchain.spec.uses(project)}:
        toolchain.tools(project)
    for case in cases:
        require_a_known_target(case, toolchain)


class Driver:
    def __init__(
        self,
        models: ModelList,
        toolchain: Toolchain,
        settings: Settings,
        scheduler: str | None,
        row_of: Callable[[Result], Row],
    ) -> None:
        self.models, self.toolchain, self.out, self.row_of = models, toolchain, settings.out.absolute(), row_of
        self.tasks = {case.name: Task(case, toolchain.spec, replace(settings, out=self.out)) for case in models.cases}
        self.rows: dict[str, Row] = {}
        self.executor: Executor = LocalExecutor(toolchain, settings.jobs)
        if scheduler:
            from triage.commands.dask_executor import ClusterExecutor

            self.executor = ClusterExecutor(scheduler)
        else:
            _require_tools(models.cases, toolchain, settings.last)

    def perform(self, title: str, tasks: Sequence[Task]) -> None:
        if not tasks:
            return
        with activity(title) as show:
            for done, result in enumerate(self.executor.run(tasks), 1):
                self.rows[result.name] = row = self.row_of(result)
                show(f"{done} of {len(tasks)}")
                log.info(f"[{done}/{len(tasks)}] {row.name}: {row.outcome}")

    def _unreadable(self, path: str, why: str) -> Result:
        file = Path(path).absolute()
        name = safe_name(file.parent.name if file.stem == "model" else file.stem)
        name = safe_name(f"{file.parent.name}-{file.name}") if name in self.rows else name
        case = Case(Model(name, SUFFIXES.get(file.suffix.lower(), "onnx"), file))
        with folder_for(case, self.out) as (folder, _):
            return not_run(case, self.toolchain.spec, folder, "invalid-model", why.replace(path, file.name))

    def perform_all(self, title: str, task_for: Callable[[Task], Task] = lambda task: task) -> None:
        """Take every model through its task.

        Afterwards the rows are in the order of the models, and the files that could not be read come last.
        """
        self.perform(title, list(map(task_for, self.tasks.values())))
        self.rows = {name: self.rows[name] for name in self.tasks}
        for path, why in self.models.unreadable.items():
            result = self._unreadable(path, why)
            self.rows[result.name] = self.row_of(result)

"""The same tasks on a Dask cluster. Workers install their own tools, and send their folders back."""

import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from triage.commands.suite_task import Task, is_unchanged, not_run, perform, reusable
from triage.results.fix import FOLDER as FIX_FOLDER
from triage.results.fix import forget_fix
from triage.results.folders import folder_for, receive
from triage.results.result import Result
from triage.system.errors import ToolMissing, TriageError
from triage.system.files import scratch_folder
from triage.toolchains import Toolchain, ToolchainSpec
from triage.trials.trial import Shortcuts

_SEND_UP_TO = 32 << 20
"""Larger files stay on the worker, unless they are what `fix` hands over."""


@lru_cache(maxsize=4)
def _toolchain(spec: ToolchainSpec, suite: uuid.UUID) -> Toolchain:
    """One for each suite: a worker outlives it, and the tools may be rebuilt before the next."""
    return Toolchain(spec)


def _on_worker(task: Task, earlier: Result | None, suite: uuid.UUID) -> dict[str, bytes] | None:
    """The result's files, or None if the earlier result holds. Only the worker has the tools to tell that."""
    toolchain = _toolchain(task.toolchain, suite)
    with suppress(TriageError):
        if earlier and is_unchanged(earlier, task, toolchain):
            return None
    with scratch_folder() as out:
        folder = perform(replace(task, settings=replace(task.settings, out=out)), toolchain, Shortcuts(warm=True)).dir
        files = (path for path in folder.rglob("*") if path.is_file())
        wanted = (path for path in files if path.parent == folder / FIX_FOLDER or path.stat().st_size <= _SEND_UP_TO)
        return {str(path.relative_to(folder)): path.read_bytes() for path in wanted}


def _stored(task: Task, future: Any) -> Result:
    from distributed import KilledWorker

    with folder_for(task.case, task.settings.out) as (folder, earlier):
        try:
            files = future.result()
        except KilledWorker:
            return not_run(task.case, task.toolchain, folder, "environment", "every worker that ran this model died")
        if files is None and earlier:
            return earlier
        if task.work == "fix":
            forget_fix(folder)
        return receive(folder, earlier, files, trusted=True)


class ClusterExecutor:
    """Dask runs a lost worker's tasks again by itself."""

    def __init__(self, address: str) -> None:
        self.address, self.suite = address, uuid.uuid4()

    def _results(self, client: Any, tasks: Sequence[Task]) -> Iterator[Result]:
        from distributed import as_completed

        waiting = {}
        for task in tasks:
            with folder_for(task.case, task.settings.out) as (_, earlier):
                waiting[client.submit(_on_worker, task, reusable(earlier, task), self.suite, pure=False)] = task
        for future in as_completed(list(waiting), loop=client.loop):
            yield _stored(waiting.pop(future), future)
            future.release()

    def run(self, tasks: Sequence[Task]) -> Iterator[Result]:
        try:
            from distributed import Client
            from distributed.client import ClosedClientError
            from distributed.comm import CommClosedError
        except ImportError:
            raise ToolMissing("--scheduler needs Dask. Install triage with its `cluster` extra.") from None
        try:
            client = Client(self.address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ToolMissing(f"Cannot reach the Dask scheduler at {self.address}: {error}") from None
        try:
            with client:
                yield from self._results(client, tasks)
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ToolMissing(
                f"The Dask scheduler at {self.address} was lost. The same command goes on from here."
            ) from None

"""The same tasks on a Dask cluster. Workers install their own tools, and send their folders back."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from triage.errors import ToolMissing
from triage.files import digest, replacing
from triage.jobs.one_model import folder_for, task_of
from triage.jobs.task import Task, is_done, not_run, perform
from triage.pipeline import Run, Shortcuts
from triage.reports.results import RESULT_FILE, Result, load_result
from triage.toolchains import Toolchain, ToolchainSpec

_SEND_UP_TO = 32 << 20


@cache
def _toolchain(spec: ToolchainSpec) -> Toolchain:
    return Toolchain(spec)


def _on_worker(task: Task) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="triage-") as out:
        local = replace(task, settings=replace(task.settings, out=Path(out)))
        folder = perform(local, _toolchain(task.toolchain), Shortcuts(warm=True)).dir
        files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size <= _SEND_UP_TO)
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def _key(task: Task) -> str:
    return digest(task_of(task.case, None, task.settings), task.toolchain)


def _stored(task: Task, files: dict[str, bytes] | str) -> Result:
    """Put a worker's folder in the output folder. A string says why there is none."""
    with folder_for(task.case, task.settings.out) as (folder, _):
        if isinstance(files, str):
            return not_run(task.case, task.toolchain, Run(folder), "environment", files)
        shutil.rmtree(folder / "repro", ignore_errors=True)
        for name in sorted(files, key=lambda name: name == RESULT_FILE):
            if (folder / name).resolve().is_relative_to(folder.resolve()):
                with replacing(folder / name) as stream:
                    stream.write(files[name])
                (folder / name).chmod(0o755 if name.endswith(".sh") else 0o644)
        result = load_result(folder)
        assert result
        result.task = _key(task)
        result.save()
        return result


class ClusterExecutor:
    """Dask runs a lost worker's tasks again by itself."""

    def __init__(self, address: str) -> None:
        self.address = address

    def run(self, tasks: Sequence[Task]) -> Iterator[Result]:
        try:
            from distributed import Client, KilledWorker, as_completed
        except ImportError:
            raise ToolMissing("--scheduler needs Dask. Install triage with its `cluster` extra.") from None
        try:
            client = Client(self.address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ToolMissing(f"Cannot reach the Dask scheduler at {self.address}: {error}") from None
        with client:
            waiting = {}
            for task in tasks:
                with folder_for(task.case, task.settings.out) as (_, earlier):
                    done = is_done(earlier, task, _key(task))
                if earlier and done:
                    yield earlier
                else:
                    waiting[client.submit(_on_worker, task, pure=False)] = task
            for future in as_completed(list(waiting), loop=client.loop):
                task = waiting.pop(future)
                try:
                    yield _stored(task, future.result())
                except KilledWorker:
                    yield _stored(task, "every worker that ran this model died")
                future.release()

"""Progress on standard error: live on a terminal, and one plain line a step anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count

import click

from triage.progress import Display, log, shown_on

_PLAIN_EVERY = 15.0


class _Plain:
    def __init__(self) -> None:
        self._ids = count()
        self._tasks: dict[int, tuple[str, float]] = {}

    def begin(self, title: str) -> int:
        click.echo(f"{title} ...", err=True)
        self._tasks[task := next(self._ids)] = (title, time.monotonic())
        return task

    def update(self, task: int, detail: str) -> None:
        title, last = self._tasks[task]
        if time.monotonic() - last > _PLAIN_EVERY:
            click.echo(f"{title}: {detail}", err=True)
            self._tasks[task] = (title, time.monotonic())

    def end(self, task: int) -> None:
        del self._tasks[task]


class _Live:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = (
            TextColumn("{task.description}", markup=False),
            TextColumn("{task.fields[detail]}", style="dim", markup=False),
        )
        self.progress = Progress(
            SpinnerColumn(), *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True
        )

    def begin(self, title: str) -> int:
        return self.progress.add_task(title, detail="")

    def update(self, task: int, detail: str) -> None:
        self.progress.update(task, detail=detail)  # type: ignore[arg-type]

    def end(self, task: int) -> None:
        self.progress.remove_task(task)  # type: ignore[arg-type]


class _Remarks(logging.Handler):
    def __init__(self, write: Callable[[str], None], level: int) -> None:
        super().__init__(level)
        self.write = write

    def emit(self, record: logging.LogRecord) -> None:
        self.write("".join(c for c in record.getMessage() if c.isprintable()))


@contextmanager
def progress_shown() -> Iterator[None]:
    with ExitStack() as stack:
        display: Display
        if sys.stderr.isatty():
            display = live = _Live()
            stack.enter_context(live.progress)
            handler = _Remarks(
                lambda text: live.progress.console.print(text, markup=False, highlight=False), logging.WARNING
            )
        else:
            display = _Plain()
            handler = _Remarks(lambda text: click.echo(text, err=True), logging.INFO)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        with shown_on(display):
            yield

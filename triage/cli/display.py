"""Progress on standard error: live on a terminal, and one plain line a step anywhere else."""

import logging
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import click

from triage.cli.output import fact
from triage.system.progress import Display, log, shown_on

_PLAIN_EVERY = 15.0
_WORTH_A_LINE = 0.5


class Teller(ABC):
    def __init__(self, err: bool = False) -> None:
        self.err = err
        self._told: set[object] = set()

    def is_new(self, what: object) -> bool:
        is_new = what not in self._told
        self._told.add(what)
        return is_new

    def tell(self, label: str, *lines: str | None) -> None:
        fact(label, *(line for line in lines if self.is_new((label, line))), err=self.err)

    @abstractmethod
    def update(self, found: Any, /) -> None:
        """Show what is new in something that the command announces."""

    @abstractmethod
    def break_off(self) -> None:
        """Say where to find what there is, after an interrupt."""


class _Plain:
    def __init__(self, story: Teller | None) -> None:
        self.story = story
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

    def found(self, result: Any) -> None:
        if self.story:
            self.story.update(result)


class _Live:
    """The steps so far with their times, below whatever has been found. They are erased at the end."""

    def __init__(self, story: Teller | None) -> None:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        self.story = story
        self.progress = Progress(
            SpinnerColumn(finished_text="-"),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", style="dim", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def begin(self, title: str) -> int:
        return self.progress.add_task(title, total=1, detail="")

    def update(self, task: Any, detail: str) -> None:
        self.progress.update(task, detail=detail)

    def end(self, task: Any) -> None:
        self.progress.update(task, completed=1)
        finished = [each for each in self.progress.tasks if each.finished]
        for each in finished:
            if (each.finished_time or 0) < _WORTH_A_LINE or each in finished[:-8]:
                self.progress.remove_task(each.id)

    def found(self, result: Any) -> None:
        if self.story:
            # With its rows hidden, the display takes one empty line, where the finding can start.
            for task in self.progress.task_ids:
                self.progress.update(task, visible=False)
            self.progress.refresh()
            self.story.update(result)
            for task in self.progress.task_ids:
                self.progress.update(task, visible=True)


class _Remarks(logging.Handler):
    def __init__(self, write: Callable[[str], None], level: int) -> None:
        super().__init__(level)
        self.write = write

    def emit(self, record: logging.LogRecord) -> None:
        self.write("".join(c for c in record.getMessage() if c.isprintable()))


@contextmanager
def progress_shown(story: Teller | None = None) -> Iterator[None]:
    """Show progress during the block. With a story, each finding is printed as soon as it is known."""
    try:
        with ExitStack() as stack:
            display: Display
            if sys.stderr.isatty():
                display = live = _Live(story)
                stack.enter_context(live.progress)
                console = live.progress.console
                handler = _Remarks(lambda text: console.print(text, markup=False, highlight=False), logging.WARNING)
            else:
                display = _Plain(story)
                handler = _Remarks(lambda text: click.echo(text, err=True), logging.INFO)
            log.setLevel(logging.INFO)
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
            with shown_on(display):
                yield
    except KeyboardInterrupt:
        if story:
            story.break_off()
        raise

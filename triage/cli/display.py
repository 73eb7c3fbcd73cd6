"""Progress on standard error: live on a terminal, and one plain line a step anywhere else."""

import logging
import math
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import click

from triage.cli.output import fact
from triage.system.processes.threads import deadline
from triage.system.progress import Display, log, shown_on

SILENCE = 8.0
"""Seconds without a line, after which the step that is going on is named again."""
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


def _time_left(end: float) -> str:
    return "no limit on the time left" if end == math.inf else f"at most {max(end - time.monotonic(), 0):.0f} s left"


@dataclass
class _Step:
    title: str
    start: float
    end: float
    detail: str = ""


class _Plain:
    def __init__(self, story: Teller | None) -> None:
        self.story = story
        self._ids = count()
        self._steps: dict[int, _Step] = {}
        self._whole = _Step("working", time.monotonic(), math.inf)
        self._last_line = time.monotonic()

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        click.echo(line, err=True)

    def begin(self, title: str, end: float) -> int:
        self._say(f"{title} ...")
        ends = (end, deadline(), *(step.end for step in self._steps.values()))
        self._steps[task := next(self._ids)] = _Step(title, time.monotonic(), min(ends))
        return task

    def update(self, task: int, detail: str) -> None:
        self._steps[task].detail = detail

    def end(self, task: int) -> None:
        del self._steps[task]

    def found(self, result: Any) -> None:
        if self.story:
            self.story.update(result)

    def _break_the_silence(self, is_over: threading.Event) -> None:
        while not is_over.wait(self._last_line + SILENCE - time.monotonic()):
            if time.monotonic() - self._last_line >= SILENCE:
                step = [self._whole, *self._steps.values()][-1]
                times = f"{time.monotonic() - step.start:.0f} s so far, {_time_left(step.end)}"
                self._say(f"{step.title}: {step.detail} ({times})" if step.detail else f"{step.title}: {times}")

    @contextmanager
    def never_silent(self) -> Iterator[None]:
        is_over = threading.Event()
        thread = threading.Thread(target=self._break_the_silence, args=(is_over,), daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()


class _Live:
    """The steps so far with their times, below whatever has been found. They are erased at the end."""

    def __init__(self, story: Teller | None) -> None:
        from rich.console import Console
        from rich.progress import Progress, ProgressColumn, SpinnerColumn, Task, TextColumn, TimeElapsedColumn

        class TimeLeftColumn(ProgressColumn):
            def render(self, task: Task) -> str:
                return "" if task.finished or task.fields["end"] == math.inf else _time_left(task.fields["end"])

        self.story = story
        self.progress = Progress(
            SpinnerColumn(finished_text="-"),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            TimeLeftColumn(),
            TextColumn("{task.fields[detail]}", style="dim", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def begin(self, title: str, end: float) -> int:
        return self.progress.add_task(title, total=1, detail="", end=min(end, deadline()))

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
                display = plain = _Plain(story)
                stack.enter_context(plain.never_silent())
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

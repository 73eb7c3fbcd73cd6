"""What is going on right now, for whoever displays it."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

log = logging.getLogger("triage")
"""Lasting remarks go here; `activity` is for what passes."""


class Display(Protocol):
    def begin(self, title: str, end: float) -> int: ...
    def update(self, task: int, detail: str) -> None: ...
    def end(self, task: int) -> None: ...
    def found(self, result: Any) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)
_task: ContextVar[int | None] = ContextVar("task", default=None)


@contextmanager
def shown_on(display: Display | None) -> Iterator[None]:
    """Send the activities of this thread to a display, or with None to nowhere."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def tell_how_far(detail: str) -> None:
    """Set the detail of the innermost activity of this thread."""
    if (display := _display.get()) and (task := _task.get()) is not None:
        display.update(task, detail)


def announce(result: object) -> None:
    """Say that a model's result has more in it than before."""
    if display := _display.get():
        display.found(result)


@contextmanager
def activity(title: str, end: float = math.inf) -> Iterator[Callable[[str], None]]:
    """Announce a long step, which stops by `end` of `time.monotonic`. The value sets the detail beside the title."""
    display = _display.get()
    if display is None:
        yield lambda detail: None
        return
    task = display.begin(title, end)
    token = _task.set(task)
    try:
        yield lambda detail: display.update(task, detail)
    finally:
        _task.reset(token)
        display.end(task)

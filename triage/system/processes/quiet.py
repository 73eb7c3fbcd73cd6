"""Stages run side by side, but a measurement has the machine to itself, as far as this process has a say."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from triage.system.processes.threads import stop_if_due

_changed, _measuring = threading.Condition(), threading.Lock()
_working = 0


def _wait(until: Callable[[], bool]) -> None:
    while not _changed.wait_for(until, 0.05):
        stop_if_due()


@contextmanager
def beside_others() -> Iterator[None]:
    global _working
    with _changed:
        _wait(lambda: not _measuring.locked())
        _working += 1
    try:
        yield
    finally:
        with _changed:
            _working -= 1
            _changed.notify_all()


@contextmanager
def alone() -> Iterator[None]:
    """No stage may be run inside it."""
    while not _measuring.acquire(timeout=0.05):
        stop_if_due()
    try:
        with _changed:
            _wait(lambda: not _working)
        yield
    finally:
        _measuring.release()

"""Threads that run processes: how an interrupt or a deadline reaches them, and how a measurement runs alone."""

import math
import sysconfig
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_local = threading.local()

_changed, _measuring = threading.Condition(), threading.Lock()
_working = 0


def _stops() -> tuple[threading.Event, ...]:
    return getattr(_local, "stops", ())


class OverBudget(Exception):
    """The time for a step has run out."""


def deadline() -> float:
    """Return when the processes of this thread must end, by `time.monotonic`."""
    return float(getattr(_local, "deadline", math.inf))


@contextmanager
def until(moment: float) -> Iterator[None]:
    """A process of this thread or its pools that is still running then is killed, and raises OverBudget."""
    before = deadline()
    _local.deadline = min(moment, before)
    try:
        yield
    finally:
        _local.deadline = before


def stop_if_due() -> None:
    """Raise if the deadline has passed, or if the pool of this thread or one around it has been left."""
    if any(stop.is_set() for stop in _stops()):
        raise KeyboardInterrupt
    if time.monotonic() > deadline():
        raise OverBudget


@contextmanager
def thread_pool(jobs: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose unfinished work, processes included, ends when the block is left."""
    # Python 3.11 fills this table on first use, and another thread may read it half filled.
    sysconfig.get_config_vars()
    stop = threading.Event()
    inherited = {"stops": (*_stops(), stop), "deadline": deadline()}
    pool = ThreadPoolExecutor(jobs, initializer=lambda: vars(_local).update(inherited))
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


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
    """Wait until no stage runs, and keep others waiting during the block. No stage may be run inside it."""
    while not _measuring.acquire(timeout=0.05):
        stop_if_due()
    try:
        with _changed:
            _wait(lambda: not _working)
        yield
    finally:
        _measuring.release()

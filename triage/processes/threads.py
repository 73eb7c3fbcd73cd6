"""Threads that run processes, and how an interrupt reaches them."""

import sysconfig
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_local = threading.local()


def _stops() -> tuple[threading.Event, ...]:
    return getattr(_local, "stops", ())


def should_stop() -> bool:
    """Whether the pool of this thread, or one around it, has been left."""
    return any(stop.is_set() for stop in _stops())


@contextmanager
def thread_pool(jobs: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose unfinished work, processes included, ends when the block is left."""
    # Python 3.11 fills this table on first use, and another thread may read it half filled.
    sysconfig.get_config_vars()
    stop = threading.Event()
    stops = (*_stops(), stop)
    pool = ThreadPoolExecutor(jobs, initializer=lambda: setattr(_local, "stops", stops))
    try:
        yield pool
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)

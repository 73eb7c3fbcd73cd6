"""A reference's side of a timing: it stays loaded, and times itself whenever it is its turn."""

import time
from collections.abc import Callable

ANSWER = "triage: seconds a call: "
WARMS_UP_BELOW = 0.5
"""Seconds. A shorter call is made once before each turn, since the other side has had the caches."""


def serve(call: Callable[[], object], requests: str, threads: int) -> None:
    """Time a call at each request. A line of the pipe `requests` is the least length of a turn, in seconds."""
    clock = time.process_time if threads == 1 else time.perf_counter
    seconds = 0.0
    with open(requests) as lines:
        for line in lines:
            if seconds < WARMS_UP_BELOW:
                call()
            start, count = clock(), 0
            while not count or clock() - start < float(line):
                call()
                count += 1
            seconds = (clock() - start) / count
            print(f"\n{ANSWER}{seconds}", flush=True)


def tokens_to_time(most_tokens: int | None) -> int:
    """Choose the length of a generating model's prompt, which is also how many tokens it makes."""
    return min(32, (most_tokens or 64) // 2)

"""Run one command to its end, or to a limit."""

import io
import os
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Literal

import psutil

from triage.system.processes.command import Command, Exit, Limits
from triage.system.processes.launch import Child, launch
from triage.system.processes.threads import stop_if_due

LOG_HEAD = 4 << 20
LOG_TAIL = 1 << 20
_TICK = 0.1

Sink = Callable[[bytes], object]


def discard(block: bytes) -> None:
    """Drop the output of a command that nobody reads."""


@contextmanager
def _capped(stream: IO[bytes]) -> Iterator[Sink]:
    """Keep the start of the output, where the first error is, and the end, where a crash is."""
    seen = 0
    tail = bytearray()

    def write(block: bytes) -> None:
        nonlocal seen
        room = max(LOG_HEAD - seen, 0)
        stream.write(block[:room])
        tail.extend(block[room:])
        del tail[:-LOG_TAIL]
        seen += len(block)

    try:
        yield write
    finally:
        if (dropped := seen - LOG_HEAD - len(tail)) > 0:
            stream.write(b"\n[triage left out %d bytes here]\n" % dropped)
        stream.write(tail)


def _family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _resident(pid: int) -> int:
    total = 0
    for process in _family(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _watch(child: Child, pipe: int, sink: Sink, limits: Limits) -> Exit:
    start = checked = time.monotonic()
    piping = True
    while True:
        if piping and select.select([pipe], [], [], _TICK)[0]:
            block = os.read(pipe, 1 << 16)
            sink(block)
            piping = bool(block)
        code = child.wait(0 if piping else _TICK)
        now = time.monotonic()
        if code is not None:
            return Exit(code, now - start)
        stop_if_due()
        if now - checked < _TICK:
            continue
        checked = now
        limit: Literal["time", "memory"] | None = None
        if limits.seconds is not None and now - start > limits.seconds:
            limit = "time"
        elif limits.memory is not None and _resident(child.pid) > limits.memory:
            limit = "memory"
        if limit:
            # A descendant may have left the group.
            for process in _family(child.pid):
                with suppress(psutil.Error):
                    process.kill()
            return Exit(-9, now - start, limit)


def run(command: Command, output: Path | Sink, limits: Limits) -> Exit:
    """Run a command with both its streams going to a capped log file, or to a function."""
    if isinstance(output, Path):
        with output.open("wb", buffering=0) as log, _capped(log) as sink:
            return run(command, sink, limits)
    stop_if_due()
    start = time.monotonic()
    reader, writer = os.pipe()
    with open(reader, "rb", buffering=0) as pipe, open(writer, "wb") as ours:
        with launch(command, writer) as child:
            ours.close()
            ended = _watch(child, reader, output, limits)
        os.set_blocking(reader, False)
        # Bounded, since a process outside the group may still be writing.
        for _ in range(32):
            if not (block := pipe.read(1 << 16)):
                break
            output(block)
    # Waiting for a warm interpreter counts as the command's time, though not against its limit.
    return replace(ended, seconds=time.monotonic() - start)


def capture(command: Command, seconds: float | None = None) -> tuple[Exit, str]:
    """Run a command and return what it printed."""
    buffer = io.BytesIO()
    with _capped(buffer) as sink:
        ended = run(command, sink, Limits(seconds))
    return ended, buffer.getvalue().decode(errors="replace")

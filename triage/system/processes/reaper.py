"""Ends our process groups even if triage itself is killed.

Each tool runs in a group of its own, so no signal sent to triage reaches it. A tiny second process
keeps the list of groups, and kills them when its pipe from triage closes. A tool waits at a gate until its
group is on that list, so there is no moment at which it runs unknown.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triage.system.processes.command import SCRIPTS

_lock = threading.Lock()
_reaper: subprocess.Popen[bytes] | None = None


def _tell(line: int | str) -> None:
    global _reaper
    with _lock:
        if _reaper is None or _reaper.poll() is not None:
            _reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", str(SCRIPTS / "reap_groups.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert _reaper.stdin
        with suppress(BrokenPipeError):
            _reaper.stdin.write(f"{line}\n".encode())


@contextmanager
def stamping_at_a_kill(path: Path) -> Iterator[None]:
    """Have a file's time say when the last of triage's tools had ended, if it is killed in the block."""
    _tell(f"+{os.fsencode(path.absolute()).hex()}")
    try:
        yield
    finally:
        _tell(f"~{os.fsencode(path.absolute()).hex()}")


def kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


@contextmanager
def gate() -> Iterator[tuple[int, int]]:
    """A pipe's two ends. A new process waits for a line from the first, and ends if the pipe closes without one."""
    reader, writer = os.pipe()
    try:
        yield reader, writer
    finally:
        os.close(reader)
        os.close(writer)


@contextmanager
def owning(group: int, gate: int) -> Iterator[None]:
    """Let a process through its gate. Its group dies at the end of the block, or with triage."""
    try:
        _tell(group)
        os.write(gate, b"\n")
        yield
    finally:
        kill_group(group)
        _tell(-group)

"""Time and memory of a command, and rows of a table."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TRIAGE = str(Path(sys.executable).with_name("triage"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int
    """Resident bytes of the process and its descendants together."""
    own_peak: int
    capped: bool
    output: str


def empty(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def measure(argv: Sequence[object], folder: Path, cap: float = 3600) -> Measured:
    peak = own = 0
    family = []
    with (folder / "stdout.txt").open("w") as out, (folder / "stderr.txt").open("w") as err:
        start = time.monotonic()
        process = psutil.Popen(
            list(map(str, argv)), cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
        )
        while process.poll() is None and time.monotonic() - start < cap:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                sizes = [each.memory_info().rss for each in family]
                peak, own = max(peak, sum(sizes)), max(own, sizes[0])
            with suppress(psutil.TimeoutExpired):
                process.wait(0.2 if time.monotonic() - start > 1 else 0.005)
        seconds = time.monotonic() - start
    if capped := seconds >= cap:
        os.killpg(process.pid, signal.SIGKILL)
        for each in family:
            with suppress(psutil.Error):
                each.kill()
    return Measured(seconds, peak, own, capped, (folder / "stdout.txt").read_text())


def spread(seconds: Sequence[float], digits: int = 1) -> str:
    """The median, with the least and the most."""
    middle, low, high = (f"{value:.{digits}f}" for value in (statistics.median(seconds), min(seconds), max(seconds)))
    return f"{middle} s ({low} to {high})" if len(seconds) > 1 else f"{middle} s"


def ratio(ours: Sequence[float], plain: Sequence[float], digits: int = 1) -> str:
    """Of two things that took turns: the medians, and the median and range of each turn's ratio."""
    each = [one / other for one, other in zip(ours, plain, strict=True)]
    middle, low, high = (f"{value:.{digits}f}" for value in (statistics.median(each), min(each), max(each)))
    return f"{middle} ({low} to {high}); {statistics.median(ours):.1f} s and {statistics.median(plain):.1f} s"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def head(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))

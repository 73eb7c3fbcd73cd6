"""How soon the op, the repro and the end come on real models, beside the plain failing commands."""

import shutil
import statistics
import subprocess
import time
from argparse import Namespace
from pathlib import Path

from benchmarks.measure import TRIAGE, empty, head, row, spread
from benchmarks.real_models import model, plain_seconds

# What starts the line, and the target in plain failing runs and seconds.
_MOMENTS = {
    "op": ("  error ", 1.5, 2),
    "first repro": ("  so far ", 2, 10),
    "confirmed repro": ("  repro ", 2, 10),
    "end": ("  advice ", 3, 30),
}


def _moments(path: Path, folder: Path, jobs: int) -> dict[str, float]:
    start, seen = time.monotonic(), {}
    argv = [TRIAGE, "run", path, f"--jobs={jobs}"]
    with subprocess.Popen(
        argv, cwd=empty(folder), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        for line in process.stdout:
            for name in (name for name, (mark, _, _) in _MOMENTS.items() if line.startswith(mark)):
                seen.setdefault(name, time.monotonic() - start)
    return seen


def run(args: Namespace) -> None:
    folder = args.work / "scratch"
    head("model", "T", *(f"{name} ({times} T + {more} s)" for name, (_, times, more) in _MOMENTS.items()))
    for name in ("MiniLM", "piper", "silero-vad"):
        path, plain, ours = model(name, args.work), [], []
        for _ in range(args.runs):
            plain.append(plain_seconds(path, folder))
            ours.append(_moments(path, folder, args.jobs))
        cost, cells = statistics.median(plain), []
        for moment, (_, times, more) in _MOMENTS.items():
            found, target = [each[moment] for each in ours], times * cost + more
            missed = "**missed:** " if statistics.median(found) > target else ""
            cells.append(f"{missed}{spread(found)} of {target:.1f}")
        row(name, spread(plain), *cells)
    shutil.rmtree(folder)

"""How soon the op, the repro and the end come on real models, beside the plain failing commands."""

import shutil
import statistics
import subprocess
import sys
import time
import zipfile
from argparse import Namespace
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.measure import TRIAGE, empty, head, measure, row
from triage.toolchains import Toolchain

_RUNS = 3
_PLAIN = """"$0/iree-import-onnx" "$1" -o plain.mlir &&
"$0/iree-compile" plain.mlir --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic -o plain.vmfb"""
# What starts the line, and the target in plain failing runs and seconds.
_MOMENTS = {
    "op": ("  error ", 1.5, 2),
    "first repro": ("  so far ", 2, 10),
    "confirmed repro": ("  repro ", 2, 10),
    "end": ("  advice ", 3, 30),
}


def _silero(work: Path) -> Path:
    name = "silero_vad/data/silero_vad.onnx"
    if not (work / name).exists():
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", work, "silero-vad==6.3.*"]
        subprocess.run(download, check=True, capture_output=True)
        with zipfile.ZipFile(next(work.glob("silero_vad-*.whl"))) as wheel:
            wheel.extract(name, work)
    return work / name


def _models(work: Path) -> dict[str, Path]:
    hub = {
        "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
        "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    }
    copies = {
        name: Path(shutil.copyfile(hf_hub_download(*place), work / f"{name}.onnx")) for name, place in hub.items()
    }
    return copies | {"silero-vad": _silero(work)}


def _moments(model: Path, folder: Path, jobs: int) -> dict[str, float]:
    start, seen = time.monotonic(), {}
    argv = [TRIAGE, "run", model, f"--jobs={jobs}"]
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
    for name, model in _models(args.work).items():
        plain, ours = [], []
        for _ in range(_RUNS):
            plain.append(measure(["sh", "-c", _PLAIN, Toolchain().iree.public_dirs[0], model], empty(folder)).seconds)
            ours.append(_moments(model, folder, args.jobs))
        cost, cells = statistics.median(plain), []
        for moment, (_, times, more) in _MOMENTS.items():
            found, target = statistics.median(each[moment] for each in ours), times * cost + more
            cells.append(f"{'**missed:** ' if found > target else ''}{found:.1f} of {target:.1f} s")
        row(name, f"{cost:.1f} s", *cells)
    shutil.rmtree(folder)

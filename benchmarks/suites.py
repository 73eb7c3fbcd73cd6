"""A suite beside the plain commands, and its cost per model as it grows."""

import shutil
import subprocess
import sys
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import TRIAGE, empty, head, measure, ratio, row, spread
from triage.system.files import human_size
from triage.toolchains import Toolchain

_NODE_TESTS = "onnx/backend/test/data/node"
_PLAIN = """cd "$1" && "$BIN/iree-import-onnx" model.onnx -o plain.mlir &&
"$BIN/iree-compile" plain.mlir --iree-hal-target-backends=llvm-cpu --iree-llvmcpu-target-cpu=generic -o plain.vmfb &&
"$BIN/iree-run-module" --module=plain.vmfb --device=local-sync --flagfile=plain.flags
true
"""


def node_tests(work: Path) -> list[Path]:
    """The 1,288 of onnx 1.17.0."""
    if not (work / _NODE_TESTS).exists():
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", work, "onnx==1.17.0"]
        subprocess.run(download, check=True, capture_output=True)
        with zipfile.ZipFile(next(work.glob("onnx-1.17.0*.whl"))) as wheel:
            wheel.extractall(work, [name for name in wheel.namelist() if name.startswith(_NODE_TESTS)])
    return sorted((work / _NODE_TESTS).iterdir())


def _prepare_plain(test: Path) -> None:
    """The data as .npy files, which is not timed. Data that has no such form is left out."""
    flags = []
    for file in sorted((test / "test_data_set_0").glob("*.pb")):
        try:
            np.save(test / file.stem, onnx.numpy_helper.to_array(onnx.load_tensor(file)), allow_pickle=False)
        except Exception:
            continue
        flags.append(f"--{'input' if 'input' in file.stem else 'expected_output'}=@{file.stem}.npy\n")
    (test / "plain.flags").write_text("".join(flags))


def _triage(args: Namespace, chosen: list[Path], *options: str):
    (empty(folder := args.work / "scratch") / "list.txt").write_text("".join(f"{test}\n" for test in chosen))
    return measure([TRIAGE, "run", "--testsfile=list.txt", "--no-reduce", "-j", args.jobs, *options], folder)


def run(args: Namespace) -> None:
    sample, folder = node_tests(args.work)[::16], args.work / "scratch"
    for test in sample:
        _prepare_plain(test)
    each = f"BIN={Toolchain().iree.public_dirs[0]} xargs -P {args.jobs} -n 1 sh plain.sh < list.txt"
    ours, plain = [], []
    for _ in range(args.runs):
        ours.append(_triage(args, sample).seconds)
        (folder / "plain.sh").write_text(_PLAIN)
        plain.append(measure(["sh", "-c", each], folder).seconds)
    head("measure", "target", "found")
    row(f"{len(sample)} node tests, triage / plain", "at most 1.1", ratio(ours, plain, digits=2))
    shutil.rmtree(folder)


def growth(args: Namespace) -> None:
    """The compiler's cost per model cannot grow with the suite, and would hide triage's own."""
    tests = node_tests(args.work)
    head("measure", "target", "found")
    for chosen in (tests[:1000:10], tests[:1000]):
        costs = [_triage(args, chosen, "--runupto=onnx-import") for _ in range(args.runs)]
        per_model = spread([cost.seconds / len(chosen) for cost in costs], digits=3)
        figures = f"{per_model} a model; own process {human_size(max(cost.own_peak for cost in costs))}"
        row(f"{len(chosen)} models, imported only", "flat", figures)
    shutil.rmtree(args.work / "scratch")

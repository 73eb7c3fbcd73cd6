"""How many real models `triage fix` gets running, how soon, and whether a judge of its own finds them right."""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.measure import TRIAGE, empty, head, measure, row
from benchmarks.real_models import MODELS, model
from triage.toolchains import Toolchain

_MOST_SECONDS = 600
_OFF_BY = 1e-3
_QUANTIZED_OFF_BY = 0.15
"""Shares of an output's norm. In a quantized model, a rounding that falls the other way moves all that follows."""


@dataclass(frozen=True)
class Fixed:
    fix: dict
    first_module: float | None
    seconds: float


def _fixed(path: Path, folder: Path, jobs: int) -> Fixed:
    command = [TRIAGE, "fix", path, "--no-reduce", "--json", f"--max-time={_MOST_SECONDS}", f"-j{jobs}"]
    start, first_module = time.monotonic(), None
    with (folder / "fix.txt").open("w") as out, (folder / "log.txt").open("w", buffering=1) as log:
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=subprocess.PIPE, text=True)
        for line in process.stderr or ():
            log.write(f"{time.monotonic() - start:.0f} {line}")
            if first_module is None and any(folder.glob("triage-out/*/fix/run.sh")):
                first_module = time.monotonic() - start
        process.wait()
    return Fixed(json.loads((folder / "fix.txt").read_text() or "{}"), first_module, time.monotonic() - start)


def _new_inputs(session: onnxruntime.InferenceSession, folder: Path, fix: dict) -> Iterator[list[np.ndarray]]:
    """Draw other values than triage's: at the sizes of its example, and then at others that the fix claims."""
    random, declared = np.random.default_rng(2027), session.get_inputs()
    examples = [np.load(folder / f"input.{index}.npy") for index in range(len(declared))]
    highs = [high for _, high in fix["valid_sizes"].values()]
    is_open = highs and all(high is None or high >= 3 * max(examples[0].shape) for high in highs)
    for batch, factor in ((1, 1), (1, 3), (5, 1)) if is_open else ((1, 1),):
        arrays = []
        for value, example in zip(declared, examples, strict=True):
            pairs = zip(value.shape, example.shape, strict=False)
            shape = [n if isinstance(dim, int) and dim > 0 else n * (batch if n == 1 else factor) for dim, n in pairs]
            if example.size < 8:  # a length or a setting. A zero may turn noise off, and stays.
                scales = random.uniform(0.8, 1.25, shape) if example.dtype.kind == "f" else 1
                arrays.append(np.asarray(np.resize(example, shape) * scales, example.dtype))
            elif example.dtype.kind == "f":
                arrays.append(random.uniform(example.min(), example.max(), shape).astype(example.dtype))
            else:
                arrays.append(random.choice(example.ravel(), shape))
        yield arrays


def _is_right(actual: np.ndarray, expected: np.ndarray, off_by: float) -> bool:
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool(np.mean(actual.astype(expected.dtype) != expected) <= off_by * 10)
    return bool(np.linalg.norm(actual - expected) <= off_by * np.linalg.norm(expected) + 1e-5 * expected.size**0.5)


def _verdict(path: Path, folder: Path, fix: dict, tools: Path) -> str:
    """Compare the module with onnxruntime on the original. Uses nothing of triage's samples or comparison."""
    ops = {node.op_type for node in onnx.load(path).graph.node}
    off_by = _QUANTIZED_OFF_BY if any("Quantize" in op for op in ops) else _OFF_BY
    # Its fused kernels for quantized models differ from its own plain ops, by 16% on one input of MiniLM.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, compared = onnxruntime.InferenceSession(path, options), 0
    for arrays in _new_inputs(session, folder, fix):
        try:
            expected = session.run(None, {v.name: array for v, array in zip(session.get_inputs(), arrays, strict=True)})
        except Exception:
            continue
        for index, array in enumerate(arrays):
            np.save(folder / f"new.{index}.npy", array)
        flags = [f"--input=@new.{index}.npy" for index in range(len(arrays))]
        flags += [f"--output=@result.{index}.npy" for index in range(len(expected))]
        ran = subprocess.run(
            [tools / "iree-run-module", "--module=model.vmfb", *flags], cwd=folder, capture_output=True
        )
        if ran.returncode:
            return f"**wrong:** fails for {[each.shape for each in arrays]}"

        results = (np.load(folder / f"result.{index}.npy") for index in range(len(expected)))
        if not all(_is_right(ours, theirs, off_by) for ours, theirs in zip(results, expected, strict=True)):
            return f"**wrong** for {[each.shape for each in arrays]}"
        compared += 1
    return f"right at {compared} sizes" if compared else "**not judged**"


def _row(name: str, args: Namespace, tools: Path) -> tuple[float, float] | None:
    """Print one model's row. Returns the time of its first module and of the whole command, as shares of a target."""
    folder, path = empty(args.work / "scratch" / re.sub(r"\W+", "-", name)), model(name, args.work)
    found, aside = _fixed(path, folder, args.jobs), "yes" if MODELS[name].get("is_set_aside") else ""
    if not found.fix.get("runs"):
        failure = found.fix.get("remaining") or {"kind": "not compared", "op": None}
        row(
            name,
            aside,
            f"**fails:** {failure['kind']} at {failure['op'] or 'no op'}",
            "",
            "",
            "",
            f"{found.seconds:.0f} s",
        )
        return None
    (built,) = folder.glob("triage-out/*/fix")
    verdict = _verdict(path, built, found.fix, tools)
    build = measure(["env", f"PATH={tools}{os.pathsep}{os.environ['PATH']}", "sh", "build.sh"], built).seconds
    changes = "; ".join(step["change"].partition(",")[0] for step in found.fix["steps"] if step["is_needed"])
    first = found.first_module or found.seconds
    row(name, aside, changes or "none", verdict, *(f"{seconds:.0f} s" for seconds in (build, first, found.seconds)))
    shutil.rmtree(folder / "triage-out")
    return first / (2 * build + 15), found.seconds / (5 * build + 30)


def run(args: Namespace) -> None:
    onnxruntime.set_default_logger_severity(4)
    head("model", "set aside", "changes", "on new inputs", "its build, B", "first module", "whole command")
    tools = Toolchain().iree.public_dirs[0]
    rows = [_row(name, args, tools) for name in MODELS if re.search(args.only, name)]
    if shares := list(filter(None, rows)):
        print(f"\n{len(shares)} of {len(rows)} run.")
        print(f"The median first module takes {statistics.median(each[0] for each in shares):.2f} times 2 B + 15 s.")
        print(f"{sum(each[1] <= 1 for each in shares)} of {len(shares)} commands end within 5 B + 30 s.")

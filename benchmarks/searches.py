"""What the search of inputs finds in the node tests that pass on their own data, each checked with the plain tools."""

import json
import subprocess
import tempfile
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from benchmarks.measure import TRIAGE, empty, head, measure, ratio, row
from benchmarks.suites import node_tests
from triage.programs import tensors
from triage.results.result import load_result
from triage.toolchains import Toolchain

_PLAIN = 'model=$1; shift; "$0/iree-import-onnx" "$model" -o m.mlir && "$0/iree-compile" m.mlir -o m.vmfb "$@"'
_RELU = '<ir_version: 9, opset_import: ["": 20]> g (float[N,8] x) => (float[N,8] y) { y = Relu(x) }'


def results_of(models: list[Path], folder: Path, jobs: int, *options: str) -> list:
    folder.mkdir(exist_ok=True)
    (folder / "list.txt").write_text("".join(f"{model}\n" for model in models))
    command = [TRIAGE, "run", "--testsfile=list.txt", "--no-reduce", "--diagnosis-time=0", "--json", "-j", jobs]
    command.append("--keep-artifacts")  # so that each test is compiled once
    found = json.loads(measure([*command, *options], folder, cap=7200).output)["results"]
    return [load_result(folder / each["dir"]) for each in found]


def passing_node_tests(args: Namespace) -> list[Path]:
    """The models that pass on their own data. triage reuses the results that are still valid."""
    own = results_of(node_tests(args.work), args.work / "own-data", args.jobs, "--samples=off")
    return [result.case.path for result in own if not result.failure]


def _differs(actual: np.ndarray, expected: np.ndarray) -> bool:
    if actual.shape != expected.shape:
        return True
    if expected.dtype.kind != "f":
        return not np.array_equal(actual.view(expected.dtype), expected)
    return not np.allclose(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def is_confirmed(result, runs_a_module=()) -> bool:
    """Whether the plain commands fail or differ from onnxruntime, and onnx.reference is not on their side."""
    model, tools = onnx.load(result.case.path), Toolchain().iree.public_dirs[0]
    feeds = {value.name: tensors.load(data) for value, data in zip(model.graph.input, result.run.inputs, strict=False)}
    references = []
    for make in (lambda: onnxruntime.InferenceSession(model.SerializeToString()), lambda: ReferenceEvaluator(model)):
        try:
            references.append(make().run(None, feeds))
        except Exception:
            continue
    with tempfile.TemporaryDirectory() as folder:
        build = ["sh", "-c", _PLAIN, tools, result.case.path, *result.run.compile_flags]
        has_built = subprocess.run(build, cwd=folder, capture_output=True).returncode == 0
        if result.failure.stage != "inference" or not has_built:
            return result.failure.stage != "inference" and not has_built
        outputs = [Path(folder, f"{index}.npy") for index in range(len(model.graph.output))]
        flags = [
            *(f"--input={data.argument()}" for data in result.run.inputs),
            *(f"--output=@{file}" for file in outputs),
        ]
        command = [*(runs_a_module or [tools / "iree-run-module"]), "--module=m.vmfb", *flags]
        if subprocess.run(command, cwd=folder, capture_output=True).returncode:
            return bool(references)
        actual = list(map(np.load, outputs))
    return bool(references) and all(any(map(_differs, actual, map(np.asarray, each))) for each in references)


def _table(title: str, results: list) -> None:
    failing = [result for result in results if result.failure]
    compared = sum(bool(result.run.agreement) or bool(result.failure) for result in results)
    head(f"{title}: {len(failing)} of {compared} compared fail", "tests", "confirmed")
    ops = {result.name: onnx.load(result.case.path).graph.node[-1].op_type for result in failing}
    confirmed = Counter(ops[result.name] for result in failing if is_confirmed(result))
    for op, count in Counter(ops.values()).most_common():
        row(op, count, confirmed[op])


def run(args: Namespace) -> None:
    passing = passing_node_tests(args)
    print(f"{len(passing)} pass on their own data.")
    _table("near their own data", results_of([path.parent for path in passing], args.work / "own-data", args.jobs))
    _table("without their data", results_of(passing, args.work / "own-data", args.jobs))

    (args.work / "relu.onnxtxt").write_text(_RELU)
    seconds: dict[str, list[float]] = {"on": [], "off": []}
    for _ in range(args.runs):
        for word, times in seconds.items():
            command = [TRIAGE, "run", args.work / "relu.onnxtxt", f"--samples={word}"]
            times.append(measure(command, empty(args.work / "scratch")).seconds)
    head("measure", "found")
    row("a passing run of one op, with the search / without", ratio(*seconds.values(), digits=2))

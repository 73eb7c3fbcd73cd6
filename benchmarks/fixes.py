"""How many of the failing node tests run after `triage fix`, each checked here against the test's own outputs."""

import json
import os
import subprocess
from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import TRIAGE, head, measure, row
from benchmarks.outcomes import run_node_tests
from triage.results.result import load_result
from triage.toolchains import Toolchain

_RANDOM_OPS = {"Bernoulli", "RandomUniformLike", "Dropout"}
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4


def _agrees(actual: Path, expected: np.ndarray) -> bool:
    found = np.load(actual) if actual.suffix == ".npy" else np.fromfile(actual, expected.dtype).reshape(expected.shape)
    if found.dtype.kind in "iu" and found.itemsize == expected.itemsize:
        found = found.view(expected.dtype)  # IREE's integers have no sign
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind in "iub":
        return np.array_equal(found, expected)
    return np.allclose(found.astype(float), expected.astype(float), _RELATIVE, _ABSOLUTE, equal_nan=True)


def _gives_the_tests_outputs(test: Path, folder: Path) -> bool:
    """Uses nothing of triage's comparison."""
    path = os.pathsep.join([*map(str, Toolchain().iree.public_dirs), os.environ["PATH"]])
    subprocess.run([folder / "run.sh"], env=os.environ | {"PATH": path}, check=True, capture_output=True)
    for index, output in enumerate(onnx.load(test / "model.onnx").graph.output):
        tensor = onnx.load_tensor(test / "test_data_set_0" / f"output_{index}.pb")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)
        (actual,) = folder.glob(f"actual.{index}.*")
        # Some of the tests store bfloat16 as uint16.
        if not _agrees(actual, onnx.numpy_helper.to_array(tensor).view(dtype)):
            return False
    return True


def _obstacle(model: onnx.ModelProto, fix: dict) -> str:
    values = [value.type for value in (*model.graph.input, *model.graph.output)]
    elements = {onnx.TensorProto.DataType.Name(value.tensor_type.elem_type) for value in values}
    if "STRING" in elements:
        return "strings"
    if not all(value.HasField("tensor_type") for value in values):
        return "sequences or optionals as inputs or outputs"
    if any(name.endswith("INT4") for name in elements):
        return "4-bit integers as inputs or outputs"
    if any(node.domain for node in model.graph.node):
        return "ops for training or classical machine learning"
    if any("gives other outputs" in note for note in fix["notes"]):
        return "a rewrite exists, but the references do not give the test's outputs for it"
    return f"no remedy: {(fix['remaining'] or {}).get('op') or 'no op is named'}"


def _test_of(answer: dict, scratch: Path) -> Path:
    return load_result(scratch / answer["dir"]).case.path.parent


def _outcome(fix: dict, scratch: Path) -> str:
    test = _test_of(fix, scratch)
    model = onnx.load(test / "model.onnx")
    if not fix["runs"]:
        return f"fails; {_obstacle(model, fix)}"
    if not _gives_the_tests_outputs(test, scratch / fix["dir"] / "fix"):
        is_random = _RANDOM_OPS & {node.op_type for node in model.graph.node} and fix["limits"]
        return (
            "runs; its outputs are random, and it says so" if is_random else f"**runs with wrong numbers: {test.name}**"
        )
    is_narrowed = any("only for" in limit for limit in fix["limits"])
    return f"runs with the right numbers, for {'the stated values or shapes only' if is_narrowed else 'any input'}"


def run(args: Namespace) -> None:
    folder, suite = run_node_tests(args)
    # A result's name may be shorter than its test's, so each is asked for its path.
    tests = [_test_of(result, folder) for result in suite["results"] if result["failure"]]
    (folder / "failing.txt").write_text("".join(f"{test}\n" for test in tests))
    command = [TRIAGE, "fix", "--testsfile=failing.txt", "--no-reduce", "--json", "-j", args.jobs]
    measured = measure(command, folder, cap=7200)
    failing = json.loads(measured.output)["fixes"]
    assert len(failing) == len(tests)
    head(f"of {len(failing)} failing tests, in {measured.seconds / 60:.0f} minutes", "count")
    for outcome, count in Counter(_outcome(fix, folder) for fix in failing).most_common():
        row(outcome, count)

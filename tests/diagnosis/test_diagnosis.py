"""What the experiments find."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import builders
from tests.support.builders import write_test_folder
from tests.support.known_cases import CASES, OLD_IREE, iree
from tests.support.running import run
from triage import api
from triage.system.processes import Exit
from triage.toolchains import Toolchain

DIAGNOSE = api.Settings(reduce=False)
CURRENT = api.Given(iree("3.14.0"))


def diagnosed(name):
    return run(CASES[name].mlir, CASES[name].given(), DIAGNOSE)


@pytest.mark.parametrize(
    ("name", "op", "owner", "failing_pass"),
    [
        ("legalize-misleading-constant", "onnx.Pad", "torch-mlir", "FinalizingBackendTypeConversion"),
        ("crash-onnx-unique", "onnx.Unique", "torch-mlir", "ConvertTorchOnnxToTorch"),
        pytest.param(
            "crash-onnx-matmul-zero-k", "onnx.MatMul", "iree", "AnnotateDispatchesPass", marks=pytest.mark.whole
        ),
    ],
)
def test_the_culprit_the_owner_and_one_pass(name, op, owner, failing_pass):
    result = diagnosed(name)
    found, failure = result.diagnosis, result.failure
    assert (failure.op, failure.owner, failure.owner_verified) == (op, owner, True)
    assert found.failing_pass == failing_pass
    tool = Toolchain(CURRENT.toolchain).iree.require(found.one_pass[0])
    ended = subprocess.run([tool, found.one_pass[1], found.ir_before], capture_output=True)
    Path("one-pass.log").write_bytes(ended.stderr)
    seen = api.classify("one-pass.log")[0]
    assert (seen.kind, bool(Exit(ended.returncode, 0).signal)) == (failure.kind, failure.kind == "crash")
    assert failure.kind == "crash" or seen.message == failure.message


@pytest.mark.whole
def test_the_pass_that_never_ends():
    assert diagnosed("hang-recursive-call").diagnosis.failing_pass == "FoldGlobalsPass"


def test_the_one_dispatch():
    assert "memref.alloca" in diagnosed("limit-stack-allocation").diagnosis.dispatch.read_text()


@pytest.mark.whole
def test_all_blockers_in_one_run():
    builders.write_onnx("m.onnx", """g (float[1,2,9,9] x, float[1,2,3] theta) => (float[N] u, float[1,4,4,2] grid)
        <int64[4] sizes = {1,2,4,4}> {
        r = Resize<mode = "linear", antialias = 1>(x, , , sizes)
        s = Sigmoid(r)
        u = Unique(s)
        grid = AffineGrid(theta, sizes) }""")  # fmt: skip
    blockers = run("m.onnx", CURRENT, DIAGNOSE).failure.blockers
    assert sorted(blockers) == ["onnx.AffineGrid", "onnx.Resize", "onnx.Unique"]


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[2,3] x, float[4,5] z) => (float[2,5] y) { y = MatMul(x, z) }",
        "g (float[2] x) => (float[2] y) { y = Nonsense(x) }",
    ],
)
def test_an_invalid_model_is_no_compiler_bug(graph):
    failure = run(builders.write_onnx("m.onnx", graph), CURRENT, DIAGNOSE).failure
    assert (failure.kind, failure.owner) == ("invalid-model", "user")


def test_inputs_that_the_reference_refuses_too_are_the_users():
    assert diagnosed("runtime-gather-out-of-range").failure.owner == "user"


def test_wrong_expected_outputs_are_not_blamed_on_the_compiler():
    x = np.ones((2, 3), "f")
    failure = run(write_test_folder("t", builders.RELU, [x], [x * 2]), settings=api.Settings()).failure
    assert (failure.kind, failure.owner, failure.details["agrees_with"]) == ("numerics", "user", "onnxruntime")


@pytest.mark.whole
def test_only_workarounds_that_ran_are_offered():
    builders.write_onnx("det.onnx", "g (float[5,5] x) => (float y) { y = Det(x) }", 17)
    newer = run("det.onnx", api.Given(iree(OLD_IREE)), DIAGNOSE).diagnosis.workarounds
    assert ["latest release" in way.text for way in newer] == [True]

    builders.write_onnx("mul.onnx", builders.BROADCAST)
    given = api.Given(CURRENT.toolchain, api.Options(input_shapes=((3, 4), (1, 4))))
    (way,) = run("mul.onnx", given, DIAGNOSE).diagnosis.workarounds
    assert (way.text, way.on_whole_model, way.compared) == ("Mul with an explicit broadcast", True, True)

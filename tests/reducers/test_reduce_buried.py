"""Real failures, buried in hundreds of ops, come back no larger than they were."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import builders
from tests.support.known_cases import CASES, iree
from triage import api
from triage.failures import classify_text
from triage.toolchains import Toolchain

COMPILE_FAILURES = [
    name
    for name, case in CASES.items()
    if case.label["stage"] == "iree-compile" and case.label["kind"] not in ("parse-error", "bad-flag")
]
# It reads stray memory. Buried, it sometimes strikes at a site that no small program reaches, and that site is kept.
COMPILE_FAILURES.remove("crash-scf-forall")
# Each of these takes up to a minute, and reduces as other crashes, limits and hangs do.
for slow in ("crash-old-llvm-fatal-error", "hang-recursive-call", "limit-stack-allocation"):
    COMPILE_FAILURES.remove(slow)
QUICK = ("input-illegal-ops-chlo", "legalize-aten-digamma", "legalize-old-onnx-det", "type-tosa-i48")
CURRENT = api.Given(iree("3.14.0"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.whole) for name in COMPILE_FAILURES]
)
def test_a_buried_mlir_case(name):
    case = CASES[name]
    Path("buried.mlir").write_text(buried := builders.buried_mlir(case.mlir.read_text()))
    result = api.reduce("buried.mlir", given=case.given())
    assert result.failure.kind == case.label["kind"]
    assert result.repro.original_ops >= 300
    assert result.repro.ops <= case.mlir.read_text().count(" = ")
    # With a second result this one crashes at another site, which the reduction must keep, result and all.
    assert result.repro.bytes <= case.mlir.stat().st_size + 30 * (name == "crash-old-unranked-arg")
    assert Path("buried.mlir").read_text() == buried
    compiler = Toolchain(case.given().toolchain).iree.require("iree-compile")
    plain = [compiler, result.repro.path, "--iree-hal-target-backends=llvm-cpu", "-o", "/dev/null"]
    seen = classify_text(subprocess.run(plain, capture_output=True, text=True).stderr)
    assert any(map(result.failure.is_repeated_by, seen))


@pytest.mark.parametrize(
    ("graph", "op", "neighbour"),
    [
        pytest.param(builders.UNIQUE, "Unique", None, marks=pytest.mark.whole),
        (builders.ANTIALIAS, "Resize", "antialias"),
        pytest.param(builders.WRAP_PAD, "Pad", "mode", marks=pytest.mark.whole),
    ],
    ids=["crash", "attribute", "misleading"],
)
def test_a_buried_onnx_op(graph, op, neighbour):
    result = api.reduce(builders.write_onnx("buried.onnx", builders.buried_onnx(graph)), given=CURRENT)
    model = onnx.load(result.repro.path)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node if node.op_type != "Constant"] == [op]
    assert result.failure.op == f"onnx.{op}"
    assert {path.suffix for path in result.repro.forms} == {".onnxtxt", ".mlir"}
    assert result.repro.neighbours[:1] == ((f"without `{neighbour}` on onnx.{op}",) if neighbour else ())


@pytest.mark.whole
def test_a_buried_miscompile_comes_back_as_one_op_with_its_data():
    builders.write_onnx("buried.onnx", builders.buried_onnx(builders.BROADCAST))
    given = api.Given(CURRENT.toolchain, api.Options(input_shapes=((3, 4), (1, 4))))
    result = api.reduce("buried.onnx", given=given)
    assert (result.failure.kind, result.failure.op, result.repro.ops) == ("numerics", "onnx.Mul", 1)
    folder = result.repro.path.parent
    x, z, expected = (np.load(folder / name) for name in ("input.0.npy", "input.1.npy", "expected.0.npy"))
    assert x.shape != z.shape
    np.testing.assert_allclose(x * z, expected)
    assert "--expected_output=@expected.0.npy" in (folder / "repro.sh").read_text()


@pytest.mark.whole
def test_ten_times_the_nodes_cost_at_most_twice_the_tests():
    small, large = (
        api.reduce(builders.write_onnx(f"{n}.onnx", builders.buried_onnx(builders.ANTIALIAS, n)), given=CURRENT)
        for n in (100, 1000)
    )
    assert large.repro.ops == 1
    assert large.repro.tests <= 2 * small.repro.tests

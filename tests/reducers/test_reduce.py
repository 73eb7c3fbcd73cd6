"""`triage reduce` on the real tools: tests of the user's own, guards, limits and resuming."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import builders
from tests.support.known_cases import CASES, iree
from tests.support.subgraphs import INSIDE
from triage import api
from triage.toolchains import Toolchain

SPEC = iree("3.14.0")
CPU = "--iree-hal-target-backends=llvm-cpu"
DIGAMMA = builders.buried_mlir(CASES["legalize-aten-digamma"].mlir.read_text(), 30)


@pytest.fixture
def failing():
    Path("failing.mlir").write_text(DIGAMMA)
    return "failing.mlir"


def ops_of(result):
    return [node.op_type for node in onnx.load(result.repro.path).graph.node if node.op_type != "Constant"]


def test_the_users_command_is_reduced_with_its_flags(triage, failing):
    flags = (CPU, "--iree-opt-const-eval=false", "--mlir-disable-threading")
    ended = triage("reduce", failing, "--json", "--", "iree-compile", *flags, failing, "-o", "mine.vmfb")
    repro = ended.json["repro"]
    assert (ended.status, ended.json["format"], repro["ops"]) == (0, 1, 1)
    assert repro["bytes"] == Path(repro["path"]).stat().st_size
    assert Path(repro["path"]).with_name("repro.sh").read_text().endswith(f"repro.mlir {CPU} -o repro.vmfb\n")
    assert not Path("mine.vmfb").exists()


@pytest.mark.parametrize(
    "command",
    [
        ["iree-opt", "--torch-reduce-op-variants", "failing.mlir"],
        ["torch-mlir-opt", "--torch-reduce-op-variants", "failing.mlir"],
        ["sh", "-c", f"iree-opt failing.mlir | iree-compile - {CPU} -o /dev/null"],
    ],
    ids=lambda command: command[0],
)
def test_any_tool(failing, command):
    spec = api.ToolchainSpec(torch_mlir="latest") if command[0] == "torch-mlir-opt" else SPEC
    result = api.reduce(failing, given=api.Given(spec, command=command))
    assert (result.failure.op, result.repro.op_names) == ("torch.aten.digamma", ("torch.aten.digamma",))


@pytest.mark.whole
def test_match_keeps_what_the_output_says(failing):
    result = api.reduce(failing, given=api.Given(command=["iree-opt", failing], match=r"aten\.mul"))
    assert result.repro.op_names == ("torch.aten.mul.Tensor",)


def test_a_script_says_what_is_interesting(failing):
    script = builders.write_script("test.sh", 'grep -q digamma "$1" && grep -q tanh "$1"')
    result = api.reduce(failing, given=api.Given(test=script))
    assert sorted(result.repro.op_names) == ["torch.aten.digamma", "torch.aten.tanh"]


def test_a_flaky_failure_is_noticed_and_still_reduced(failing, tmp_path):
    # No real tool fails at will on every other run.
    turn = tmp_path / "turn"
    script = builders.write_script(
        "test.sh", f'grep -q digamma "$1" || exit 1\nif [ -e {turn} ]; then rm {turn}; exit 1; fi\ntouch {turn}'
    )
    result = api.reduce(failing, given=api.Given(test=script), settings=api.Settings(jobs=1))
    assert result.repro.ops == 1
    assert any("flaky" in note for note in result.repro.notes)


@pytest.mark.whole
def test_an_input_that_does_not_fail_is_exit_1(triage):
    ended = triage("reduce", CASES["runtime-bad-shape"].mlir)
    assert (ended.status, ended.out) == (1, "")
    assert "does not fail" in ended.err


def test_max_time_leaves_a_failing_case_and_the_next_run_goes_on(failing):
    given = api.Given(SPEC)
    first = api.reduce(failing, given=given, settings=api.Settings(max_time=0.001)).repro
    assert not first.complete
    assert first.failure.op == "torch.aten.digamma"
    second, third = (api.reduce(failing, given=given).repro for _ in range(2))
    assert (second.complete, second.ops, third.tests) == (True, 1, 0)


@pytest.mark.whole
def test_jobs_do_not_change_the_result():
    builders.write_onnx("m.onnx", builders.buried_onnx(builders.ANTIALIAS, 30))
    one, four = (
        api.reduce("m.onnx", given=api.Given(SPEC), settings=api.Settings(Path(f"out{jobs}"), jobs)).repro
        for jobs in (1, 4)
    )
    assert one.path.read_bytes() == four.path.read_bytes()


def test_bytecode(failing):
    subprocess.run([Toolchain().iree.require("iree-opt"), failing, "--emit-bytecode", "-o", "f.mlirbc"], check=True)
    assert "digamma" in api.reduce("f.mlirbc", given=api.Given(SPEC)).repro.path.read_text()


def test_a_file_that_does_not_parse_is_reduced_by_lines():
    Path("bad.mlir").write_text(builders.buried_mlir(CASES["parse-unregistered-dialect"].mlir.read_text(), 60))
    text = api.reduce("bad.mlir").repro.path.read_text()
    assert "mhlo.logistic" in text
    assert len(text.splitlines()) <= 3


def test_a_dumped_dispatch():
    case = CASES["limit-stack-allocation"]
    compiler = Toolchain(SPEC).iree.require("iree-compile")
    subprocess.run([compiler, case.mlir, CPU, "--iree-hal-dump-executable-sources-to=."], capture_output=True)
    (dispatch,) = map(str, Path().glob("*dispatch_0.mlir"))
    command = ["iree-compile", dispatch, CPU, "--compile-mode=hal-executable"]
    result = api.reduce(dispatch, given=api.Given(SPEC, command=command))
    assert result.failure.kind == "resource-limit"
    assert result.repro.ops < result.repro.original_ops


@pytest.mark.parametrize(("where", "op"), [("If", "Unique"), ("Loop", "Resize"), ("function", "Unique")])
def test_it_enters_bodies_and_functions(where, op):
    builders.write_onnx("m.onnx", builders.model_of(INSIDE[where], more=', "local": 1'))
    script = builders.write_script("test.sh", f'grep -q {op} "$1"')
    assert ops_of(api.reduce("m.onnx", given=api.Given(test=script))) == [op]


def test_a_loop_that_is_blamed_for_its_body_keeps_only_what_it_needs():
    builders.write_onnx("m.onnx", INSIDE["Loop"])
    repro = api.reduce("m.onnx", given=api.Given(SPEC)).repro
    assert repro.op_names == ("onnx.Loop", "onnx.Identity", "onnx.Resize")
    graph = onnx.load(repro.path).graph
    assert graph.output[0].type == graph.node[0].attribute[0].g.output[1].type


@pytest.mark.whole
def test_external_weights_stay_out_of_the_repro():
    model = builders.model_of("""g (float[11,64] x) => (float[N] y) <int64[1] axes = {1}> {
        m = MatMul(x, w) s = ReduceSum<keepdims = 0>(m, axes) y = Unique(s) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(4096, dtype="f").reshape(64, 64), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.bin")
    repro = api.reduce("m.onnx", given=api.Given(SPEC)).repro
    assert (repro.ops, repro.has_weights) == (1, False)
    assert repro.original_bytes > 16384 > 200 > repro.bytes


def test_the_cause_does_not_slip_to_an_operand_made_dynamic():
    builders.write_onnx("m.onnx", """g (float[1,2,9,9] x, float[1,2,4,4] like) => (float[1,2,4,4] y) {
        sizes = Shape(like)
        y = Resize<mode = "linear", antialias = 1>(x, , , sizes) }""")  # fmt: skip
    result = api.reduce("m.onnx", given=api.Given(SPEC))
    assert ops_of(result) == ["Resize"]
    assert "without `antialias` on onnx.Resize" in result.repro.neighbours


@pytest.mark.whole
def test_mlir_without_a_reference_is_compared_with_other_flags():
    Path("m.mlir").write_text("""func.func @f(%x: tensor<4xi32>) -> tensor<4xi32> {
        %big = arith.constant dense<40> : tensor<4xi64>
        %a = arith.addi %x, %x : tensor<4xi32>
        %w = arith.extsi %a : tensor<4xi32> to tensor<4xi64>
        %up = arith.shli %w, %big : tensor<4xi64>
        %third = arith.constant dense<3000000007> : tensor<4xi64>
        %down = arith.divui %up, %third : tensor<4xi64>
        %n = arith.trunci %down : tensor<4xi64> to tensor<4xi32>
        %y = arith.addi %n, %x : tensor<4xi32>
        return %y : tensor<4xi32>
    }""")
    flag = "--iree-input-demote-i64-to-i32"
    options = api.Options(compile_flags=(flag,), reference_flags=("--iree-opt-const-eval=false",))
    result = api.reduce("m.mlir", given=api.Given(SPEC, options))
    assert result.failure.kind == "numerics"
    assert result.repro.ops < result.repro.original_ops
    assert f"without `{flag}`" in result.repro.neighbours

"""The stages, on the real tools."""

import json
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from tests.support import ROOT, builders
from tests.support.builders import write_test_folder
from tests.support.known_cases import CASES, OLD_IREE, iree
from tests.support.running import ONLY_STAGES, run
from triage import api
from triage.pipeline.stages.onnx_import import import_command
from triage.toolchains import Toolchain


def test_a_passing_model_its_folder_and_its_second_run(triage):
    builders.write_onnx("a földer/relu.onnx", builders.RELU)
    ended = triage("run", "a földer/relu.onnx", "--json")
    (result,) = ended.json["results"]
    assert (ended.status, result["failure"], ended.json["groups"]) == (0, None, [])
    assert result["stages"] == {
        "model-run": "notrun", "onnx-import": "passed", "torch-mlir": "notrun", "iree-compile": "passed",
        "inference": "passed",
    }  # fmt: skip
    folder = Path(result["dir"])
    stored = json.loads((folder / "result.json").read_text())
    assert (stored["format"], len(stored["versions"]["iree-commit"])) == (1, 40)

    again = triage("run", "a földer/relu.onnx")
    assert again.out.count("reused") == 3
    assert "\x1b" not in again.out + again.err

    (folder / "model.vmfb").unlink()
    subprocess.run(["sh", "-e", folder / "commands.log"], check=True)
    assert (folder / "model.vmfb").exists()


def test_only_what_changed_runs_again():
    def reused(*flags):
        result = run("m.onnx", api.Given(options=api.Options(compile_flags=flags)))
        return result.to_json()["reused"]

    builders.write_onnx("m.onnx", builders.RELU)
    assert reused() == []
    assert reused("--iree-opt-const-eval=false") == ["onnx-import"]
    builders.write_onnx("m.onnx", builders.RELU.replace("Relu", "Neg"))
    assert reused("--iree-opt-const-eval=false") == []


def test_runupto_and_runfrom():
    builders.write_onnx("m.onnx", builders.RELU)
    with pytest.raises(api.BadInput, match="--runfrom inference needs"):
        run("m.onnx", settings=api.Settings(first="inference"))
    assert run("m.onnx", settings=api.Settings(last="iree-compile")).stages["inference"] == "notrun"
    assert run("m.onnx", settings=api.Settings(first="inference")).stages["inference"] == "passed"


@pytest.mark.parametrize("spec", [api.ToolchainSpec(OLD_IREE), api.ToolchainSpec(torch_mlir="latest")], ids=str)
def test_other_toolchains(spec):
    Path("in").mkdir()
    model = builders.write_onnx("in/m.onnx", builders.RELU, 17)
    before = Path("in").stat().st_mtime_ns
    result = run(model, api.Given(spec))
    assert Path("in").stat().st_mtime_ns == before, "an importer made its scratch files beside the model"
    assert result.stages["inference"] == "passed"
    assert result.stages["torch-mlir"] == ("passed" if spec.torch_mlir else "notrun")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float64, np.float16, np.int8])
@pytest.mark.parametrize("wrong", [0, 3])
def test_each_type_is_passed_and_compared(dtype, wrong):
    name = {"float64": "double"}.get(np.dtype(dtype).name, np.dtype(dtype).name)
    x = np.array([1, 2, 3], dtype)
    graph = f"g ({name}[3] x) => ({name}[3] y) {{ y = Add(x, x) }}"
    result = run(write_test_folder("t", graph, [x], [(x + x + wrong).astype(dtype)]))
    assert result.stages["inference"] == ("mismatch" if wrong else "passed")


def test_a_random_op_is_no_miscompile():
    graph = "g (float[64] x) => (float[64] y) { y = Bernoulli(x) }"
    result = run(write_test_folder("t", graph, [np.full(64, 0.5, "f")], [np.ones(64, "f")]))
    assert result.failure is None
    assert any("random op" in note for note in result.run.notes)


def test_without_a_reference_the_compile_stages_still_run():
    Path("m.mlir").write_text("util.func public @f(%list: !util.list<i32>) { util.return }")
    result = run("m.mlir")
    assert (result.stages["iree-compile"], result.stages["inference"]) == ("passed", "notrun")
    assert "compiled but not run" in result.run.notes[0]


@pytest.mark.parametrize("name", CASES)
def test_each_known_case_by_running_it(name):
    case = CASES[name]
    settings = ONLY_STAGES
    if compiler := case.label.get("compiled_with"):
        run(case.mlir, case.given(compiler), api.Settings(last="iree-compile"))
        settings = api.Settings(first="inference", reduce=False, diagnosis_time=0)
    failure = run(case.mlir, case.given(), settings).failure
    assert (failure.stage, failure.kind) == (case.label["stage"], case.label["kind"])
    assert case.label["op"] in (None, failure.op)


def test_a_memory_limit_is_that_failure():
    given = api.Given(options=api.Options(memory=1 << 20))
    assert run(CASES["hang-recursive-call"].mlir, given).failure.kind == "out-of-memory"


@pytest.mark.whole
def test_a_failing_run_tells_the_story_and_check_repeats_it(triage):
    case = CASES["legalize-old-onnx-det"]
    ended = triage("run", case.mlir, "--iree", OLD_IREE)
    assert ended.status == 1
    for text in (
        "unsupported-op at onnx.Det in iree-compile",
        "-> 1 op",
        "triage bisect triage-out/input",
        "Upgrade to IREE",
    ):
        assert text in ended.out
    assert triage("check", "--iree", OLD_IREE).status == 1
    assert triage("check", "triage-out/input").status == 0
    assert triage("check", "--compile-flag=--no-such-flag").status == 125
    assert api.check(given=api.Given(iree(OLD_IREE))).outcome is api.Outcome.SAME


def test_bf16_that_test_data_holds_as_integers():
    x = np.array([1.5, -2], ml_dtypes.bfloat16)
    graph = "g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"
    result = run(write_test_folder("t", graph, [x.view("u2")], [(-x).view("u2")]))
    assert result.run.notes == ["Compared with the given outputs."]
    assert result.failure is None


@pytest.mark.whole
def test_the_python_example_in_the_docs_is_the_released_one_and_runs(capsys):
    Path("tests").symlink_to(ROOT / "tests")
    example = (ROOT / "tests/data/stored/0457dce-python-example.txt").read_text()
    assert example in (ROOT / "docs/python.md").read_text()
    exec(example)
    printed = capsys.readouterr().out
    for line in ("unsupported-op onnx.Det", "Outcome.PASSES", "fixed 20240621.931", "llvm/torch-mlir"):
        assert line in printed


@pytest.mark.parametrize(("size", "flagged"), [(4096, False), (2_200_000_000, True)])
def test_the_importer_is_told_of_a_model_over_2_gb(size, flagged, tmp_path):
    model = builders.model_of(builders.RELU)
    weight = model.graph.initializer.add(name="w", dims=[size], data_type=2, data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="weights")
    Path("m.onnx").write_bytes(model.SerializeToString())
    with Path("weights").open("wb") as sparse:
        sparse.truncate(size)
    assert ("--large-model" in import_command(Toolchain().iree, tmp_path / "m.onnx", tmp_path).argv) == flagged


def test_a_crash_of_torch_mlir_opt_is_a_result():
    given, settings = api.Given(api.ToolchainSpec(torch_mlir="latest")), api.Settings(reduce=False, diagnosis_time=0)
    (row,) = api.run(CASES["crash-onnx-unique"].mlir, given=given, settings=settings).rows
    assert (row.failure["stage"], row.failure["kind"]) == ("torch-mlir", "crash")


def test_a_result_that_the_runtime_cannot_print():
    Path("m.mlir").write_text("""func.func @main(%x: tensor<4xi8>) -> tensor<4xi4> {
        %y = arith.trunci %x : tensor<4xi8> to tensor<4xi4>  return %y : tensor<4xi4> }""")
    assert run("m.mlir", api.Given(inputs=["4xi8=1 2 3 4"])).stages["inference"] == "passed"


def test_a_module_for_two_devices_gets_both():
    Path("m.mlir").write_text("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %a = math.absf %x : tensor<4xf32>
        %t = flow.tensor.transfer %a : tensor<4xf32> to #hal.device.promise<@__device_1>
        %b = arith.addf %t, %t : tensor<4xf32>
        %r = flow.tensor.transfer %b : tensor<4xf32> to #hal.device.promise<@__device_0>
        return %r : tensor<4xf32> }""")
    flags = (*(f"--iree-hal-target-device=local[{n}]" for n in (0, 1)), "--iree-hal-local-target-device-backends=vmvx")
    given = api.Given(options=api.Options(compile_flags=flags), inputs=["4xf32=-1"], expected=["4xf32=2"])
    assert run("m.mlir", given).stages["inference"] == "passed"


@pytest.mark.parametrize("inputs", [["*x.npy"], ["@x.npy", "+x.npy"]])
def test_several_arrays_in_one_file(inputs):
    with open("x.npy", "wb") as stream:
        for value in (5, 3):
            np.save(stream, np.full(2, value, "f"))
    builders.write_onnx("m.onnx", "g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")
    given = api.Given(options=api.Options(search=api.Search(is_on=False)), inputs=inputs, expected=["2xf32=2"])
    assert run("m.onnx", given).stages["inference"] == "passed"

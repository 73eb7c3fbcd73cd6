"""Named parameters, missing weights, and targets."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support import builders
from tests.support.known_cases import iree
from tests.support.running import ONLY_STAGES, run
from triage import api
from triage.toolchains import targets

CURRENT = iree("3.14.0")
SCALE = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
util.global private @other = #flow.parameter.named<"model"::"other"> : tensor<4000xf32>
func.func @f(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<4000xf32>) {
  %w = util.global.load @w : tensor<2xf32>
  %other = util.global.load @other : tensor<4000xf32>
  %y = arith.mulf %x, %w : tensor<2xf32>
  CHECK
  return %y, %other : tensor<2xf32>, tensor<4000xf32>
}"""
STOPS_IF_NEGATIVE = """%first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = tensor.extract %w[%first] : tensor<2xf32>
  %ok = arith.cmpf ogt, %one, %zero : f32
  cf.assert %ok, "negative"
"""


def program(check=""):
    Path("p.mlir").write_text(SCALE.replace("CHECK", check))
    save_file({"w": np.array([-2, 3], "f"), "other": np.arange(4000, dtype="f")}, "w.safetensors")
    return "p.mlir"


@pytest.mark.parametrize("spelling", ["w.safetensors", "model=w.safetensors"])
def test_an_archive_serves_the_programs_scope(spelling):
    given = api.Given(CURRENT, inputs=["2xf32=2"], expected=["2xf32=-4,6", "(ignored)"], parameters=[spelling])
    assert run(program(), given).stages["inference"] == "passed"


def test_without_an_archive_the_values_are_made_up_unless_outputs_are_expected():
    result = run(program(), api.Given(CURRENT, inputs=["2xf32=2"]))
    assert (result.failure, "made up" in result.run.notes[0]) == (None, True)
    failure = run("p.mlir", api.Given(CURRENT, inputs=["2xf32=2"], expected=["2xf32=-4,6", "(ignored)"])).failure
    assert (failure.kind, failure.owner, "--parameters" in failure.advice) == ("bad-input", "user", True)
    with pytest.raises(api.BadInput, match=r"\.irpa"):
        run("p.mlir", api.Given(parameters=["p.mlir"]))


@pytest.mark.parametrize(
    ("comparison", "values_matter"), [pytest.param("ogt", True, marks=pytest.mark.whole), ("uno", False)]
)
def test_a_repro_carries_splats_unless_the_values_matter(comparison, values_matter):
    given = api.Given(CURRENT, inputs=["2xf32=2"], parameters=["w.safetensors"])
    model = program(STOPS_IF_NEGATIVE.replace("ogt", comparison))
    result = run(model, given, api.Settings(diagnosis_time=0))
    assert (result.failure.kind, result.repro.has_weights) == ("runtime-error", values_matter)
    assert result.report.replayed
    assert all(each.file_size < 16000 for each in zipfile.ZipFile(result.report.zip).infolist())
    Path("w.safetensors").unlink()
    assert api.check(result.report.zip, given=api.Given(CURRENT)).same


def test_a_target_chooses_its_back_end_and_the_default_is_named(triage):
    builders.write_onnx("m.onnx", builders.RELU)
    settings = api.Settings(last="iree-compile")

    def target(**options):
        return run("m.onnx", api.Given(CURRENT, api.Options(**options)), settings).target

    assert target(target="mi300x") == "rocm, gfx942 (mi300x)"
    assert target(target="sm_80") == "cuda, sm_80"
    assert target(target="znver3") == "llvm-cpu, znver3"
    assert target(target="host").endswith(" (host)")
    assert target(backend="vulkan-spirv") == "vulkan-spirv, vp_android_baseline_2022 (the default)"
    assert "--backend rocm or" in triage("run", "m.onnx", "--target=rdna3").err


@pytest.mark.parametrize(
    ("value", "devices"),
    [
        ("cuda[0]", ["cuda"]),
        ("name=vulkan", ["vulkan"]),
        ("amdgpu", ["amdgpu"]),
        ("a=hip[0],hip[1]", ["hip://0", "hip://1"]),
        ("local[0]", ["local-sync"]),
        ('#hal.device.target<"vulkan", {a = 1, b}>', ["vulkan"]),
    ],
)
def test_each_spelling_of_a_device(value, devices):
    assert targets.devices_for([f"--iree-hal-target-device={value}"]) == devices


def test_a_missing_driver_is_the_environments(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/nowhere.json")
    builders.write_onnx("m.onnx", builders.RELU)
    options = api.Options(compile_flags=("--iree-hal-target-device=gpu=vulkan",))
    assert run("m.onnx", api.Given(CURRENT, options), ONLY_STAGES).failure.kind == "environment"


@pytest.mark.parametrize("element", ["i64", "f64"])
def test_made_up_parameters_of_eight_bytes(element):
    add = "arith.addi" if element == "i64" else "arith.addf"
    program = f"""util.global private @w = #stream.parameter.named<"model"::"w"> : T
        func.func @main(%x: T) -> T {{ %w = util.global.load @w : T  %y = {add} %x, %w : T  return %y : T }}"""
    Path("m.mlir").write_text(program.replace("T", f"tensor<4x{element}>"))
    assert run("m.mlir", api.Given(inputs=[f"4x{element}=1"])).stages["inference"] == "passed"

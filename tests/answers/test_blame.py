"""The right op is found, with its reason, and the user is blamed only for what the user gave."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import builders
from tests.support.build_trees import FAILS_ON, build_tree
from tests.support.faults import EVERYTHING, FAULTS, NO_REPRO, given, once
from tests.support.known_cases import iree
from tests.support.places import needs
from tests.support.running import run
from triage import api
from triage.failures.cause import cause_of
from triage.failures.classify import classify_text
from triage.remedies.kinds import settings as releases
from triage.toolchains import Toolchain

HEADS = """g (int64[b,n] ids) => (float[b,n,8] y)
    <int64[4] split = {0,0,2,4}, int64[2] rows = {-1,8}, int64[1] width = {8}> {
  e = Gather(table, ids)
  t = Tanh(e)
  h = Reshape(t, split)
  s = Softmax(h)
  f = Reshape(s, rows)
  m = MatMul(f, w)
  sizes = Shape(ids)
  shape = Concat<axis = 0>(sizes, width)
  back = Reshape(m, shape)
  y = Add(back, e)
}"""


def with_weights(graph, **shapes):
    model, random = builders.model_of(graph), np.random.default_rng(0)
    arrays = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


@pytest.mark.whole
def test_a_wrong_shape_inside_a_model_leads_to_its_op():
    builders.write_onnx("heads.onnx", with_weights(HEADS, table=(5000, 8), w=(8, 8)))
    result = run("heads.onnx", given(), EVERYTHING)
    failure, repro = result.failure, result.repro
    assert (failure.op, failure.reason.kind, failure.owner) == ("onnx.Reshape", "dynamic-shape", "torch-mlir")
    assert (repro.ops, repro.has_weights, result.report.replayed) == (1, False, True)
    assert result.diagnosis.workarounds[0].text == "Reshape in two steps"
    assert api.check(result.dir).same


@pytest.mark.whole
def test_a_failure_to_run_leads_to_the_op_whose_shape_is_wrong():
    graph = """g (float[b,n,8] x) => (float[b,n,8] y) <int64[4] split = {0,0,2,4}, int64[2] rows = {-1,8}> {
      e = Add(x, x)
      h = Reshape(e, split)
      f = Reshape(h, rows)
      t = Tanh(f)
      sizes = Shape(e)
      back = Reshape(t, sizes)
      y = Add(e, back)
    }"""
    result = run(builders.write_onnx("rows.onnx", graph), given(), EVERYTHING)
    assert (result.failure.op, result.repro.ops) == ("onnx.Reshape", 1)


def test_inputs_that_fit_the_signature_are_no_bad_input():
    made_up = run(FAULTS / "flatten.onnxtxt").failure
    own = run(FAULTS / "flatten.onnxtxt", given(["2x3x2x4xf32=1"])).failure
    assert {(each.kind, each.owner) for each in (made_up, own)} == {("runtime-error", "iree")}
    assert run(FAULTS / "flatten.onnxtxt", given(["2x3x2x5xf32=1"])).failure.kind == "bad-input"


F16_SUM = """func.func @main(%x: tensor<4x8192xf16>) -> tensor<4xf16> {
  %zero = stablehlo.constant dense<0.0> : tensor<f16>
  %sizes = stablehlo.abs %x : tensor<4x8192xf16>
  %y = stablehlo.reduce(%sizes init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<4x8192xf16>, tensor<f16>) -> tensor<4xf16>
  return %y : tensor<4xf16>
}"""


@pytest.mark.parametrize("model", [FAULTS / "f16_sum.mlir", "sum.mlir"])
def test_a_sum_that_is_more_exact_than_its_reference_is_right(model):
    Path("sum.mlir").write_text(F16_SUM)
    result = run(model, once(compile_flags=("--iree-opt-level=O3",)))
    assert result.failure is None
    assert "nearer to the exact ones" in " ".join(result.run.notes)


def test_a_long_sum_may_be_taken_in_any_order_but_may_not_be_wrong():
    builders.write_onnx("mean.onnx", "g (float[1,2,400,400] x) => (float[1,2,1,1] y) { y = GlobalAveragePool(x) }")
    assert run("mean.onnx").run.agreement
    np.save("x.npy", np.full((1, 2, 400, 400), 1000.1, np.float32))
    assert run("mean.onnx", once(["x.npy"], ["1x2x1x1xf32=1020"])).failure.kind == "numerics"


def test_noise_does_not_excuse_a_negative_base_with_a_computed_exponent():
    graph = """g (float[64] x) => (float[64] y) <float three = {3}> {
      one = Sign(x)
      size = Abs(one)
      power = Mul(size, three)
      y = Pow(x, power)
    }"""
    assert run(builders.write_onnx("power.onnx", graph), once()).failure.kind == "numerics"


def test_the_reference_sums_bfloat16_in_a_wide_type():
    from triage.samples.onnx.references import References

    path = builders.write_onnx("sum.onnx", "g (bfloat16[1024] x) => (bfloat16[1] y) { y = ReduceSum(x) }")
    ones = np.ones(1024, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    assert References(path, "onnx.reference").outputs([ones])[0].astype(float).tolist() == [1024]


@pytest.mark.whole
def test_a_narrow_accumulator_is_the_reason_and_its_owner_is_who_wrote_it():
    result = run(FAULTS / "half_mean.onnxtxt", given(), EVERYTHING)
    failure = result.failure
    assert (failure.op, failure.reason.kind) == ("onnx.ReduceMean", "precision")
    assert (failure.owner, failure.owner_verified) == ("torch-mlir", True)
    assert "too far off to be rounding" not in result.report.issue.read_text()


IN_A_LOOP = """g (float[64] x) => (int8[2,64] y) <int64 n = {2}, bool go = {1}> {
  y = Loop(n, go) <body = turn (int64 i, bool on) => (bool still, int8[64] each) {
    still = Identity(on)
    each = Cast<to = 3>(x)
  }>
}"""


def test_what_is_undefined_inside_a_branch_is_no_failure():
    assert run(FAULTS / "cast_in_if.onnxtxt").run.agreement


def test_what_is_undefined_inside_a_loop_is_known():
    from triage.samples.onnx.references import References

    references = References(builders.write_onnx("loop.onnx", IN_A_LOOP), "onnxruntime")
    whys = [references.second_opinion([np.full(64, value, np.float32)], True, True).undefined() for value in (100, 200)]
    assert whys == ["", "Cast gets a value that its type cannot hold"]


@pytest.mark.parametrize(
    ("name", "inputs", "kind", "words"),
    [
        ("gather_outside.mlir", ["5xf32=1,2,3,4,5", "3x1xi32=1,9,-2"], "numerics", "(9, -2)"),
        ("scatter_outside.mlir", ["8xf32=0", "4x1xi32=1,3,2000000000,5", "4xf32=1"], "crash", "(2000000000)"),
    ],
)
def test_an_index_out_of_range_is_the_reason(name, inputs, kind, words):
    result = run(FAULTS / name, given(inputs), NO_REPRO)
    reason = result.failure.reason
    assert (result.failure.kind, reason.kind, reason.subject) == (kind, "index", "input 1")
    assert words in reason.text and "StableHLO says to" in reason.text
    assert result.diagnosis.workarounds == []
    assert words not in result.report.issue.read_text()


def test_a_write_out_of_range_that_does_not_crash_is_no_pass():
    result = run(FAULTS / "scatter_outside.mlir", given(["8xf32=0", "4x1xi32=1,3,8,5", "4xf32=1"]))
    assert "input 1 has indices that are out of range (8)" in result.run.cannot_tell


def test_an_index_that_onnx_forbids_is_the_users():
    builders.write_onnx("take.onnx", "g (float[5] x, int64[3] at) => (float[3] y) { y = Gather(x, at) }")
    failure = run("take.onnx", given(["5xf32=1", "3xi64=1,4000000000000,2"]), NO_REPRO).failure
    assert (failure.owner, failure.reason.kind) == ("user", "index")


@pytest.mark.whole
def test_inputs_are_named_as_the_user_numbers_them():
    graph = (
        "g (float[8] a, float[8] b, float[8] c) => (float[8] y, float[8] z) { y = Neg(a) z = Asinh(c) w = Add(y, b) }"
    )
    builders.write_onnx("third.onnx", graph.replace("float[8] y,", "float[8] w,"))
    reason = run("third.onnx", given(), EVERYTHING).failure.reason
    assert "input 0" not in reason.text and "input 2" in reason.text


@pytest.mark.whole
@needs("lavapipe")
def test_a_gpu_that_only_cures_the_repro_is_no_reason():
    graph = """g (float[1,8,16,16] x, float[8,1,3,3] w, float[4,8,1,1] v) => (float[1,4,16,16] y) {
      d = Conv <group = 8, pads = [1, 1, 1, 1]> (x, w)
      r = Relu(d)
      y = Conv(r, v)
    }"""
    builders.write_onnx("block.onnx", graph, 18)
    result = run("block.onnx", given(backend="vulkan-spirv"), EVERYTHING)
    assert "llvmpipe" in result.diagnosis.target.driver and not result.failure.owner_verified
    assert (result.failure.op, result.failure.owner) == ("onnx.Conv", "iree")
    assert "valhall4" not in result.report.issue.read_text()


@pytest.mark.whole
def test_a_slow_pass_is_named_by_its_timing():
    flags = ("--iree-llvmcpu-fail-on-large-vector=false",)
    settings = api.Settings(last="iree-compile")
    result = run(FAULTS / "stuck.mlir", given(toolchain=iree("3.1.0"), compile_flags=flags, timeout=15), settings)
    assert (result.failure.kind, result.diagnosis.failing_pass) == ("timeout", "SerializeAllExecutablesPass")


@pytest.mark.parametrize("settings", [EVERYTHING, api.Settings(diagnosis_time=0)])
def test_a_healthy_model_under_a_short_limit_is_no_bug(settings):
    result = run(FAULTS / "double.mlir", given(timeout=0.02), settings)
    assert (result.failure.kind, result.advice.action, result.report) == ("timeout", "change-settings", None)


@pytest.mark.whole
def test_mlir_that_another_release_reads_is_a_matter_of_version():
    suite = api.run(FAULTS / "old_tosa.mlir", suite=api.SuiteSettings(bisect=True, passes=False, clone=False))
    result = suite.result("old_tosa")
    assert (result.failure.reason.kind, result.failure.owner, result.report) == ("version", "unknown", None)
    assert (result.bisection.change, result.bisection.before) == ("broke", result.failure.reason.subject)
    assert api.fix(FAULTS / "old_tosa.mlir", settings=NO_REPRO).runs


def test_a_build_that_fails_where_the_latest_release_passes_has_a_regression(monkeypatch):
    monkeypatch.setattr(releases, "_iree_releases", lambda toolchain: [Toolchain().iree.version])
    tree = build_tree(FAILS_ON.format("addf"))
    result = run(FAULTS / "double.mlir", api.Given(tree), api.Settings(last="iree-compile", reduce=False))
    assert result.advice.action == "file-bug" and "regression. Bisect it" in result.advice.text
    assert "fixed already" not in result.report.issue.read_text()


@pytest.mark.whole
def test_a_dict_at_the_end_of_a_scripts_arguments_is_its_keywords():
    assert run(FAULTS / "trailing_dict.py").run.agreement.reference == "PyTorch"


def test_custom_calls_are_told_apart_by_their_targets():
    Path("other.mlir").write_text((FAULTS / "custom_call.mlir").read_text().replace("lapack_spotrf", "lapack_sgeqrf"))
    suite = api.run(FAULTS / "custom_call.mlir", "other.mlir", settings=NO_REPRO)
    assert sorted(group.title.split()[-1] for group in suite.groups) == ["lapack_sgeqrf_ffi", "lapack_spotrf_ffi"]


def test_an_op_that_is_refused_for_a_type_keeps_that_type():
    failure = run(FAULTS / "rescale.mlir", given(toolchain=iree("3.1.0")), NO_REPRO).failure
    assert (failure.op, cause_of(failure, "rescale").reason[1]) == ("tosa.rescale", "ui8")


def test_what_tosas_specification_forbids_is_no_bug():
    result = run(FAULTS / "rescale_invalid.mlir", given(), NO_REPRO)
    assert (result.failure.owner, result.advice.is_to_file) == ("user", False)


@pytest.mark.parametrize("name", ["é $(x)", "__init", 'a "b" \\ c', "a.b"])
def test_a_graph_may_have_any_name(name):
    model = builders.model_of(builders.RELU)
    model.graph.name = name
    assert run(builders.write_onnx("named.onnx", model), once()).run.agreement


def test_an_exception_whose_message_starts_with_a_line_break_keeps_it():
    log = """Traceback (most recent call last):
  File "m.py", line 1, in <module>
ImportError:
TimmWrapperConfig requires the timm library but it was not found in your environment.
"""
    (failure,) = classify_text(log)
    assert failure.kind == "environment" and "requires the timm library" in failure.message
    assert "`--with timm`" in failure.advice


def test_many_dynamic_dimensions_get_small_inputs():
    dims = ",".join("abcdefghij")
    result = run(builders.write_onnx("wide.onnx", f"g (float[{dims}] x) => (float[{dims}] y) {{ y = Neg(x) }}"), once())
    assert np.prod(result.run.agreement.samples[0].shapes[0]) < 4 << 20


def test_made_up_axes_that_contradict_the_declared_rank_raise_no_alarm():
    graph = "g (float[3,4,5] x, int64[2] axes) => (float[5] y) { y = ReduceLogSum <keepdims = 0> (x, axes) }"
    result = run(builders.write_onnx("m.onnx", graph, 18))
    assert result.failure is None and result.run.cannot_tell

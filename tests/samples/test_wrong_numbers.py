"""What "passed" means, on the real tools: wrong modules are found with their reason, and right ones are not blamed."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.support import DATA, ROOT, builders
from tests.support.builders import write_test_folder
from tests.support.known_cases import iree
from tests.support.running import module_gives, run
from triage import api

FILES = DATA / "verdicts"
CURRENT = iree("3.14.0")
NO_ISSUES = api.Settings(reduce=False)


def given(inputs=(), expected=(), **options):
    return api.Given(CURRENT, api.Options(**options), inputs, expected)


def exported(**export):
    return given(export=api.Export(**export))


def reference_gives(name, *inputs):
    session = onnxruntime.InferenceSession(onnx.parser.parse_model((FILES / name).read_text()).SerializeToString())
    return session.run(None, {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)})[0]


def fixed(name, with_=None):
    found = api.fix(FILES / name, given=with_ or given(), settings=NO_ISSUES)
    assert found.runs, (found.remaining, found.notes)
    return found


def with_one(value, shape):
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    x.flat[0] = value
    return x


BYTES = np.random.default_rng(1).integers(1, 256, 36, np.uint8)
FLOATS = np.random.default_rng(1).uniform(-1, 1, (4, 8)).astype(np.float32)


@pytest.mark.whole
@pytest.mark.parametrize(
    ("name", "kind", "condition", "inputs"),
    [
        ("maxpool_u8", "values", "only from 128 up", [BYTES.reshape(1, 1, 6, 6)]),
        ("mod_u8", "values", "only from 128 up", [BYTES[:8], BYTES[8:16]]),
        ("add_dyn", "sizes", "only when one size is 1 and the other is not", [FLOATS, FLOATS[:1]]),
        ("logsumexp", "values", "only from about 8", [FLOATS + 100]),
        ("power", "values", "only for a negative base", [FLOATS[:2, :4], np.int32([0, 1, 2, 3])]),
    ],
)
def test_a_bug_at_an_edge_is_found_explained_and_fixed_without_a_limit(name, kind, condition, inputs):
    found = fixed(f"{name}.onnxtxt")
    (step,) = found.steps
    assert (step.failure.kind, step.failure.reason.kind, found.limits) == ("numerics", kind, [])
    assert step.failure.reason.condition.startswith(condition)
    expected = reference_gives(f"{name}.onnxtxt", *inputs)
    np.testing.assert_allclose(module_gives(found.module, *inputs)[0].view(expected.dtype), expected, 1e-4, 1e-6)
    assert (found.agreement.reference, found.agreement.independent) == ("onnxruntime", True)


@pytest.mark.whole
def test_an_edge_is_in_the_first_line_and_the_issue_shows_its_numbers(triage):
    ended = triage("run", FILES / "mod_u8.onnxtxt", "--iree=3.14.0", "--diagnosis-time=0")
    assert ended.status == 1
    assert "numerics in inference, only at an edge: for values from 0 to 255\n" in ended.out
    issue = next(Path("triage-out/mod_u8").rglob("issue.md")).read_text()
    assert "only from 128 up" in issue.partition("\n")[0]
    a, b, expected, got = (
        np.array(line.partition("=")[2].split(), int)
        for line in issue.splitlines()
        if line.startswith(("input ", "expected ", "got "))
    )
    assert list(a % b) == list(expected) != list(got)
    assert api.check("triage-out/mod_u8", given=api.Given(CURRENT)).same


@pytest.mark.parametrize(("search", "samples"), [(api.Search(is_on=False), 1), (api.Search(bounds=(1, 127)), 4)])
def test_the_search_can_be_turned_off_or_bounded(search, samples):
    result = run(FILES / "mod_u8.onnxtxt", given(search=search))
    assert (result.failure, len(result.to_json()["agreement"]["samples"])) == (None, samples)


def test_a_layer_normalization_far_from_zero_is_as_exact_as_its_reference():
    result = run(FILES / "layernorm.onnxtxt", given())
    assert result.failure is None
    assert "999 to 1001" in [sample.values for sample in result.run.agreement.samples]
    x, w = FLOATS + 1000, FLOATS[0] + 1000
    exact = (x - x.mean(1, float, keepdims=True)) / np.sqrt(x.var(1, float, keepdims=True) + 1e-5) * w
    ours, theirs = module_gives(result.dir / "model.vmfb", x, w)[0], reference_gives("layernorm.onnxtxt", x, w)
    assert np.abs(ours - exact).max() < 5 * np.abs(theirs - exact).max()


@pytest.mark.parametrize(
    ("name", "inputs", "expected", "signature"),
    [
        ("identity", "4xf32=1000,-1e9,-1e9,-1e9", ["4xf32=1,-1e9,-1e9,-1e9"], "values"),
        ("identity", "4xf32=0", ["4xf32=0.00009"], "values"),
        ("identity", "4xf32=1,1,1,0", ["4xf32=1,1,1,1e-12"], "values"),
        ("tensor_and_scalar", "4xf32=1", ["4xf32=99", "(ignored)"], "values"),
        ("tensor_and_scalar", "4xf32=1", ["4xf32=1", "i32=5"], "values"),
        ("abs", "4xf32=1", ["4xi32=1065353216"], "shape"),
    ],
)
def test_no_mask_scalar_or_type_hides_a_wrong_result(name, inputs, expected, signature):
    failure = run(FILES / f"{name}.mlir", given([inputs], expected)).failure
    assert (failure.signature, failure.details["gross"]) == (f"numerics: {signature}", True)


def test_outputs_that_are_wrongly_expected_are_not_irees_fault():
    result = run(FILES / "abs.mlir", given(["4xf32=1"], ["4xf32=2"]), api.Settings(reduce=False))
    assert (result.failure.owner, result.advice.is_to_file) == ("user", False)


MIRRORED = ["6xf32=1 2 3 4 5 6", "6xf32=10"]


def test_a_bug_that_every_compilation_shares_is_found_as_a_guess():
    result = run(FILES / "mirror.mlir", given(MIRRORED))
    assert "does not match the expected (60.0)" in result.failure.message
    assert "That is a guess" in " ".join(result.run.notes)


@pytest.mark.whole
def test_and_with_expected_outputs_its_op_is_cut_out():
    result = api.reduce(FILES / "mirror.mlir", given=given(MIRRORED, ["6xf32=60 50 40 30 20 10"]))
    assert (result.failure.op, result.repro.ops) == ("tensor.extract_slice", 1)


def test_mlir_is_run_by_default_and_a_weak_reference_is_named(triage):
    ended = triage("run", FILES / "two_functions.mlir", "--iree=3.14.0")
    assert ended.status == 0
    assert "compared only with IREE itself" in next(
        line for line in ended.out.splitlines() if line.startswith("inference")
    )
    assert "@main was run" in ended.out
    agreement = run(FILES / "two_functions.mlir", given(function="helper", input_shapes=((4,),))).to_json()["agreement"]
    assert (agreement["independent"], agreement["samples"][0]) == (False, {"shapes": [[4]], "values": "-1 to 1"})
    assert run(FILES / "two_functions.mlir", given(["4xf32=1"], ["4xf32=2"])).failure is None


@pytest.mark.parametrize(
    "text",
    [
        "func.func @f() -> f32 { %c = arith.constant 2.0 : f32  return %c : f32 }",
        """func.func @f(%a: tensor<?xi32>, %b: tensor<?xi32>, %n: i32) -> (tensor<?xi32>, i32) {
             %q = arith.divsi %a, %b : tensor<?xi32>  return %q, %n : tensor<?xi32>, i32 }""",
        """func.func @f(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {
             %e = math.exp %x : tensor<8xf32>  %t = math.tanh %x : tensor<8xf32>  %l = math.log %x : tensor<8xf32>
             return %e, %t, %l : tensor<8xf32>, tensor<8xf32>, tensor<8xf32> }""",
    ],
)
def test_made_up_inputs_blame_no_mlir_that_is_right(text):
    Path("m.mlir").write_text(text)
    result = run("m.mlir", given())
    assert (result.failure, result.stages["inference"], bool(result.run.agreement)) == (None, "passed", True)


def test_mlir_for_a_machine_that_has_no_runtime_is_only_compiled():
    result = run(FILES / "abs.mlir", given(compile_flags=("--iree-llvmcpu-target-triple=riscv64-linux-gnu",)))
    assert (result.failure, result.stages["inference"], result.to_json()["agreement"]) == (None, "notrun", None)


def test_every_data_set_of_a_test_folder_is_used():
    x = np.float32([[1, -2]])
    folder = write_test_folder("t", "g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }", [x], [-x])
    shutil.copytree("t/test_data_set_0", "t/test_data_set_1")
    assert run(folder).run.agreement.samples[1].values == "your data (test_data_set_1)"
    onnx.save_tensor(numpy_helper.from_array(x), "t/test_data_set_1/output_0.pb")
    assert run(folder).failure.kind == "numerics"


def test_the_thresholds_of_iree_run_module_are_obeyed():
    def fails(expected, flag):
        return bool(run(FILES / "abs.mlir", given(["4xf32=1"], [f"4xf32={expected}"], run_flags=(flag,))).failure)

    assert not fails(1.01, "--expected_f32_threshold=0.1")
    assert fails(1.000001, "--equality_mode=exact")


def test_inputs_past_the_limit_are_refused_at_once(triage):
    ended = triage("run", FILES / "huge.onnxtxt", "--memory=2G")
    assert (ended.status, "the limit is 128 MB" in ended.err) == (2, True)


@pytest.mark.parametrize("name", ["maxpool_same_dilated", "resize_same_size"])
def test_nobody_is_blamed_where_onnxruntime_departs_from_the_specification(name):
    result = run(FILES / f"{name}.onnxtxt", given())
    assert (result.failure, "onnx.reference" in result.run.agreement.reference) == (None, True)


def test_a_conversion_to_another_opset_keeps_the_epsilon():
    result = run(FILES / "groupnorm_epsilon.onnxtxt", exported(opset=21))
    assert (result.failure, result.stages["inference"]) == (None, "passed")


@pytest.mark.whole
@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("layernorm_offset", [FLOATS[:2] + 1000, np.ones(8, np.float32)]),
        ("resize_nan", [with_one(np.inf, (1, 1, 1, 16))]),
        ("resize_inf", [with_one(np.inf, (1, 1, 9, 9))]),
        ("lppool16", [np.full((1, 1, 7, 7), 255, np.float16)]),
    ],
)
def test_what_fix_hands_over_is_right_at_the_edges_too(name, inputs):
    found, expected = fixed(f"{name}.onnxtxt"), reference_gives(f"{name}.onnxtxt", *inputs)
    actual, finite = (
        module_gives(found.module, *inputs, results=len(onnx.load(found.model).graph.output))[0],
        np.isfinite(expected),
    )
    assert (found.limits, finite.any()) == ([], True)
    np.testing.assert_allclose(actual[finite], expected[finite], rtol=2e-3, atol=2e-3)


def test_a_length_that_the_tracer_has_built_in_is_found_at_another_size():
    result = run(FILES / "meanpool.py", exported(dynamic=((0, 1),), exporter="torchscript"), NO_ISSUES)
    assert (result.failure.reason.kind, result.failure.owner) == ("sizes", "pytorch")
    assert "a length at meanpool.py:7 became a constant" in result.advice.text


@pytest.mark.whole
def test_fix_does_not_trace_a_branch_away():
    found = api.fix(FILES / "traced_branch.py", given=given(), settings=NO_ISSUES)
    assert (found.runs, found.module) == (False, None)
    assert "a branch at traced_branch.py:6 became a constant" in " ".join(found.notes)


@pytest.mark.whole
def test_fix_keeps_a_dynamic_axis_that_one_exporter_loses():
    found = fixed("tagger.py", exported(dynamic=((0, 1),)))
    assert (found.changes, found.steps[0].failure.reason.kind) == (["--exporter torchscript"], "declared-shape")
    assert module_gives(found.module, np.ones((2, 40), np.int64))[0].shape == (2, 40, 9)


@pytest.mark.whole
def test_rows_that_are_all_masked_are_the_reason():
    result = run(FILES / "padded_attention.py", exported(mode="turbine"), api.Settings())
    assert (result.failure.reason.condition, result.failure.owner) == ("only for a row that is all masked", "iree")
    assert "None" not in " ".join(result.repro.notes)


@pytest.mark.whole
def test_a_fix_follows_its_model():
    text = (FILES / "mod_u8.onnxtxt").read_text()
    (model := Path("m.onnxtxt")).write_text(text)
    first = api.fix(model, given=given(), settings=NO_ISSUES)
    (first.dir / "fix/run.sh").unlink()
    api.fix(first.dir, settings=NO_ISSUES)
    assert (first.dir / "fix/run.sh").exists()

    model.write_text(text.replace("Mod", "BitwiseAnd").replace("17", "18"))
    second = api.fix(first.dir, settings=NO_ISSUES)
    assert (second.dir, second.changes) == (first.dir, [])
    assert list(module_gives(second.module, BYTES[:8], BYTES[8:16])[0].view(np.uint8)) == list(BYTES[:8] & BYTES[8:16])

    model.write_text(text.replace("Mod", "BitwiseOr").replace("17", "18"))
    assert run(model, given()).dir == first.dir
    assert ((first.dir / "fix").exists(), (first.dir / "earlier-fix/fix/model.vmfb").exists()) == (False, True)


@pytest.mark.whole
def test_broadcasts_are_made_explicit_when_no_op_is_known():
    found = api.fix(FILES / "add_dyn.onnxtxt", given=given(), settings=api.Settings(reduce=False, diagnosis_time=0))
    assert (found.runs, found.limits, "broadcast" in found.changes[0]) == (True, [], True)


@pytest.mark.whole
def test_two_wrong_ops_with_one_signature_each_get_their_own_reason():
    graph = """g (uint8[8] a, uint8[8] b, float[4,8] x) => (uint8[8] y, float[1,1] z) {
        y = Mod(a, b)  z = ReduceLogSumExp(x) }"""
    found = api.fix(builders.write_onnx("m.onnx", graph), given=given(), settings=NO_ISSUES)
    reasons = {step.failure.op: step.failure.reason.condition[:15] for step in found.steps}
    assert (found.runs, reasons) == (True, {"onnx.Mod": "only from 128 u", "onnx.ReduceLogSumExp": "only from about"})


@pytest.mark.whole
def test_another_release_can_be_the_reference(triage):
    """Its powers are wrong from 3.3.0 on. Two releases that share the bug agree, so that says little."""
    model = ROOT / "benchmarks/known_changes/power.onnxtxt"
    arguments = ("run", model, "--iree", "3.3.0", "--no-reduce", "--diagnosis-time", 0, "--json", "--reference-iree")
    differing, agreeing = (triage(*arguments, release).json["results"][0] for release in ("3.2.0", "3.3.0"))
    assert differing["failure"]["details"]["reference"] == "the reference compilation"
    assert (agreeing["failure"], agreeing["agreement"]["independent"]) == (None, False)

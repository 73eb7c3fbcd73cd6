"""Why a program fails, and what to do about it. The reasons in reasons/ are model-labelled."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.support import DATA, builders
from tests.support import toy_project as toy
from tests.support.build_trees import CHAIN, FAILS_ON, build_tree
from tests.support.known_cases import CASES, iree
from tests.support.running import run
from triage import api
from triage.toolchains import Toolchain

CURRENT = api.Given(iree("3.14.0"))
NO_REPRO = api.Settings(reduce=False)
REASONS = {path.name: path for path in sorted((DATA / "reasons").iterdir())}
REDUCE = "g (float[3,2,2] x, int64[1] axes) => (float[3,2] y) {{ y = {}<keepdims = 0>(x, axes) }}"
UNTYPED = """g (uint8[4] a, uint8[4] b) => (float[4] y) <float s = {0.5}, uint8 z = {128}> {
    q = com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)
    y = DequantizeLinear(q, s, z) }"""


def model_in(name):
    return onnx.parser.parse_model((REASONS[name] / "fails.onnxtxt").read_text())


def reason_of(failure):
    return failure.reason and (failure.reason.kind, failure.reason.subject)


@pytest.mark.whole
def test_each_known_reason_and_the_causes_of_a_suite():
    for name in REASONS:
        builders.write_onnx(f"models/{name}.onnx", model_in(name))
    for op in ("ReduceL1", "ReduceMax"):
        builders.write_onnx(f"models/{op}.onnx", REDUCE.format(op))
    suite = api.run("models", given=CURRENT, settings=NO_REPRO)
    labels = {name: json.loads((folder / "case.json").read_text()) for name, folder in REASONS.items()}
    found = {name: suite.result(name).failure for name in REASONS}
    assert {name: (failure.op, *reason_of(failure)) for name, failure in found.items()} == {
        name: (label["op"], label["reason"], label["subject"]) for name, label in labels.items()
    }
    groups = [group["members"] for group in suite.to_json()["groups"]]
    assert groups[0] == ["ReduceL1", "ReduceMax"]
    assert len(groups) == 1 + len(REASONS)
    assert found["gridsample-rank"].signature == found["gridsample-reflection"].signature

    # A baseline tells another reason of one op from the same one.
    builders.write_onnx("models/gridsample-rank.onnx", model_in("gridsample-reflection"))
    Path("triage-out").rename("before")
    settings = api.SuiteSettings(baseline=Path("before"))
    changes = api.run("models/gridsample-*", given=CURRENT, settings=NO_REPRO, suite=settings).changes
    assert changes["failing_differently"] == ["gridsample-rank"]


@pytest.mark.whole
def test_two_reasons_at_once_are_both_named():
    grid = model_in("gridsample-reflection")
    grid.opset_import[0].version = 16
    builders.write_onnx("m.onnx", grid)
    reason = run("m.onnx", CURRENT, NO_REPRO).failure.reason
    assert (reason.kind, reason.subject) == ("opset", "16")
    assert "padding_mode" in reason.text


@pytest.mark.whole
def test_the_repro_keeps_a_result_without_a_type_and_the_issue_shows_both_forms():
    builders.write_onnx("m.onnx", builders.model_of(UNTYPED, 17, ', "com.microsoft": 1'))
    result = run("m.onnx", CURRENT, api.Settings())
    assert (reason_of(result.failure), result.repro.ops) == (("unknown-shape", None), 1)
    assert (result.advice.action, result.report.title) == (
        "fix-model",
        "Failure to legalize onnx.QLinearAdd when its result has no type",
    )
    assert re.search(
        r"^-g .*=> \(\).*\n(.*\n)*\+g .*=> \(uint8\[\d\] \w+\)", result.report.issue.read_text(), re.MULTILINE
    )
    builders.write_onnx("passes.onnx", onnx.parser.parse_model(result.repro.variant.read_text()))
    assert api.run("passes.onnx", given=CURRENT, settings=api.Settings(last="iree-compile")).passed()


def test_a_result_without_a_shape_does_not_become_one_without_a_type():
    # An op that the checker does not know hides from it that this STFT's signal lacks a dimension.
    model = builders.model_of(
        """g (float[1,N] x) => (float[?,?,?,?] y) <int64 step = {5}, int64 length = {20}, float[1,N] u> {
        u = com.microsoft.QuickGelu(x)
        s = STFT(u, step, , length)
        y = Transpose<perm = [0, 2, 1, 3]>(s) }""",
        more=', "com.microsoft": 1',
    )
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("s", onnx.TensorProto.FLOAT, None))
    result = api.reduce(builders.write_onnx("m.onnx", model), given=CURRENT)
    assert (result.repro.op_names, "has no shape" in result.failure.reason.text) == (("onnx.STFT",), True)
    assert re.search(r'"onnx.STFT".*-> !torch.vtensor<\[\],f32>', result.repro.path.with_suffix(".mlir").read_text())


@pytest.mark.whole
def test_weights_that_the_reduction_made_inputs_are_not_the_reason():
    graph = """g (float[N,1,2] x) => (float[N,1,1] y) <float[1,1,3] w = {1,2,3}> {
        y = Conv<pads = [1,1], strides = [2]>(x, w) }"""
    result = api.reduce(
        builders.write_onnx("m.onnx", graph, 17), given=CURRENT, settings=api.Settings(diagnosis_time=0)
    )
    assert reason_of(result.failure) == ("attribute", "strides")


def test_an_attribute_that_sizes_the_other_operands_can_be_the_reason():
    graph = """g (float[1,1,2,2] x) => (float[1,1,4,6] y) <float[2] scales = {2,3}> {
        y = Resize<axes = [2,3], mode = "nearest">(x, , scales) }"""
    assert reason_of(run(builders.write_onnx("m.onnx", graph, 19), CURRENT, NO_REPRO).failure) == ("attribute", "axes")


def torch_op(arguments, body, result="!torch.vtensor<[2,3],f32>"):
    head = f"func.func @f(%x: !torch.vtensor<[2,3],f32>{arguments}) -> {result}"
    return f"{head} {{\n{body} -> {result}\nreturn %y : {result}\n}}"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CASES["legalize-aten-digamma"].mlir.read_text(), ("no-lowering", None)),
        (CASES["legalize-onnx-resize-antialias"].mlir.read_text(), ("attribute", "antialias")),
        pytest.param(CASES["crash-onnx-matmul-zero-k"].mlir.read_text(), ("size", "0"), marks=pytest.mark.whole),
        (CASES["input-illegal-ops-chlo"].mlir.read_text(), ("dynamic-shape", None)),
        (
            torch_op(
                ", %d: !torch.int",
                "%n = torch.constant.none\n"
                "%y = torch.aten.cumsum %x, %d, %n : !torch.vtensor<[2,3],f32>, !torch.int, !torch.none",
            ),
            ("operand-not-constant", "dim"),
        ),
    ],
    ids=["torch op", "imported onnx", "crash", "chlo", "torch operand"],
)
def test_reasons_in_mlir(text, reason):
    Path("m.mlir").write_text(text)
    assert reason_of(api.reduce("m.mlir", given=CURRENT).failure) == reason


@pytest.mark.whole
def test_the_default_vulkan_target_is_the_users_setting(triage):
    builders.write_onnx("m.onnx", "g (float16[64,128] x, float16[128,64] w) => (float16[64,64] y) { y = MatMul(x, w) }")
    ended = triage("run", "m.onnx", "--backend=vulkan", "--runupto=iree-compile")
    result = json.loads(Path("triage-out/m/result.json").read_text())
    failure = result["failure"]
    assert (failure["reason"]["kind"], failure["owner"], result["advice"]["action"]) == (
        "target",
        "user",
        "change-settings",
    )
    assert "--iree-vulkan-target=" in ended.out.splitlines()[-1]
    assert ("triage report" in ended.out, result["report"]) == (False, None)
    assert "> **This is probably no bug" in api.report().report.issue.read_text().split("\n\n")[2]


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("legalize-aten-digamma", "request-feature"),
        ("limit-stack-allocation", "file-bug"),
        ("parse-unregistered-dialect", "fix-model"),
        ("runtime-bad-shape", "change-settings"),
        ("legalize-old-onnx-det", "upgrade"),
    ],
)
def test_advice(name, action):
    settings = api.Settings(reduce=False, diagnosis_time=180 if action == "upgrade" else 0)
    result = run(CASES[name].mlir, CASES[name].given(), settings)
    assert result.to_json()["advice"]["action"] == action
    assert (result.report is None) == (action in ("fix-model", "change-settings"))
    assert not (result.report and re.search(r"%\w|\[FAILED\]|error:", result.report.title))


LOWERINGS = """void populate(OnnxPatterns &patterns) {
  patterns.onOp("Floor", 13, lowerFloor);
  patterns.onOp(
      "GridSample", 17, [](OpBinder binder, Rewriter &rewriter) {
        if (binder.stringAttr(padding, "padding_mode", "zeros"))
          return rewriter.notifyMatchFailure(binder.op, "padding_mode bind failure");
        if (mode != "linear")
          return rewriter.notifyMatchFailure(binder.op, "only linear mode");
        if (padding != "zeros")
          return rewriter.notifyMatchFailure(binder.op, "padding_mode must "
                                                        "be zeros");
      });
}
"""


@pytest.mark.whole
def test_the_line_is_that_of_the_toolchains_own_commit():
    project = toy.Project()
    (source := project.upstream.path / "lib/Conversion/TorchOnnxToTorch/Ops.cpp").parent.mkdir(parents=True)
    source.write_text(LOWERINGS)
    project.pin(pinned := project.upstream.commit("Add lowerings"))
    source.write_text("// Moved down\n" + LOWERINGS)
    project.upstream.commit("Later")
    builders.write_onnx("m.onnx", model_in("gridsample-reflection"))
    assert "--checkout" in run("m.onnx", CURRENT, NO_REPRO).diagnosis.about_the_source

    given = api.Given(build_tree())
    Path("tree/CMakeCache.txt").write_text(f"CMAKE_HOME_DIRECTORY:INTERNAL={project.path}\n")
    result = run("m.onnx", given, NO_REPRO)
    link = f"https://github.com/llvm/torch-mlir/blob/{pinned}/lib/Conversion/TorchOnnxToTorch/Ops.cpp#L10"
    assert (result.failure.reason.source, result.failure.reason.quote) == (link, "padding_mode must be zeros")
    assert link in result.report.issue.read_text()


@pytest.mark.whole
def test_the_issue_names_the_version_of_the_users_tool_and_report_does_not_reduce_again():
    opt = Toolchain(iree("3.13.0")).iree.require("iree-opt")
    given = api.Given(command=[opt, "--torch-reduce-op-variants", str(CASES["legalize-aten-digamma"].mlir)])
    repro = api.reduce(given=given).repro
    before = repro.path.stat().st_mtime_ns, repro.run.log("iree-compile").stat().st_mtime_ns
    assert "iree: 3.13.0" in api.report().report.issue.read_text()
    assert (repro.path.stat().st_mtime_ns, repro.run.log("iree-compile").stat().st_mtime_ns) == before


def slow_after_one_step(tmp_path):
    """A command that fails at once until the program is down to its last op."""
    Path("m.mlir").write_text(CHAIN)
    slow = f"""[ "$(grep -c math "$1")" = 1 ] && grep -q 'exp' "$1" && touch {tmp_path}/slow && sleep 600\n"""
    return builders.write_script("tool", slow + FAILS_ON.format("math.exp"))


def test_findings_are_printed_at_once_and_an_interrupt_says_where_they_are(triage, tmp_path):
    process = triage.start("reduce", "m.mlir", "-j1", "--", slow_after_one_step(tmp_path), "m.mlir")
    assert process.stdout.readline().startswith("verifier-error")
    next(line for line in process.stdout if "so far" in line)
    process.send_signal(signal.SIGINT)
    assert re.search(r"so far +triage-out/m/repro/repro.mlir.*\n +results +triage-out/m\n", process.communicate()[0])


def test_a_step_ends_at_its_time_limit(tmp_path):
    given = api.Given(command=[str(slow_after_one_step(tmp_path)), "m.mlir"])
    repro = api.reduce("m.mlir", given=given, settings=api.Settings(max_time=3)).repro
    # Had the slow candidate run to its own limit, it would have counted as a timeout and the search gone on to its end.
    assert (Path("slow").exists(), repro.complete) == (True, False)


@pytest.mark.whole
def test_a_terminal_shows_the_steps_and_the_findings():
    Path("m.mlir").write_text(builders.buried_mlir(CASES["legalize-aten-digamma"].mlir.read_text(), 30))
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "triage", "reduce", "m.mlir"],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    )
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError):
        while block := os.read(ours, 4096):
            screen += block
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen.decode())
    assert process.wait() == 0
    assert re.search(r"reduce +0:00:\d\d +\d+ ops, ", text)
    assert text.index("unsupported-op at") < text.index("-> 1 op") < text.index("no lowering") < text.index("advice")

"""`triage fix`, on small models that the real tools fail on."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import builders
from tests.support.builders import write_test_folder
from tests.support.known_cases import OLD_IREE, iree
from tests.support.running import run
from tests.support.torch_scripts import UNPACK, exporting, script
from triage import api
from triage.pytorch.exporting.lines import decomposition_lines
from triage.toolchains import Toolchain

CURRENT = api.Given(iree("3.14.0"))
NO_ISSUES = api.Settings(reduce=False)
OLD_SOFTMAX = "g (float[2,5] x) => (float[2,5] y) { y = Softmax(x) }"
TWO_BUGS = """g (float[3,5] x) => (float[5,9] y) <int64[4] pads = {1,2,1,2}> {
    p = Pad<mode = "wrap">(x, pads)
    q = Pad<mode = "constant">(x, pads)
    s = Add(p, q)
    c = Constant<value = int64[4] {1,1,5,9}>()
    r = Reshape(s, c)
    m = MaxPool<kernel_shape = [1,1], storage_order = 1>(r)
    a = Constant<value = int64[2] {0,1}>()
    y = Squeeze(m, a)
}"""
RUN_TIME_AXIS = "g (float[2,3] x, int64 axis) => (float[2,3] y) { y = CumSum(x, axis) }"


def fix(graph, opset=20, given=CURRENT, settings=NO_ISSUES):
    return api.fix(builders.write_onnx("m.onnx", graph, opset), given=given, settings=settings)


def with_the_public_tools(path_of_script):
    path = os.pathsep.join([*map(str, Toolchain(CURRENT.toolchain).iree.public_dirs), "/usr/bin", "/bin"])
    subprocess.run([path_of_script], env={"PATH": path}, check=True, capture_output=True)


@pytest.mark.whole
def test_two_bugs_in_a_row_each_get_a_change_and_an_issue(triage):
    before = builders.write_onnx("a földer/m.onnx", TWO_BUGS).read_bytes()
    ended = triage("fix", "a földer/m.onnx", "--iree=3.14.0", "--diagnosis-time=20", "--json")
    found = ended.json
    assert (ended.status, found["runs"], found["remaining"], found["limits"]) == (0, True, None, [])
    assert Path("a földer/m.onnx").read_bytes() == before
    assert [(step["failure"]["op"], step["failure"]["reason"]["subject"]) for step in found["steps"]] == [
        ("onnx.MaxPool", "storage_order"),
        ("onnx.Pad", "mode"),
    ]
    for step in found["steps"]:
        issue = Path(step["issue"]).read_text()
        assert step["failure"]["op"] in issue.partition("\n")[0]
        assert step["change"] in issue
    assert ended.err.index("runs after 2 changes") < ended.err.index("drafting the issue")
    # Only the Pad that failed was replaced.
    makers = {node.output[0]: node.op_type for node in onnx.load(found["model"]).graph.node}
    assert (makers["p"], makers["q"]) == ("Gather", "Pad")

    folder = Path(found["script"]).parent.rename("elsewhere").absolute()
    (folder / "model.vmfb").unlink()
    np.save(folder / "input.0.npy", x := np.random.default_rng(7).normal(size=(3, 5)).astype(np.float32))
    with_the_public_tools(folder / "build.sh")
    with_the_public_tools(folder / "run.sh")
    (expected,) = onnxruntime.InferenceSession(before).run(None, {"x": x})
    np.testing.assert_allclose(np.load(folder / "actual.0.npy"), expected, rtol=1e-6)


@pytest.mark.whole
def test_a_fix_is_reused_until_the_model_changes_and_an_edited_file_is_kept():
    first = fix(OLD_SOFTMAX, 11)
    assert (first.runs, [change.partition(",")[0] for change in first.changes]) == (True, ["opset 17"])
    built = first.module.stat().st_mtime_ns
    assert api.fix("m.onnx", given=CURRENT, settings=NO_ISSUES).module.stat().st_mtime_ns == built

    first.script.write_text("mine")
    second = fix(OLD_SOFTMAX.replace("2,5", "2,6"), 11)
    assert onnx.load(second.model).graph.input[0].type.tensor_type.shape.dim[1].dim_value == 6
    assert [path.read_text() for path in second.dir.glob("earlier-fix/**/build*")] == ["mine"]


@pytest.mark.whole
def test_an_input_is_made_constant_only_at_a_value_that_the_user_gave():
    found = fix(RUN_TIME_AXIS)
    assert (found.runs, found.module, found.remaining.reason.kind) == (False, None, "operand-not-constant")

    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    folder = write_test_folder("t", RUN_TIME_AXIS, [x, np.array(1)], [x.cumsum(1)])
    found = api.fix(folder, given=CURRENT, settings=NO_ISSUES)
    assert (found.runs, found.changes) == (True, ["axis made constant"])
    assert "only for axis = 1" in found.limits[0]


@pytest.mark.whole
def test_a_change_that_does_not_give_the_expected_outputs_is_no_fix():
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    folder = write_test_folder("t", builders.WRAP_PAD, [x], [np.pad(x, [(1, 1), (2, 2)], "reflect")])
    found = api.fix(folder, given=CURRENT, settings=NO_ISSUES)
    assert (found.runs, found.changes, found.remaining.op) == (False, [], "onnx.Pad")
    assert any("gives other outputs" in note for note in found.notes)


@pytest.mark.whole
def test_shards_of_a_fix_merge_into_one_report_and_a_replaced_op_runs(triage):
    builders.write_onnx("models/pad.onnx", builders.WRAP_PAD)
    builders.write_onnx("models/relu.onnx", builders.RELU)
    for shard in (1, 2):
        assert triage("fix", "models", "--no-reduce", f"--shard={shard}/2", f"--out=s{shard}").status == 0
    results = triage("merge", "s1", "s2", "--out=all", "--json").json["results"]
    assert {each["name"]: each["stages"]["inference"] for each in results} == {"pad": "passed", "relu": "passed"}
    assert "Pad as a Gather" in Path("all/suite.json").read_text()
    assert 'failures="0"' in Path("all/junit.xml").read_text()

    stored = Path("all/pad/fix/fix.json").read_text()
    assert str(Path.cwd() / "s") not in stored and str(Path.cwd() / "all") not in stored
    with_the_public_tools(Path("all/pad/fix/run.sh").absolute())
    x = np.load("all/pad/fix/input.0.npy")
    np.testing.assert_array_equal(np.load("all/pad/fix/actual.0.npy"), np.pad(x.clip(0), [(1, 1), (2, 2)], "wrap"))


def test_outputs_that_say_nothing_are_said_to():
    found = fix("g (float[2,1] x) => (float[2,1] y) { y = Softmax(x) }", 11)
    assert found.runs
    assert "agreement says little" in found.limits[0]


@pytest.mark.whole
def test_a_release_that_the_user_named_is_kept_and_the_newer_one_is_offered():
    found = fix("g (float[3,3] x) => (float y) { y = Det(x) }", 17, api.Given(iree(OLD_IREE)))
    assert (found.runs, found.changes) == (False, [])
    assert any("the latest release" in note and "passes" in note for note in found.notes)


def test_a_flag_that_breaks_it_is_dropped_and_the_users_own_file_is_the_model():
    given = api.Given(CURRENT.toolchain, api.Options(compile_flags=("--iree-input-type=nonsense",)))
    found = fix(builders.RELU, given=given)
    assert (found.runs, found.model) == (True, Path("m.onnx").absolute())
    assert not any("nonsense" in flag for flag in found.compile_flags)


@pytest.mark.parametrize(
    ("graph", "change"),
    [
        ("g (uint16[4] q, float s, uint16 z) => (float[4] y) { y = DequantizeLinear(q, s, z) }", "between casts"),
        (
            "g (float[2,2,3] t) => (float[2,3,4,2] y) <int64[4] size = {2,1,3,4}> { y = AffineGrid(t, size) }",
            "function body",
        ),
    ],
    ids=["cast", "function body"],
)
@pytest.mark.whole
def test_a_replaced_op(graph, change):
    found = fix(graph, 21)
    assert found.runs
    assert change in found.changes[0]


@pytest.mark.whole
def test_a_folder_goes_on_after_a_kill_and_says_what_runs(triage):
    builders.write_onnx("models/a.onnx", OLD_SOFTMAX, 11)
    builders.write_onnx("models/b.onnx", builders.RELU)
    builders.write_onnx("models/c.onnx", RUN_TIME_AXIS)
    Path("models/d.onnx").write_text("not a model")
    command = ("fix", "models", "--iree=3.14.0", "--no-reduce", "-j1")
    process = triage.start(*command)
    next(line for line in process.stderr if line.startswith("[1/"))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    built = Path("triage-out/a/fix/model.vmfb").stat().st_mtime_ns

    ended = triage(*command)
    rows = [line.split()[:2] for line in ended.out.splitlines()[1:5]]
    assert (ended.status, rows) == (1, [["a", "runs"], ["b", "runs"], ["c", "fails"], ["d", "fails"]])
    assert Path("triage-out/a/fix/model.vmfb").stat().st_mtime_ns == built


def test_a_spent_budget_leaves_the_failure_and_says_so():
    found = fix(TWO_BUGS, settings=api.Settings(reduce=False, max_time=0.01))
    assert (found.runs, found.remaining.op) == (False, "onnx.MaxPool")
    assert "--max-time" in found.notes[0]
    assert json.loads((found.dir / "fix/fix.json").read_text())["remaining"]["op"] == "onnx.MaxPool"


def test_opset_and_import_flags_apply_to_an_onnx_file_and_idle_options_are_named(triage):
    builders.write_onnx("m.onnx", OLD_SOFTMAX, 11)
    ended = triage("run", "m.onnx", "--opset=17", "--import-flag=--no-data-prop", "--exporter=dynamo", "--layers=2")
    assert ended.status == 0
    assert "--no-data-prop" in Path("triage-out/m/commands.log").read_text()
    assert [line.split()[1] for line in ended.err.splitlines() if "no effect" in line] == ["--exporter", "--layers"]
    assert run("m.onnx").failure.op == "onnx.Softmax"


@pytest.mark.whole
def test_a_pytorch_model_gets_the_lines_to_change():
    found = api.fix(script(UNPACK), given=exporting(exporter="torchscript", opset=17), settings=NO_ISSUES)
    assert (found.runs, len(found.changes), found.compared.startswith("PyTorch")) == (True, 1, True)
    assert "torch.onnx.export(model, args" in found.export_lines


def test_the_lines_of_a_decomposition_take_the_op_away():
    import torch

    names = {"torch": torch, "program": torch.export.export(torch.nn.Mish(), (torch.ones(2),))}
    assert "aten.mish" in str(names["program"].graph)
    exec(decomposition_lines(["mish"]), names)
    assert "aten.mish" not in str(names["program"].graph)

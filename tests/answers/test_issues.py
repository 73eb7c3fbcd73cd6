"""An issue is one that a maintainer would not send back."""

import re
import zipfile

import numpy as np
import onnx
import pytest

from tests.support import builders
from tests.support.faults import EVERYTHING, FAULTS, given
from tests.support.running import run
from triage import api
from triage.programs.onnx.graphs import place_of
from triage.reports.markdown import prose

RESIZE = """g (float[1,1,64,100] x) => (float[1,1,32,32] y) <int64[4] sizes = {1,1,32,32}> {
  r = Relu(x)
  y = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(r, , , sizes)
}"""
CONVS = """g (float[1,4,28,28] x, float[64,4,1,1] v, float[64,64,3,3] w) => (float[1,64,28,28] y) {
  [small] a = Conv(x, v)
  r = Relu(a)
  [large] c = Conv<pads = [1,1,1,1]>(r, w)
  y = Relu(c)
}"""
ALWAYS_SLOW = 1e-4


def files_that_are_only_named(issue):
    read = set(re.findall(r"[\w-]+\.mlir", "".join(re.findall(r"```sh\n(.*?)```", issue, re.DOTALL))))
    return {name for name in read if f"`{name}`:" not in issue and f"<summary>{name}<" not in issue}


@pytest.mark.parametrize("model", ["resize.onnx", pytest.param(FAULTS / "kws.py", marks=pytest.mark.whole)])
def test_an_issue_asks_for_one_thing_and_its_repro_needs_that_thing(model):
    builders.write_onnx("resize.onnx", RESIZE)
    result = run(model, given(), EVERYTHING)
    issue = result.report.issue.read_text()
    assert issue.startswith("# Failure to legalize onnx.Resize with antialias = 1\n")
    assert "fails with `antialias = 1`. It also fails with `exclude_outside = 1`" in issue
    assert not files_that_are_only_named(issue)
    assert "before-pass.mlir" in issue or model != "resize.onnx"
    graph = onnx.load(result.repro.path).graph
    before, after = (
        [dim.dim_value for dim in each[0].type.tensor_type.shape.dim] for each in (graph.input, graph.output)
    )
    assert (np.array(before) > after).any(), "antialias only acts on an axis that shrinks"


def test_a_setting_is_one_piece_of_code():
    assert prose('with pads = [1, 2], and mode = "a".') == 'with `pads = [1, 2]`, and `mode = "a"`.'


def test_each_dispatch_has_its_own_layer():
    result = run(builders.write_onnx("m.onnx", CONVS), given(max_slowdown=ALWAYS_SLOW, search=api.Search(False)))
    sources = {
        "3x3" in each.name: each.source for each in result.run.speed.dispatches if each.ops[:1] == ("onnx.Conv",)
    }
    assert sources[True] == "large"


def test_a_layer_is_not_named_after_the_normalization_that_was_folded_into_it():
    node = onnx.helper.make_node("Conv", ["x", "inner.stem.conv.weight"], ["y"])
    recorded = {
        "pkg.torch.onnx.name_scopes": "['', 'inner.stem', 'inner.stem.norm', 'batch_norm']",
        "pkg.torch.onnx.stack_trace": 'File "net.py", line 7',
        "pkg.onnxscript.rewriter.rule_name": "FuseBatchNormIntoConv",
    }
    onnx.helper.set_metadata_props(node, recorded)
    assert place_of(node) == ("stem.conv", "net.py")


@pytest.mark.whole
def test_a_slow_issue_has_the_target_both_commands_and_what_was_tried():
    timed = given(max_slowdown=ALWAYS_SLOW, search=api.Search(False))
    result = run(builders.write_onnx("m.onnx", CONVS), timed, EVERYTHING)
    issue = result.report.issue.read_text()
    title = r"# onnx\.Conv of 64x64x3x3, 1x64x28x28 is [\d.]+ times as slow as onnxruntime on llvm-cpu, \S+\n"
    assert re.match(title, issue)
    assert "=host" not in issue and "--iree-llvmcpu-target-triple=" in issue
    assert "onnxruntime.InferenceSession" in issue
    assert re.search(r"- `--iree-opt-level=O3`.*: .* times as fast", issue)
    assert issue.index("- `--iree-opt-data-tiling`:") < issue.index("- Conv as a MatMul")
    assert "Constant <" not in issue

    # Its repro is the op, and its zip times that without data.
    assert (result.repro.op_names, result.report.replayed) == (("onnx.Conv",), True)
    assert "iree-benchmark-module --module=repro.vmfb" in issue
    assert not [name for name in zipfile.ZipFile(result.report.zip).namelist() if name.endswith(".npy")]
    assert api.check(result.report.zip).same
    assert api.check(result.dir, given=api.Given(options=api.Options(max_slowdown=1e6))).passes


def test_an_issue_without_a_repro_names_the_cpu_too():
    result = run(FAULTS / "custom_call.mlir", given(target="host"), api.Settings(reduce=False))
    issue = result.report.issue.read_text()
    assert "=host" not in issue and "--iree-llvmcpu-target-triple=" in issue

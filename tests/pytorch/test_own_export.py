"""The user's own export is the case: its route, arguments, mode and dynamic shapes."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import run
from tests.support.torch_scripts import exporting, in_a_suite, module_script
from triage import api
from triage.programs.torch_scripts import export_in

DATACLASS = "import dataclasses\n@dataclasses.dataclass\nclass Out:\n    logits: torch.Tensor\n"
BATCH = "dynamic_shapes={'x': {0: torch.export.Dim('batch', max=6)}}"


def passing(script, given=None):
    result = in_a_suite(script, given or api.Given())
    assert (result.failure, result.stages["inference"]) == (None, "passed")
    assert result.run.agreement.reference == "PyTorch"
    return result


@pytest.mark.parametrize(
    ("text", "route"),
    [
        ("torch.onnx.export(torch.export.export(m, a))", "onnx"),
        ("from torch.export import export as trace\ntrace(m, a)", "direct"),
        ("from iree.turbine import aot\naot.export(torch.export.export(m, a))", "turbine"),
        ("from torch_mlir import fx\nfx.export_and_import(m, x)", "direct"),
        ("import helper", "turbine"),
        ("# torch.export.export(m, a)\nmodel = inputs = 1", ""),
        ("def broken(", ""),
    ],
)
def test_the_route_of_a_script(text, route):
    Path("helper.py").write_text("from iree.turbine.aot import *\nexport(m)")
    Path("s.py").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert export_in(Path("s.py")).route == route


@pytest.mark.whole
@pytest.mark.parametrize(
    ("body", "arguments", "ending"),
    [
        ("return a - b * c", "a, b, c=2", "torch.onnx.export(model, ({'b': x + 1, 'a': x},), 'o.onnx', dynamo=False)"),
        ("return a - b", "a, b", "torch.export.export(model, (), {'b': x + 1, 'a': x})"),
        ("return a * n", "a, n", "torch.export.export(model, (x, 3))"),
        ("return torch.complex(a, a * 2)", "a", "torch.onnx.export(model, (x,), 'o.onnx')"),
        ("return a * 2", "a", "torch.onnx.export(torch.export.export(model, (x,)), f='o.onnx')"),
        ("return {'y': a['p'][0] - a['q']}", "a", "torch.export.export(model, ({'q': x, 'p': [x * 3]},))"),
    ],
    ids=["keywords by position", "keywords", "a number", "complex", "a program", "containers"],
)
def test_a_valid_export_passes(body, arguments, ending):
    result = passing(module_script(body, ending, arguments))
    assert (result.run.onnx is not None) == ("onnx" in ending)


@pytest.mark.parametrize("registration", ["torch.export.register_dataclass(Out)\n", ""], ids=["registered", "plain"])
def test_a_dataclass_output_is_computed(registration):
    script = module_script("return Out(x * 2)", DATACLASS + registration + "inputs = x")
    assert "torch.aten.mul" in passing(script, exporting(mode="direct")).run.mlir.read_text()


def test_a_model_without_a_result_is_refused():
    with pytest.raises(api.BadInput, match="returns no tensor"):
        api.run(module_script("return None", "inputs = x"), given=exporting(mode="direct"))


@pytest.mark.whole
def test_the_mode_of_an_export_stays_and_is_told():
    model = "model = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.5))\n"
    notes = passing(module_script("", model + "torch.onnx.export(model, (x,), 'o.onnx')")).run.notes
    assert "training mode" in notes[0] and "random op" in notes[1]
    notes = passing(module_script("", model + "inputs = x"), exporting(mode="direct")).run.notes
    assert notes[0] == "The model was in training mode. It is tested after `.eval()`."


@pytest.mark.parametrize(
    "ending",
    [
        f"def main():\n    torch.export.save(torch.export.export(model, (x,), {BATCH}), 'n.pt2')\nmain()",
        f"from iree.turbine import aot\naot.export(model, args=(x,), {BATCH}).save_mlir('n.mlir')",
    ],
    ids=["torch.export", "turbine"],
)
def test_a_script_keeps_its_route_and_its_bounded_batch(ending):
    result = passing(module_script("return x.tanh()", ending))
    batches = {sample.shapes[0][0] for sample in result.run.agreement.samples}
    assert (result.run.onnx, len(batches) > 2, max(batches) <= 6, list(Path().glob("n.*"))) == (None, True, True, [])


@pytest.mark.whole
@pytest.mark.parametrize("mode", ["direct", None])
def test_a_pt2_stays_dynamic(mode):
    ending = f"torch.export.save(torch.export.export(model, (x,), {BATCH}), 'n.pt2')"
    subprocess.run([sys.executable, module_script("return x.tanh()", ending)], check=True)
    assert "[?,4]" in passing("n.pt2", exporting(mode=mode)).run.mlir.read_text()


@pytest.mark.parametrize(
    ("names", "types"), [(("all",), "[?,?],f32>, %arg1: !torch.vtensor<[?,?]"), (("b:0", "a:0"), "[?,4]")]
)
def test_dynamic_by_name_and_by_word(names, types):
    script = module_script("return a * b", "inputs = dict(a=x[:1], b=x[:1] + 1)", "a, b")
    assert types in passing(script, exporting(mode="direct", dynamic_names=names)).run.mlir.read_text()


@pytest.mark.whole
def test_a_name_that_is_no_input(triage):
    ended = triage("run", module_script("return x", "inputs = x"), "--dynamic=ids:0")
    assert (ended.status, "names no input. The model's are x" in ended.err) == (2, True)


@pytest.mark.parametrize(
    ("body", "asked"),
    [
        ("return x + 1 if x.sum() > 0 else x", "`torch.cond(x.sum() > 0, "),
        ("return x if x.long().min().item() > 0 else -x", "torch._check("),
    ],
    ids=["cond", "check"],
)
def test_a_branch_on_data_gets_its_line_and_what_torch_asks_for(body, asked):
    script = module_script(body, "inputs = x + 2")
    result = in_a_suite(script, exporting(mode="direct"), reduce=False, diagnosis_time=0)
    assert (result.failure.owner, result.advice.action) == ("user", "fix-model")
    assert asked in result.advice.text and "at net.py:8" in result.advice.text


@pytest.mark.whole
def test_a_value_of_unknown_rank_is_the_reason():
    model = "model = torch.nn.Sequential(torch.nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)).eval()\n"
    export = "torch.onnx.export(model, (x[None],), 'e', dynamo=False, opset_version=17, "
    export += "input_names=['x'], dynamic_axes={'x': {1: 't'}})"
    reason = run(module_script("", model + export), api.Given(), api.Settings(diagnosis_time=0)).failure.reason
    assert (reason.kind, "perm" in reason.text) == ("unknown-shape", False)


@pytest.mark.whole
def test_a_script_that_calls_torch_mlir():
    passing(module_script("return x.tanh()", "from torch_mlir import fx\nfx.export_and_import(model, x)"))


@pytest.mark.whole
def test_the_decompositions_are_torch_mlirs():
    from triage.toolchains import Toolchain, ToolchainSpec

    site = Toolchain(ToolchainSpec(torch_mlir="20261001")).torch_mlir.site
    program = (
        f"import sys; sys.path.append({str(site)!r}); from torch_mlir.extras import fx_decomp_util as theirs\n"
        "from triage.pytorch.exporting.routes import torch_mlirs_table\n"
        "assert set(torch_mlirs_table()) == set(theirs.get_decomposition_table())"
    )
    subprocess.run([sys.executable, "-c", program], check=True)

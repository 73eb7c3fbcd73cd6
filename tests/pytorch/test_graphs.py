"""Failures without ONNX: their repro.py, and the remedies that keep the route."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.torch_scripts import caller_of, exporting, fixed, in_a_suite, module_script
from triage import api
from triage.toolchains import Toolchain

HIDDEN = "self.register_buffer('scale', torch.arange(4.0), persistent=False); self.mix = torch.nn.Linear(4, 4)"


def with_the_tools(*command, cwd=None):
    path = os.pathsep.join([*map(str, Toolchain().iree.public_dirs), os.environ["PATH"]])
    return subprocess.run(command, env=os.environ | {"PATH": path}, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("body", "kind", "error"),
    [
        ("return self.mix(x).tanh() * self.scale", "import-error", "KeyError"),
        ("return self.mix(x).cummax(1)[0] + 1", "unsupported-op", "torch.aten.cummax"),
        ("return (self.mix(x) - 2).pow((3 * x).ceil()).sum(1)", "numerics", "Not equal"),
    ],
    ids=["a buffer", "no lowering", "wrong numbers"],
)
@pytest.mark.whole
def test_repro_py_takes_the_route_and_fails(body, kind, error):
    script = module_script(body, "inputs = x", init=HIDDEN if "scale" in body else HIDDEN.partition("; ")[2])
    result = api.report(in_a_suite(script, exporting(mode="direct"), diagnosis_time=0).dir)
    repro = result.dir / "repro/repro.py"
    assert (result.failure.kind, result.report.replayed) == (kind, True)
    assert 1 <= repro.read_text().count("torch.ops.aten") <= (3 if kind == "numerics" else 1)
    assert repro.with_suffix(".mlir").exists() == (kind != "import-error")
    assert "FxImporter" in result.report.issue.read_text()
    ended = with_the_tools(sys.executable, repro)
    assert ended.returncode != 0 and error in ended.stderr


@pytest.mark.whole
def test_a_fix_keeps_the_route_names_its_inputs_and_exports_new_weights():
    body, ending = "return {'top': (self.mix(a) * self.scale - b).cummax(1)[0]}", "inputs = dict(b=x, a=x + 1)"
    found = fixed(module_script(body, ending, "a, b", HIDDEN), mode="direct")
    assert found.changes == ["all buffers persistent", "aten::cummax as comparisons in doubling steps"]
    with pytest.raises(ValueError, match=r"a must have the shape \[3, 4\]"):
        caller_of(found)(a=np.ones(4), b=np.ones((3, 4)))

    new = HIDDEN + "; self.mix.weight.data = torch.eye(4); self.mix.bias.data.zero_()"
    script, folder = Path(module_script(body, ending, "a, b", new)).absolute(), found.script.parent
    assert with_the_tools(sys.executable, "-m", "exporting", script, cwd=folder).returncode == 0
    assert with_the_tools(found.script).returncode == 0
    a, b = np.random.default_rng(0).random((2, 3, 4))
    np.testing.assert_allclose(caller_of(found)(a=a, b=b).top, np.maximum.accumulate(a * np.arange(4) - b, 1), 0, 1e-6)


@pytest.mark.parametrize(
    ("init", "body", "change"),
    [
        ("self.register_buffer('at', torch.tensor([2, 0]))", "return x[self.at]", "copies of the constants"),
        pytest.param(
            "pass",
            "return torch.cond(x[0, 0] > 0.4, torch.sin, torch.cos, (x,))",
            "torch.cond",
            marks=pytest.mark.whole,
        ),
        pytest.param("self.rnn = torch.nn.LSTM(4, 4)", "return self.rnn(x)", "", marks=pytest.mark.whole),
    ],
    ids=["a stored index", "cond", "lstm"],
)
def test_a_remedy_on_the_graph(init, body, change):
    found = fixed(module_script(body, "inputs = x", init=init), mode="direct")
    assert found.model.suffix == ".mlir" and "".join(found.changes).startswith(change)
    assert len(found.changes) <= 1


@pytest.mark.whole
def test_the_graph_is_cut_to_the_op_that_the_importer_refuses():
    script = module_script("return torch.view_as_real(x.tanh() + x * 1j)", "inputs = x")
    repro = api.reduce(script, given=exporting(mode="direct")).repro
    assert (repro.op_names, repro.failure.kind) == (("torch.aten.mul.Tensor",), "import-error")
    assert "import_frozen_program" in repro.path.read_text()

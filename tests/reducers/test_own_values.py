"""The user's weights and data reach an issue or its zip only where made-up values do not fail."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import builders
from tests.support.running import run
from triage import api
from triage.reducers.reduction import Reduction
from triage.system.processes.threads import OverBudget
from triage.toolchains import Toolchain

RANDOM = np.random.default_rng(1)
WEIGHTS, IMAGE = RANDOM.integers(1, 250, (2, 1, 1, 32, 32)).astype(np.uint8)
POOL = "g (uint8[1,1,32,32] x) => (uint8[1,1,16,16] y) { y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(x) }"
MOD = "g (uint8[1,1,32,32] x) => (uint8[1,1,32,32] y) { t = Transpose<perm = [0,1,3,2]>(w) y = Mod(t, x) }"


def with_weights(graph, weights):
    model = builders.model_of(graph, 17)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return builders.write_onnx("m.onnx", model)


def published(result):
    with zipfile.ZipFile(result.report.zip) as archive:
        return {name: archive.read(name) for name in archive.namelist()} | {"issue": result.report.issue.read_bytes()}


def arrays_in(files):
    arrays = [np.load(io.BytesIO(data)) for name, data in files.items() if name.endswith(".npy")]
    models = [onnx.load_from_string(data) for name, data in files.items() if name.endswith(".onnx")]
    return arrays + [numpy_helper.to_array(tensor) for model in models for tensor in model.graph.initializer]


def shows(array, private):
    """Whether it starts with a corner of the private array, transposed or not."""
    array = np.squeeze(array)[None] if np.squeeze(array).ndim == 1 else np.squeeze(array)
    corners = (each[: array.shape[0], : array.shape[1]] for each in (private[0, 0], private[0, 0].T) if array.ndim == 2)
    return array.size > 1 and any(np.array_equal(array, corner) for corner in corners)


def stop_after(monkeypatch, steps):
    """As --max-time does, at a known point."""
    ask = Reduction.ask

    def until_then(self, *args, **more):
        if len(self.history) > steps and self.examiner.budget.left < 1e6:
            raise OverBudget
        return ask(self, *args, **more)

    monkeypatch.setattr(Reduction, "ask", until_then)
    return api.Settings(diagnosis_time=0, max_time=1000)


@pytest.mark.parametrize(
    "steps", [0, 1, pytest.param(99, marks=pytest.mark.whole)], ids=["at-once", "after-the-cut", "at-the-end"]
)
def test_values_computed_from_weights_and_data_are_made_up_wherever_the_reduction_stops(monkeypatch, steps):
    np.save("x.npy", IMAGE)
    result = run(with_weights(MOD, WEIGHTS), api.Given(inputs=["x.npy"]), stop_after(monkeypatch, steps))
    arrays = arrays_in(published(result))
    assert (result.failure.kind, result.report.replayed, len(arrays) >= 2) == ("numerics", True, True)
    assert [array for array in arrays if shows(array, WEIGHTS) or shows(array, IMAGE)] == []
    assert not result.to_json()["repro"]["has_weights"] and not result.to_json()["repro"]["has_data"]


@pytest.mark.whole
def test_a_reduction_without_time_leaves_the_users_image_out():
    np.save("x.npy", IMAGE)
    model = builders.write_onnx("m.onnx", POOL, 17)
    result = run(model, api.Given(inputs=["x.npy"]), api.Settings(diagnosis_time=0, max_time=0.01))
    arrays = arrays_in(published(result))
    assert (result.report.replayed, len(arrays), shows(IMAGE, IMAGE)) == (True, 1, True)
    assert [array for array in arrays if shows(array, IMAGE)] == []


def test_a_weight_that_the_failure_needs_is_the_only_one_left_and_is_announced(triage):
    weights = np.array([0.3751234, *(0.6181 + index / 1e6 for index in range(39))], "f")
    Path("m.mlir").write_text(
        f"func.func @f() -> tensor<40xf32> {{\n%w = arith.constant dense<{weights.tolist()}> : tensor<40xf32>\n"
        "return %w : tensor<40xf32>\n}\n"
    )
    check = builders.write_script("check", f'{Toolchain().iree.require("iree-opt", True)} "$1" | grep -qF 0.375123')
    said = triage("reduce", "m.mlir", "--test", check).out
    assert triage("report").status == 0
    text = Path("triage-out/m/repro/repro.mlir").read_text()
    assert ("0.375123" in text, "0.6181" in text) == (True, False)
    assert "holds 1 value from the model's weights" in said
    assert "holds 1 value from the model's weights" in Path("triage-out/m/repro/issue.md").read_text()


def test_without_a_repro_the_log_loses_the_values():
    np.save("x.npy", np.array([123.25, 77.5], "f"))
    Path("m.mlir").write_text("func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }")
    given = api.Given(inputs=["x.npy"], expected=["2xf32=1 2"])
    files = published(run("m.mlir", given, api.Settings(reduce=False, diagnosis_time=0)))
    assert "123.25" in Path("triage-out/m/inference.log").read_text()
    assert [name for name, data in files.items() if b"123.25" in data or b"77.5" in data or b"122.2" in data] == []

"""PyTorch models in every form, and export failures reduced to a script. Real torch throughout."""

import json
import re
from pathlib import Path

import pytest

from tests.support.running import ONLY_STAGES, run
from tests.support.torch_scripts import UNPACK, exporting, fails_under_plain_python, in_a_suite, script
from triage import api


@pytest.mark.parametrize(
    ("ending", "export"),
    [
        ("inputs = (x,)", {}),
        ("inputs = {'x': x}", {"exporter": "torchscript", "dynamic": ((0, 0),)}),
        ("inputs = x", {"dynamic": ((0, 0),)}),
        ("inputs = x", {"mode": "direct"}),
        ("inputs = x", {"mode": "direct", "dtype": "bf16"}),
        ("inputs = x", {"dtype": "fp16"}),
        ("torch.onnx.export(model, x, 'mine.onnx', dynamo=False, opset_version=15)", {}),
        ("from commonutils import E2ESHARK_CHECK_DEF\nE2ESHARK_CHECK = dict(E2ESHARK_CHECK_DEF, input=x)", {}),
    ],
    ids=["tuple", "dict", "dynamic", "direct", "bf16", "fp16", "exports itself", "e2eshark"],
)
def test_scripts_pass_through_inference(ending, export):
    result = in_a_suite(script(ending=ending), exporting(**export))
    assert (result.failure, result.run.notes) == (None, ["Compared with PyTorch."])
    mlir = result.run.mlir.read_text()
    assert ("[?,24]" in mlir) == ("dynamic" in export)
    assert ("f16>" in mlir) == ("dtype" in export)
    assert ("opset_version = 15" in mlir) == ("mine.onnx" in ending)
    assert not Path("mine.onnx").exists()


@pytest.mark.whole
def test_a_hugging_face_folder_with_random_weights():
    config = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "d_model": 16, "d_ff": 16,
              "d_kv": 8, "num_heads": 2, "num_layers": 6, "vocab_size": 50}  # fmt: skip
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text(json.dumps(config))
    result = in_a_suite("tiny", exporting(random_weights=True, layers=1, exporter="torchscript"))
    assert result.stages["inference"] == "passed"
    assert result.run.notes[:2] == ["The weights are random.", "The model is cut to 1 of its 6 layers."]


def test_an_export_error_that_names_no_op_gets_its_call():
    failure = in_a_suite(script("return torch.bitwise_not(x.int())"), exporting(exporter="torchscript")).failure
    assert (failure.kind, failure.op) == ("export-error", "torch.bitwise_not")


@pytest.mark.whole
def test_the_catalogues_own_dlrm_exports():
    result = in_a_suite("dlrm", api.Given())
    assert (result.stages["model-run"], result.run.notes[0]) == ("passed", "The weights are random.")


@pytest.mark.whole
def test_a_download_that_fails_suggests_random_weights(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    failure = run("opt-350m", settings=ONLY_STAGES).failure
    assert (failure.kind, "--random-weights" in failure.advice) == ("environment", True)


def test_a_model_that_fails_by_itself_is_the_users():
    result = run(script("return x @ x"), settings=api.Settings(reduce=False))
    assert (result.failure.kind, result.failure.owner) == ("model-error", "user")
    assert result.report is None
    assert "not one to file" in api.report(result.dir, settings=api.Settings(reduce=False)).report.notes[0]


@pytest.mark.whole
def test_an_e2eshark_test_that_makes_onnx_is_told_what_to_give():
    ending = "from commonutils import E2ESHARK_CHECK_DEF\nE2ESHARK_CHECK = dict(E2ESHARK_CHECK_DEF, input=x)\ndel model"
    result = in_a_suite(script(ending=ending), exporting(), reduce=False)
    assert result.failure.kind == "invalid-model"
    assert "Give triage the model.onnx" in result.failure.message


@pytest.mark.whole
def test_an_unsupported_op_its_place_the_next_blocker_and_the_way_out():
    result = run(script(UNPACK), exporting(exporter="torchscript", opset=17), api.Settings())
    assert result.failure.kind == "unsupported-export-op"
    assert result.failure.blockers == ("aten::bitwise_xor", "aten::bitwise_and")
    assert (result.diagnosis.module, result.diagnosis.source) == ("blocks.1", "net.py:5")
    assert (result.repro.ops, fails_under_plain_python(result)) == (1, True)
    best = result.diagnosis.workarounds[0]
    assert (best.text, best.on_whole_model) == ("--exporter dynamo", True)
    assert (result.report.repository, result.report.replayed) == ("pytorch/pytorch", True)
    assert "### 🐛 Describe the bug" in result.report.issue.read_text()
    assert "mode `onnx`, exporter `torchscript`, opset `17`" in result.report.issue.read_text()
    assert result.advice.action == "change-settings"


@pytest.mark.whole
@pytest.mark.parametrize(
    ("body", "exporter", "kind"),
    [
        ("return torch.special.zeta(x, x + 2)", "dynamo", "unsupported-export-op"),
        ("return x + torch.diff(torch.arange(x.shape[1] + 1))", "torchscript", "unsupported-export-op"),
        ("return x * 2 if x.sum() > 0 else x", "dynamo", "export-error"),
        ("return torch.nn.functional.adaptive_avg_pool2d(x[None, None], 7)", "torchscript", "export-error"),
    ],
    ids=["missing op", "on a shape", "control flow", "configuration"],
)
def test_other_export_failures(body, exporter, kind):
    result = api.reduce(script(body), given=exporting(exporter=exporter))
    assert (result.failure.kind, result.diagnosis.module) == (kind, "blocks.1")
    assert (result.repro.ops, fails_under_plain_python(result)) == (1, True)


def test_the_catalogue_and_a_users_entries(triage):
    tried = {model["name"]: model["tried"] for model in triage("models", "--json").json["models"]}
    assert (len(tried), all(tried.values())) == (29, True)
    Path("mine.toml").write_text(f'[net]\nscript = "{script()}"\nuntried = true\n')
    assert re.search(
        r"^net +/.*net\.py \(untried\)$", triage("models", env={"TRIAGE_MODELS": "mine.toml"}).out, re.MULTILINE
    )

"""The mission's own failures, on the real models. Those as they were reported need the 5 GB torch 2.3.1."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

from tests.support.known_cases import OLD_IREE
from tests.support.torch_scripts import fails_under_plain_python
from triage import api
from triage.toolchains import Toolchain
from triage.trials.exports import gptq_back_end

PINS = ("transformers==4.41.2", "onnx==1.16.1", "numpy<2")
OF_THE_REPORTS = api.ToolchainSpec(OLD_IREE, torch="2.3.1", requirements=PINS)


def run(model, spec=OF_THE_REPORTS, **export):
    # With the default time, a slow machine stops before it has tried a workaround on the whole model.
    settings = api.Settings(diagnosis_time=1800)
    suite = api.run(model, given=api.Given(spec, api.Options(export=api.Export(**export))), settings=settings)
    return suite.result(suite.rows[0].name)


@pytest.mark.old_torch
def test_whisper_as_it_was_reported(triage):
    result = run("whisper-base")
    assert (result.failure.signature, result.failure.stage) == ("linalg-shape-mismatch @ onnx.Add", "iree-compile")
    assert (result.repro.ops <= 3, result.repro.bytes <= 2000, result.report.replayed) == (True, True, True)

    answer = triage("bisect", "--repo", "torch-mlir", "--json").json
    assert (answer["change"], answer["before"], answer["after"]) == ("fixed", "20240828.999", "20241104.1068")
    assert answer["confirmed"]

    process = triage.start("reduce", result.run.mlir.rename("failing.mlir"), "--iree", OLD_IREE, "--json")
    own, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        peak = max(peak, own.memory_info().rss)
    repro = json.loads(process.communicate()[0])["repro"]
    assert (repro["ops"] <= 3, repro["bytes"] <= 2000, peak < 600e6) == (True, True, True)

    zipfile.ZipFile(result.report.zip).extractall("bundle")
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, "fresh"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", "fresh", "-r", "bundle/requirements.txt"], check=True)
    path = f"{Path('fresh/bin').absolute()}:/usr/bin:/bin"
    ended = subprocess.run(["sh", "bundle/repro.sh"], env={"PATH": path}, capture_output=True, text=True)
    assert "inferred input/output operand" in ended.stderr


@pytest.mark.old_torch
@pytest.mark.parametrize("name", ["opt-125m-gptq", "llama2-7b-GPTQ"])
def test_gptq_as_it_was_reported(name):
    result = run(name, random_weights=True)
    assert result.failure.signature == "unsupported-export-op @ aten::bitwise_right_shift"
    assert "aten::bitwise_and" in result.failure.blockers
    assert "auto_gptq" in result.diagnosis.source
    assert fails_under_plain_python(result, Toolchain(OF_THE_REPORTS).torch.python)
    assert result.diagnosis.workarounds[0].on_whole_model


MAKE_CHECKPOINT = """
import torch, transformers
from auto_gptq.nn_modules.qlinear.qlinear_cuda_old import QuantLinear

sizes = dict(hidden_size=64, word_embed_proj_dim=64, ffn_dim=64, num_attention_heads=2, num_hidden_layers=1)
model = transformers.OPTForCausalLM(transformers.OPTConfig(vocab_size=100, **sizes))
for name, layer in list(model.named_modules()):
    if isinstance(layer, torch.nn.Linear) and ".layers." in name:
        packed = QuantLinear(4, 32, 64, 64, True)
        packed.pack(layer, torch.full((64, 2), 0.01), torch.full((64, 2), 8.0), None)
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, packed)
model.config.quantization_config = {"quant_method": "gptq", "bits": 4, "group_size": 32}
model.save_pretrained("tiny-gptq")
"""


@pytest.mark.old_torch
def test_a_gptq_checkpoint_loads_through_transformers():
    python = Toolchain(OF_THE_REPORTS).needing(gptq_back_end("4.41.2")).torch.python
    subprocess.run([python, "-c", MAKE_CHECKPOINT], check=True)
    result = run("tiny-gptq")
    assert result.failure.op == "aten::bitwise_right_shift"
    assert "auto_gptq" in result.diagnosis.source

"""The size of a module, and what one call of it allocates."""

import os
import runpy
import subprocess
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.faults import EVERYTHING, FAULTS, NO_REPRO, once
from tests.support.running import run
from triage import api
from triage.toolchains import Toolchain

ATTENTION = """g (float[2,N,8] q, float[2,8,N] k) => (float[2,N,8] y) {
  s = MatMul(q, k)
  p = Softmax(s)
  y = MatMul(p, q)
}"""


def status_of(script):
    env = os.environ | {"PATH": f"{Toolchain().iree.public_dirs[0]}:{os.environ['PATH']}"}
    ended = subprocess.run(["sh", script], env=env, capture_output=True, text=True)
    return ended.returncode, ended.stdout


@pytest.mark.parametrize(
    ("text", "size"), [("4MB", 4_000_000), ("1.5 g", 1_500_000_000), ("64KiB", 65536), ("900", 900)]
)
def test_a_budget_is_read_as_sizes_are_printed(text, size):
    from triage.cli.options import _budget

    assert _budget(None, None, text) == size


def test_a_module_that_stores_what_it_could_compute_gets_a_line_with_the_cause():
    runpy.run_path(FAULTS / "int8_weights.py")
    result = run("int8_weights.onnx", once())
    assert result.failure is None and result.run.weight_bytes == pytest.approx(12 * 512 * 512, rel=0.01)
    assert any("onnx.Mul 13 MB" in note and "hoisting=false" in note for note in result.run.notes)


@pytest.mark.whole
def test_a_module_past_its_size_is_made_smaller_unless_its_weights_are_past_it_too():
    runpy.run_path(FAULTS / "int8_weights.py")
    fix = api.fix("int8_weights.onnx", given=once(max_module_size=4_000_000), settings=NO_REPRO)
    assert fix.runs and fix.module_bytes == fix.module.stat().st_size < 4_000_000
    assert (fix.steps[0].failure.kind, fix.steps[0].failure.op) == ("too-big", "onnx.Mul")
    result = run("int8_weights.onnx", once(compile_flags=tuple(fix.changes), max_module_size=10**6), EVERYTHING)
    assert result.failure.is_no_bug and "Quantize" in result.advice.text and result.repro is None


@pytest.mark.whole
def test_a_call_past_its_memory_is_reduced_to_the_ops_that_hold_it_and_is_nobodys_bug():
    builders.write_onnx("m.onnx", ATTENTION.replace("N", "512"), 17)
    result = run("m.onnx", once(max_peak_memory=3_000_000), EVERYTHING)
    assert result.failure.signature == "too-big: memory" and result.to_json()["peak_bytes"] > 4_000_000
    assert "onnx.Softmax 2.1 MB" in result.failure.message and result.report is None
    status, printed = status_of(result.dir / "repro/repro.sh")
    Path("said.log").write_text(printed)
    assert status == 1 and api.classify("said.log")[0].signature == "too-big: memory"


def test_the_memory_of_dynamic_sizes_is_measured():
    builders.write_onnx("m.onnx", ATTENTION, 17)
    shapes = ((2, 512, 8), (2, 8, 512))
    assert run("m.onnx", once(input_shapes=shapes)).run.peak_bytes is None
    result = run("m.onnx", once(input_shapes=shapes, max_peak_memory=3_000_000))
    assert result.failure.kind == "too-big" and 4_000_000 < result.run.peak_bytes < 5_000_000
    assert run("m.onnx", once(input_shapes=shapes, max_peak_memory=5_000_000)).run.agreement


@pytest.mark.whole
def test_running_out_of_memory_gets_the_size_and_the_op():
    result = run(FAULTS / "long_attention.onnxtxt", once(memory=1 << 29), api.Settings(reduce=False, diagnosis_time=0))
    assert (result.failure.kind, result.failure.op, result.report) == ("too-big", "onnx.MatMul", None)
    assert "2.3 GB" in result.failure.message and "--layers" not in result.advice.text

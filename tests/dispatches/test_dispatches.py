"""Failures past the front end: the dispatch, its owner, wrong numbers without a reference, the compiler's own files."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import builders
from tests.support.known_cases import CASES, iree
from tests.support.running import run
from triage import api
from triage.toolchains import Toolchain

CURRENT = api.Given(iree("3.14.0"))
ONLY_REDUCE = api.Settings(diagnosis_time=0)
ON_A_CPU = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
STACK = CASES["limit-stack-allocation"].mlir


def compiled(*args):
    tool = Toolchain(CURRENT.toolchain).iree.require("iree-compile", native=True)
    return subprocess.run([tool, *ON_A_CPU, *map(str, args)], capture_output=True, text=True)


@pytest.mark.whole
def test_a_miscompile_in_linalg_without_a_reference():
    Path("m.mlir").write_text(builders.buried_in_linalg(builders.ROLL, 6))
    result = api.report("m.mlir", given=api.Given(iree("3.1.0")), settings=ONLY_REDUCE)
    assert (result.failure.kind, result.repro.ops, result.report.replayed) == ("numerics", 3, True)
    assert result.diagnosis.dispatch_name.startswith("main_dispatch_3")
    assert "mod 8" in result.diagnosis.dispatch.read_text()
    assert np.load(result.dir / "dispatch-input.0.npy").shape == (2, 8)
    assert result.diagnosis.dispatch_name in result.report.issue.read_text()


def test_right_numbers_are_compared_unasked():
    Path("m.mlir").write_text(builders.buried_in_linalg("%rolled = math.absf SOURCE : T\n", 2))
    result = run("m.mlir", api.Given(CURRENT.toolchain, inputs=["2x8xf32=0.5", "8x8xf32=0.25"]))
    assert (result.failure, result.run.notes) == (None, ["Compared with the same program on vmvx."])


@pytest.mark.whole
def test_a_mismatch_that_tiling_makes_is_irees_and_has_its_dispatch_and_its_pass():
    graph = """g (float[1,N] x) => (float[1,M] y) <int64[4] pads = {0,0,0,64}> {
        y = Pad<mode = "reflect">(x, pads) }"""
    builders.write_onnx("m.onnx", graph.replace(",N]", ",576]").replace(",M]", ",640]"), 17)
    result = run("m.onnx", CURRENT, api.Settings(diagnosis_time=60))
    failure, issue = result.failure, result.report.issue.read_text()
    assert (failure.kind, failure.owner, failure.owner_verified) == ("linalg-shape-mismatch", "iree", True)
    assert result.diagnosis.one_pass
    assert re.search(r"iree-compile dispatch.mlir .*--compile-mode=hal-executable", issue)
    assert "loc(" not in result.diagnosis.dispatch.read_text()
    assert "Target: llvm-cpu, generic (the default)" in issue


@pytest.mark.whole
def test_a_dump_of_code_generation_is_put_together_for_its_failing_pass():
    Path("dump.mlir").write_text(compiled(STACK, "--mlir-print-ir-after-all", "--mlir-disable-threading").stderr)
    verdict = api.check("dump.mlir", given=CURRENT)
    assert verdict.seen.signature.startswith("resource-limit: stack allocation")


def test_a_dumped_executable_needs_no_flags():
    compiled(STACK, "--iree-hal-dump-executable-sources-to=.")
    result = run(next(Path().glob("*dispatch*.mlir")), CURRENT)
    assert (result.failure.kind, result.run.compile_flags) == ("resource-limit", ("--compile-mode=hal-executable",))


def test_a_reproducer_runs_no_pass_that_names_a_file_without_trust():
    pipeline = "builtin.module(iree-hal-dump-executable-sources{path=/somewhere})"
    Path("r.mlir").write_text(
        f'module {{}}\n{{-#\n external_resources: {{ mlir_reproducer: {{ pipeline: "{pipeline}" }} }}\n#-}}'
    )
    with pytest.raises(api.BadInput, match="--trust"):
        api.check("r.mlir")


@pytest.mark.parametrize("phase", ["stream", "vm"])
def test_ir_of_a_late_phase_is_read_with_its_aliases(phase, tmp_path):
    from triage.reducers.mlir.constants import weight_bytes
    from triage.trials.mlir_tool import MlirTool, iree_opt

    builders.write_onnx("m.onnx", builders.buried_onnx("g (float[2,900] x) => (float[2,900] y) { y = Relu(x) }", 12))
    imported = api.run("m.onnx", given=CURRENT, settings=api.Settings(last="onnx-import")).result("m").run.mlir
    text = compiled(imported, f"--compile-to={phase}").stdout
    assert re.search(r"#util.composite<.*\[\n", text)
    Path("late.mlir").write_text(text)
    tool = MlirTool(iree_opt(Toolchain(CURRENT.toolchain).iree))
    module, _ = tool.read(tmp_path / "late.mlir", tmp_path)
    assert "#util.composite" in tool.custom_text(module)
    assert sum(weight_bytes(op, module) for op in module.root.walk()) > 4 * 900 * 4

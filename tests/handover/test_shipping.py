"""The gate on what is shipped, and the folder that is copied."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import numpy_helper
from uv import find_uv_bin

from tests.support import ROOT, builders
from tests.support.faults import NO_REPRO, given, once
from tests.support.known_cases import iree
from tests.support.running import run
from triage import api
from triage.commands.gate import hold_to
from triage.trials.speeds import Speed

GATE = ("--no-reduce", "--samples=off", "--baseline=before", "--fail-on=new")
MOD = "g (uint8[4] a, uint8[4] b) => (uint8[4] y) { y = Mod(a, b) }"


def a_fix(**changes):
    speed = Speed(0.01, "onnxruntime", 0.01, 1.0)
    sizes = {"module_bytes": 10**6, "valid_sizes": {"n": (1, 512)}, "speed": speed}
    return replace(api.Fix("m", Path(), runs=True, module=Path("gone.vmfb"), **sizes), **changes)


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (
            {
                "valid_sizes": {"n": (1, None)},
                "module_bytes": 1_050_000,
                "speed": Speed(0.015, "onnxruntime", 0.01, 1.5),
            },
            "",
        ),
        ({"runs": False, "module": None}, "no longer runs"),
        ({"valid_sizes": {"n": (3, None)}}, "takes only n from 3 up, and took n from 1 to 512"),
        ({"gives_up": ["without its cache"]}, "now runs without its cache"),
        ({"module_bytes": 2 * 10**6}, "is larger: it has 2.0 MB, against 1.0 MB"),
        ({"speed": Speed(0.03, "onnxruntime", 0.01, 3.0)}, "is slower: 30 ms a call"),
        ({"speed": Speed(0.03, "onnxruntime", 0.03, 1.0)}, ""),
    ],
)
def test_what_is_worse_to_ship(now, said):
    hold_to(fix := a_fix(**now), {"m": a_fix()})
    assert [way[: len(said)] for way in fix.baseline.worse] == [said] * bool(said)


@pytest.mark.whole
def test_the_gate_fails_on_a_new_change_and_not_on_what_failed_before(triage):
    for name, graph in (("m", builders.RELU), ("unique", "g (string[2] x) => (string[2] y) { y = Identity(x) }")):
        builders.write_onnx(f"models/{name}.onnx", graph)
    api.fix_all("models", given=once(), settings=replace(NO_REPRO, out=Path("before")))
    assert triage("fix", "models", *GATE).status == 0
    builders.write_onnx("models/m.onnx", builders.WRAP_PAD)
    ended = triage("fix", "models", *GATE)
    assert ended.status == 1 and "m needs a new change: Pad as a Gather" in ended.out
    assert json.loads(Path("triage-out/suite.json").read_text())["baseline"]["worse"] == ["m"]
    assert ElementTree.parse("triage-out/junit.xml").find(".//failure[@type='worse']") is not None
    for baseline, said in (("models", "holds no fix"), ("triage-out", "write over its baseline")):
        with pytest.raises(api.BadInput, match=said):
            api.fix("models/m.onnx", baseline=baseline)


@pytest.mark.whole
def test_the_gate_says_when_a_release_has_made_a_change_needless(triage):
    model = ROOT / "benchmarks/known_changes/power.onnxtxt"
    before = api.fix(model, given=given(toolchain=iree("3.3.0")), settings=replace(NO_REPRO, out=Path("before")))
    ended = triage("fix", model, "--iree=3.2.0", "--no-reduce", "--baseline", before.module.parent)
    assert before.changes and ended.status == 0
    assert f"With IREE 3.2.0, power no longer needs: {before.changes[0]}" in ended.out


@pytest.mark.whole
def test_a_built_module_is_judged_against_its_model_and_nothing_is_compiled():
    wrong = shutil.copy(run(builders.write_onnx("m.onnx", MOD, 17)).dir / "model.vmfb", "wrong.vmfb")
    fix = api.fix("m.onnx", settings=NO_REPRO)
    assert [path.parent.name for path in fix.dir.rglob("model.vmfb")] == ["fix"]
    right = run("m.onnx", given(module=fix.module), api.Settings())
    assert (right.failure, right.stages["iree-compile"], right.stages["inference"]) == (None, "notrun", "passed")
    assert fix.module.exists()
    result = run("m.onnx", given(module=Path(wrong)), api.Settings())
    assert (result.failure.kind, result.repro, result.report) == ("numerics", None, None)
    assert not result.advice.is_to_file
    Path("junk.vmfb").write_text("junk")
    assert run("m.onnx", given(module=Path("junk.vmfb"))).failure


def test_large_files_that_can_be_made_again_are_not_kept_and_the_fix_is_still_reused():
    model = builders.model_of("g (float[1,600] x) => (float[1,600] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.random.default_rng(0).random((600, 600), "f"), "w"))
    fix = api.fix(builders.write_onnx("m.onnx", model), given=once(), settings=NO_REPRO)
    written = fix.module.stat().st_mtime_ns
    assert api.fix("m.onnx", given=once(), settings=NO_REPRO).module.stat().st_mtime_ns == written
    assert [path for path in fix.dir.rglob("*") if path.stat().st_size > 10**6] == [fix.module]


@pytest.mark.whole
def test_a_copy_of_the_folder_runs_its_readmes_example_with_only_its_runtime_requirements():
    fix = api.fix(builders.write_onnx("m.onnx", builders.WRAP_PAD), settings=NO_REPRO)
    shutil.move(fix.module.parent, "shipped")
    shutil.rmtree("triage-out")
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, "bare"], check=True)
    python = os.path.abspath("bare/bin/python")
    install = [find_uv_bin(), "pip", "install", "-q", "-p", python, "-r", "shipped/requirements-runtime.txt"]
    subprocess.run(install, check=True)
    readme = Path("shipped/README.md").read_text()
    example = re.search(r"(?s)```python\n(.*?)```", readme)[1]
    assert subprocess.check_output([python, "-E", "-c", example], cwd="shipped", text=True) == "(5, 9)\n"
    assert "Pad as a Gather" in readme and "agrees with onnxruntime" in readme and str(Path.cwd()) not in readme

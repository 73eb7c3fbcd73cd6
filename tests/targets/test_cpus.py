"""CPUs by name, and other architectures under qemu."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, builders
from tests.support.faults import EVERYTHING, FAULTS, NO_REPRO, given, once
from tests.support.known_cases import iree
from tests.support.places import needs
from tests.support.running import run
from triage import api
from triage.toolchains import Toolchain, cache, cpus, runtimes, targets

HEAD = FAULTS / "head.onnxtxt"
ONLY_COMPILE = api.Settings(last="iree-compile", reduce=False)


@pytest.mark.parametrize(
    ("target", "architecture", "cpu"),
    [
        ("x86-64-v3", None, "x86-64-v3"),
        (" Cortex-A76", "aarch64", "cortex-a76"),
        ("apple-m1", "aarch64", "apple-m1"),
        ("sifive-u74", "riscv64", "sifive-u74"),
        ("cortex-a7", "arm", "cortex-a7"),
        ("aarch64-linux-android29", "aarch64", "generic"),
        ("arm64", "aarch64", "generic"),
        ("riscv32-pc-linux-elf", "riscv32", "generic"),
    ],
)
def test_a_name_or_a_triple_is_enough(target, architecture, cpu):
    cpus.require_known(Toolchain().iree, target)
    flags = targets.compile_flags(Toolchain().iree, "llvm-cpu", (), target)
    assert cpus.architecture_in(flags) == architecture and f"{cpus.CPU}={cpu}" in flags


@pytest.mark.parametrize(("typed", "meant"), [("cortex-a67", "cortex-a76"), ("x86_64-v3", "x86-64-v3")])
def test_an_unknown_name_is_refused_before_any_stage(typed, meant):
    with pytest.raises(api.BadInput, match=f"no such CPU. The nearest are .*{meant}"):
        run(HEAD, given(target=typed))
    assert not list(Path().glob("triage-out/*/*.log"))


def test_the_host_is_stored_by_its_name():
    fix = api.fix(HEAD, given=once(target="host"), settings=NO_REPRO)
    assert fix.runs and fix.ran_on == "local" and fix.check is None
    assert "=host" not in fix.script.read_text() + (fix.dir / "fix/fix.json").read_text()


@needs("qemu")
def test_an_arm_module_is_compared_under_qemu_and_never_timed():
    fix = api.fix(HEAD, given=given(target="cortex-a72", max_slowdown=2), settings=NO_REPRO)
    assert (fix.runs, fix.changes, fix.ran_on, fix.speed) == (True, [], "qemu-aarch64 -cpu cortex-a72", None)
    assert b"embedded-elf-arm_64" in fix.module.read_bytes()
    assert "qemu-aarch64 -cpu cortex-a72" in (fix.dir / "fix/run.sh").read_text()


def test_without_qemu_an_arm_module_has_not_passed(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if "qemu" in str(name) else which(name, **more))
    result = run(HEAD, once(target="cortex-a72"))
    assert (result.failure.kind, result.run.ran_on) == ("environment", None)
    assert "apt-get install qemu-user libc6-arm64-cross" in result.advice.text
    assert api.classify(result.run.log("inference"))[0].signature == result.failure.signature


@needs("qemu")
def test_without_its_libraries_the_runtime_is_not_blamed(monkeypatch):
    monkeypatch.setenv("QEMU_LD_PREFIX", "/nowhere")
    result = run(HEAD, once(target="cortex-a72"))
    assert result.failure.kind == "environment" and "libc6-arm64-cross" in result.failure.message


def test_a_cpu_that_lacks_the_instructions_is_said_to():
    fix = api.fix(HEAD, given=once(target="bdver1"))
    assert (fix.runs, fix.steps, fix.remaining.kind, fix.remaining_issue) == (False, [], "environment", None)
    assert "lacks fma4" in fix.remaining.message and fix.module and fix.check


@pytest.mark.whole
def test_a_link_error_names_the_feature_that_is_missing():
    flags = (f"{cpus.FEATURES}=+m",)
    result = run(HEAD, given(target="riscv32-pc-linux-elf", compile_flags=flags), ONLY_COMPILE)
    found = result.diagnosis.target
    assert (result.failure.kind, found.only_there, found.decided_by) == ("link-error", True, "+f")
    assert result.failure.details["symbol"] in found.text and "static linking" in found.text


def test_a_warning_on_a_32_bit_cpu_does_not_hide_the_link_error():
    failure = run(HEAD, once(target="cortex-a7")).failure
    assert (failure.kind, failure.details["symbol"]) == ("link-error", "fmaxf")


def check_on_arm(folder):
    """Run check.sh as a board would, with only iree-run-module at hand."""
    tool = runtimes.for_linux_on("aarch64", Toolchain().iree).path_of("iree-run-module")
    Path("run-there").write_text(f'#!/bin/sh\nexec qemu-aarch64 -L /usr/aarch64-linux-gnu {tool} "$@"\n')
    Path("run-there").chmod(0o755)
    env = os.environ | {"IREE_RUN_MODULE": os.path.abspath("run-there")}
    return subprocess.run(["sh", f"{folder}/check.sh"], env=env, capture_output=True, text=True)


@needs("qemu")
@pytest.mark.whole
def test_a_device_out_of_reach_gets_a_folder_that_checks_the_module():
    graph = "g (float[n,4] x) => (float[n,4] y, int64[n,1] z) { y = Tanh(x) z = ArgMax <axis = 1> (x) }"
    builders.write_onnx("m.onnx", graph, 17)
    fix = api.fix("m.onnx", given=given(target="cortex-a53"), settings=ONLY_COMPILE)
    shutil.move(fix.check.parent, "on the board")
    right = check_on_arm("on the board")
    assert right.returncode == 0 and right.stdout.count("[SUCCESS]") > 5, right.stdout
    np.save("on the board/0/expected.0.npy", np.load("on the board/0/expected.0.npy") * 1.01)
    wrong = check_on_arm("on the board")
    Path("said.log").write_text(wrong.stdout)
    assert wrong.returncode == 1 and [each.kind for each in api.classify("said.log")] == ["numerics"]


@needs("qemu")
def test_a_build_of_the_users_takes_the_place_of_the_published_runtime():
    Path("build/tools").mkdir(parents=True)
    with pytest.raises(api.ToolMissing, match="no executable iree-run-module"):
        run(HEAD, once(runtime=Path("build")))
    assert "--runtime" in run(FAULTS / "neg.onnxtxt", once(target="sifive-u74")).failure.message
    shutil.copy(runtimes.for_linux_on("aarch64", Toolchain().iree).path_of("iree-run-module"), "build/tools")
    result = run(HEAD, once(target="aarch64-linux-android", runtime=Path("build")))
    assert (
        result.run.agreement and os.path.abspath("build/tools/iree-run-module") in result.run.stages["inference"].argv
    )


@pytest.mark.whole
@needs("qemu")
def test_a_wrong_op_under_qemu_is_reduced_and_a_maintainer_without_a_board_sees_it():
    builders.write_onnx("m.onnx", "g (uint8[4] a, uint8[4] b) => (uint8[4] y) { c = Max(a, b) y = Mod(c, b) }", 17)
    result = run("m.onnx", given(target="cortex-a76"), EVERYTHING)
    assert (result.failure.op, result.repro.ops, result.diagnosis.target.only_there) == ("onnx.Mod", 1, False)
    script = zipfile.ZipFile(result.report.zip).read("repro.sh").decode()
    for text in (script, result.report.issue.read_text()):
        assert "qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu " in text and "triple=aarch64" in text
    assert result.report.replayed
    # A maintainer has no runtime for ARM yet, and the script gets it.
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    ended = subprocess.run(["sh", result.dir / "repro/repro.sh"], env=env, capture_output=True, text=True)
    assert ended.returncode == 1 and "[FAILED]" in ended.stdout, ended.stderr


@pytest.mark.whole
@needs("qemu")
def test_a_wrong_op_under_qemu_is_bisected_between_releases():
    question = api.Question("iree", good="3.2.0", bad="3.3.0", nightlies=False, clone=False, passes=False)
    on_arm = given(toolchain=iree("3.3.0"), target="cortex-a76")
    found = api.bisect(question, ROOT / "benchmarks/known_changes/power.onnxtxt", given=on_arm)
    assert found.releases == ("3.2.0", "3.3.0")
    assert {"3.2.0", "3.3.0"} <= {each.version for each in cache.installed() if each.project == "runtime-aarch64"}

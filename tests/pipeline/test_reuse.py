"""A result is reused only if nothing that it read has changed, and never if the machine caused it."""

import os
import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import builders, loopback
from tests.support import toy_project as toy
from tests.support.build_trees import CHAIN, FAILS_ON, build_tree
from tests.support.known_cases import CASES
from tests.support.torch_scripts import exporting, in_a_suite
from triage import api
from triage.toolchains import Toolchain

ONLY_STAGES = api.Settings(reduce=False, diagnosis_time=0)


def append(path, text="\n"):
    with Path(path).open("a") as stream:
        stream.write(text)


@pytest.fixture
def on_path(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")


class World:
    """A case that depends on one thing of each kind. No change alters its outcome."""

    def __init__(self, monkeypatch):
        Path("rules.toml").write_text("[[rule]]\npattern = 'never'\nkind = 'crash'\n")
        monkeypatch.setenv("TRIAGE_RULES", str(Path("rules.toml").absolute()))
        Path("flags.txt").write_text("--mlir-disable-threading\n")
        Path("run-flags.txt").write_text("--print_statistics=false\n")
        Path("a.mlir").write_text(CHAIN)
        np.save("x.npy", np.ones(4, "f"))
        self.given = api.Given(build_tree())
        self.changes = {
            "the program": lambda: append("a.mlir", "// more\n"),
            "the rules": lambda: append("rules.toml", "advice = 'New.'\n"),
            "an option": lambda: self.change_options(backend="vmvx"),
            "a tool": lambda: append("tree/tools/iree-compile"),
            "a library": lambda: append("tree/lib/libMLIRFrob.so"),
        }

    def change_options(self, **changes):
        self.given = replace(self.given, options=replace(self.given.options, **changes))

    def with_data(self):
        self.given = replace(self.given, inputs=["x.npy"])
        self.change_options(compile_flags=("@flags.txt",), run_flags=("--flagfile=run-flags.txt",))
        self.changes["a file that a compile flag names"] = lambda: append("flags.txt")
        self.changes["a file that a run flag names"] = lambda: append("run-flags.txt")
        self.changes["an input"] = lambda: np.save("x.npy", np.full(4, 2, "f"))

    def with_command(self, tool):
        builders.write_script("bin/my-opt", 'helper "$@"')
        builders.write_script("bin/helper", FAILS_ON.format("math.exp"))
        self.given = replace(self.given, command=[tool, "a.mlir", "--config=flags.txt"])
        self.changes["an option"] = lambda: self.change_options(timeout=77)
        self.changes["a file that the command names"] = lambda: append("flags.txt")


def a_run(world):
    world.with_data()

    def is_redone():
        (result,) = api.run("a.mlir", given=world.given, settings=ONLY_STAGES).to_json()["results"]
        assert result["stages"]["inference"] == "passed"
        return result["reused"] != ["iree-compile", "inference"]

    return is_redone


def a_suite(world):
    world.with_data()
    shutil.copy("a.mlir", "b.mlir")

    def is_redone():
        log = Path("triage-out/a/inference.log")
        before = log.exists() and log.stat().st_mtime_ns
        assert api.run("a.mlir", "b.mlir", given=world.given, settings=ONLY_STAGES).passed()
        return log.stat().st_mtime_ns != before

    return is_redone


def a_reduction(world):
    world.with_command("my-opt")
    world.changes["the command"] = lambda: append("bin/my-opt")
    world.changes["a command that the command calls"] = lambda: append("bin/helper")
    return lambda: api.reduce("a.mlir", given=world.given).repro.tests > 0


def a_bisection(world):
    world.with_command("toy-opt")
    project = toy.Project()
    bug = project.commit("The bug", main=toy.FAILS)
    build = builders.write_script(
        "build.sh",
        f"mkdir -p build/bin; cp main.sh build/bin/toy-opt; chmod +x build/bin/toy-opt\necho >> {Path.cwd()}/builds",
    )
    question = api.Question("iree", project.first, checkouts=(project.path,), build=str(build))
    # The builds bring the tools.
    del world.changes["a tool"], world.changes["a library"]
    world.changes["the build command"] = lambda: append(build)

    def is_redone():
        Path("builds").unlink(missing_ok=True)
        assert api.bisect(question, "a.mlir", given=world.given).commit == bug
        return Path("builds").exists()

    return is_redone


@pytest.mark.parametrize("work", [a_run, pytest.param(a_suite, marks=pytest.mark.whole), a_reduction, a_bisection])
def test_any_one_change_redoes_the_work_and_none_reuses_it(work, monkeypatch, on_path):
    world = World(monkeypatch)
    is_redone = work(world)
    assert [is_redone(), is_redone()] == [True, False]
    for name in random.Random(work.__name__).sample(sorted(world.changes), len(world.changes)):
        world.changes[name]()
        assert (name, is_redone(), is_redone()) == (name, True, False)


@pytest.mark.parametrize("count", [2, 2000], ids=["small", "large"])
def test_a_suite_does_not_pass_a_model_whose_weights_are_gone(count):
    model = builders.model_of(f"g (float[{count}] x) => (float[{count}] y) {{ y = Add(x, w) }}")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(count, "f"), "w"))
    builders.write_onnx("models/relu.onnx", builders.RELU)
    onnx.save(model, "models/add.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    settings = api.Settings(last="onnx-import")
    assert api.run("models", settings=settings).passed()
    Path("models/weights.bin").write_bytes(b"")
    assert [row.failure.get("kind") for row in api.run("models", settings=settings).rows] == ["invalid-model", None]


@pytest.mark.whole
def test_what_a_model_imports_late_or_opens_is_watched():
    Path("net.py").write_text(
        "import pathlib, torch\n"
        "scale = float(pathlib.Path('scale.txt').read_text())\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        import my_layers\n"
        "        return my_layers.act(x) * scale\n"
        "model, inputs = Net(), torch.ones(2)\n"
    )
    Path("scale.txt").write_text("2")
    Path("my_layers.py").write_text("def act(x): return x.tanh()\n")

    def kind():
        failure = in_a_suite("net.py", exporting(exporter="torchscript"), last="model-run", diagnosis_time=0).failure
        return failure and failure.kind

    assert kind() is None
    before = Path("triage-out/net/model.onnx").stat().st_mtime_ns
    assert (kind(), Path("triage-out/net/model.onnx").stat().st_mtime_ns) == (None, before)
    Path("my_layers.py").write_text("def act(x): raise ValueError('edited')\n")
    assert kind() == "model-error"
    Path("my_layers.py").write_text("def act(x): return x.relu()\n")
    assert kind() is None
    Path("scale.txt").write_text("two")
    assert kind() == "model-error"


@pytest.mark.parametrize("spelling", [os.path.abspath, str], ids=["absolute", "relative"])
def test_parameters_that_a_run_flag_names(spelling):
    Path("p.mlir").write_text("""util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
        func.func @f() -> tensor<2xf32> { %w = util.global.load @w : tensor<2xf32>  return %w : tensor<2xf32> }""")
    options = api.Options(function="f", run_flags=(f"--parameters=model={spelling('w.safetensors')}",))

    def status(value):
        from safetensors.numpy import save_file

        save_file({"w": np.full(2, value, "f")}, "w.safetensors")
        suite = api.run("p.mlir", given=api.Given(options=options, expected=["2xf32=1"]), settings=ONLY_STAGES)
        return suite.result("p").stages["inference"]

    assert [status(1), status(2)] == ["passed", "mismatch"]


def test_a_changed_command_voids_its_verdicts(on_path):
    Path("chain.mlir").write_text(CHAIN)
    for op in ("math.exp", "math.log"):
        builders.write_script("bin/my-opt", FAILS_ON.format(op))
        repro = api.reduce("chain.mlir", given=api.Given(command=["my-opt", "chain.mlir"])).repro
        assert re.findall(r"math\.\w+", repro.path.read_text()) == [op]


@pytest.mark.whole
def test_a_suite_tries_a_timeout_again(tmp_path):
    for name in "ab":
        Path(f"{name}.mlir").write_text(CHAIN)
    slow = f'case "$1" in *a.mlir) [ -e {tmp_path}/bu""sy ] && sleep 60;; esac'
    given = api.Given(build_tree(slow), api.Options(timeout=4))
    Path("busy").touch()
    assert [row.failure.get("kind") for row in api.run("*.mlir", given=given, settings=ONLY_STAGES).rows] == [
        "timeout",
        None,
    ]
    Path("busy").unlink()
    assert api.run("*.mlir", given=given, settings=ONLY_STAGES).passed()


@pytest.mark.parametrize("said", ["LLVM ERROR: out of memory", "No space left on device"])
def test_answers_of_an_exhausted_machine_are_not_final(said, monkeypatch):
    Path("chain.mlir").write_text(CHAIN)
    exhausted = f'if [ -n "$EXHAUSTED" ] && ! grep -q math.absf "$1"; then echo "{said}"; exit 1; fi\n'
    given = api.Given(
        command=[str(builders.write_script("my-opt", exhausted + FAILS_ON.format("math.exp"))), "chain.mlir"]
    )
    monkeypatch.setenv("EXHAUSTED", "1")
    first = api.reduce("chain.mlir", given=given).repro
    monkeypatch.delenv("EXHAUSTED")
    second = api.reduce("chain.mlir", given=given).repro
    assert [(repro.ops, repro.complete) for repro in (first, second)] == [(2, False), (1, True)]


def test_a_full_temporary_folder_is_not_irees_fault(tmp_path):
    log = "iree-lld: error: /tmp/f_dispatch_0-7e4a37.o: section header table goes past the end of the file"
    Path("log").write_text(log)
    assert (api.classify("log")[0].kind, api.classify("log")[0].owner) == ("environment", "user")

    Path("small").mkdir()
    mount = "mount -t tmpfs -o size=4k none small"
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "sh", "-c", mount]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    command = f"{mount} && TMPDIR={tmp_path}/small {sys.executable} -m triage run {CASES['runtime-bad-shape'].mlir}"
    ended = subprocess.run(["unshare", "-m", "sh", "-c", command], capture_output=True, text=True)
    assert "environment in iree-compile" in ended.stdout


def test_a_suite_notices_a_rebuilt_torch_mlir():
    Path("tm/bin").mkdir(parents=True)
    real = Toolchain(api.ToolchainSpec(torch_mlir="latest")).tools("torch-mlir").require("torch-mlir-opt", True)
    builders.write_script("tm/bin/torch-mlir-opt", f'exec {real} "$@"')
    Path("net.py").write_text("import torch\nmodel, inputs = torch.nn.ReLU(), torch.ones(2)\n")
    given = replace(exporting(exporter="torchscript"), toolchain=api.ToolchainSpec(torch_mlir="tm"))
    assert in_a_suite("net.py", given, last="torch-mlir", diagnosis_time=0).failure is None
    builders.write_script("tm/bin/torch-mlir-opt", "echo 'x.mlir:1:1: error: it broke'; exit 1")
    assert in_a_suite("net.py", given, last="torch-mlir", diagnosis_time=0).failure.stage == "torch-mlir"


def test_a_renamed_result_folder_is_worked_on_where_it_is():
    api.run(CASES["legalize-aten-digamma"].mlir, settings=ONLY_STAGES)
    folder = Path("triage-out/input").rename("triage-out/mine").absolute()
    result = api.reduce(folder)
    assert (result.dir, result.repro.path.parent.parent, Path("triage-out/input").exists()) == (folder, folder, False)
    assert (result.to_json()["reused"], str(folder) in (folder / "commands.log").read_text()) == (
        ["iree-compile"],
        True,
    )


def test_a_flag_at_its_default_replaces_the_stored_one(triage):
    given = api.Given(options=api.Options(backend="vmvx"))
    api.run(CASES["legalize-aten-digamma"].mlir, given=given, settings=ONLY_STAGES)
    assert triage("reduce", "triage-out/input", "--backend", "llvm-cpu").status == 0
    assert "llvm-cpu" in Path("triage-out/input/repro/repro.sh").read_text()


def test_a_variable_that_a_model_reads_is_watched_and_no_other(monkeypatch):
    Path("net.py").write_text(
        "import os, torch\nmodel, inputs = getattr(torch.nn, os.getenv('LAYER', 'ReLU'))(), torch.ones(2)\n"
    )

    def exported():
        in_a_suite("net.py", exporting(exporter="torchscript"), last="model-run")
        path = Path("triage-out/net/model.onnx")
        return onnx.load(path).graph.node[0].op_type, path.stat().st_mtime_ns

    first = exported()
    monkeypatch.setenv("UNREAD", "1")
    assert (first[0], exported()) == ("Relu", first)
    monkeypatch.setenv("LAYER", "Tanh")
    assert exported()[0] == "Tanh"


@pytest.mark.whole
def test_a_newer_revision_on_the_hub_is_noticed(triage, tmp_path):
    hub = {"revision": "a" * 40, "text": b"ReLU"}

    def answer(request):
        return 200, hub["text"], {"X-Repo-Commit": hub["revision"], "ETag": f'"{hub["revision"]}"'}

    Path("net.py").write_text(
        "import huggingface_hub, torch\n"
        "name = open(huggingface_hub.hf_hub_download('some/net', 'config.txt')).read()\n"
        "model, inputs = getattr(torch.nn, name)(), torch.ones(2)\n"
    )
    with loopback.serving(answer) as server:

        def reused():
            env = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub")}
            ended = triage("run", "net.py", "--exporter=torchscript", "--runupto=model-run", "--json", env=env)
            return ended.json["results"][0]["reused"]

        assert [reused(), reused()] == [[], ["model-run"]]
        hub.update(revision="b" * 40, text=b"Tanh")
        assert reused() == []
    assert onnx.load("triage-out/net/model.onnx").graph.node[0].op_type == "Tanh"


def test_a_change_to_triages_own_code_is_noticed():
    shutil.copytree(Path(api.__file__).parent, "copy/triage")
    Path("a.mlir").write_text(CHAIN)

    def is_reused():
        command = [sys.executable, "-m", "triage", "run", "../a.mlir", "--runupto=iree-compile"]
        return "reused" in subprocess.run(command, cwd="copy", capture_output=True, text=True, check=True).stdout

    assert [is_reused(), is_reused()] == [False, True]
    append("copy/triage/samples/compare.py")
    assert not is_reused()

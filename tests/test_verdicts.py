"""The right verdict and the right owner, on inputs that once gave a wrong one."""

import os
import re
import shutil
import signal
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import builders
from tests.support import toy_project as toy
from tests.support.build_trees import CHAIN, build_tree
from tests.support.known_cases import CASES
from tests.support.running import ONLY_STAGES, run
from tests.support.torch_scripts import exporting
from tests.support.waiting import wait_until
from triage import api
from triage.case import Case
from triage.commands.suite_task import Task, perform
from triage.opening.models import open_model
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts

DIAGNOSE = api.Settings(reduce=False)
DIGAMMA = CASES["legalize-aten-digamma"].mlir.read_text()


def written(text, name="m.mlir"):
    Path(name).write_text(text)
    return name


def crash_in(*functions):
    """A stand-in's lines that print a symbolized stack and die. No real tool crashes where it is told to."""
    places = [f"{zlib.crc32(name.encode()) % 4096:03x}" for name in functions]
    frames = "".join(
        f"echo ' #0 0x00007f0000000{at} toy::{name}() (/toy.so+0x{at})'\n"
        for at, name in zip(places, functions, strict=True)
    )
    return f"echo 'Stack dump:'\n{frames}kill -SEGV $$\n"


def test_a_comment_does_not_change_the_owner():
    text = "// exported with torch.export\n" + CASES["input-illegal-ops-chlo"].mlir.read_text()
    failure = run(written(text), settings=DIAGNOSE).failure
    assert (failure.owner, failure.owner_verified) == ("iree", True)


def test_a_comment_does_not_change_torch_mlirs_pipeline():
    given = api.Given(api.ToolchainSpec(torch_mlir="latest"))
    result = run(written('// not from "onnx.Add"\n' + DIGAMMA), given)
    assert "onnx" not in result.run.stages["torch-mlir"].argv[1]


def test_an_error_at_a_python_location():
    Path("model.py").write_text("\n\n    self.layer.forward(x)\n")
    result = run(written(DIGAMMA.replace("f32>\n  return", f'f32> loc("{Path.cwd()}/model.py":3:4)\n  return')))
    log = result.run.log("iree-compile")
    assert "model.py:3:4: error" in log.read_text()
    for failure in (result.failure, *api.classify(log)):
        assert (failure.signature, failure.line) == ("unsupported-op @ torch.aten.digamma", None)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("net.py:3:4: error: One or more operations with large vector sizes were found:", "resource-limit"),
        ("kernel.cpp:3:4: error: 'linalg.generic' op is wrong", "verifier-error"),
        ("net.py:3:4: error: Unsupported operand types for +  [operator]", "unknown"),
        ("kernel.cpp:3:4: error: expected ';' before '}' token", "unknown"),
    ],
)  # fmt: skip
def test_other_errors_at_a_line_of_source_code(line, kind):
    (failure,) = api.classify(written(f"{line}\n    torch.nn.functional.relu(x)\n", "log"))
    assert (failure.kind, failure.op) == (kind, None)


@pytest.mark.parametrize(
    "constant",
    [
        "arith.constant dense_resource<__elided__> : tensor<4x8xf32>",
        "arith.constant dense_resource<stripped> : tensor<400x800xf32>",
        'torch.operator "onnx.Constant"() {torch.onnx.value = dense_resource<__elided__> : tensor<4x8xf32>} : () -> T',
    ],
    ids=["elided", "large", "onnx"],
)
def test_an_input_without_its_weights_runs_on_made_up_ones(constant):
    type_, add, opset = constant.rpartition(" ")[2], "arith.addf %x, %w : T", ""
    if "onnx" in constant:
        type_, add = "!torch.vtensor<[4,8],f32>", 'torch.operator "onnx.Add"(%x, %w) : (T, T) -> T'
        opset = "attributes {torch.onnx_meta.opset_version = 17 : si64}"
    text = f"func.func @f(%x: T) -> T {opset} {{\n%w = {constant}\n%y = {add}\nreturn %y : T\n}}".replace("T", type_)
    result = run(written(text))
    assert (result.failure, "made-up ones were used" in result.run.notes[0]) == (None, True)
    failure = run(written(text), api.Given(expected=["f32=1"]), DIAGNOSE).failure
    assert (failure.kind, failure.owner, "has no weights" in failure.evidence[0]) == ("invalid-model", "user", True)


def test_missing_weights_do_not_excuse_another_failure():
    literal = "torch.vtensor.literal(dense_resource<__elided__> : tensor<3x11xf32>) : !torch.vtensor<[3,11],f32>"
    text = DIGAMMA.replace("  %a = torch.aten.relu %x", f"  %w = {literal}\n  %a = torch.aten.relu %w")
    assert run(written(text), settings=DIAGNOSE).failure.owner == "torch-mlir"


def test_a_command_sees_external_data_of_any_name():
    model = builders.model_of("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2000, "f"), "w"))
    Path("parts").mkdir()
    onnx.save(model, "model.onnx", save_as_external_data=True, location="parts/weights.bin")
    given = api.Given(command=["iree-import-onnx", "model.onnx", "-o", "out.mlir"])
    assert api.check("model.onnx", given=given).outcome is api.Outcome.PASSES


def test_upper_case_extensions():
    assert api.reduce(written(DIGAMMA, "x.MLIR")).repro.ops == 1
    Path("MODEL.ONNX").write_bytes(builders.model_of(builders.UNIQUE).SerializeToString())
    script = builders.write_script("test.sh", 'grep -q Unique "$1"')
    assert api.reduce("MODEL.ONNX", given=api.Given(test=script)).repro.ops == 1


def test_a_dimension_of_minus_one_is_dynamic():
    model = builders.model_of(builders.RELU)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = -1
    assert run(builders.write_onnx("paddle.onnx", model)).stages["inference"] == "passed"


def test_check_never_calls_a_commit_bad_for_its_own_errors(triage):
    build_tree()
    Path("tree/tools/iree-run-module").unlink()
    Path("empty").mkdir()
    folder = run(written(CHAIN)).dir
    for args in (["m.mlir", "--iree=empty"], ["m.mlir", "--iree=tree", "--input=4xf32=1"], [folder]):
        ended = triage("check", *args, "--json")
        assert (ended.status, ended.json["outcome"], ended.json["error"] in ended.err) == (125, "different", True)
    assert [triage("check", *args).status for args in (["gone.mlir"], ["m.mlir", "--backend=none"])] == [2, 2]


def test_the_folders_of_iree_test_suites_are_run():
    x = np.array([1, 2, 3, 4], "f")
    for name, y in {"right": np.abs(np.log(np.tanh(np.exp(x)))), "wrong": x, "lacking": None}.items():
        for form in ("npy", "bin"):
            (folder := Path("cases", f"{name}-{form}")).mkdir(parents=True)
            (folder / "model.mlir").write_text(CHAIN)
            for file, array in {"input_0": x, "output_0": y}.items():
                if array is not None:
                    np.save(folder / file, array) if form == "npy" else array.tofile(folder / f"{file}.bin")
            at = "@" if form == "npy" else "4xf32=@"
            flags = f"--input={at}input_0.{form}\r\n--expected_output={at}output_0.{form}\r\n"
            (folder / "run_module_io_flags.txt").write_text(flags)
    kinds = {row.name: row.failure.get("kind") for row in api.run("cases", settings=ONLY_STAGES).rows}
    wanted = {"right": None, "wrong": "numerics", "lacking": "invalid-model"}
    assert kinds == {f"{name}-{form}": kind for name, kind in wanted.items() for form in ("npy", "bin")}
    assert api.check("cases/wrong-bin").outcome is api.Outcome.SAME


@pytest.mark.parametrize("offset", [0, 5])
def test_a_rewritten_model_is_held_to_the_originals_outputs(offset):
    # The opset 15 op does not lower. With an offset, the export does not compute what the model does.
    Path("net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        f"    def forward(self, x, y): return x >= y + {offset} * torch.onnx.is_in_onnx_export()\n"
        "model, inputs = Net(), (torch.ones(2), torch.zeros(2))\n"
    )
    settings = api.Settings(reduce=False)
    task = Task(
        exporting(exporter="torchscript", opset=15).applied_to(Case(open_model("net.py"))),
        api.ToolchainSpec(),
        settings,
        work="analyse",
    )
    ways = [way.text for way in perform(task, Toolchain(), Shortcuts(warm=True)).diagnosis.workarounds]
    assert ways == ([] if offset else ["opset 17, by ONNX's version converter"])


def test_a_workaround_whose_outputs_were_not_compared_does_not_pass_inference():
    options = api.Options(compile_flags=("--iree-input-type=none",), finds_reference=False)
    given = api.Given(options=options, inputs=["3x11xf32=1"])
    text = re.sub(r"torch.operator .*: \((.*)\) ->", r"torch.aten.tanh %a : \1 ->", DIGAMMA)
    (way,) = run(written(text), given, DIAGNOSE).diagnosis.workarounds
    assert (way.through, "not compared" in str(way)) == ("iree-compile", True)


def test_bisection_does_not_adopt_another_crash():
    project = toy.Project()
    project.configure()
    project.commit("Another crash", main=toy.WORKS + crash_in("unrelated", "caller", "pass", "main"))
    Path("bin").mkdir()
    builders.write_script("bin/toy-opt", crash_in("theUsers", "user", "pass", "main"))
    api.reduce("case.mlir", given=api.Given(command=["bin/toy-opt", "case.mlir"]))
    answer = api.bisect(api.Question("iree", project.first, build_dir=project.build), "triage-out/case")
    assert (answer.commit, "does not show this failure" in answer.summary()) == (None, True)


def test_a_discarded_candidate_does_not_widen_the_failure(tmp_path):
    # The original crashes at one site. Programs with just one of these ops crash elsewhere, always or at first.
    tool = builders.write_script("my-tool", f"""
        if grep -q math.exp "$1" && grep -q math.absf "$1"; then\n{crash_in("theUsers", "user", "pass", "main")}fi
        if grep -q math.exp "$1" && ! mkdir {tmp_path}/seen-$(cksum < "$1" | tr -d ' '); then
        {crash_in("theUsers", "user", "pass", "main")}fi
        if grep -q math "$1"; then\n{crash_in("unrelated", "caller", "pass", "main")}fi""")  # fmt: skip
    result = api.reduce(written(CHAIN), given=api.Given(command=[str(tool), "m.mlir"]), settings=api.Settings(jobs=2))
    assert "math.exp" in result.repro.op_names
    assert result.failure.signatures == ("crash: toy::theUsers < toy::user",)


@pytest.mark.whole
@pytest.mark.parametrize("symbols", [True, pytest.param(False, id="no symbols")])
def test_a_crash_with_two_sites_is_one_failure(symbols, monkeypatch):
    if not symbols:
        monkeypatch.setenv("LLVM_DISABLE_SYMBOLIZATION", "1")
    Path("models").mkdir()
    for number in range(2 if symbols else 8):
        shutil.copy(CASES["crash-scf-forall"].mlir, f"models/{number}.mlir")
    suite = api.run("models", settings=ONLY_STAGES)
    assert [group.example.failure["kind"] for group in suite.groups] == ["crash"]
    assert any(row.failure["details"].get("other_signatures") for row in suite.rows)


def test_a_hangup_is_an_interrupt(triage, tmp_path):
    tool = builders.write_script("slow", f"touch {tmp_path}/started; sleep 600")
    process = triage.start("reduce", written(CHAIN), "--", tool)
    wait_until(Path("started").exists)
    process.send_signal(signal.SIGHUP)
    assert ("Interrupted" in process.communicate()[1], process.returncode) == (True, 130)


def test_when_triage_itself_breaks_it_says_so_in_two_lines(triage, tmp_path):
    Path("broken").mkdir()
    Path("broken/numpy.py").write_text("raise ZeroDivisionError('planted')")
    env = {
        "PYTHONPATH": os.pathsep.join([str(tmp_path / "broken"), os.environ.get("PYTHONPATH", "")]),
        "TMPDIR": str(tmp_path),
    }
    ended = triage("run", written(CHAIN), env=env)
    first, second = ended.err.splitlines()
    assert (ended.status, "triage itself broke" in first) == (70, True)
    assert "ZeroDivisionError: planted" in Path(second.split()[-1]).read_text()

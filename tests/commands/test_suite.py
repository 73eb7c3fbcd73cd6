"""Many models in, a few causes out."""

import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import builders
from tests.support.known_cases import CASES, OLD_IREE, iree
from tests.support.waiting import wait_until
from triage import api
from triage.results.result import load_result

GRAPHS = {
    "relu": builders.RELU,
    "resize": builders.ANTIALIAS,
    "resize-large": builders.buried_onnx(builders.ANTIALIAS, 30),
    "pad": builders.WRAP_PAD,
}
CURRENT = api.Given(iree("3.14.0"))
STAGES_ONLY = api.Settings(reduce=False, diagnosis_time=0)


@pytest.fixture
def models():
    for name, graph in GRAPHS.items():
        builders.write_onnx(f"models/{name}.onnx", graph)
    return "models"


@pytest.mark.whole
def test_causes_examples_and_reports(models, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    Path("models/empty.onnx").touch()
    shutil.copy(CASES["legalize-misleading-constant"].mlir, "models/pad2.mlir")
    suite = api.run(models, given=CURRENT)
    groups = suite.to_json()["groups"]
    assert [(group["op"], group["members"]) for group in groups] == [
        ("onnx.Resize", ["resize", "resize-large"]), ("onnx.Pad", ["pad", "pad2"]), (None, ["empty"]),
    ]  # fmt: skip
    assert [group["repro"]["ops"] for group in groups[:2]] == [1, 1]
    assert suite.result("resize").report.replayed
    assert suite.result("resize-large").repro is None
    assert [step["unblocks"] for step in suite.best_fixes()] == [2, 2]

    status = Path("triage-out/statusreport.md").read_text().splitlines()
    assert status[0] == "| tests | model-run | onnx-import | torch-mlir | iree-compile | inference |"
    assert "| relu | notrun | passed | notrun | passed | passed |" in status
    junit = ElementTree.parse("triage-out/junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures")) == ("6", "5")
    assert "5 of 6 models fail, from 3 causes" in Path("step.md").read_text()


@pytest.mark.whole
def test_a_crash_and_a_hang_cost_only_their_own_results():
    files = [CASES[name].mlir for name in ("crash-onnx-unique", "hang-recursive-call", "runtime-bad-shape")]
    suite = api.run(*files, given=api.Given(CURRENT.toolchain, api.Options(timeout=15)), settings=STAGES_ONLY)
    assert [row.failure.get("kind") for row in suite.rows] == ["crash", "timeout", None]


@pytest.mark.whole
def test_lists_skips_and_expected_failures(triage, models):
    Path("list.txt").write_text("# nightly\r\nmodels/re*.onnx\r\n\r\nmodels/pad.onnx  # old\r\n", encoding="utf-16")
    Path("known.txt").write_text("resize unsupported-op\nrelu\n")
    args = ("run", "--testsfile=list.txt", "--skip=*-large", "--expected-failures=known.txt", "--no-reduce", "--json")
    assert triage(*args).status == 1
    ended = triage(*args, "--skip=pad")
    assert (ended.status, ended.json["skipped"], ended.json["unexpected_passes"]) == (
        0,
        ["resize-large", "pad"],
        ["relu"],
    )


@pytest.mark.whole
def test_against_a_baseline_with_a_bisection_of_the_new_cause(triage):
    det = "g (float[5,5] x) => (float y) { y = Det(x) }"
    for name, graph in {
        "a": builders.RELU,
        "b": builders.ANTIALIAS,
        "c": builders.ANTIALIAS,
        "d": builders.RELU,
    }.items():
        builders.write_onnx(f"models/{name}.onnx", graph)
    api.run("models", given=CURRENT, settings=api.Settings(Path("before"), reduce=False))
    for name, graph in {"a": det, "b": builders.RELU, "c": det}.items():
        builders.write_onnx(f"models/{name}.onnx", graph, 17)
    args = ("run", "models", "--baseline=before", "--fail-on=new", "--iree", OLD_IREE, "--no-reduce", "--json")
    ended = triage(*args, "--bisect")
    assert ended.json["baseline"] == {"newly_failing": ["a"], "fixed": ["b"], "failing_differently": ["c"], "gone": []}
    assert [result["bisect"]["change"] for result in ended.json["results"] if result["bisect"]] == ["fixed"]
    assert (ended.status, triage(*args, "--skip=a").status) == (1, 0)


@pytest.mark.whole
def test_shards_merge_into_the_whole(models):
    for index in (1, 2):
        settings = api.Settings(Path(f"shard{index}"), reduce=False)
        assert (
            len(api.run(models, given=CURRENT, settings=settings, selection=api.Selection(shard=(index, 2))).rows) == 2
        )
    merged = api.merge("shard1", "shard2", out=Path("all"))
    assert [len(group.members) for group in merged.groups] == [2, 1]
    assert sorted(row.name for row in merged.rows) == sorted(GRAPHS)


def test_large_artifacts_of_passing_models_go_unless_asked_for():
    for name in "ab":
        builders.write_onnx(f"models/{name}.onnx", builders.RELU.replace("2,3", "200,300"))
    api.run("models")
    api.run("models", settings=api.Settings(Path("kept"), keep_artifacts=True))
    assert [Path(out, "a/data/input.0.npy").exists() for out in ("triage-out", "kept")] == [False, True]


def finished():
    files = Path("triage-out").glob("*/result.json")
    return {file: file.stat().st_mtime_ns for file in files if load_result(file.parent).is_done("stages")}


@pytest.mark.whole
def test_a_killed_run_resumes(triage):
    for number in range(10):
        builders.write_onnx(f"models/{number}.onnx", builders.RELU)
    process = triage.start("run", "models", "-j1")
    wait_until(lambda: len(finished()) >= 2)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    before = finished()
    assert triage("run", "models").status == 0
    assert before.items() < finished().items()


def test_names_in_lists_as_people_have_them(triage):
    for name in ("my net", "net[1]", "net1"):
        Path(f"{name}.mlir").write_text("func.func @f(")
    Path("expected.txt").write_text("my net parse-error\nnet[1]\n")
    Path("skip.txt").write_text("net1\nnte1\n")
    args = ("--expected-failures=expected.txt", "--skiptestsfile=skip.txt", "--no-reduce", "--diagnosis-time=0")
    ended = triage("run", "*.mlir", *args, "--json")
    assert (ended.status, [each["expected_failure"] for each in ended.json["results"]]) == (0, [True, True])
    assert [line for line in ended.err.splitlines() if "matches no model" in line] == [
        "Warning: 'nte1' of the models to skip matches no model. Did you mean net1?"
    ]

"""triage changes or deletes only files that it wrote, and never one that the user has edited."""

import shutil
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from tests.support import DATA, builders
from tests.support.build_trees import CHAIN, build_tree
from tests.support.known_cases import CASES
from tests.support.waiting import wait_until
from triage import api

ONLY_STAGES = api.Settings(reduce=False, diagnosis_time=0)
DIGAMMA = CASES["legalize-aten-digamma"].mlir.read_text()
STORED = DATA / "stored" / "489e217"


def snapshot(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


def test_folders_of_the_users_that_look_like_results():
    model = builders.model_of("g (float[20000] x) => (float[20000] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(20000, "f"), "w"))
    for name in "ab":
        builders.write_onnx(f"{name}/model.onnx", model)
        Path(name, "data").mkdir()
        Path(name, "data/train.bin").write_bytes(bytes(100_000))
        Path(name, "result.json").write_text('{"accuracy": 0.9}')
    Path("summary.md").write_text("my summary")
    before = snapshot("a", "b")
    for models in (["a/model.onnx", "b/model.onnx"], ["a", "b"]):
        suite = api.run(*models, settings=api.Settings(Path(), last="onnx-import"))
        assert (len(suite.rows), suite.passed()) == (2, True)
        assert (snapshot("a", "b"), Path("summary.md").read_text()) == (before, "my summary")
    assert "0 of 2 models fail" in suite.files["summary.md"].read_text()


def test_edits_outlive_any_number_of_other_failures():
    def fail_with(op):
        Path("case.mlir").write_text(DIGAMMA.replace("digamma", op))
        api.run("case.mlir", settings=ONLY_STAGES)

    fail_with("digamma")
    Path("triage-out/case/repro/issue.md").write_text("my words")
    Path("triage-out/case/repro/notes.txt").write_text("my notes")
    Path("triage-out/case/iree-compile.log").write_text("my log")
    for op in ("one", "two", "three", "four"):
        fail_with(op)
    assert {b"my words", b"my notes", b"my log"} <= set(snapshot("triage-out").values())
    # What nobody edited does not pile up.
    assert sorted(path.name for path in Path("triage-out/case").glob("earlier*")) == ["earlier", "earlier.1"]


def test_an_edited_repro_is_kept_when_the_case_is_reduced_again():
    Path("case.mlir").write_text(DIGAMMA)
    for _ in range(2):
        api.reduce("case.mlir")
    assert not list(Path().rglob("*.edited.*"))
    for name in ("repro.mlir", "repro.sh"):
        Path("triage-out/case/repro", name).write_text(f"my {name}")
    api.reduce("case.mlir")
    assert {b"my repro.mlir", b"my repro.sh"} <= set(snapshot("triage-out").values())


def test_a_suite_keeps_the_users_large_file_in_a_result_folder():
    for name in "ab":
        shutil.copy(CASES["runtime-bad-shape"].mlir, f"{name}.mlir")
    api.run("*.mlir")
    Path("triage-out/a/model.notes").write_bytes(bytes(100_000))
    api.run("*.mlir", settings=api.Settings(fresh=True))
    assert Path("triage-out/a/model.notes").exists()


def test_a_merge_overwrites_nothing_of_the_users():
    Path("all/det").mkdir(parents=True)
    Path("all/det/model.mlir").write_text("mine")
    (row,) = api.merge(STORED, out=Path("all")).rows
    (row.folder / "repro/issue.md").write_text("my words")
    assert [again.folder for again in api.merge(STORED, out=Path("all")).rows] == [row.folder]
    assert Path("all/det/model.mlir").read_text() == "mine"
    assert b"my words" in snapshot("all").values()


def test_an_input_inside_the_result_folder_survives():
    builders.write_onnx("m.onnx", builders.RELU)
    api.run("m.onnx", settings=api.Settings(last="onnx-import"))
    Path("triage-out/m/data").mkdir()
    np.save(given := "triage-out/m/data/actual.0.npy", -np.ones((2, 3), "f"))
    assert api.run("m.onnx", given=api.Given(inputs=[given])).passed()
    assert np.load(given).min() == -1


def test_what_a_kill_leaves_is_not_taken_for_the_users(triage):
    Path("a.mlir").write_text(CHAIN)
    build_tree(f'case "$*" in *model.vmfb*) if mkdir {Path.cwd()}/began; then echo half; sleep 60; fi;; esac')
    process = triage.start(*(args := ("run", "a.mlir", "--iree=tree", "--runupto=iree-compile")))
    wait_until(Path("began").exists)
    process.kill()
    process.communicate()
    assert (process.returncode, Path("triage-out/a/iree-compile.log").exists()) == (-9, True)
    assert (triage(*args).status, list(Path().rglob("*.edited.*"))) == (0, [])

"""What a released version stored must open in every later one. Never regenerate the files in stored/."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import DATA, builders
from tests.support.known_cases import OLD_IREE, iree
from tests.support.running import ONLY_STAGES
from triage import api
from triage.examiner import read_entry
from triage.reports.script import repro_sh
from triage.results.fix import load_fix
from triage.results.result import load_result
from triage.system.files import Journal

RETIRED = ("written", "makes_up_inputs", "task", "analysed", "is_built", "has_issues")
"""Bookkeeping: the ledger knows what triage wrote, inputs are always made up, and `done` has the steps that ended."""
FIXED = {"0457dce": ("pad", "Pad as a Gather"), "3dcb999": ("remainder", "Mod in int32, between casts")}
"""By each version that has `fix`: the model that fails, and its change. Both also have a `relu`, which passes."""


def stored(commit):
    return Path(shutil.copytree(DATA / "stored" / commit, "triage-out"))


@pytest.fixture
def folder():
    return stored("489e217") / "det"


def holds(whole, part):
    """Later versions may add fields, and may not change or lose one."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items() if key not in RETIRED)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def assert_saved_whole(opened, file):
    before = json.loads(file.read_text())
    opened.save()
    assert holds(json.loads(file.read_text()), before)


@pytest.mark.parametrize("commit", FIXED)
def test_results_a_fix_and_a_bundle_open_whole(commit):
    out, (name, change) = stored(commit), FIXED[commit]
    for each in (name, "relu"):
        assert_saved_whole(load_result(out / each), out / each / "result.json")
    before, fix = json.loads((out / name / "fix/fix.json").read_text()), load_fix(out / name)
    fix.save()
    assert holds(json.loads((out / name / "fix/fix.json").read_text()), before | {"dir": ".."})
    assert (fix.runs, fix.changes, fix.module.exists()) == (True, [change], True)
    for case in (name, f"{name}/{name}-repro.zip"):
        assert api.check(out / case).outcome is api.Outcome.SAME


@pytest.mark.parametrize("commit", FIXED)
def test_what_was_done_is_still_done(commit):
    out, name = stored(commit), FIXED[commit][0]
    record, fix = json.loads((out / name / "result.json").read_text())["record"], out / name / "fix/fix.json"
    assert load_result(out / name).done == {"stages": record["task"], "cause": "", "analysis": record["analysed"]}
    assert load_fix(out / name).done == {"search": json.loads(fix.read_text())["task"], "issues": ""}
    assert list(load_result(out / "relu").done) == ["stages"]


def test_a_stored_repro_of_wrong_numbers_gets_the_script_that_it_had():
    repro = load_result(stored("3dcb999") / "remainder").repro
    before, now = repro.path.with_name("repro.sh").read_text(), repro_sh(repro)
    assert [sorted(line.split()) for line in now.splitlines()] == [sorted(line.split()) for line in before.splitlines()]


@pytest.mark.parametrize(("commit", "failing"), [("489e217", "det"), ("0457dce", "pad"), ("3dcb999", "remainder")])
def test_a_baseline_tells_what_is_fixed_and_what_is_new(commit, failing):
    stored(commit).rename("baseline")
    builders.write_onnx(f"models/{failing}.onnx", builders.RELU)
    builders.write_onnx("models/relu.onnx", builders.WRAP_PAD)
    suite = api.run("models", settings=ONLY_STAGES, suite=api.SuiteSettings(baseline=Path("baseline")))
    assert suite.changes == {"fixed": [failing], "newly_failing": ["relu"], "failing_differently": [], "gone": []}


def test_a_result_folder_opens_whole(folder):
    assert_saved_whole(load_result(folder), folder / "result.json")
    assert api.classify(folder)[0].op == "onnx.Det"
    assert api.merge("triage-out", out=Path("merged")).groups[0].signature == "unsupported-op @ onnx.Det"


@pytest.mark.parametrize("case", ["", "det-repro.zip"])
def test_the_folder_and_its_bundle_still_run(folder, case):
    assert api.check(folder / case, given=api.Given(iree(OLD_IREE))).outcome is api.Outcome.SAME
    assert api.check(folder / case).outcome is api.Outcome.PASSES


@pytest.mark.parametrize("name", ["reduce.journal", "bisect.journal"])
@pytest.mark.parametrize(("commit", "model"), [("489e217", "det"), ("0457dce", "pad"), ("3dcb999", "remainder")])
def test_a_journal_opens_whole_even_after_a_kill(commit, model, name):
    folder = stored(commit) / model
    entries = [json.loads(line) for line in (folder / name).read_text().split("\n") if line]
    with (folder / name).open("a") as stream:
        stream.write('\n{"format": 1, "key": "cut sh')
    Journal(folder / name).add("later", {"outcome": "same"})
    journal = Journal(folder / name)
    assert [journal.get(entry["key"]) for entry in entries] == entries != []
    assert journal.get("later")["outcome"] == "same"
    assert [read_entry(entry).outcome.value for entry in entries] == [entry["outcome"] for entry in entries]


@pytest.mark.whole
def test_working_on_in_a_stored_folder_loses_nothing(folder):
    before = {path.name: path.read_bytes() for path in folder.glob("repro/*")}
    answer = api.bisect(api.Question("iree", clone=False), folder, given=api.Given(trust=True))
    assert (answer.change, answer.after) == ("fixed", "20240828.999")
    assert set(before.values()) <= {path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert (folder / "repro/repro.onnx").read_bytes() == before["repro.onnx"]


def test_a_newer_format_is_refused_and_left_alone(folder):
    (folder / "result.json").write_text('{"format": 99}')
    with pytest.raises(api.BadInput, match="newer triage"):
        api.report(folder)

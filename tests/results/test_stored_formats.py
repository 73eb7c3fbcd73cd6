"""What a released version stored must open in every later one. Never regenerate the files in stored/."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import DATA, builders
from tests.support.known_cases import OLD_IREE, iree
from tests.support.running import ONLY_STAGES
from triage import api
from triage.examiner import read_entry
from triage.results.fix import load_fix
from triage.results.result import load_result
from triage.system.files import Journal

RETIRED = ("written", "makes_up_inputs")
"""Bookkeeping under `record`: the ledger knows what triage wrote, and inputs are always made up."""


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


def test_the_results_the_fix_and_the_bundle_of_0457dce_open_whole():
    out = stored("0457dce")
    for name in ("pad", "relu"):
        assert_saved_whole(load_result(out / name), out / name / "result.json")
    before, fix = json.loads((out / "pad/fix/fix.json").read_text()), load_fix(out / "pad")
    fix.save()
    assert holds(json.loads((out / "pad/fix/fix.json").read_text()), before | {"dir": ".."})
    assert (fix.runs, fix.changes, fix.module.exists()) == (True, ["Pad as a Gather"], True)
    for case in ("pad", "pad/pad-repro.zip"):
        assert api.check(out / case).outcome is api.Outcome.SAME


def test_a_baseline_of_0457dce_tells_what_is_fixed_and_what_is_new():
    stored("0457dce").rename("baseline")
    builders.write_onnx("models/pad.onnx", builders.RELU)
    builders.write_onnx("models/relu.onnx", builders.WRAP_PAD)
    settings = replace(ONLY_STAGES, last="iree-compile")
    suite = api.run("models", settings=settings, suite=api.SuiteSettings(baseline=Path("baseline")))
    assert suite.changes == {"fixed": ["pad"], "newly_failing": ["relu"], "failing_differently": [], "gone": []}


def test_a_result_folder_opens_whole(folder):
    assert_saved_whole(load_result(folder), folder / "result.json")
    assert api.classify(folder)[0].op == "onnx.Det"
    assert api.merge("triage-out", out=Path("merged")).groups[0].signature == "unsupported-op @ onnx.Det"


@pytest.mark.parametrize("case", ["", "det-repro.zip"])
def test_the_folder_and_its_bundle_still_run(folder, case):
    assert api.check(folder / case, given=api.Given(iree(OLD_IREE))).outcome is api.Outcome.SAME
    assert api.check(folder / case).outcome is api.Outcome.PASSES


@pytest.mark.parametrize("name", ["reduce.journal", "bisect.journal"])
@pytest.mark.parametrize(("commit", "model"), [("489e217", "det"), ("0457dce", "pad")])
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

"""What a released version stored must open in every later one. Never regenerate the files in stored/."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import DATA
from tests.support.known_cases import OLD_IREE, iree
from triage import api
from triage.examiner import read_entry
from triage.results.result import load_result
from triage.system.files import Journal


@pytest.fixture
def folder():
    return Path(shutil.copytree(DATA / "stored" / "489e217", "triage-out")) / "det"


def holds(whole, part):
    """Later versions may add fields, and may not change or lose one."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_result_folder_opens_whole(folder):
    stored = json.loads((folder / "result.json").read_text())
    load_result(folder).save()
    assert holds(json.loads((folder / "result.json").read_text()), stored)
    assert api.classify(folder)[0].op == "onnx.Det"
    assert api.merge("triage-out", out=Path("merged")).groups[0].signature == "unsupported-op @ onnx.Det"


@pytest.mark.parametrize("case", ["", "det-repro.zip"])
def test_the_folder_and_its_bundle_still_run(folder, case):
    assert api.check(folder / case, given=api.Given(iree(OLD_IREE))).outcome is api.Outcome.SAME
    assert api.check(folder / case).outcome is api.Outcome.PASSES


@pytest.mark.parametrize("name", ["reduce.journal", "bisect.journal"])
def test_a_journal_opens_whole_even_after_a_kill(folder, name):
    entries = [json.loads(line) for line in (folder / name).read_text().split("\n") if line]
    with (folder / name).open("a") as stream:
        stream.write('\n{"format": 1, "key": "cut sh')
    Journal(folder / name).add("later", {"outcome": "same"})
    journal = Journal(folder / name)
    assert [journal.get(entry["key"]) for entry in entries] == entries != []
    assert journal.get("later")["outcome"] == "same"
    assert [read_entry(entry).outcome.value for entry in entries] == [entry["outcome"] for entry in entries]


def test_working_on_in_a_stored_folder_loses_nothing_and_invents_no_edits(folder):
    before = {path.name: path.read_bytes() for path in folder.glob("repro/*")}
    answer = api.bisect(api.Question("iree", clone=False), folder, given=api.Given(trust=True))
    assert (answer.change, answer.after) == ("fixed", "20240828.999")
    assert [path.name for path in folder.glob("*.edited.*")] == []
    assert (folder / "repro/repro.onnx").read_bytes() == before["repro.onnx"]


def test_a_newer_format_is_refused_and_left_alone(folder):
    (folder / "result.json").write_text('{"format": 99}')
    with pytest.raises(api.BadInput, match="newer triage"):
        api.report(folder)

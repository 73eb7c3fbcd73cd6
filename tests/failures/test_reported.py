"""Inputs of the same kind as public bug reports. Their expected answers in reported/ are model-labelled."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import DATA

LONG = (
    "numerics-qdq-conv-bias", "numerics-linalg-mod-map", "onnx-qlinearadd-untyped", "export-constraint-violated",
    "crash-reproducer", "rocm-dumped-dispatch",
)  # fmt: skip
REPORTED = [
    pytest.param(folder, id=folder.name, marks=[pytest.mark.whole] if folder.name in LONG else [])
    for folder in sorted((DATA / "reported").iterdir())
]


@pytest.mark.parametrize("folder", REPORTED)
def test_a_reported_case_gets_its_answer(triage, folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    case = json.loads(Path("case.json").read_text())
    (command, *args), expected = case["triage"], case["expected"]
    ended = triage(command, "--json", *args)
    if command == "classify":
        found = {"failure": ended.json["failures"][0]}
    else:
        found = ended.json["results"][0] if command == "run" else ended.json
    assert (found["failure"] is None) == expected["passes"]
    if expected["passes"]:
        assert any(expected["note"] in note for note in found["notes"])
        return
    names = [name for name in ("stage", "kind", "op", "owner") if name in expected]
    assert {name: found["failure"][name] for name in names} == {name: expected[name] for name in names}
    assert not [text for text in expected.get("signature_lacks", ()) if text in found["failure"]["signature"]]
    if "max_ops" in expected:
        assert found["repro"]["ops"] <= expected["max_ops"]
    if {"issue_has", "issue_lacks"} & set(expected):
        report = found.get("report") or triage("report", "--json").json
        issue = Path(report["issue"]).read_text()
        assert [text for text in expected.get("issue_has", ()) if text not in issue] == []
        assert [text for text in expected.get("issue_lacks", ()) if text in issue] == []
        assert report["replayed"]

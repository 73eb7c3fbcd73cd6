"""Known histories over IREE's real releases."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.known_cases import CASES, OLD_IREE, iree
from triage import api
from triage.bisect.run import BisectedCase, bisect
from triage.case import Case
from triage.opening.models import open_model
from triage.toolchains import Toolchain

ONE_HOT = CASES["crash-old-onnx-onehot-scalar"]


@pytest.mark.whole
def test_a_fix_is_found_with_no_ends_given_and_reaches_the_issue(triage):
    assert triage("run", ONE_HOT.mlir, "--iree", OLD_IREE, "--diagnosis-time=0").status == 1
    answer = triage("bisect", "--repo", "torch-mlir", "--json").json
    assert (answer["change"], answer["before"], answer["after"]) == ("fixed", "20240724.964", "20240828.999")
    assert (answer["commit"], answer["suspects"], answer["confirmed"]) == (None, [], True)
    assert answer["commits"]["iree"][1].startswith("d6762d431a")
    assert answer["links"]["iree"].endswith("...".join(answer["commits"]["iree"]))
    assert "fixed after 20240724.964" in Path("triage-out/input/repro/issue.md").read_text()


@pytest.mark.parametrize(
    ("good", "bad", "why"), [("20240724.964", OLD_IREE, "two ends agree"), (OLD_IREE, "3.14.0", "does not fail on")]
)
@pytest.mark.whole
def test_both_ends_are_verified(triage, good, bad, why):
    ended = triage("bisect", ONE_HOT.mlir, "--good", good, "--bad", bad)
    assert (ended.status, why in ended.out) == (1, True)


def test_a_misspelt_release(triage):
    ended = triage("bisect", ONE_HOT.mlir, "--good", "3.14.1", "--bad", OLD_IREE)
    assert (ended.status, "Did you mean 3.14.0" in ended.err) == (2, True)


@pytest.mark.whole
def test_a_repro_that_changes_elsewhere_gives_way_to_the_original():
    graph = """g (float[{0}] a, float[2{1}] b, bool[1] e) => (float[2{1}] h)
        <int64[{2}] c = {{{0}}}, int64[{2}] d = {{{0}}}> {{
        f = Where(e, d, c) g = Expand(a, f) h = Add(b, g) }}"""
    repro, original = (
        Case(open_model(str(builders.write_onnx(f"rank{parts[2]}.onnx", graph.format(*parts), 17))))
        for parts in (("1", "", 1), ("1,1", ",1", 2))
    )
    subject = BisectedCase(repro, Toolchain(iree(OLD_IREE)), original=original, last="iree-compile")
    answer = bisect(api.Question("iree", good="20241104.1068", clone=False), subject, Path("out"))
    assert (answer.before, answer.after) == ("20240828.999", "20241104.1068")
    assert "by 20240724.964" in answer.notes[0]


@pytest.mark.whole
def test_a_failure_that_no_release_passes():
    answer = api.bisect(api.Question("iree", whole_timeline=True), CASES["crash-onnx-unique"].mlir)
    assert (answer.change, "passes on none" in answer.summary()) == (None, True)
    assert [seen.why.split()[0] for seen in answer.probes] == ["failed"] * 3 + ["crashed"] * (len(answer.probes) - 3)


@pytest.mark.whole
def test_the_change_next_to_the_users_version():
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "onnx==1.17.0"], check=True)
    folder = "onnx/backend/test/data/node/test_reversesequence_time/"
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall(members=[name for name in wheel.namelist() if name.startswith(folder)])
    answer = api.bisect(api.Question("iree"), folder, given=api.Given(iree("3.14.0")))
    assert (answer.change, answer.before, answer.after) == ("broke", "3.12.0", "3.13.0")
    assert len(answer.probes) <= 6

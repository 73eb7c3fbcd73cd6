"""Whatever came from elsewhere is untrusted, in any packaging."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests import builders
from tests.known_cases import CASES
from triage import api

QUICK = api.Settings(diagnosis_time=0)
STORED = Path(__file__).with_name("stored") / "format-1" / "det"


@pytest.fixture
def result(tmp_path):
    """A result whose command leaves a trace."""
    shutil.copy(CASES["legalize-aten-digamma"].mlir, "case.mlir")
    script = f'echo >> {tmp_path}/ran; grep -q digamma "$0" || exit 0; echo "$0:1:1: error: it is wrong"; exit 1'
    made = api.report("case.mlir", given=api.Given(command=["sh", "-c", script, "case.mlir"]), settings=QUICK)
    Path("ran").unlink()
    return made


def edit(folder, change):
    stored = json.loads(Path(folder, "result.json").read_text())
    change(stored["record"])
    Path(folder, "result.json").write_text(json.dumps(stored))


def test_a_result_from_elsewhere_runs_its_command_only_with_trust(result):
    for name in ("copy", "with-bundle", "unsealed"):
        shutil.copytree(result.dir, name)
    shutil.unpack_archive(result.report.zip, "with-bundle")
    edit("unsealed", lambda record: record.pop("seal", None))
    shutil.unpack_archive(result.report.zip, result.dir)
    for case in ("copy", "with-bundle", "with-bundle/result.json", "unsealed", result.dir, None):
        for command in (api.check, api.reduce, lambda case: api.bisect(api.Question("iree"), case)):
            with pytest.raises(api.BadInput, match="--trust"):
                command(case)
    assert not Path("ran").exists()
    assert api.check("with-bundle", given=api.Given(trust=True)).outcome is api.Outcome.SAME


def test_the_users_own_result_needs_no_trust_when_renamed_or_from_an_earlier_triage(result):
    assert api.check(result.dir.rename("renamed")).outcome is api.Outcome.SAME
    edit(Path("renamed").rename(result.dir), lambda record: record.pop("seal", None))
    assert api.check(result.dir).outcome is api.Outcome.SAME


def test_a_result_from_elsewhere_does_not_choose_the_tools():
    Path("theirs/tools").mkdir(parents=True)
    builders.write_script("theirs/tools/iree-compile", f"touch {Path.cwd()}/ran")
    shutil.copytree(STORED, "det")
    edit("det", lambda record: record["toolchain"].update(iree=str(Path("theirs").absolute())))
    with pytest.raises(api.BadInput, match="--trust"):
        api.reduce("det")
    assert api.check("det").outcome is api.Outcome.PASSES
    assert not Path("ran").exists()


@pytest.mark.parametrize("field", ["zip", "issue"])
def test_a_result_from_elsewhere_cannot_point_at_the_users_files(field):
    Path("thesis.md").write_text("mine")
    shutil.copytree(STORED, "det")
    edit("det", lambda record: record["report"].update({field: str(Path("thesis.md").absolute())}))
    with pytest.raises(api.BadInput, match="damaged"):
        api.report("det")


def test_a_link_in_a_result_from_elsewhere_is_not_written_through(result):
    Path("thesis.md").write_text("mine")
    shutil.copytree(result.dir, "theirs/case")
    for name in ("iree-compile.log", "reduce.journal"):
        Path("theirs/case", name).unlink()
        Path("theirs/case", name).symlink_to(Path("thesis.md").absolute())
    api.reduce("case.mlir", settings=replace(QUICK, out=Path("theirs")))
    assert Path("thesis.md").read_text() == "mine"

"""Whatever came from elsewhere is untrusted, in any packaging."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import DATA, builders
from tests.support.known_cases import CASES
from triage import api
from triage.toolchains.safe_flags import is_safe

QUICK = api.Settings(diagnosis_time=0)
STORED = DATA / "stored" / "489e217" / "det"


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


def test_the_users_own_result_needs_no_trust_when_renamed(result):
    assert api.check(result.dir.rename("renamed")).outcome is api.Outcome.SAME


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


ADD = """func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {{
  %0 = "arith.{op}"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {more}
  return %0 : tensor<4xf32>
}}"""


def report(op="addf", more="", flags=""):
    command = f"iree-compile x.mlir --iree-hal-target-backends=llvm-cpu {flags}"
    Path("issue.md").write_text(f"```mlir\n{ADD.format(op=op, more=more)}\n```\n\n```\n{command}\n```\n")
    return "issue.md"


def test_a_reports_flag_writes_no_file_and_a_harmless_one_needs_no_trust():
    with pytest.raises(api.BadInput, match=r"--log-actions-to.*--trust"):
        api.run(report(flags="--log-actions-to=marker.txt"))
    assert list(Path().rglob("marker.txt")) == []
    assert api.run(report(flags="--iree-vm-bytecode-module-output-format=flatbuffer-binary")).passed()


@pytest.mark.parametrize("place", ["../../private.txt", "{here}/private.txt", "\\2E./\\2E./private.txt"])
def test_a_location_quotes_no_file_of_the_users(place, tmp_path):
    Path("private.txt").write_text("my diary\n")
    suite = api.run(report("addi", f'loc("{place.format(here=tmp_path)}":1:1)'), settings=replace(QUICK, reduce=False))
    assert "arith.addi" in suite.rows[0].failure["message"]
    assert [path for path in Path("triage-out").rglob("*") if path.is_file() and b"diary" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--iree-opt-level=O3", True),
        ("--iree-llvmcpu-target-cpu-features=+avx2,+fma", True),
        ("--iree-hal-target-device=hip[0]", True),
        ("--iree-llvmcpu-link-embedded=false", True),
        ("--mlir-print-ir-after-all", True),
        ("--iree-flag-of-another-release=4", True),
        ("--pass-pipeline=builtin.module(func.func(canonicalize{max-iterations=2}),cse)", True),
        ("--iree-flag-of-another-release=out", False),
        ("--iree-hal-dump-executable-files-to=out", False),
        ("--iree-scheduling-dump-statistics-file=out", False),
        ("--iree-llvmcpu-embedded-linker-path=sh", False),
        ("--mlir-pass-pipeline-crash-reproducer=out", False),
        ("--mlir-print-ir-tree-dir=out", False),
        ("--info-output-file=out", False),
        ("--pass-pipeline=builtin.module(iree-hal-dump-executable-sources{path=out})", False),
        ("--iree-hal-dump-executable-sources=path=out", False),
        ("@flags", False),
    ],
)
def test_which_flags_a_stranger_may_give(flag, expected):
    assert is_safe(flag, "iree-compile") is expected

"""A maintainer's morning: a folder of reports, and no issue that wastes anyone's time."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.known_cases import iree
from tests.support.running import ONLY_STAGES, run
from triage import api
from triage.diagnosis.inquiry import Diagnosis
from triage.failures import failure_of
from triage.opening.attachments.report_commands import quoted_result, shape_saved_as
from triage.opening.models import expand
from triage.results.advice import Findings, advice_on
from triage.toolchains import Toolchain
from triage.toolchains.flags import respelt

INBOX = Path(__file__).parents[1] / "data/inbox"
EXAMPLES = Path(__file__).parents[2] / "examples"
CURRENT = api.Given(iree("3.14.0"))


@pytest.mark.whole
def test_each_report_of_a_folder_gets_an_answer_and_a_reply(triage):
    Path("in").mkdir()
    for file in (INBOX / "py.log", INBOX / "mul.md", EXAMPLES / "issue.md"):
        shutil.copy(file, "in")
    for name in ("one", "again"):
        shutil.copy(EXAMPLES / "digamma.mlir", f"in/{name}.mlir")
    Path("in/README.md").write_text("Reports go here.")
    Path("in/other.npy").write_bytes(b"")
    ended = triage("run", "in", "--iree=3.14.0", "--no-reduce", "--diagnosis-time=0", "--samples=off", "--json")
    answers = {each["name"]: each["answer"] for each in ended.json["results"]}
    assert set(answers) == {"again", "issue", "mul", "one", "py"}
    assert [answers["issue"][name] for name in ("reproduces", "release", "fixed_in")] == [
        True,
        "20240621.931",
        "3.14.0",
    ]
    assert (answers["mul"]["reproduces"], answers["one"]["same_cause"]) == (True, ["again"])
    assert (answers["py"]["reproduces"], answers["py"]["seen"].startswith("py.log holds a log")) == (None, True)
    assert "bad-input: element type" in answers["py"]["seen"]
    assert "please upgrade" in Path(answers["issue"]["reply"]).read_text()
    assert "| report | reproduces |" in Path("triage-out/summary.md").read_text()


def test_a_folder_of_models_is_no_inbox_and_has_onnx_text_too():
    for name in ("m/a.onnxtxt", "m/b.mlir", "m/README.md", "m/notes.md", "m/labels.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("iree-compile x" if "README" in name else "words")
    assert expand("m") == ["m/a.onnxtxt", "m/b.mlir"]


def test_a_file_that_a_shell_named_stops_no_other():
    suite = api.run(INBOX / "py.log", EXAMPLES / "det.mlir", settings=replace(ONLY_STAGES, last="iree-compile"))
    assert [(row.name, bool(row.cause)) for row in suite.rows] == [("det", False), ("py", True)]


def test_a_renamed_flag_is_respelt_in_both_directions():
    new, old = (Toolchain(iree(version)).iree for version in ("3.14.0", "20240621.931"))
    assert respelt(new, "--iree-hip-target=gfx942") == "--iree-rocm-target=gfx942"
    assert respelt(old, "--iree-hip-target=gfx942") == "--iree-rocm-target-chip=gfx942"
    assert respelt(new, "--iree-llvm-target-cpu=host") == "--iree-llvmcpu-target-cpu=host"
    assert respelt(new, "--iree-hip-nonsense") == "--iree-hip-nonsense"


@pytest.mark.whole
def test_a_report_with_a_renamed_flag_compiles():
    result = run(INBOX / "gpu.md", CURRENT)
    assert (result.failure, result.run.notes[0]) == (None, "This IREE spells --iree-hip-target as --iree-rocm-target.")


def test_a_users_own_mistake_gets_no_repro_and_no_issue():
    given = api.Given(options=api.Options(compile_flags=("--no-such-flag",)))
    result = run(EXAMPLES / "det.mlir", given, api.Settings())
    assert (result.failure.kind, result.repro, result.report) == ("bad-flag", None, None)
    two = builders.write_onnx("m.onnx", "g (float[1] x) => (float[1] a, float[1] b) { a = Abs(x)\n b = Neg(x) }")
    result = run(two, api.Given(inputs=["1xf32=1"], expected=["1xf32=1"]), api.Settings())
    assert (result.failure.owner, result.report, result.advice.is_to_file) == ("user", None, False)


@pytest.mark.whole
def test_the_result_that_a_report_calls_right_is_the_reference():
    old = api.Given(iree("3.8.0"))
    result = run(INBOX / "roll.md", old)
    assert (result.failure, result.run.agreement.independent) == (None, True)
    assert result.notes[-1].endswith("That does not happen here.")
    Path("other.md").write_text((INBOX / "roll.md").read_text().replace("7 8 1 2]", "7 8 2 1]"))
    assert run(Path("other.md"), old).failure.kind == "numerics"


@pytest.mark.parametrize(
    ("lead", "is_taken"),
    [("The correct result should be:", True), ("Expected:", True), ("It gives:", False), ("This is not right:", False)],
)
def test_only_a_block_that_is_called_right_is_taken(lead, is_taken):
    found = quoted_result(f"{lead}\n```\nresult[0]: hal.buffer_view\n2xf32=3 4\n```\n")
    assert [data.text for data in found.tensors] == ["2xf32=3 4"] * is_taken


@pytest.mark.parametrize(
    ("snippet", "shape"),
    [
        ('x = np.random.rand(3, 4).astype("f"); np.save("a.npy", x)', (3, 4)),
        ("np.save('data/a', np.ones((2, 5), np.float32))", (2, 5)),
        ('a = np.random.randint(0, 9, size=(7, 2))\nnp.save("a.npy", a)', (7, 2)),
        ('np.save("b.npy", np.ones(3))', None),
    ],
)
def test_a_missing_input_takes_its_shape_from_the_snippet(snippet, shape):
    assert shape_saved_as("a.npy", snippet) == shape


@pytest.mark.whole
def test_the_issue_for_made_up_inputs_shows_their_shapes_and_values():
    text = run(INBOX / "mul.md", CURRENT, api.Settings()).report.issue.read_text()
    assert all(words in text for words in ("only when one size is 1", "input 0   ", "\nexpected  ", "\ngot       "))
    assert "```diff" not in text


@pytest.mark.whole
def test_a_repro_passes_on_the_release_where_its_original_does():
    result = run(INBOX / "backwards.onnxtxt", api.Given(iree("3.11.0")), api.Settings())
    assert (result.advice.action, result.repro.ops) == ("upgrade", 1)
    assert api.check(result.dir, given=CURRENT).passes


@pytest.mark.whole
def test_a_stored_repro_that_has_slid_to_another_bug_is_made_again():
    old = api.Given(iree("3.11.0"))
    slid = api.reduce(INBOX / "backwards.onnxtxt", given=old, settings=api.Settings(diagnosis_time=0))
    assert not api.check(slid.dir, given=CURRENT).passes
    assert api.check(run(INBOX / "backwards.onnxtxt", old, api.Settings()).dir, given=CURRENT).passes


@pytest.mark.whole
def test_reduce_tries_the_latest_release_before_it_advises():
    assert api.reduce(EXAMPLES / "det.mlir", given=api.Given(iree("20240621.931"))).advice.action == "upgrade"


@pytest.mark.whole
def test_a_hang_that_is_fixed_is_not_to_file_and_a_stopped_reduction_delivers_its_best():
    given = api.Given(iree("3.12.0"), api.Options(timeout=12))
    result = run(INBOX / "bucket.mlir", given, api.Settings(max_time=50, diagnosis_time=20))
    assert (result.failure.kind, result.advice.action) == ("timeout", "upgrade")
    assert result.repro.ops < result.repro.original_ops


def test_a_guessed_owner_reads_as_a_guess():
    failure = failure_of("iree-compile", "crash", "here", "it crashed", owner="iree")
    texts = [
        advice_on(Findings(each, Diagnosis(), None, False)).text
        for each in (failure, failure.blamed_on("iree", "seen", verified=True))
    ]
    assert texts == [
        "File this bug with iree-org/iree. That it is theirs is a guess.",
        "File this bug with iree-org/iree.",
    ]

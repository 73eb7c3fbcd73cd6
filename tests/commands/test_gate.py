"""A suite that a release can rest on: what changed, against what, and whether all of it was run."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.running import ONLY_STAGES
from triage import api
from triage.failures.cause import may_be_one

EXAMPLES = Path(__file__).parents[2] / "examples"
COMPILED = replace(ONLY_STAGES, last="iree-compile")


def into(folder, *names, settings=COMPILED, **more):
    return api.run(*(EXAMPLES / f"{name}.mlir" for name in names), settings=replace(settings, out=Path(folder)), **more)


def test_merge_tells_of_missing_and_doubled_shards_and_can_fail(triage):
    for index in (1, 2):
        into(f"s{index}", "broadcast", "digamma", selection=api.Selection(shard=(index, 3)))
    ended = triage("merge", "s1", "s2", "--json")
    assert (ended.status, ended.json["missing_shards"]) == (1, ["3/3"])
    assert "Missing shards" in Path("triage-out/summary.md").read_text()
    into("s3", "broadcast", "digamma", selection=api.Selection(shard=(3, 3)))
    assert [triage("merge", "s1", "s2", "s3", *more).status for more in ((), ("--fail-on=any",))] == [0, 1]
    shutil.copytree("s3", "again")
    with pytest.raises(api.BadInput, match="both shard 3/3"):
        api.merge("s1", "s2", "s3", "again")


def test_every_report_has_both_sides_and_a_known_cause_is_not_reduced_again():
    before = into("before", "broadcast", "digamma").rows[0].json
    extra, settings = api.SuiteSettings(Path("before")), api.Settings(last="iree-compile", diagnosis_time=0)
    suite = into("now", "det", "digamma", settings=settings, suite=extra)
    assert (suite.changes["gone"], suite.result("digamma").repro) == (["broadcast"], None)
    for name in ("summary.md", "report.html", "junit.xml"):
        text = Path("now", name).read_text()
        assert [text.count(word) for word in (before["versions"]["iree"], before["date"], "llvm-cpu")] == [2, 2, 2], (
            name
        )
        assert "broadcast" in text


def test_models_have_their_own_options_in_one_file():
    for name in ("wide", "plain"):
        builders.write_onnx(f"m/{name}.onnx", "g (float[N] x) => (float[N] y) { y = Abs(x) }")
    Path("o.toml").write_text(
        '["wi*"]\ninput_shapes = [[7]]\ntolerance = [0.1, 0]\ncompile_flags = ["--no-such-flag"]\n'
    )
    suite = api.run("m", settings=COMPILED, selection=api.Selection(model_options=Path("o.toml")))
    wide, plain = suite.result("wide"), suite.result("plain")
    assert (wide.case.options.input_shapes, wide.case.options.tolerance) == (((7,),), (0.1, 0))
    assert (wide.failure.kind, plain.failure) == ("bad-flag", None)
    for text, message in (("[a]\ntolerence = 1", "tolerance"), ('[a]\nrun_flags = "--x"', "list"), ("[a", "TOML")):
        Path("o.toml").write_text(text)
        with pytest.raises(api.BadInput, match=message):
            api.run("m", settings=COMPILED, selection=api.Selection(model_options=Path("o.toml")))


def test_a_bisection_that_cannot_start_leaves_the_suites_reports(triage):
    unreachable = dict.fromkeys(("PIP_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX"), "http://127.0.0.1:1/simple")
    flags = ("--bisect", "--no-clone", "--no-nightlies", "--no-reduce", "--diagnosis-time=0", "--report")
    ended = triage(
        "run", EXAMPLES / "digamma.mlir", *flags, env=unreachable | {"PIP_RETRIES": "0", "TRIAGE_CACHE_DIR": "c"}
    )
    assert (ended.status, "was not bisected" in ended.err, Path("triage-out/junit.xml").exists()) == (1, True, True)


@pytest.mark.parametrize(
    ("before", "now", "is_one"),
    [
        ("numerics: values (in det)", "numerics: values @ onnx.Det", True),
        ("verifier-error: no dim @ onnx.Add", "verifier-error: no dim", True),
        ("numerics: values @ onnx.Add", "numerics: values @ onnx.Det", False),
        ("numerics: values (in det)", "numerics: shape @ onnx.Det", False),
    ],
)
def test_a_run_that_has_not_found_the_op_does_not_fail_differently(before, now, is_one):
    assert may_be_one(before, now, "det") == is_one

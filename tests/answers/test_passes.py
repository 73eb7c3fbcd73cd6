"""A pass needs a comparison."""

import json
import math
import random
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support import builders
from tests.support.faults import FAULTS, NO_REPRO, given, once
from tests.support.running import ONLY_STAGES, run
from triage import api
from triage.oracles import reference
from triage.system import processes
from triage.system.processes import workers
from triage.trials.trial import Trial

NEG, DOUBLE = FAULTS / "neg.onnxtxt", FAULTS / "double.mlir"
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
UNDEFINED = """func.func @main(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %z = arith.shli %x, %y : tensor<4xi32>
  return %z : tensor<4xi32>
}"""


@pytest.mark.parametrize(
    ("inputs", "expected", "cause"),
    [
        ("4xf32=1", "4xf32=7 7 7", "it has 3 values, and 4xf32 takes 4"),
        ("4xf32=1", "4xf32=2 2 two 2", "'two' is no number"),
        ("4xf32=1", "2 2 2 2", "a shape and a type"),
        ("4xf32=1 2", "4xf32=2", "it has 2 values"),
        ("empty.npy", "4xf32=2", "it is empty"),
        ("several.npz", "4xf32=2", "an .npz archive"),
        ("4xf32=1", "text.npy", "not a .npy file"),
        ("4xf32=1", "words.npy", "not numbers"),
        ("4xf32=@empty.npy", "4xf32=2", "Cannot read the tensor"),
    ],
)
def test_data_that_cannot_be_read_is_refused_before_anything_runs(inputs, expected, cause):
    Path("empty.npy").touch()
    Path("text.npy").write_text("2 2 2 2\n")
    np.savez("several.npz", X)
    np.save("words.npy", np.array(["a", "b"]))
    with pytest.raises(api.BadInput, match=cause):
        run(DOUBLE, given([inputs], [expected]))
    assert not Path("triage-out/double").exists()


def test_any_layout_of_a_npy_file_gives_the_same_answer():
    np.save("x.npy", np.asfortranarray(X))
    np.save("right.npy", (-X).astype(">f4"))
    np.save("wrong.npy", np.asfortranarray((-X[:, ::-1]).astype(">f4")))
    assert run(NEG, once(["x.npy"], ["right.npy"])).run.agreement.reference == "the given outputs"
    assert "element at index 0 (-1.0)" in run(NEG, once(["x.npy"], ["wrong.npy"])).failure.message


@pytest.mark.parametrize(
    "options",
    [
        {"tolerance": (math.nan, 0)},
        {"tolerance": (0, math.inf)},
        {"timeout": math.nan},
        {"max_slowdown": math.nan},
        {"run_flags": ("--expected_f32_threshold=1e999",)},
        {"input_shapes": ((7, 7),)},
        {"input_shapes": ((2, 3, 1),)},
    ],
)
def test_options_with_which_nothing_could_fail_are_refused(options):
    with pytest.raises(api.BadInput):
        run(NEG, given(**options))


@pytest.mark.parametrize("option", ["--max-time", "--diagnosis-time"])
def test_a_time_that_is_no_number_is_refused(triage, option):
    ended = triage("run", NEG, option, "nan")
    assert (ended.status, f"{option} takes a number" in ended.err) == (2, True)


def test_a_module_that_was_not_compared_has_not_passed_in_any_report(triage):
    Path("shift.mlir").write_text(UNDEFINED)
    fine, past_the_width = ("--input=4xi32=1", "--input=4xi32=3"), ("--input=4xi32=1", "--input=4xi32=40")
    assert triage("run", "shift.mlir", *fine, "--out=before").status == 0
    ended = triage("run", "shift.mlir", *past_the_width, "--report", "--baseline=before", "--fail-on=new")
    assert ended.status == 1
    assert "inference     cannot tell" in ended.out and "shifts by the type's whole width" in ended.out
    suite = json.loads(Path("triage-out/suite.json").read_text())
    (result,) = suite["results"]
    assert (result["stages"]["inference"], result["agreement"], result["failure"]) == ("notrun", None, None)
    assert suite["baseline"]["newly_failing"] == ["shift"]
    assert ElementTree.parse("triage-out/junit.xml").find("*/*/failure").get("type") == "cannot-tell"
    assert all("annot tell" in Path("triage-out", name).read_text() for name in ("summary.md", "report.html"))
    again = triage("run", "shift.mlir", *past_the_width, "--out=next", "--baseline=triage-out", "--fail-on=new")
    assert again.status == 0
    assert triage("check", "shift.mlir", *past_the_width).status == 125


def test_a_failure_is_not_fixed_by_stopping_before_its_stage():
    api.run(
        DOUBLE,
        given=given(["4xf32=1"], ["4xf32=7"]),
        settings=api.Settings(Path("before"), diagnosis_time=0, reduce=False),
    )
    now = api.run(DOUBLE, settings=api.Settings(last="iree-compile"), suite=api.SuiteSettings(baseline=Path("before")))
    assert now.changes["fixed"] == []


@pytest.mark.parametrize("baseline", ["same", "same/double", "link"])
def test_a_run_may_not_write_over_its_baseline(baseline):
    settings = api.Settings(Path("same"), reduce=False, diagnosis_time=0)
    api.run(DOUBLE, given=once(), settings=settings)
    Path("link").symlink_to("same")
    before = Path("same/double/result.json").read_bytes()
    with pytest.raises(api.BadInput, match="write over its baseline"):
        api.run(
            DOUBLE, given=given(["4xf32=1"], ["4xf32=7"]), settings=settings, suite=api.SuiteSettings(Path(baseline))
        )
    with pytest.raises(api.BadInput, match="write over its baseline"):
        api.merge("same", out=Path("same"), baseline=Path(baseline))
    assert Path("same/double/result.json").read_bytes() == before


def test_a_rounding_mode_is_worked_out():
    failure = run(FAULTS / "truncf_rounding.mlir").failure
    assert (failure.kind, failure.details["reference"]) == ("numerics", "triage's own evaluation")


def test_a_report_is_held_to_its_result_however_it_is_quoted():
    cut_short = (FAULTS / "minus.md").read_text().replace("\u22121.5 \u22127", "-1.5 ...")
    Path("partly.md").write_text(cut_short)
    suite = api.run(FAULTS / "quoted.md", FAULTS / "minus.md", "partly.md", settings=ONLY_STAGES)
    answers = {row.name: row.answer for row in suite.rows}
    assert [answers[name].reproduces for name in ("quoted", "minus", "partly")] == [True, True, None]
    assert "only a part of that result" in answers["partly"].seen


def test_outputs_that_are_all_nan_do_not_make_a_model_run():
    builders.write_onnx("nan.onnx", "g (float[2,3] x) => (float[2,3] y) <float w = {nan}> { y = Mul(x, w) }")
    fix = api.fix("nan.onnx", settings=NO_REPRO)
    assert not fix.runs
    assert "no finite value" in fix.cannot_tell


def _write_the_case():
    """The expected output is off within the noise, so that the reference is also asked for that."""
    graph = "g (float[2,3] x) => (float[2,3] y) <float c = {4096}> { s = Add(x, c) y = Sub(s, c) }"
    builders.write_onnx("m.onnx", graph)
    np.save("x.npy", X)
    np.save("y.npy", X + np.float32(1e-3))


def _stopping(monkeypatch, at):
    """The reference's worker hits its time limit on its call of this number."""
    real, calls = workers.run, []

    def run_or_stop(command, output, limits):
        if "samples.onnx.worker" in " ".join(command.argv):
            calls.append(command)
            if len(calls) == at + 1:
                command, limits = processes.Command(("sleep", "60")), processes.Limits(0.05)
        return real(command, output, limits)

    monkeypatch.setattr(workers, "run", run_or_stop)
    return lambda: len(calls) > at


def _corrupting_the_reference(monkeypatch, at, damage):
    real, hit = reference.samples_of, []

    def damaged(*args):
        samples = real(*args)
        hit.append(damage(samples[at % len(samples)].expected[0].file))
        return samples

    monkeypatch.setattr(reference, "samples_of", damaged)
    return lambda: bool(hit)


def _breaking_the_runtime(monkeypatch, at, damage):
    """One call of iree-run-module is killed, or leaves a damaged result."""
    real, calls = Trial.execute, []

    def execute(job, stage, tool, command, tools=None):
        calls.extend([command] * (stage == "inference"))
        is_it = stage == "inference" and calls.index(command) == at
        if is_it and damage is None:
            command = processes.Command(("sh", "-c", "kill -9 $$"), command.cwd)
        record = real(job, stage, tool, command, tools)
        for file in job.run.folder.glob("data/actual.*") if is_it and damage else ():
            damage(file)
        return record

    monkeypatch.setattr(Trial, "execute", execute)
    return lambda: len(calls) > at


def _damaging_a_file(monkeypatch, at, damage, name):
    """Before the case is opened, or else just before a tool of that number starts."""
    real, calls = Trial.execute, []

    def execute(*args, **more):
        calls.append(None)
        if len(calls) == at:
            damage(Path(name))
        return real(*args, **more)

    monkeypatch.setattr(Trial, "execute", execute)
    if not at:
        damage(Path(name))
    return lambda: len(calls) >= at


def _cut(file):
    file.write_bytes(file.read_bytes()[:-5])


def _emptied(file):
    file.write_bytes(b"")


def _with_another_end(file):
    file.write_bytes(file.read_bytes()[:-4] + np.float32(12345).tobytes())


_DAMAGES = (_cut, _emptied, _with_another_end)
_SABOTAGE_OF_TOOLS = [
    *((_stopping, at) for at in range(2)),
    *((_corrupting_the_reference, at, damage) for at in range(4) for damage in _DAMAGES),
    *((_breaking_the_runtime, at, damage) for at in range(4) for damage in (None, *_DAMAGES)),
]
_SABOTAGE_OF_FILES = [
    *((_damaging_a_file, at, damage, name) for at in range(4) for damage in _DAMAGES for name in ("x.npy", "y.npy")),
    *((_damaging_a_file, at, damage, "m.onnx") for at in range(4) for damage in _DAMAGES[:2]),
]


def _some_quick(sabotages, seed):
    some = random.Random(seed).sample(sabotages, 8)
    return [
        pytest.param(each, marks=[] if each in some or each[0] is _stopping else pytest.mark.whole)
        for each in sabotages
    ]


def _spelt(sabotage):
    return "-".join(str(getattr(part, "__name__", part)).strip("_") for part in sabotage)


@pytest.mark.parametrize("sabotage", _some_quick(_SABOTAGE_OF_TOOLS + _SABOTAGE_OF_FILES, seed=30), ids=_spelt)
def test_nothing_that_is_stopped_or_damaged_ends_in_a_pass(monkeypatch, sabotage):
    _write_the_case()
    start, *how = sabotage
    has_struck = start(monkeypatch, *how)
    try:
        suite = api.run("m.onnx", given=given(["x.npy"], ["y.npy"]), settings=ONLY_STAGES)
    except api.TriageError:
        suite = None
    assert has_struck()
    if start is _corrupting_the_reference and how[1] is _with_another_end and suite.passed():
        # This module is right, which a second reference has then shown.
        assert "onnx.reference" in suite.result("m").run.agreement.reference
    else:
        assert suite is None or not suite.passed()


@pytest.mark.parametrize("sabotage", _some_quick(_SABOTAGE_OF_TOOLS, seed=31), ids=_spelt)
def test_no_sabotage_hides_a_wrong_result(monkeypatch, sabotage):
    """IREE takes these bytes as signed, which only a late sample shows."""
    builders.write_onnx("m.onnx", "g (uint8[8] x) => (uint8[8] y) <uint8 by = {7}> { y = Mod(x, by) }")
    start, *how = sabotage
    start(monkeypatch, *how)
    with suppress(api.TriageError):
        assert not api.run("m.onnx", given=given(), settings=ONLY_STAGES).passed()


def test_without_sabotage_that_model_passes():
    _write_the_case()
    assert api.run("m.onnx", given=given(["x.npy"], ["y.npy"]), settings=ONLY_STAGES).passed()

"""`--speed` on the real tools. No test rests on a time: limits are set so far out that the verdict is certain."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import builders
from tests.support.known_cases import OLD_IREE, iree
from tests.support.running import ONLY_STAGES, run
from tests.support.torch_scripts import script
from triage import api
from triage.failures import failure_of
from triage.speed.timing import is_slow
from triage.trials.speeds import Speed, spelt_time
from triage.verdicts import Match, Outcome

CONV = """\
"a model" (float[N,64,256] x, float[64,64,5] w) => (float[N,64,252] y) {
    t = Tanh(x)
    [the_conv] c = Conv(t, w)
    y = Relu(c)
}"""
NEVER, ALWAYS = 1e6, 1e-4
MATMUL = """func.func @main(%a: T, %b: T) -> T {
  %m = linalg.matmul ins(%a, %a : T, T) outs(%b : T) -> T
  return %m : T
}
""".replace("T", "tensor<64x64xf32>")


def timed(limit, **more):
    options = api.Options(max_slowdown=limit, search=api.Search(False), input_shapes=((1, 64, 256), (64, 64, 5)))
    return api.Given(options=options, **more)


def test_a_model_is_timed_on_the_host_with_a_profile_by_its_own_ops(triage):
    builders.write_onnx("m.onnx", CONV)
    ended = triage("run", "m.onnx", f"--max-slowdown={NEVER}", "--samples=off", "--report", "--json")
    (result,) = ended.json["results"]
    speed, top = result["speed"], result["speed"]["dispatches"][0]
    assert (ended.status, speed["reference"], speed["threads"]) == (0, "onnxruntime", 1)
    assert speed["ratio"] == pytest.approx(speed["seconds"] / speed["reference_seconds"])
    assert (top["ops"][0], top["source"], top["reference_seconds"] > 0) == ("onnx.Conv", "the_conv", True)
    assert result["target"].endswith("(host)")
    assert result["module_bytes"] == Path(result["dir"], "model.vmfb").stat().st_size
    assert "the_conv" in Path("triage-out/report.html").read_text()


def test_a_slow_model_fails_and_its_time_is_never_reused():
    model = builders.write_onnx("m.onnx", CONV)
    first, again = run(model, timed(ALWAYS)), run(model, timed(ALWAYS))
    assert (first.failure.kind, first.failure.op, bool(first.run.agreement)) == ("slow", "onnx.Conv", True)
    assert [stage for stage, record in again.run.stages.items() if record.reused] == ["onnx-import", "iree-compile"]


@pytest.mark.whole
def test_fix_keeps_only_what_is_faster_and_hands_that_over():
    found = api.fix(builders.write_onnx("m.onnx", CONV), given=timed(2), settings=api.Settings(reduce=False))
    assert (found.runs, found.changes) == (True, [each.change for each in found.tried if each.is_kept])
    tried = [each.change for each in found.tried]
    # The form is tried alone or together with static shapes, by what those gave.
    assert "static input shapes" in tried and any(change.endswith("Conv as a MatMul") for change in tried)
    assert all(each.gain > 1 for each in found.tried if each.is_kept)
    assert "this machine's CPU" in " ".join(found.limits)
    path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    subprocess.run([found.script], env=path, check=True, capture_output=True)


@pytest.mark.whole
@pytest.mark.parametrize("mode", ["onnx", "direct"])
def test_a_pytorch_model_is_timed_beside_pytorch(mode):
    options = api.Options(max_slowdown=ALWAYS, export=api.Export(mode=mode), search=api.Search(False))
    model = script("return (x.repeat(100, 100) @ x.repeat(100, 100).T).relu()")
    result = run(model, api.Given(options=options), replace(ONLY_STAGES, reduce=mode == "direct"))
    assert (result.failure.kind, result.run.speed.reference) == ("slow", "PyTorch")
    assert mode == "onnx" or (result.repro.path.name, result.report.replayed) == ("repro.py", True)


@pytest.mark.parametrize("release", [None, pytest.param(OLD_IREE, marks=pytest.mark.whole)])
def test_a_report_with_a_benchmark_is_timed_and_has_no_reference(release):
    commands = "iree-compile m.mlir --iree-hal-target-backends=llvm-cpu\niree-benchmark-module"
    commands += " --input=64x64xf32=1" * 2
    Path("slow.md").write_text(f"```mlir\n{MATMUL}```\n```sh\n{commands}\n```\n")
    result = run("slow.md", api.Given(iree(release)) if release else None)
    speed = result.run.speed
    assert (result.failure, speed.reference, speed.seconds > 0) == (None, None, True)
    assert (speed.dispatches[0].ops, speed.dispatches[0].source) == (("linalg.matmul",), "slow.mlir:2")


def test_another_failure_is_named_as_without_a_stopwatch():
    graph = """g (float[1,1,4800] x) => (float[1,1,5200] y) <int64[6] p = {0,0,200,0,0,200}> {
        y = Pad<mode = "reflect">(x, p) }"""
    given = api.Given(iree("3.14.0"), api.Options(max_slowdown=2))
    assert run(builders.write_onnx("m.onnx", graph), given).failure.op == "onnx.Pad"


def speed(ratio, spread=1.05, seconds=0.01):
    return Speed(seconds, "onnxruntime", seconds / ratio, ratio, ratio_range=(ratio / spread, ratio * spread))


def test_noise_and_overhead_are_no_slowness():
    found = [is_slow(each, 2) for each in (speed(3), speed(1.5), speed(2.2, 1.3), speed(9, seconds=2e-5), Speed(1))]
    assert found == [Outcome.SAME, Outcome.PASSES, Outcome.DIFFERENT, Outcome.PASSES, Outcome.DIFFERENT]


def test_a_baseline_compares_ratios_and_not_machines():
    assert speed(1.1, seconds=0.05).slower_than(speed(1.1)) is None
    assert speed(1.5, 1.3).slower_than(speed(1.1, 1.3)) is None
    assert replace(speed(1.5), threads=2).slower_than(speed(1.1)) is None
    assert speed(1.5).slower_than(speed(1.1)).endswith("it was 1.10 times")


def test_a_baseline_reports_what_got_slower():
    model = builders.write_onnx("m.onnx", CONV)
    stored = run(model, timed(NEVER), replace(ONLY_STAGES, out=Path("before"))).dir / "result.json"
    document = json.loads(stored.read_text())
    document["record"]["run"]["stages"]["inference"]["speed"] |= {"ratio": 1e-5, "ratio_range": [1e-5, 1e-5]}
    stored.write_text(json.dumps(document))
    suite = api.run(model, given=timed(NEVER), settings=ONLY_STAGES, suite=api.SuiteSettings(Path("before")))
    assert (suite.to_json()["baseline"]["slower"], suite.passed()) == (["m"], True)


def test_a_reduction_does_not_end_in_the_cost_of_a_call():
    def slow(seconds, ratio):
        return failure_of("inference", "slow", "", "").with_details(seconds=seconds, ratio=ratio)

    holds = [Match.REDUCED.holds(slow(0.2, 25), each) for each in (slow(0.1, 9), slow(2e-4, 30), slow(0.1, 3))]
    assert holds == [True, False, False]


def test_times_are_spelt_in_three_digits():
    assert list(map(spelt_time, (5.04, 0.99999, 0.0108, 4.26e-5, 1234.5))) == [
        "5.04 s",
        "1 s",
        "10.8 ms",
        "42.6 us",
        "1230 s",
    ]

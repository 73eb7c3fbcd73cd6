"""Every cure has its control, and what is handed over is what was compared."""

import json
import runpy
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import builders
from tests.support.faults import EVERYTHING, FAULTS, NO_REPRO, given, once
from tests.support.running import module_gives, run
from triage import api
from triage.remedies import tuning
from triage.remedies.bench import Bench
from triage.remedies.controls import why_no_cure
from triage.remedies.kinds.settings import with_flag
from triage.remedies.kinds.shapes import static_shapes
from triage.remedies.remedy import Remedy, Situation
from triage.speed.stopwatch import Benchmark
from triage.toolchains import Toolchain
from triage.toolchains.safe_flags import is_safe
from triage.trials.speeds import Speed
from triage.trials.trial import Trial

ARM = ("--iree-llvmcpu-target-triple=armv7-unknown-linux-gnueabihf", "--iree-llvmcpu-target-cpu-features=+neon,+vfp4")


@pytest.mark.whole
def test_the_target_is_never_a_flag_to_drop():
    builders.write_onnx("head.onnx", "g (float[1,12] x) => (float[1,12] y) { y = Softmax(x) }", 17)
    named = replace(given(compile_flags=ARM), toolchain=api.ToolchainSpec(iree="current"))
    fix = api.fix("head.onnx", given=named, settings=api.Settings(last="iree-compile", reduce=False))
    assert set(ARM) <= set(fix.compile_flags)
    assert all(
        each.reason is None or each.reason.kind != "flag"
        for each in (fix.remaining, *(s.failure for s in fix.steps))
        if each
    )


def _bench(result):
    Path("scratch").mkdir()
    bench = Bench(result.trial(Toolchain(result.toolchain)), "inference", Path("scratch").absolute())
    return bench, bench.attempt(())


def test_leaving_out_the_sample_that_failed_is_no_cure():
    """The mean is wrong from some length on, whether or not that length is static."""
    graph = "g (float16[n] x) => (float16[1] y) { e = Exp(x) s = Greater(e, x) h = Cast<to = 10>(s) y = ReduceMean(h) }"
    builders.write_onnx("mean.onnx", graph)
    bench, start = _bench(run("mean.onnx", given(input_shapes=((2000,),))))
    assert start.failure and start.run.agreement.samples[-1].shapes != ((2000,),)
    (static,) = static_shapes(bench.situation(start, start.failure, None))
    assert bench.attempt((static,)).compared
    assert "only leaves out the inputs" in why_no_cure(bench, start, bench.attempt((static,)))


def test_the_bench_deletes_no_folder_but_its_own():
    bench, start = _bench(result := run(FAULTS / "double.mlir", given(["4xf32=1"], ["4xf32=7"])))
    flagged = bench.compiled((Remedy("a flag", edit=lambda case: with_flag(case, "--iree-opt-const-eval=false")),))
    for attempt in (start, flagged):
        bench.free(attempt)
    assert ((result.dir / "result.json").exists(), flagged.run.folder.exists()) == (True, False)


def test_a_flag_that_gives_the_same_module_is_no_cure():
    bench, start = _bench(run(FAULTS / "double.mlir", given(["4xf32=1"], ["4xf32=7"])))
    idle = Remedy("an idle flag", edit=lambda case: with_flag(case, "--iree-torch-use-strict-symbolic-shapes=false"))
    after = bench.attempt((idle,))
    lucky = replace(
        after,
        run=replace(
            after.run, stages=after.run.stages | {"inference": replace(after.run.stages["inference"], failures=())}
        ),
    )
    assert why_no_cure(bench, start, lucky) == "it gives the same module"


def test_one_step_of_a_quantized_sum_is_not_wrong():
    fix = api.fix(FAULTS / "qlinear_add.onnxtxt", settings=NO_REPRO)
    assert (fix.runs, len(fix.changes), fix.limits) == (True, 1, [])
    assert len({each.shapes for each in fix.agreement.samples}) > 1


@pytest.mark.whole
def test_a_result_gets_its_sizes_where_its_rank_is_not_enough():
    fix = api.fix(FAULTS / "squeeze_excite.onnxtxt", given=given(), settings=NO_REPRO)
    assert (fix.runs, len(fix.changes)) == (True, 1)
    assert len({each.shapes for each in fix.agreement.samples}) > 1


@pytest.mark.whole
def test_the_form_of_pow_is_exact_where_a_cast_would_show_it():
    fix = api.fix(FAULTS / "pow_then_cast.onnxtxt", settings=NO_REPRO)
    x, n = np.resize(np.float32([-0.0, -2, 4, 3, -0.0]), 64), np.resize(np.float32([-1, 5, 0.5, 7, 2]), 64)
    y, z = module_gives(fix.module, x, n, results=2)
    with np.errstate(all="ignore"):
        assert y.tolist() == (x**n).tolist()
    assert z[:5].tolist() == [0, 2**15, 2, 2**21, 2**6]


@pytest.mark.whole
def test_the_caller_keeps_the_models_types_and_its_own_scripts_destroy_nothing():
    text = (
        (FAULTS / "to_uint8.py")
        .read_text()
        .replace("(self, x)", "(self, x, n)")
        .replace("torch.uint8)", "torch.uint8), n + 1")
    )
    Path("bytes.py").write_text(text.replace("]),)", "]), torch.tensor([1], dtype=torch.int32))"))
    fix = api.fix("bytes.py", settings=NO_REPRO)
    model = runpy.run_path(fix.caller)["Model"]()
    assert model(x=[0.1, 0.6, 0.9, 1.0], n=[1])[0].tolist() == [25, 153, 229, 255]
    with pytest.raises(ValueError, match="int32 cannot hold"):
        model(x=[0.0] * 4, n=[2**40])
    before = {path: path.read_bytes() for path in (fix.model, fix.module)}
    ended = subprocess.run([sys.executable, "-m", "exporting"], cwd=fix.module.parent, capture_output=True, text=True)
    assert ended.returncode and "Nothing was changed" in ended.stderr
    fix.model.write_bytes(b"damaged")
    assert subprocess.run(["sh", fix.script], capture_output=True).returncode
    assert fix.module.read_bytes() == before[fix.module]


def test_a_fix_that_fails_keeps_the_module_that_ran():
    builders.write_onnx("relu.onnx", builders.RELU)
    working = api.fix("relu.onnx", given=once(), settings=NO_REPRO).module.read_bytes()
    for wrong in ("2x3xf32=7", "2x3xf32=8"):
        fix = api.fix("relu.onnx", given=given(["2x3xf32=1"], [wrong]), settings=NO_REPRO)
        assert not fix.runs and "Check your data: IREE agrees with onnxruntime" in fix.notes[0]
    builders.write_onnx("relu.onnx", builders.RELU.replace("Relu", "Neg"))
    run("relu.onnx", once())
    assert Path("triage-out/relu/earlier-fix/fix/model.vmfb").read_bytes() == working
    assert json.loads(Path("triage-out/relu/earlier-fix/fix/fix.json").read_text())["runs"]


@pytest.mark.parametrize(
    ("flags", "threads"), [(["cpu_ids=0"], 1), (["cpu_ids=0,1"], 2), (["group_count=3"], 3), (["max_group_count=1"], 1)]
)
def test_both_sides_are_timed_on_as_many_threads(flags, threads):
    result = run(FAULTS / "double.mlir", once())
    case = result.case.with_options(run_flags=("--device=local-task", *(f"--task_topology_{flag}" for flag in flags)))
    assert Benchmark.of(Trial(case, Toolchain(), result.run)).threads == threads


def test_tuning_leaves_the_users_own_level_alone():
    result = run(FAULTS / "double.mlir", once(compile_flags=("--iree-opt-level=O1",)))
    situation = Situation(result.case, Toolchain(), result.run, None, None, list)
    texts = [change.text for group in tuning.usual_flags(situation, Speed(1.0)) for change in group]
    assert texts == ["--iree-opt-data-tiling"]


@pytest.mark.whole
def test_later_calls_get_the_users_device_and_a_pytorch_model_takes_raw_input():
    Path("counter.py").write_text(COUNTER)
    np.ones((2, 3), np.float32).tofile("x.bin")
    with_flags = given(["2x3xf32=@x.bin"], export=api.Export(mode="turbine"), run_flags=("--device=local-task",))
    assert any("call" in each.values for each in run("counter.py", with_flags).run.agreement.samples)


COUNTER = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))
    def forward(self, x):
        self.total += x
        return self.total * 2
model, inputs = Model(), (torch.ones(2, 3),)
"""


@pytest.mark.whole
def test_no_value_of_the_users_is_published():
    shutil.copy(FAULTS / "small_weight.onnxtxt", ".")
    np.save("x.npy", data := np.uint8([211, 223, 227, 229, 233, 239, 241, 251]))
    suite = api.run(
        "small_weight.onnxtxt", given=given(["x.npy"]), settings=EVERYTHING, suite=api.SuiteSettings(reports=True)
    )
    result = suite.result("small_weight")
    with zipfile.ZipFile(result.report.zip) as archive:
        program = archive.read("repro.onnxtxt").decode()
    assert not result.repro.has_weights and not any(str(w) in program for w in (149, 173, 177))
    message = result.failure.message.partition("; ")[0]
    wrong, right = (part.partition(")")[0] for part in message.split("(")[1:3])
    for path in suite.files.values():
        assert not any(f"({value})" in path.read_text() for value in (wrong, right, *data))
        assert "211 to 251" not in path.read_text()


@pytest.mark.parametrize(
    "form", ["{}", "--pass-pipeline=builtin.module(iree-hal-assign-target-devices{{targetDevices={1}}})"]
)
def test_a_target_that_names_an_output_is_not_safe(form):
    flag = (FAULTS / "safe_flag.txt").read_text().strip()
    assert not is_safe(form.replace("{}", "{0}").format(flag, flag.partition("=")[2]), "iree-compile")
    assert is_safe(flag.partition(", link_embedded")[0] + "}>]>", "iree-compile")


def test_a_strangers_program_may_not_name_an_output():
    target = (FAULTS / "safe_flag.txt").read_text().strip().partition("=")[2]
    Path("issue.md").write_text(
        f"```\nmodule attributes {{hal.device.targets = [{target}]}} {{\nfunc.func @f() {{ return }}\n}}\n```"
    )
    with pytest.raises(api.BadInput, match=r"written\.o"):
        run("issue.md")


@pytest.mark.parametrize("name", ["median", "fft_fft", "fft_rfft", "fft_irfft"])
def test_a_form_declines_what_it_does_not_fit(name):
    import torch

    from triage.pytorch.exporting import forms

    assert getattr(forms, name)(torch.tensor(1.0)) is NotImplemented
    assert name == "median" or getattr(forms, name)(torch.arange(4)) is NotImplemented


def test_a_fix_says_what_it_did_not_do(triage):
    builders.write_onnx("unique.onnx", builders.UNIQUE)
    assert "passes None" not in triage("fix", "unique.onnx", "--runupto=model-run").out
    ended = triage("fix", "unique.onnx", "--max-time=0.01", "--no-reduce")
    assert "the time ran out" in ended.out and "none found" not in ended.out

"""`fix` gets a module that works first, takes changes back by halving, and then lists each bug with its change."""

import json
import random
import runpy
import signal
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support import builders
from tests.support.faults import FAULTS, NO_REPRO, given
from tests.support.running import module_gives, run
from tests.support.torch_scripts import UNPACK, exporting, script
from triage import api
from triage.cli import display
from triage.examiner import Examiner
from triage.failures.failure import failure_of
from triage.opening.cases import open_case
from triage.oracles.of_onnx import OnnxReference
from triage.pytorch.progress import ExportProgress
from triage.remedies import faithful
from triage.remedies.bench import Bench
from triage.remedies.kinds.replacements import forms_of_the_failing_node
from triage.remedies.remedy import Remedy, Situation
from triage.remedies.repro_trials import may_cure
from triage.remedies.table import changes_for
from triage.remedies.taking_back import each_has_helped, needed
from triage.remedies.usual import lossless_changes
from triage.rewrites.apply import Rewrite
from triage.system.processes import until
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.records import Run

PADDING = " ".join(f"p{number + 1} = Tanh(p{number})" for number in range(12))
TWO_OF_MANY = f"""g (float[n,6] p0) => (float[n,10] y) <float[6] a = {{1,2,3,4,5,6}}> {{
    {PADDING}
    b = Neg(a)
    c = Add(p12, b)
    s = Softmax(c)
    pads = Constant<value = int64[4] {{0,2,0,2}}>()
    y = Pad<mode = "wrap">(s, pads)
}}"""
TEXT_LINE = """g (float[1,1,8,width] x) => (float[1,length] y) {
    c1 = Conv<pads = [1,1,1,1], strides = [2,2]>(x, k1)
    r1 = Relu(c1)
    t = Transpose<perm = [3,0,1,2]>(r1)
    shape = Shape(t)
    zero = Constant<value = int64 {0}>()
    n = Gather(shape, zero)
    first = Unsqueeze<axes = [0]>(n)
    rest = Constant<value = int64[2] {1,-1}>()
    to = Concat<axis = 0>(first, rest)
    rows = Reshape(t, to)
    o = LSTM<hidden_size = 3, direction = "bidirectional">(rows, w, r)
    u = Transpose<perm = [0,2,1,3]>(o)
    flat = Constant<value = int64[3] {0,0,-1}>()
    v = Reshape(u, flat)
    e = Tanh(v)
    f = Neg(e)
    y = Sigmoid(f)
}"""


def write_with_weights(path, graph, opset, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : {opset}]> {graph}')
    draw = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(draw.normal(size=shape).astype("f4") / 3, name))
    onnx.save(model, path)
    return Path(path)


def agrees_on_new_inputs(fix, path, *shapes):
    session = onnxruntime.InferenceSession(onnx.load(path).SerializeToString())
    arrays = [np.random.default_rng(9).normal(size=shape).astype("f4") for shape in shapes]
    (expected,) = session.run(None, {each.name: a for each, a in zip(session.get_inputs(), arrays, strict=True)})
    (found,) = module_gives(fix.module, *arrays)
    return found.shape == expected.shape and np.allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_halving_finds_the_needed_changes_and_keeps_the_cheaper_of_two_that_would_do(seed):
    draw = random.Random(seed)
    changes = tuple(range(draw.randint(3, 24)))
    cheap, costly, *others = sorted(draw.sample(changes, draw.randint(2, 3)))
    asked = []

    def suffice(chosen):
        asked.append(chosen)
        return set(others) <= set(chosen) and (cheap in chosen or costly in chosen)

    assert sorted(needed((), changes, suffice)) == [cheap, *others]
    assert len(asked) <= 2 * (1 + len(others)) * len(changes).bit_length()


@pytest.mark.whole
def test_a_bidirectional_gru_runs_at_any_length():
    fix = api.fix(FAULTS / "bidirectional.onnxtxt", settings=NO_REPRO)
    assert (fix.outcome, fix.changes, fix.valid_sizes) == ("runs after 1 change", ["GRU as a Loop"], {"n": (1, None)})
    onnx.save(onnx.parser.parse_model((FAULTS / "bidirectional.onnxtxt").read_text()), "original.onnx")
    assert agrees_on_new_inputs(fix, "original.onnx", (37, 1, 6), (2, 12, 6), (2, 12, 4), (2, 24), (2, 1, 4))


@pytest.mark.whole
def test_a_module_is_on_disk_before_any_reason_and_outlasts_a_kill(triage):
    builders.write_onnx("m.onnx", TWO_OF_MANY.replace('"wrap"', '"reflect"'), 12)
    process = triage.start("fix", "m.onnx", "--no-reduce", "--json")
    lines = []
    for line in process.stderr:
        lines.append(line)
        if line.split()[:1] == ["works"]:
            break
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert not any("reason" in line for line in lines)
    stored = json.loads(Path("triage-out/m/fix/fix.json").read_text())
    assert stored["runs"] and "constant folding" in [step["change"] for step in stored["steps"]]
    assert all(step["is_one_of_many"] for step in stored["steps"])
    assert module_gives(Path("triage-out/m/fix/model.vmfb"), np.ones((3, 6), "f4"))[0].shape == (3, 10)

    fix = api.fix("m.onnx", settings=NO_REPRO)
    assert (fix.runs, fix.valid_sizes, fix.limits) == (True, {"n": (1, None)}, [])
    assert "constant folding" not in fix.changes and not any(step.is_one_of_many for step in fix.steps)
    assert (fix.steps[0].failure.op, fix.steps[0].failure.reason.kind) == ("onnx.Softmax", "opset")
    assert agrees_on_new_inputs(fix, "m.onnx", (11, 6))


@pytest.mark.whole
def test_a_line_of_text_keeps_its_width_though_its_output_is_declared_with_another_rank():
    path = write_with_weights("line.onnx", TEXT_LINE, 12, k1=(2, 1, 3, 3), w=(2, 12, 8), r=(2, 12, 3))
    fix = api.fix(path, settings=NO_REPRO)
    assert (fix.runs, fix.gives_up, fix.valid_sizes) == (True, [], {"width": (1, None)})
    assert agrees_on_new_inputs(fix, path, (1, 1, 8, 75))


def test_a_fix_that_gives_up_says_what_a_person_could_try():
    builders.write_onnx("m.onnx", "g (float[2,3] x, int64 axis) => (float[2,3] y) { y = CumSum(x, axis) }")
    fix = api.fix("m.onnx", settings=NO_REPRO)
    assert (fix.runs, fix.remaining.op) == (False, "onnx.CumSum")
    assert "a guess" in fix.notes[-1] and "--input" in fix.notes[-1]


def test_a_silent_step_is_named_again_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setattr(display, "SILENCE", 0.01)
    printed = ""
    with display.progress_shown(), until(time.monotonic() + 1000), activity("compiling"):
        for _ in range(1000):
            if (printed := printed + capsys.readouterr().err).count("left") > 1:
                break
            time.sleep(0.01)
    assert printed.splitlines()[1].startswith("compiling: ") and " s so far, at most " in printed


@pytest.mark.whole
def test_a_long_mean_that_only_rounds_otherwise_is_no_failure():
    Path("narrow.py").write_text(
        (FAULTS / "long_spectrum.py").read_text().replace("96, 64, 64, 32", "4, 32").replace("r4", "r2")
    )
    runpy.run_path("narrow.py")
    fix = api.fix("long_spectrum.onnx", settings=NO_REPRO)
    assert (fix.runs, fix.gives_up, len(fix.changes)) == (True, [], 1)


def test_an_export_that_stops_at_a_view_gets_eager_attention_and_no_other_opset():
    said = "ValueError: Cannot view a tensor with shape (s12, s85, 8, 64) and strides (512*s85, 64, 64*s85, 1)"
    case = open_case(str(script(UNPACK)), Path("out"), api.Given()).case
    failure, exported = failure_of("model-run", "export-error", "", said), ExportProgress(has_attention=True)
    situation = Situation(case, Toolchain(), Run(Path()), failure, None, list, exported)
    texts = [change.text for change in islice(changes_for(situation, to_fix=True), 3)]
    assert texts[0] == "eager attention" and not any("--opset" in text for text in texts)


@pytest.mark.whole
def test_a_model_whose_export_has_failed_has_no_samples_to_keep():
    result = run(script(UNPACK), exporting(exporter="torchscript", opset=17))
    bench = Bench(result.trial(Toolchain()), "inference", Path.cwd())
    assert result.failure.stage == "model-run"
    assert bench.needs().broken_by(Remedy("no cache", gives_up="without its cache")) is None


@pytest.mark.whole
def test_a_form_is_not_credited_with_what_its_conversion_of_the_opset_cures():
    graph = f"""g (float[n,1,4] p0) => (float[1,n,1,1,3] y) {{ {PADDING}
        rows = GRU<hidden_size = 3>(p12, w, r)
        y = Unsqueeze<axes = [0]>(rows) }}"""
    fix = api.fix(write_with_weights("m.onnx", graph, 9, w=(1, 9, 4), r=(1, 9, 3)), settings=NO_REPRO)
    assert [change.partition(",")[0] for change in fix.changes] == ["opset 17", "GRU as a Loop"]
    assert fix.steps[-1].failure.op == "onnx.GRU"


@pytest.mark.whole
@pytest.mark.parametrize("batch", [1, 3])
def test_an_lstm_that_takes_lengths_is_compared_with_shorter_ones_and_fixed(batch):
    graph = f"""g (float[{batch},6] x, int32[{batch}] lengths) => (float[6,1,{batch},3] y) <int64[1] last = {{2}}> {{
        rows = Transpose(x)
        steps = Unsqueeze(rows, last)
        y = LSTM<hidden_size = 3>(steps, w, r, , lengths) }}"""
    fix = api.fix(write_with_weights("m.onnx", graph, 17, w=(1, 12, 1), r=(1, 12, 3)), settings=NO_REPRO)
    assert (fix.runs, fix.changes, fix.steps[0].failure.kind) == (True, ["LSTM as a Loop"], "numerics")


def test_many_remedies_share_one_compilation_and_only_those_that_may_cure_are_left(monkeypatch):
    graph = """g (float[5,1,4] x) => (float[5,2,1,3] y) {
        s = Softplus(x) y = GRU<hidden_size = 3, direction = "bidirectional">(s, w, r) }"""
    result = run(write_with_weights("m.onnx", graph, 17, w=(2, 9, 4), r=(2, 9, 3)))
    assert result.failure.kind == "unsupported-op"
    situation = Situation(result.case, Toolchain(), result.run, result.failure, result.case, list)
    forms = [("Softplus", "stable.softplus"), ("GRU", "recurrent.cell_as_loop"), ("Mish", "stable.mish")]
    changes = [Remedy(op, [Rewrite("equivalent", {"nodes": {"op": op}, "form": form})]) for op, form in forms]
    batches, ask = [], Examiner.ask_about_many
    monkeypatch.setattr(Examiner, "ask_about_many", lambda *args: batches.append(len(args[1])) or ask(*args))
    assert may_cure(situation, [*changes, changes[0], Remedy("a flag")]) == [False, True, False, False, True]
    assert batches == [2]


def test_a_failure_in_code_generation_gets_the_forms_for_speed_of_its_op():
    graph = "g (float[n,2,h,w] x) => (float[n,2,a,b] y) { y = Conv(x, k) }"
    path = write_with_weights("m.onnx", graph, 17, k=(2, 2, 3, 3))

    def forms(kind):
        failure = replace(failure_of("iree-compile", kind, "", ""), op="onnx.Conv")
        case = open_case(str(path), Path("out"), api.Given()).case
        situation = Situation(case, Toolchain(), Run(Path(), onnx=path), failure, None, list)
        return [change.text for change in forms_of_the_failing_node(situation)]

    assert "Conv as a MatMul" in forms("codegen-error") and set(forms("unsupported-op")) == {"Conv with stride 1"}


def test_the_reference_runs_a_changed_model_on_all_samples_unless_its_module_has_agreed(monkeypatch):
    graph = "g (float[n] x) => (float[n] y) { y = Softplus(x) }"
    change = Remedy("a form", [Rewrite("equivalent", {"nodes": {"op": "Softplus"}, "form": "stable.softplus"})])
    result, counts, differs = run(builders.write_onnx("m.onnx", graph)), [], faithful.how_it_differs
    monkeypatch.setattr(faithful, "how_it_differs", lambda *args: counts.append(len(args[2].samples)) or differs(*args))
    agreed, unseen = (Bench(result.trial(Toolchain()), "inference", Path.cwd()) for _ in range(2))
    assert agreed.candidate((change,)).compared and agreed.attempt((change,)).compared
    unseen.compiled((change,))
    assert counts == [1, len(unseen.samples(()))] and counts[1] > 1


def test_changes_have_each_helped_only_if_each_was_seen_to_end_a_failure():
    result = run(FAULTS / "bidirectional.onnxtxt", given(search=api.Search(is_on=False)))
    bench, idle = Bench(result.trial(Toolchain()), "iree-compile", Path.cwd()), Remedy("nothing")
    cure = Remedy("a form", [Rewrite("equivalent", {"nodes": {"op": "GRU"}, "form": "recurrent.cell_as_loop"})])
    bench.candidate(())
    assert not each_has_helped(bench, (cure,))
    for changes in [(cure,), (idle,), (idle, cure), (cure, idle)]:
        bench.candidate(changes)
    assert [each_has_helped(bench, each) for each in [(cure,), (idle, cure), (cure, idle)]] == [True, False, False]


def test_a_model_that_compiles_gets_no_usual_change_that_only_helps_to_lower_it():
    graph = """g (float[A,4] x, float[B,4] z) => (float[A,4] y) <float[4] a = {1,2,3,4}> {
        b = Neg(a) c = Add(x, b) y = Mul(c, z) }"""
    result = run(builders.write_onnx("m.onnx", graph, 14))
    bench = Bench(result.trial(Toolchain()), "inference", Path.cwd())
    wrong = bench.candidate(())
    assert wrong.failure.stage == "inference" and lossless_changes(bench, wrong) == ()
    unbuilt = replace(wrong.run.stages["iree-compile"], failures=(failure_of("iree-compile", "crash", "", ""),))
    crashed = replace(wrong, run=replace(wrong.run, stages=wrong.run.stages | {"iree-compile": unbuilt}))
    assert [each.text.partition(",")[0] for each in lossless_changes(bench, crashed)] == [
        "opset 17",
        "constant folding",
    ]


def test_a_glance_runs_the_first_sample_and_the_one_that_has_failed(monkeypatch):
    result = run(builders.write_onnx("m.onnx", builders.BROADCAST))
    bench, asked = Bench(result.trial(Toolchain()), "inference", Path.cwd()), []
    failing = bench.failing_sample(bench.candidate(()))
    ask = OnnxReference._asked
    monkeypatch.setattr(OnnxReference, "_asked", lambda *args: asked.append(args[1]) or ask(*args))
    glances = [bench.at_a_glance((Remedy(text),)) for text in ("nothing", "still nothing")]
    assert bench.samples(()).index(failing) > 2 and all(each.failure for each in glances)
    # Both modules give the same outputs, so the reference rules on them once.
    assert [[sample.shapes for sample, _ in results] for results in asked] == [[failing.shapes]]

"""The sizes that a user states are searched to both ends, and no remedy gives them up."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import builders
from tests.support.faults import NO_REPRO, given
from tests.support.running import run
from triage import api
from triage.pytorch.progress import ExportProgress
from triage.remedies.bench import Bench
from triage.remedies.kinds.shapes import static_shapes
from triage.remedies.valid_sizes import a_part_of_the_sizes, valid_sizes
from triage.samples import search
from triage.samples.ranges import sizes_in
from triage.samples.signature import Input, Signature
from triage.toolchains import Toolchain

LONG_MEAN = """g (float16[n] x) => (float16[1] y) {
    e = Exp(x) s = Greater(e, x) h = Cast<to = 10>(s) y = ReduceLogSum(h) }"""
POSITIONS = """g (float[b,n] x) => (float[b,n] y) <int64[1] zero = {0}, int64[1] one = {1}> {
    shape = Shape(x)
    n = Gather(shape, one)
    p = Slice(table, zero, n, one)
    y = Add(x, p)
}"""


def stating(*ranges, **more):
    return given(search=api.Search(sizes=tuple(api.SizeRange(*each) for each in ranges)), **more)


def lengths(agreement, name):
    return {sizes_in(agreement.names, sample.shapes)[name] for sample in agreement.samples}


def write_positions():
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {POSITIONS}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(40, dtype="f4")[None], "table"))
    onnx.save(model, "positions.onnx")


@pytest.mark.parametrize("seed", range(30))
def test_the_search_has_both_ends_of_a_range_and_nothing_outside_it(seed):
    low, high = sorted(map(int, np.random.default_rng(seed).integers(1, 300, 2)))
    inputs = (Input(name, np.dtype("f4"), (f"{name}[0]", f"{name}[1]")) for name in ("ids", "mask"))
    signature = Signature(tuple(inputs), unnamed={"ids[0]", "ids[1]", "mask[0]", "mask[1]"})

    def evaluate(arrays):
        if arrays[0].shape != arrays[1].shape:
            raise search.Refused
        return arrays

    wanted = api.Search(sizes=(api.SizeRange(("ids:1", "0:1", "ids[1]")[seed % 3], low, high),))
    draws = list(search.made_up(signature, evaluate, wanted))
    sizes = [draw.inputs[0].shape[1] for draw in draws]
    assert (min(sizes), max(sizes)) == (low, high)
    assert {low, high} <= {size for size, draw in zip(sizes, draws, strict=True) if draw.label.is_needed}


@pytest.mark.parametrize(
    ("sizes", "said"),
    [
        ("length=3:8", "The dynamic ones are n"),
        ("x:1=3:8", "names no dimension"),
        ("n=8:3", "not above HIGH"),
        ("n=0:3", "at least 1"),
        ("n=3", "is not like"),
    ],
)
def test_sizes_that_make_no_sense_are_refused(triage, sizes, said):
    builders.write_onnx("m.onnx", "g (float[n] x) => (float[n] y) { y = Neg(x) }")
    ended = triage("run", "m.onnx", f"--sizes={sizes}")
    assert (ended.status, said in ended.err) == (2, True)


def test_the_length_of_a_position_table_is_found_and_a_range_past_it_is_refused():
    write_positions()
    fix = api.fix("positions.onnx", given=given(input_shapes=((1, 9),)), settings=NO_REPRO)
    assert (fix.valid_sizes, max(lengths(fix.agreement, "n"))) == ({"b": (1, None), "n": (1, 40)}, 40)
    with pytest.raises(api.BadInput, match="n = 41, which the model itself does not take"):
        run("positions.onnx", stating(("n", 3, 41)))


def test_a_range_finds_what_only_its_end_shows():
    builders.write_onnx("mean.onnx", LONG_MEAN, 17)
    small = run("mean.onnx", stating(("n", 3, 100)))
    tried = lengths(small.run.agreement, "n")
    assert (small.failure, min(tried), max(tried)) == (None, 3, 100)
    assert "for inputs of 5000" in run("mean.onnx", stating(("n", 3, 5000))).failure.message


def _failing_at_long_inputs(given):
    builders.write_onnx("mean.onnx", LONG_MEAN, 17)
    result = run("mean.onnx", given)
    Path("scratch").mkdir()
    bench = Bench(result.trial(Toolchain(result.toolchain)), "inference", Path("scratch").absolute())
    return bench, bench.situation(bench.attempt(()), result.failure, None)


@pytest.mark.whole
def test_the_part_of_the_sizes_that_is_right_is_found_and_searched():
    bench, situation = _failing_at_long_inputs(given(input_shapes=((2000,),)))
    (part,) = a_part_of_the_sizes(situation)
    attempt = bench.attempt((part,))
    ((low, high),) = valid_sizes(attempt, ExportProgress(), is_searched=True).values()
    assert (low, 2048 <= high < 3000, max(lengths(attempt.compared, "n"))) == (1, True, high)
    assert (part.gives_up, bench.needs().broken_by(part)) == (f"only for n from 1 to {high}", None)


@pytest.mark.whole
def test_no_remedy_gives_up_a_part_of_a_stated_range():
    bench, situation = _failing_at_long_inputs(stating(("n", 3, 5000)))
    (part,), (static,) = a_part_of_the_sizes(situation), static_shapes(situation)
    assert "inputs that you need, of 5000" in bench.needs().broken_by(part)
    assert bench.needs().broken_by(static) == "you have asked for dynamic sizes"


@pytest.mark.parametrize(("op", "is_right"), [("Add", True), ("Mod", False)])
def test_a_model_whose_noise_an_input_turns_off_is_compared_by_its_values(op, is_right):
    graph = f"""g (uint8[200] a, uint8[200] b, float[2] scales) => (float[200] y) {{
        c = {op}(a, b) x = Cast<to = 1>(c) noise = RandomNormalLike(x) gain, level = Split<num_outputs = 2>(scales)
        n = Mul(noise, level) s = Add(x, n) y = Mul(s, gain) }}"""
    result = run(builders.write_onnx("noisy.onnx", graph))
    assert (result.failure is None) == is_right
    assert result.failure.kind == "numerics" if result.failure else "turn the noise off" in result.run.notes[0]


def test_the_noise_is_not_turned_off_by_a_zero_that_turns_off_the_wrong_op_too():
    graph = """g (uint8[200] a, uint8[200] b, float[200] z, float[2] scales) => (float[400] y) {
        c = Mod(a, b) x = Cast<to = 1>(c) noise = RandomNormalLike(x) gain, level = Split<num_outputs = 2>(scales)
        n = Mul(noise, level) s = Add(x, n) t = Mul(s, gain) y = Concat<axis = 0>(t, z) }"""
    assert run(builders.write_onnx("noisy.onnx", graph)).failure.kind == "numerics"


def test_a_batch_at_which_a_declared_scalar_is_a_vector_is_not_the_models():
    graph = "g (float[b,n] x) => (float y) { m = ReduceMax<axes = [1]>(x) y = Squeeze(m) }"
    fix = api.fix(builders.write_onnx("m.onnx", graph, 17), settings=NO_REPRO)
    assert (fix.runs, fix.changes, fix.valid_sizes) == (True, [], {"b": (1, 1), "n": (1, None)})


def test_a_dimension_that_could_be_compared_at_one_size_only_is_not_called_open():
    graph = "g (float[n] x) => (float[4,4] y) <int64[2] to = {4,4}> { y = Reshape(x, to) }"
    assert api.fix(builders.write_onnx("m.onnx", graph), settings=NO_REPRO).valid_sizes == {"n": (16, 16)}

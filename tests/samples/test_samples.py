"""Which inputs the search makes, and what ONNX's references say about them. No compiler is needed."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import builders
from triage.samples import search
from triage.samples.compare import LOW_FLOOR, Tolerance
from triage.samples.onnx.references import EVALUATORS, References
from triage.samples.review import Comparison, review
from triage.samples.search import Search, TooLarge


def references(graph, opset=20):
    return References(Path(builders.write_onnx("m.onnx", graph, opset)), "onnxruntime")


def draws(graph, examples=None, wanted=None):
    found = references(graph)
    signature = found.signature.with_examples(examples) if examples else found.signature
    return list(search.made_up(signature, found.outputs, wanted or Search()))


def values(found, index=0):
    return np.concatenate([draw.inputs[index].ravel() for draw in found])


def test_floats_are_typical_first_and_then_at_each_edge():
    found = draws("g (float[8,16] x) => (float[8,16] y) { y = Relu(x) }")
    arrays = [draw.inputs[0] for draw in found]
    assert np.abs(arrays[0]).max() <= 1
    assert any(a.max() < 0 for a in arrays) and any(a.max() > 200 and a.min() < 10 for a in arrays)
    assert any(a.min() > 990 and np.ptp(a) < 3 for a in arrays) and any(not a.any() for a in arrays)
    assert any(1 < len(np.unique(a)) < 20 and 0 in a and 0.5 in a for a in arrays)
    again = draws("g (float[8,16] x) => (float[8,16] y) { y = Relu(x) }")
    np.testing.assert_array_equal(values(found), values(again))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "uint64", "int64"])
def test_integers_reach_both_ends_of_their_type_and_a_divisor_is_never_zero(dtype):
    found = draws(f"g ({dtype}[8] a, {dtype}[8] b) => ({dtype}[8] y) {{ y = Mod(a, b) }}")
    assert (values(found).min(), values(found).max()) == (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert values(found, 1).all()


def test_each_dimension_is_one_odd_and_even_on_its_own():
    found = draws("g (float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Relu(x) }")
    shapes = {draw.inputs[0].shape for draw in found}
    for axis in (0, 2, 3):
        others = [other for other in (0, 2, 3) if other != axis]
        assert any(shape[axis] == 1 and all(shape[other] > 1 for other in others) for shape in shapes)
        assert {shape[axis] % 2 for shape in shapes if shape[axis] > 1} == {0, 1}


def test_only_sizes_that_the_model_accepts_and_declares():
    found = draws("g (float[N,8] a, float[M,8] b) => (float[N,8] y) { y = Add(a, b) }")
    pairs = {(len(draw.inputs[0]), len(draw.inputs[1])) for draw in found}
    assert (2, 1) in pairs and all(m in (1, n) for n, m in pairs)


def test_an_output_that_kept_its_examples_length_gives_that_length():
    found = draws("g (float[1,length] x) => (float[1,11] y) { y = Relu(x) }")
    assert {draw.inputs[0].shape for draw in found} == {(1, 11)}


def test_unnamed_batches_go_together_unless_their_inputs_meet():
    def batches(body):
        found = draws(f"g (float[?,8] a, float[?,8] b) => (float[?,8] y) {{ {body} }}")
        return {(len(draw.inputs[0]), len(draw.inputs[1])) for draw in found}

    assert batches("r = Relu(a)  y = Add(r, b)") == {(1, 1), (2, 2), (3, 3)}
    assert {(1, 2), (2, 1)} < batches("y = Add(a, b)")


def test_every_valid_index_and_padded_masks():
    graph = """g (int64[B,L] ids, int64[B,L] attention_mask) => (float[B,L] y) <float[7] table = {1,2,3,4,5,6,7}> {
        e = Gather(table, ids)  m = Cast<to = 1>(attention_mask)  y = Mul(e, m) }"""
    found = draws(graph)
    assert set(values(found)) == set(range(-7, 7))
    masks = [row for draw in found for row in draw.inputs[1]]
    assert any(0 in row for row in masks) and all(row[0] == 1 and (np.diff(row) <= 0).all() for row in masks)


def test_it_stays_near_the_users_data_and_keeps_their_settings():
    x = np.linspace(10, 20, 24, dtype=np.float32).reshape(4, 6)
    found = draws(
        "g (float[N,6] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }", [x, np.array([-1, 2])]
    )
    assert 5 <= values(found).min() < 10 and 20 < values(found).max() <= 25
    assert all(list(draw.inputs[1]) == [-1, 2] for draw in found)
    assert len({len(draw.inputs[0]) for draw in found}) > 2


def test_bounds_and_off():
    graph = "g (float[N,40] x, uint8[9] k) => (float[N,40] y, uint8[9] l) { y = Relu(x)  l = Identity(k) }"
    found = draws(graph, wanted=Search(bounds=(2, 100)))
    assert [(values(found, index).min(), values(found, index).max()) for index in (0, 1)] == [(2, 100), (2, 100)]
    assert len(draws(graph, wanted=Search(is_on=False))) == 1


def test_inputs_that_are_too_large_are_never_made():
    with pytest.raises(TooLarge, match="limit is 1,024 MB"):
        draws("g (float[100000,100000] x) => (float[100000,100000] y) { y = Relu(x) }")


def outcome(graph, inputs, change, opset=20):
    """Of a module that gives the reference's first output with this change."""
    found = references(graph, opset)
    expected = found.outputs(inputs)
    actual = [np.asarray(change(expected[0].copy()), expected[0].dtype)]
    return review(Comparison(actual, expected, Tolerance(LOW_FLOOR)), found.second_opinion(inputs, True, True)).outcome


def test_a_floor_may_fall_the_other_way_only_on_an_edge_and_only_after_rounding():
    graph = "g (float[8] x, float[8] w) => (float[8] y) { p = Mul(x, w)  y = Floor(p) }"
    x, w = np.float32([30, 35, 45, 55, 65, 75, 85, 95]), np.full(8, 0.1, np.float32)
    assert outcome(graph, [x, w], lambda y: y - np.eye(8)[0]) == "rounding"
    assert outcome(graph, [x, w], lambda y: y - np.eye(8)[1]) == "wrong"
    assert outcome("g (float[8] x) => (float[8] y) { y = Floor(x) }", [x], lambda y: y - np.eye(8)[0]) == "wrong"


def test_an_argmax_may_pick_another_of_equal_sums_but_not_of_equal_inputs():
    x = np.tile(np.float32([0.3, 0.1, 0.2]), (8, 1))
    x[0, 2] = 0.3
    pick = lambda y: y + 2 * np.eye(8)[0]  # noqa: E731
    argmax = "y = ArgMax<axis = 1, keepdims = 0>"
    assert outcome(f"g (float[8,3] x) => (int64[8] y) {{ s = Softmax(x)  {argmax}(s) }}", [x], pick) == "rounding"
    assert outcome(f"g (float[8,3] x) => (int64[8] y) {{ {argmax}(x) }}", [x], pick) == "wrong"


@pytest.mark.parametrize("opset", [17, 22])
def test_the_noise_is_that_of_the_input_at_hand(opset):
    graph = "g (float[4,8] x, float[8] w) => (float[4,8] y) { y = LayerNormalization(x, w) }"
    x, w = np.random.default_rng(0).uniform(-1, 1, (4, 8)).astype(np.float32), np.ones(8, np.float32)
    assert outcome(graph, [x, w], lambda y: y + 1e-3, opset) == "wrong"
    assert outcome(graph, [x + 1000, w], lambda y: y + 1e-3, opset) == "rounding"
    assert outcome(graph, [x + 1000, w], lambda y: y + 0.14, opset) == "wrong"


@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        ("g (float[2] x) => (uint8[2] y) { y = Cast<to = 2>(x) }", [np.float32([1, 300])]),
        ("g (float[2] x) => (float[2] y) { l = Log(x)  y = Relu(l) }", [np.float32([2, -1])]),
        (
            'g (uint8[2] x, uint8[2] n) => (uint8[2] y) { y = BitShift<direction = "LEFT">(x, n) }',
            [np.uint8([1, 9])] * 2,
        ),
        (
            "g (float[3] x, int64[2] i, float[2] u) => (float[3] y) { y = ScatterElements(x, i, u) }",
            [np.float32([1, 2, 3]), np.int64([2, -1]), np.float32([5, 6])],
        ),
    ],
)
def test_what_onnx_leaves_open_blames_nobody(graph, inputs):
    assert outcome(graph, inputs, lambda y: y + 1) == "unknown"


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
@pytest.mark.parametrize(
    ("attribute", "length", "is_modelled"),
    [("layout = 0", 5, True), ('direction = "reverse"', 5, True), ("layout = 0", 2, False), ("clip = 0.1", 5, False)],
)
def test_the_second_reference_refuses_what_it_would_ignore_in_a_cell(op, gates, attribute, length, is_modelled):
    model = references(f"""g (float[5,1,2] x, float[1,{gates},2] w, float[1,{gates},1] r, int32[1] n)
        => (float[5,1,1,1] y) {{ y = {op}<hidden_size = 1, {attribute}>(x, w, r, , n) }}""").model
    draw, shapes = np.random.default_rng(0), {"x": (5, 1, 2), "w": (1, gates, 2), "r": (1, gates, 1)}
    feeds = {name: draw.normal(size=shape).astype("f4") for name, shape in shapes.items()} | {"n": np.int32([length])}
    first, second = (evaluator(model, Path()) for evaluator in EVALUATORS.values())
    if is_modelled:
        assert np.allclose(first(feeds)[0], second(feeds)[0], atol=1e-5)
    else:
        with pytest.raises(NotImplementedError, match="ignores"):
            second(feeds)

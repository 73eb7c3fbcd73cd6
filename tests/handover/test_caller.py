"""caller.py gives the reference's result or a ValueError, whatever it is given."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
from onnx import numpy_helper

from tests.support import builders
from tests.support.faults import FAULTS, NO_REPRO, given, once
from tests.support.places import needs
from tests.support.torch_scripts import caller_of, fixed, module_script
from triage import api

TEXT = """g (int64[b,n] input_ids, int64[c,m] attention_mask) => (float[b,n,4] hidden)
  <int64[1] zero = {0}, int64[1] two = {2}> {
  words = Gather(table, input_ids)
  length = Shape <start = 1> (input_ids)
  places = Slice(positions, zero, length, zero)
  sum = Add(words, places)
  kept = Cast <to = 1> (attention_mask)
  wide = Unsqueeze(kept, two)
  hidden = Mul(sum, wide)
}"""
POOLED = """g (float[1,1,n] x) => (float[1,1,n] y) <float[3] by = {1, 1, 4}> {
  small = MaxPool <kernel_shape = [4], strides = [4]> (x)
  large = Resize <mode = "nearest"> (small, , by)
  y = Add(x, large)
}"""
SHIFTED = """g (int32[n] ids, int32[n] by) => (float[n,4] rows, int32[n] shares) <int32 three = {3}> {
  later = Add(ids, three)
  rows = Gather(table, later)
  shares = Div(ids, by)
}"""


def written(graph, **shapes):
    model, random = builders.model_of(graph, 17), np.random.default_rng(0)
    weights = (numpy_helper.from_array(random.normal(size=shape).astype("f"), name) for name, shape in shapes.items())
    model.graph.initializer.extend(weights)
    return builders.write_onnx("m.onnx", model)


def texts(random):
    (b, c), (n, m) = random.choice([1, 2, 3], 2), random.choice([0, 1, 7, 99, 100, 101, 300], 2)
    (c, m), ids = (b, n) if random.random() < 0.8 else (c, m), random.integers(0, 50, (b, n))
    ids.flat[-1:] = random.choice([0, 49, 49, 49, 49, 50, -1, -51, 2**40])
    return [ids.astype(random.choice(["i8", "i8", "i8", "i2", "f4"])), np.ones((c, m), "i8")]


def signals(random):
    shape = (random.choice([1, 1, 1, 1, 1, 2]), 1, random.choice([0, 1, 3, 4, 5, 8, 12, 63, 64, 66, 1000]))
    return [random.normal(size=shape).astype(random.choice(["f4", "f4", "f8", "c8"]))]


def indices(random):
    ids, by = random.integers(1, 100, (2, random.choice([1, 5, 40])))
    ids[0], by[0] = random.choice([0, 196, 196, 196, 197, -300, 2**31 - 1]), random.choice([1, 1, 7, 0])
    return [ids, by[: random.choice([99, 99, 99, 3])]]


@pytest.mark.parametrize(
    ("graph", "weights", "draw"),
    [
        pytest.param(TEXT, {"table": (50, 4), "positions": (100, 4)}, texts, marks=pytest.mark.whole),
        (POOLED, {}, signals),
        (SHIFTED, {"table": (200, 4)}, indices),
    ],
    ids=["text", "signal", "indices"],
)
def test_each_call_gives_the_references_result_or_a_value_error(graph, weights, draw):
    fix = api.fix(path := written(graph, **weights), settings=NO_REPRO)
    assert fix.caller, fix.notes
    model, session, random, answered = caller_of(fix), onnxruntime.InferenceSession(path), np.random.default_rng(1), 0
    types = [onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in onnx.load(path).graph.input]
    for arrays in (draw(random) for _ in range(300)):
        try:
            results = model(*arrays)
        except ValueError:
            continue
        feeds = {v.name: a.astype(dtype) for v, a, dtype in zip(session.get_inputs(), arrays, types, strict=True)}
        for ours, theirs in zip(results, session.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)
        answered += 1
    assert 30 < answered < 200


def test_a_refusal_names_the_limit_and_a_tokenizers_result_is_taken():
    fix = api.fix(written(TEXT, table=(50, 4), positions=(100, 4)), given=once(), settings=NO_REPRO)
    model, ones = caller_of(fix), np.ones((2, 100), int)
    assert fix.valid_sizes["n"] == (1, 100) and model(input_ids=49 * ones, attention_mask=ones).hidden.shape[1] == 100
    for ids, mask, limit in (
        (np.ones((2, 101), int), np.ones((2, 101), int), "at most 100"),
        (50 * ones, ones, "input_ids must be at most 49"),
        (ones, ones[:, :5], "must be the same as"),
        (ones, 0 * ones, "a 1 in each row"),
        (ones * 0.5, ones, "of the type int64"),
    ):
        with pytest.raises(ValueError, match=limit):
            model(input_ids=ids, attention_mask=mask)
    tokenized = {"input_ids": [5, 6], "token_type_ids": [0, 0], "attention_mask": [1, 1]}
    assert model(tokenized).hidden.shape == model(**tokenized).hidden.shape == (1, 2, 4)
    with pytest.raises(ValueError, match="no input token_type_ids"):
        model(tokenized | {"token_type_ids": [0, 1]})


@pytest.mark.whole
def test_a_pytorch_models_table_of_positions_is_its_limit():
    init = "self.words, self.places = torch.nn.Embedding(30, 4), torch.nn.Embedding(90, 4)"
    body = "return self.words(ids) + self.places(torch.arange(ids.shape[1]))"
    fix = fixed(
        module_script(body, "inputs = torch.tensor([[3, 4, 9]])", "ids", init), mode="direct", dynamic=((0, 1),)
    )
    assert list(fix.valid_sizes.values()) == [(1, 90)] and ((1, 90),) in [each.shapes for each in fix.agreement.samples]
    for ids, limit in (([[0] * 91], "at most 90"), ([[30]], "at most 29"), ([[-1]], "at least 0")):
        with pytest.raises(ValueError, match=limit):
            caller_of(fix)(ids)


def test_names_that_python_cannot_spell_stay_text():
    model = builders.model_of(builders.RELU)
    model.graph.input[0].name = model.graph.node[0].input[0] = name = 'x:0"""\n```'
    model.graph.output[0].name = model.graph.node[0].output[0] = "1st/class"
    fix = api.fix(builders.write_onnx("m.onnx", model), given=once(), settings=NO_REPRO)
    x = np.full((2, 3), 2.0)
    assert caller_of(fix)(**{name: x}).output_1st_class.sum() == caller_of(fix)(x_0_=x)[0].sum() == 12


def test_mlir_gets_a_caller_that_keeps_to_its_table():
    Path("m.mlir").write_text("""func.func @main(%table: tensor<200x3xf32>, %ids: tensor<4x1xi32>) -> tensor<4x3xf32> {
      %0 = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 3>, dimension_numbers = #stablehlo.gather<
        offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
        : (tensor<200x3xf32>, tensor<4x1xi32>) -> tensor<4x3xf32>
      return %0 : tensor<4x3xf32>
    }""")
    model, table = caller_of(api.fix("m.mlir", settings=NO_REPRO)), np.arange(600.0).reshape(200, 3)
    assert model(table, [[0], [199], [5], [5]]).output_0.tolist() == table[[0, 199, 5, 5]].tolist()
    with pytest.raises(ValueError, match="input_1 must be at most 199"):
        model(table, [[0], [200], [5], [5]])


def test_mlir_with_a_number_and_dynamic_sizes():
    Path("m.mlir").write_text("""func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>, %n: i32) -> (tensor<?xf32>, i32) {
      %0 = arith.addf %a, %b : tensor<?xf32>
      return %0, %n : tensor<?xf32>, i32
    }""")
    model = caller_of(api.fix("m.mlir", settings=NO_REPRO))
    assert [each.tolist() for each in model(np.ones(99), np.ones(99), 5)] == [[2.0] * 99, 5]
    with pytest.raises(ValueError, match="input_1 has n = 2, but input_0 has n = 99"):
        model(np.ones(99), np.ones(2), 5)


def test_it_computes_on_as_many_threads_as_it_is_given():
    fix = api.fix(builders.write_onnx("m.onnx", builders.RELU), given=once(), settings=NO_REPRO)
    make, models, more = runpy.run_path(fix.caller)["Model"], [], []
    for threads in (None, 2, 3):
        before = psutil.Process().num_threads()
        models.append(make(threads=threads))
        assert models[-1](np.ones((2, 3))).y.sum() == 6
        more.append(psutil.Process().num_threads() - before)
    assert more[2] == more[1] + 1 and more[1] >= more[0] + 2
    with pytest.raises(ValueError, match="threads"):
        make(threads=0)


@pytest.mark.parametrize(
    ("target", "said"), [("bdver1", "bdver1, and this one lacks.* xop"), ("cortex-a53", "aarch64")]
)
def test_a_module_for_another_cpu_is_refused_and_its_readme_names_the_cpu(target, said):
    only_compile = api.Settings(last="iree-compile", reduce=False)
    fix = api.fix(FAULTS / "head.onnxtxt", given=once(target=target), settings=only_compile)
    assert target in (fix.module.parent / "README.md").read_text()
    with pytest.raises(ValueError, match=said):
        caller_of(fix)


@pytest.mark.whole
@needs("qemu")
def test_a_module_for_this_cpu_is_refused_on_an_older_one():
    fix = api.fix(FAULTS / "head.onnxtxt", given=given(target="x86-64-v3"), settings=NO_REPRO)
    command = [shutil.which("qemu-x86_64"), "-cpu", "Nehalem", sys.executable, "-c", "import caller; caller.Model()"]
    ended = subprocess.run(command, cwd=fix.caller.parent, capture_output=True, text=True)
    assert "ValueError: The module is for the CPU x86-64-v3, and this one lacks" in ended.stderr


@pytest.mark.whole
def test_an_encoder_decoder_generates_from_its_configs_start_token():
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "vocab_size": 99}
    config = transformers.T5Config(**sizes, decoder_start_token_id=7, initializer_factor=5.0)
    (original := transformers.T5ForConditionalGeneration(config).eval()).save_pretrained("tiny")
    model = caller_of(fix := fixed("tiny"))
    batch = {
        "input_ids": torch.tensor([[5, 6, 7, 1], [9, 1, 0, 0]]),
        "attention_mask": torch.tensor([[1] * 4, [1, 1, 0, 0]]),
    }
    expected = original.generate(**batch, max_new_tokens=6, do_sample=False)[:, 1:]
    assert model.generate(**batch, max_new_tokens=6).tolist() == expected.tolist()
    assert not any(isinstance(each, np.ndarray) for each in model.state.values())
    assert fix.changes[-1] == "the encoder as a function of its own" and fix.speed.tokens.later > 0
    called, results = [], model._results
    model._results = lambda function, arguments: (
        called.append(function.vm_function.name) or results(function, arguments)
    )
    model.generate([3, 4, 1], max_new_tokens=3)
    assert called == ["encode", "decode", "decode", "decode"]
    module = fix.module.read_bytes()
    subprocess.run(["sh", fix.script], check=True, env={"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"})
    assert (
        len(fix.module.read_bytes()) == pytest.approx(len(module), rel=0.05) and caller_of(fix).generate(**batch).size
    )

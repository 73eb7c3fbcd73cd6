"""How a step is split into its encoder and the rest."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import builders
from tests.support.running import ONLY_STAGES
from triage import api
from triage.programs.mlir.step_functions import CannotSplit, StepFunctions, split

STEP = """g (float[batch,length,4] text, float[batch,tokens,4] new, float[4,4] w) => (float[batch,tokens,length] y)
  <float[1,1,1] one = {{1}}, int64[2] rest = {{1, 1}}> {{
    size = Shape<start = {axis}, end = {end}>(new)
    shape = Concat<axis = 0>(size, rest)
    ones = Expand(one, shape)
    scaled = Mul(text, ones)
    encoded = MatMul(scaled, w)
    keys = Transpose<perm = [0, 2, 1]>(encoded)
    y = MatMul(new, keys) }}"""


def functions_of(axis):
    model = builders.write_onnx("m.onnx", STEP.format(axis=axis, end=axis + 1))
    result = api.run(model, settings=replace(ONLY_STAGES, last="onnx-import")).result("m")
    split(str(result.run.mlir), StepFunctions(encoder_inputs=(0, 2)), "functions.mlir")
    return dict(re.findall(r"(?s)func\.func @(\w+)(.*?)\n  }", Path("functions.mlir").read_text()))


def test_the_encoder_is_apart_though_it_reads_the_batch_from_the_decoders_input():
    functions = functions_of(axis=0)
    assert [functions[name].count("onnx.MatMul") for name in ("g", "encode", "decode")] == [2, 1, 1]


def test_an_encoder_that_reads_another_size_of_the_decoders_is_not_called_apart():
    with pytest.raises(CannotSplit, match="reads the sizes"):
        functions_of(axis=1)


def test_a_step_for_one_token_shares_its_tiled_weights_with_the_step():
    graph = "g (float[batch,tokens,512] x) => (float[batch,tokens,512] y) { y = MatMul(x, w) }"
    flags = ("--iree-torch-enable-shape-refinement=true", "--iree-opt-data-tiling")
    options = api.Options(compile_flags=flags, target="x86-64-v3", functions=StepFunctions(ones=((0, 0), (0, 1))))
    model = builders.model_of(graph, 18)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.random.default_rng(0).random((512, 512), "f"), "w"))
    onnx.save(model, "m.onnx")
    run = api.run("m.onnx", given=api.Given(options=options), settings=replace(ONLY_STAGES, last="iree-compile"))
    assert 1 < run.result("m").run.module_bytes / (512 * 512 * 4) < 1.2

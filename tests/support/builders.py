"""Programs for the tests and the benchmarks: small ones from text, and failures buried in many ops."""

import re
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

RELU = "g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }"
UNIQUE = "g (float[11] x) => (float[N] y) { f = Floor(x) y = Unique(f) }"
ANTIALIAS = """g (float[1,2,9,9] x) => (float[1,2,4,4] y) <int64[4] sizes = {1,2,4,4}> {
    r = Relu(x)
    y = Resize<mode = "linear", antialias = 1>(r, , , sizes)
}"""
WRAP_PAD = """g (float[3,5] x) => (float[5,9] y) <int64[4] pads = {1,2,1,2}> {
    r = Relu(x)
    y = Pad<mode = "wrap">(r, pads)
}"""
BROADCAST = "g (float[A,4] x, float[B,4] z) => (float[A,4] y) { y = Mul(x, z) }"
"""Wrong when B is 1 and A is not."""


def model_of(graph, opset=20, more=""):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}{more}]> {graph}')


def write_onnx(path, graph, opset=20):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model_of(graph, opset) if isinstance(graph, str) else graph, path)
    return path


def _layers(source, prefix, width, count, random):
    """Residual layers with weights: `count` nodes that keep the shape. Returns the last value's name too."""
    nodes, weights = [], []
    for layer in range(count // 3):
        w, a, b, out = (f"{prefix}{layer}{part}" for part in "wabo")
        weights.append(numpy_helper.from_array(random.uniform(-0.1, 0.1, width).astype(np.float32), w))
        nodes += [
            helper.make_node("Mul", [source, w], [a]),
            helper.make_node(["Tanh", "Relu", "Neg"][layer % 3], [a], [b]),
            helper.make_node("Add", [source, b], [out]),
        ]
        source = out
    return nodes, weights, source


def buried_onnx(graph, count=300, opset=20):
    """The graph between two stacks of layers. Its first input and output must be float."""
    model, random = model_of(graph, opset), np.random.default_rng(0)
    graph = model.graph
    first, last = graph.input[0], graph.output[0]
    width_in, width_out = (value.type.tensor_type.shape.dim[-1].dim_value or 1 for value in (first, last))
    before, weights, entry = _layers(first.name, "in", width_in, count // 2, random)
    after, more, result = _layers(last.name, "out", width_out, count // 2, random)
    for node in graph.node:
        node.input[:] = [entry if name == first.name else name for name in node.input]
    last.name = result
    nodes, stored = [*before, *graph.node, *after], [*graph.initializer, *weights, *more]
    model.graph.CopyFrom(helper.make_graph(nodes, "buried", graph.input, graph.output, stored))
    return model


def _chain(source, prefix, type_, count, dialect):
    spellings = {
        "onnx": [
            'torch.operator "onnx.Abs"({0}) : ({2}) -> {2}',
            'torch.operator "onnx.Add"({0}, {1}) : ({2}, {2}) -> {2}',
        ],
        "torch": ["torch.aten.tanh {0} : {2} -> {2}", "torch.aten.mul.Tensor {0}, {1} : {2}, {2} -> {2}"],
        "chlo": ["stablehlo.tanh {0} : {2}", "stablehlo.add {0}, {1} : {2}"],
        "tosa": ["tosa.tanh {0} : ({2}) -> {2}", "tosa.add {0}, {1} : ({2}, {2}) -> {2}"],
        "arith": ["math.tanh {0} : {2}", "arith.addf {0}, {1} : {2}"],
    }[dialect]
    names = [source, source, *(f"%{prefix}{index}" for index in range(count))]
    lines = [f"{names[i + 2]} = {spellings[i % 2].format(names[i + 1], names[i], type_)}\n" for i in range(count)]
    return "".join(lines), names[-1]


def buried_mlir(text, count=300):
    """One function's text with more ops of its dialect: before it, after it, and on a way of their own."""
    dialect = next((name for name in ("onnx", "torch", "chlo", "tosa") if f"{name}." in text), "arith")
    head = re.search(r"func\.func (@\w+)\((%\w+): (\S+?>)(.*?)\) -> \(?(.*?>)\)?( attributes .*)? \{\n", text)
    name, argument, type_, others, results, attributes = head.groups("")
    exit_ = re.search(r"return (%\w+)(.*?) : (\S+?>)(.*)\n", text)
    body = text[head.end() : exit_.start()]

    def is_plain(shaped):
        return shaped.endswith("f32>") and not re.search(r"\*|\b0\b", shaped)

    ends = is_plain(type_), is_plain(exit_[3])
    share = count // (1 + sum(ends))
    before, entry = _chain(argument, "before", type_, share * ends[0], dialect)
    after, result = _chain(exit_[1], "after", exit_[3], share * ends[1], dialect)
    own = "!torch.vtensor<[5,7],f32>" if "torch" in type_ else "tensor<5x7xf32>"
    aside, aside_result = _chain("%aside", "aside", own, share, dialect)
    body = re.sub(re.escape(argument) + r"\b", entry, body)
    if f"call {name}" in body:
        # The function calls itself, so its signature must stay.
        rest = f"func.func @aside(%aside: {own}) -> {own} {{\n{aside}return {aside_result} : {own}\n}}\n"
        return f"{text[: head.end()]}{before}{body}{after}return {result} : {exit_[3]}\n}}\n{rest}"
    return (
        f"{text[: head.start()]}func.func {name}({argument}: {type_}{others}, %aside: {own})"
        f" -> ({results}, {own}){attributes} {{\n{before}{aside}{body}{after}"
        f"return {result}{exit_[2]}, {aside_result} : {exit_[3]}{exit_[4]}, {own}\n{text[exit_.end() :]}"
    )


def write_script(path, text):
    path = Path(path).absolute()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


ROLL = """%empty = tensor.empty() : T
%rolled = linalg.generic {
  indexing_maps = [affine_map<(i, j) -> (i, (j + 5) mod 8)>,
    affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
  iterator_types = ["parallel", "parallel"]} ins(SOURCE, %x : T, T) outs(%empty : T) {
^bb0(%in: f32, %other: f32, %out: f32):
  %sum = arith.addf %in, %other : f32
  linalg.yield %sum : f32
} -> T
"""
"""IREE 3.1.0 miscompiles it for llvm-cpu."""


def buried_in_linalg(middle, layers):
    """Layers of six ops and one dispatch each, before and after `middle`, which reads SOURCE and makes %rolled."""

    def stack(source, prefix):
        lines = []
        for name in (f"%{prefix}{index}" for index in range(layers // 2)):
            lines += [
                f"{name}e = tensor.empty() : T",
                f"{name}z = linalg.fill ins(%zero : f32) outs({name}e : T) -> T",
                f"{name}m = linalg.matmul ins({source}, %w : T, tensor<8x8xf32>) outs({name}z : T) -> T",
                f"{name}t = math.tanh {name}m : T",
                f"{name}s = arith.mulf {name}t, %x : T",
                f"{name} = arith.addf {name}s, {source} : T",
            ]
            source = name
        return "".join(f"{line}\n" for line in lines), source

    before, entry = stack("%x", "a")
    after, result = stack("%rolled", "b")
    body = f"%zero = arith.constant 0.0 : f32\n{before}{middle.replace('SOURCE', entry)}{after}return {result} : T\n"
    return f"func.func @main(%x: T, %w: tensor<8x8xf32>) -> T {{\n{body}}}\n".replace("T", "tensor<2x8xf32>")


def write_test_folder(name, graph, inputs, outputs):
    write_onnx(f"{name}/model.onnx", graph)
    Path(name, "test_data_set_0").mkdir()
    for stem, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(array), f"{name}/test_data_set_0/{stem}_{index}.pb")
    return name

"""Each pass alone: it never changes what it is given, and what it offers the engine is valid."""

import re
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iree.compiler import ir
from onnx import helper, numpy_helper

from tests.support import builders
from tests.support.known_cases import CASES
from tests.support.subgraphs import INSIDE
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir import parser as mlir_parser
from triage.programs.mlir.ir import Module
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.reducers.language import Feeds, Hints
from triage.reducers.mlir import language as mlir
from triage.reducers.mlir.program import MlirProgram
from triage.reducers.onnx import language as onnx_language
from triage.reducers.onnx.program import OnnxProgram as OnnxProgram
from triage.reducers.onnx.subgraphs import AROUND_THE_OP_IN_A_BODY

# These edit without knowing each op's rules, and rely on the checker or the verifier to turn candidates down.
GUESSING = {
    "drop optional inputs", "drop attributes", "shrink dimensions", "lower the rank", "bypass nodes in bodies",
    "fix dynamic dimensions", "inline a region", "drop ops in regions",
}  # fmt: skip


@st.composite
def onnx_models(draw):
    """Random graphs over one shape, with weights, shape computations and attributes."""
    rows = draw(st.sampled_from([6, "N"]))
    names, nodes = ["x", "w"], []
    for index in range(draw(st.integers(2, 10))):
        a, b, out = draw(st.sampled_from(names)), draw(st.sampled_from(names)), f"value_{index}"
        nodes += draw(st.sampled_from([
            [helper.make_node("Relu", [a], [out], name=f"node_{index}")],
            [helper.make_node("Add", [a, b], [out])],
            [helper.make_node("LeakyRelu", [a], [out], alpha=0.5)],
            [helper.make_node("Clip", [a, "low"], [out])],
            [helper.make_node("Shape", [b], [f"{out}s"]), helper.make_node("Expand", [a, f"{out}s"], [out])],
        ]))  # fmt: skip
        names.append(out)
    stored = {"w": np.arange(30, dtype="f").reshape(6, 5), "low": np.float32(0)}
    x, *outputs = (helper.make_tensor_value_info(name, 1, [rows, 5]) for name in ("x", *names[-2:]))
    graph = helper.make_graph(nodes, "g", [x], outputs, [numpy_helper.from_array(v, n) for n, v in stored.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def candidates(step, program, data):
    sites = list(step.sites(program))
    chosen = [[site] for site in sites[:3]]
    if step.together and sites:
        start = data.draw(st.integers(0, len(sites) - 1))
        chosen += [sites, sites[start : start + data.draw(st.integers(1, len(sites)))]]
    return [edited for sites in chosen if (edited := step.edit(program, sites)) is not None]


def with_hints(model):
    return OnnxProgram(model, Hints("onnx.Relu"))


def with_fed_weights():
    """A program that fails when it runs, after its weight has become an input."""
    model = builders.model_of("g (float[300] x, float[300] w) => (float[300] y) { y = Add(x, w) }")
    values = {name: np.arange(300, dtype="f") for name in "xw"}
    return replace(with_hints(model), feeds=Feeds(values, {"w": "weights"}))


def with_large_weight():
    model = builders.model_of("g (float[300] x) => (float[300] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.arange(300, dtype="f"), "w"))
    return with_hints(model)


NESTED = [with_hints(builders.model_of(text, more=', "local": 1')) for text in INSIDE.values()]
SPECIAL = [with_fed_weights(), with_large_weight(), *NESTED]


@pytest.mark.parametrize("step", [*onnx_language.PASSES, AROUND_THE_OP_IN_A_BODY], ids=lambda step: step.name)
def test_an_onnx_pass(step):
    offered = []

    @settings(max_examples=25)
    @given(program=onnx_models().map(with_hints) | st.sampled_from(SPECIAL), data=st.data())
    def holds(program, data):
        offered.extend(checked_onnx_candidates(step, program, data))

    holds()
    assert offered


def checked_onnx_candidates(step, program, data):
    model, before = program.model, program.model.SerializeToString()
    assert onnx_graphs.why_invalid(model) is None
    for candidate in (found := candidates(step, program, data)):
        if step.name in GUESSING:
            made = {"", *candidate.producers, *(v.name for v in (*candidate.graph.input, *candidate.graph.initializer))}
            assert made >= {name for node in candidate.graph.node for name in onnx_graphs.reads(node)}
        else:
            onnx.checker.check_model(candidate.model, full_check=True)
    assert model.SerializeToString() == before
    return found


TWICE_NESTED = """g (float[4] x, bool c) => (float[4] y) {
    a = Abs(x)
    y = If(c) <else_branch = e () => (float[4] v) { v = Exp(a) }, then_branch = t () => (float[4] u) {
        n = Neg(a)
        u = If(c) <else_branch = te () => (float[4] q) { q = Cos(n) },
                   then_branch = tt () => (float[4] p) { f = Floor(n) r = Relu(f) p = Sin(r) }>
    }>
}"""


def test_the_first_cuts_reach_an_op_inside_nested_bodies():
    program = with_hints(builders.model_of(TWICE_NESTED))
    cuts = [step.edit(program, [site]) for step in onnx_language.FIRST_CUTS for site in step.sites(program)]
    assert [[node.op_type for node in cut.graph.node] for cut in cuts[:2]] == [["Relu"], ["Floor", "Relu"]]
    assert [onnx_graphs.why_invalid(cut.model) for cut in cuts] == [None] * len(cuts)


BRANCHES = """util.global private @g = dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0]> : tensor<9xf32>
func.func private @callee(%x: tensor<9xf32>) -> tensor<9xf32> {
  %g = util.global.load @g : tensor<9xf32>
  %y = arith.addf %x, %g : tensor<9xf32>
  return %y : tensor<9xf32>
}
func.func @main(%x: tensor<9xf32>, %c: i1) -> tensor<9xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 0.0]> : tensor<9xf32>
  %m = arith.mulf %x, %w : tensor<9xf32>
  cf.cond_br %c, ^a(%m : tensor<9xf32>), ^b
^a(%v: tensor<9xf32>):
  %r = func.call @callee(%v) : (tensor<9xf32>) -> tensor<9xf32>
  return %r : tensor<9xf32>
^b:
  cf.br ^a(%x : tensor<9xf32>)
}"""
WITH_RESOURCES = """func.func @f(%x: tensor<600xf32>) -> (tensor<600xf32>, tensor<2xf32>) {
  %small = arith.constant dense_resource<small> : tensor<2xf32>
  %large = arith.constant dense_resource<large> : tensor<600xf32>
  %y = arith.addf %x, %large : tensor<600xf32>
  return %y, %small : tensor<600xf32>, tensor<2xf32>
}"""
WITH_A_STORE = """func.func private @callee(%x: f32) {
  %m = memref.alloca() : memref<f32>
  memref.store %x, %m[] : memref<f32>
  return
}
func.func @main(%x: f32) {
  func.call @callee(%x) : (f32) -> ()
  return
}"""
STRAIGHT = "func.func @f(%x: f32) -> f32 {\n  cf.br ^a(%x : f32)\n^a(%v: f32):\n  return %v : f32\n}"
TEXTS = [BRANCHES, STRAIGHT] + [
    builders.buried_mlir(case.mlir.read_text(), 6) for case in CASES.values() if "parse" not in case.name
]


def parsed(text):
    with ir.Context():
        generic = ir.Module.parse(text).operation.get_asm(print_generic_op_form=True)
    return Module(mlir_parser.parse(generic))


@cache
def mlir_programs():
    resources = {"small": "0x040000000000803F00000040", "large": "0x04000000" + "0000803F" * 600}
    modules = [*map(parsed, TEXTS), replace(parsed(WITH_RESOURCES), resources=resources)]
    modules.append(parsed(WITH_A_STORE))

    def hints(module):
        return Hints("math.tanh", dispatch=frozenset(op.id for op in module.root.walk() if op.name == "math.tanh"))

    return [MlirProgram(module, hints(module)) for module in modules]


def is_well_formed(text):
    """Whether MLIR's own parser takes the generic form, with ops and literals made ones that it cannot check."""
    text = re.sub(r"dense<\[.*?\]>", "dense_resource<any>", text)
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        return ir.Operation.parse(re.sub(r'^(.*?")(\w+\.[\w.]+"\()', r"\1any_\2", text, flags=re.MULTILINE)) is not None


def printed(text):
    with ir.Context():
        return str(ir.Module.parse(text))


@pytest.mark.parametrize("text", TEXTS, ids=lambda text: "")
def test_mlir_comes_back_from_the_parser_as_it_was(text):
    assert printed(mlir_files.generic_text(parsed(text))) == printed(text)


def structure(op):
    """What MLIR's own parser says of an op and all inside it."""
    op = op.operation
    inner = [[[structure(each) for each in block] for block in region] for region in op.regions]
    types = [[str(value.type) for value in values] for values in (op.operands, op.results)]
    return op.name, types, sorted(op.attributes[n].name for n in range(len(op.attributes))), inner


def our_structure(op):
    inner = [[list(map(our_structure, block.ops)) for block in region] for region in op.regions]
    types = [[value.type for value in values] for values in (op.operands, op.results)]
    return op.name, types, sorted(name for name, _ in op.properties + op.attributes), inner


@pytest.mark.parametrize("text", TEXTS, ids=lambda text: "")
def test_the_parser_reads_what_mlirs_own_does(text):
    with ir.Context():
        assert our_structure(parsed(text).root) == structure(ir.Module.parse(text))


@pytest.mark.parametrize("step", mlir.PASSES, ids=lambda step: step.name)
def test_an_mlir_pass(step):
    programs = [program for program in mlir_programs() if step.sites(program)]
    offered = []

    @settings(max_examples=20)
    @given(program=st.sampled_from(programs), data=st.data())
    def holds(program, data):
        for candidate in candidates(step, program, data):
            offered.append(candidate)
            if step.name in GUESSING:
                assert is_well_formed(candidate.text)
            else:
                assert printed(candidate.text)

    holds()
    assert offered


@given(st.lists(st.integers(0, 3000), max_size=4))
@settings(max_examples=20)
def test_blobs_of_any_size_survive_reading_and_writing(sizes):
    blobs = {f"r{index}": "0x04000000" + "AB" * size for index, size in enumerate(sizes)}
    text = "".join(f"use dense_resource<{name}>\n" for name in blobs)
    with tempfile.TemporaryDirectory() as folder:
        first, second, found = Path(folder, "a"), Path(folder, "b"), {}
        mlir_files.write(text, blobs, first)
        mlir_files.write(mlir_files.split(first, found), found, second)
        assert {name: mlir_files.read_blob(blob) for name, blob in found.items()} == blobs
        assert second.read_text() == first.read_text()


@pytest.mark.parametrize("stored_as", ["raw", "floats", "external", "once external"])
def test_weights_survive_reading_and_writing(stored_as):
    model, values = builders.model_of(builders.RELU), np.arange(900, dtype="f")
    weight = (
        helper.make_tensor("w", 1, [900], values) if stored_as == "floats" else numpy_helper.from_array(values, "w")
    )
    model.graph.initializer.append(weight)
    onnx.save(model, "a.onnx", save_as_external_data="external" in stored_as)
    if stored_as == "once external":
        onnx.save(onnx.load("a.onnx"), "a.onnx")
    skimmed = onnx_files.load(Path("a.onnx"))
    assert skimmed.ByteSize() < 500
    onnx_files.save(skimmed, Path("b.onnx"))
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load("b.onnx").graph.initializer[0]), values)

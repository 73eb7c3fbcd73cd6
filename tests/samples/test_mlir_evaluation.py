"""triage's own evaluation of MLIR, against IREE's."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from triage.case import Case
from triage.programs.model import Model
from triage.samples.mlir.arithmetic import ELEMENTWISE, Undefined, Unsupported
from triage.samples.mlir.evaluation import evaluate
from triage.toolchains import Toolchain
from triage.trials.mlir_tool import read_entry


def evaluated(text, *inputs):
    (path := Path("m.mlir").absolute()).write_text(text)
    entry = read_entry(path, Case(Model("m", "mlir", path)), Toolchain(), Path.cwd(), generalized=True)
    return evaluate(*entry, inputs)


def function(arguments, lines):
    """It returns each line that ends in `=> TYPE`."""
    kept = [(line.split()[0], line.partition("=> ")[2]) for line in lines if "=> " in line]
    names, types = (", ".join(part) for part in zip(*kept, strict=True))
    body = "\n".join(line.partition("=> ")[0] for line in lines)
    return f"func.func @f({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"


def assert_iree_agrees(text, *inputs):
    ours, tools = evaluated(text, *inputs), Toolchain().iree
    target = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
    subprocess.run(
        [tools.require("iree-compile", native=True), "m.mlir", *target, "-o", "m.vmfb"],
        check=True,
        stderr=subprocess.DEVNULL,
    )
    for index, array in enumerate(inputs):
        np.save(f"in{index}.npy", array)
    flags = [*(f"--input=@in{i}.npy" for i in range(len(inputs))), *(f"--output=@{i}.npy" for i in range(len(ours)))]
    subprocess.run([tools.require("iree-run-module", native=True), "--module=m.vmfb", *flags], check=True)
    lines = [line for line in text.splitlines() if line.startswith("%r")]
    for index, (array, line) in enumerate(zip(ours, lines, strict=True)):
        np.testing.assert_allclose(array, np.load(f"{index}.npy"), 1e-4, 1e-5, err_msg=line)


F, N, B = "tensor<8xf32>", "tensor<8xi32>", "tensor<8xi1>"
FORMS = {
    "%x : F => F": "negf absf sin cos tan tanh sinh cosh atan asinh exp exp2 expm1 erf floor ceil round roundeven",
    "%p : F => F": "log log2 log1p sqrt rsqrt cbrt asin acos atanh",
    "%x, %p : F => F": "addf subf mulf divf remf maximumf minimumf maxnumf minnumf atan2",
    "%p, %x : F => F": "powf copysign",
    "%x, %p, %x : F => F": "fma",
    "%i : N => N": "absi",
    "%i, %k : N => N": "addi subi muli divsi divui floordivsi remsi remui maxsi minsi maxui minui"
    " andi ori xori shli shrsi shrui",
    "%i : N to F => F": "sitofp uitofp",
    "%x : F to N => N": "fptosi",
    "%p : F to N => N": "fptoui",
    "%i : N to tensor<8xi64> => tensor<8xi64>": "extsi extui",
    "%i : N to tensor<8xi8> => tensor<8xi8>": "trunci",
}


def test_each_elementwise_op():
    full = {name.partition(".")[2]: name for name in ELEMENTWISE}
    lines = [f"{full[name]} {form}" for form, names in FORMS.items() for name in names.split()]
    orders = ["eq", "ne", "lt", "le", "gt", "ge"]
    lines += [f"arith.cmpf {kind}{order}, %x, %y : F => B" for kind in "ou" for order in orders]
    lines += [f"arith.cmpi {kind * (order in orders[2:])}{order}, %i, %k : N => B" for kind in "su" for order in orders]
    lines = [f"%r{index} = {line}".replace("F", F).replace("N", N).replace("B", B) for index, line in enumerate(lines)]
    x = np.float32([-2.5, -1.5, -0.3, 0.25, 0.5, 1, 2.5, 3.7])
    y, p = np.where(x > 2, np.nan, np.round(x)), np.linspace(0.1, 0.9, 8, dtype=np.float32)
    i, k = np.int32([-300, -7, -1, 0, 3, 7, 200, 2**30]), np.int32([7, 2, 3, 4, 3, 2, 9, 5])
    assert_iree_agrees(function(f"%x: {F}, %y: {F}, %p: {F}, %i: {N}, %k: {N}", lines), x, y, p, i, k)


def test_tensor_and_linalg_ops():
    lines = [
        "%z = arith.constant 0.5 : f32",
        "%k = arith.constant dense<[[1.0, 2.0, 3.0]]> : tensor<1x3xf32>",
        "%c1 = arith.constant 1 : index",
        "%e = tensor.empty() : tensor<4x3xf32>",
        "%f = linalg.fill ins(%z : f32) outs(%e : tensor<4x3xf32>) -> tensor<4x3xf32>",
        "%r0 = linalg.matmul ins(%x, %w : tensor<4x6xf32>, tensor<6x3xf32>) outs(%f : tensor<4x3xf32>)"
        " -> tensor<4x3xf32> => tensor<4x3xf32>",
        "%r1 = tensor.insert_slice %k into %r0[%c1, 0] [1, 3] [1, 1] : tensor<1x3xf32> into tensor<4x3xf32>"
        " => tensor<4x3xf32>",
        "%r2 = tensor.collapse_shape %r1 [[0, 1]] : tensor<4x3xf32> into tensor<12xf32> => tensor<12xf32>",
        "%r3 = tensor.expand_shape %r2 [[0, 1]] output_shape [2, 6] : tensor<12xf32> into tensor<2x6xf32>"
        " => tensor<2x6xf32>",
        "%r4 = tensor.extract_slice %x[2, 1] [1, 3] [1, 2] : tensor<4x6xf32> to tensor<3xf32> => tensor<3xf32>",
        "%r5 = tensor.concat dim(0) %x, %r3 : (tensor<4x6xf32>, tensor<2x6xf32>) -> tensor<6x6xf32> => tensor<6x6xf32>",
        "%r6 = tensor.pad %x low[0, 1] high[1, 0] { ^bb0(%a: index, %b: index): tensor.yield %z : f32 }"
        " : tensor<4x6xf32> to tensor<5x7xf32> => tensor<5x7xf32>",
        "%r7 = linalg.conv_2d ins(%r5, %f : tensor<6x6xf32>, tensor<4x3xf32>) outs(%t : tensor<3x4xf32>)"
        " -> tensor<3x4xf32> => tensor<3x4xf32>",
        "%r8 = linalg.transpose ins(%r0 : tensor<4x3xf32>) outs(%t : tensor<3x4xf32>) permutation = [1, 0]"
        " => tensor<3x4xf32>",
    ]
    inputs = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in ((4, 6), (6, 3), (3, 4)))
    assert_iree_agrees(function("%x: tensor<4x6xf32>, %w: tensor<6x3xf32>, %t: tensor<3x4xf32>", lines), *inputs)


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ([f"%c = arith.constant dense<5> : {N}", f"%r = arith.divsi %c, %i : {N} => {N}"], Undefined),
        ([f"%e = tensor.empty() : {N}", f"%r = arith.addi %i, %e : {N} => {N}"], Undefined),
        (["%c = arith.constant 8 : index", f"%r = tensor.extract %i[%c] : {N} => i32"], Undefined),
        ([f"%r = math.ctpop %i : {N} => {N}"], Unsupported),
    ],
)
def test_what_has_no_answer(lines, error):
    with pytest.raises(error):
        evaluated(function(f"%i: {N}", lines), np.arange(8, dtype=np.int32))

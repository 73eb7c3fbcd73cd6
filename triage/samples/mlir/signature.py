"""An MLIR function's signature, and how much its results can cancel.

Nothing can be asked whether MLIR accepts some inputs, and most invalid ones are undefined behaviour. So one op that
makes a value invalid narrows all inputs of that kind, and all dynamic dimensions are taken to be one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.programs.mlir.files import head_of
from triage.programs.mlir.ir import Op, Shaped
from triage.programs.tensor_files import is_float
from triage.programs.tensors import dtype_of
from triage.samples.signature import Input, Role, Shape, Signature
from triage.samples.tolerance import FLOOR_NEAR_ONE, HIGH_FLOOR, LOW_FLOOR, NO_FLOOR, Floor

_INDEXES = re.compile(
    r"index_cast|gather|scatter|embedding|\.index|take|one_?hot|dynamic_|loss|\.item|Int\.Tensor|scalar_dense"
    r"|scf\.|cf\.|while|table|onnx\.|flow\.|stream\.|hal\.|vm\.|call",
    re.IGNORECASE,
)
_DIVIDES = re.compile(r"div|rem|mod\b|sh[lr]|shift|pow", re.IGNORECASE)
_TRUNCATES = re.compile(r"fpto[su]i|convert\b|tosa\.cast|to\.dtype|_to_copy|element_type|quantiz")
_SIZES = (4, 8, 16, 32, 1)

_OP = re.compile(rb"(?<![\w!#%@.$])[a-z_]+\.[a-z_][\w.]*")
_KEEPS_DIGITS = re.compile(
    rb"(?:func|builtin|tensor|util|affine)\.\w+|math\.(?:absf|absi|copysign)"
    rb"|linalg\.(?:generic|yield|index|fill|copy|transpose|broadcast|mul|div|abs|max|min)"
    rb"|arith\.(?:constant|mulf|divf|negf|select|cmpf|extf|m(?:ax|in)\w+|\w+i|index_cast|[su]itofp)(?<!fptosi)(?<!fptoui)"
)
_SUMS = re.compile(rb"arith\.(?:addf|subf)|linalg\.(?:add|sub|reduce|map|dot|\w*mat\w+|\w*conv\w+|pooling\w+)")
_NEAR_ONE = re.compile(rb"tanh|erf|log|sigmoid|[gs.]elu|silu|softplus|mish|sin|cos|expm1|lstm|gru", re.IGNORECASE)
_SMALL = 1 << 13


def floor_of(mlir: Path, has_float_inputs: bool) -> Floor:
    """Nudging the inputs shows the noise of a few sums, but not that of functions or of what constants give."""
    text = head_of(mlir)
    others = {op for op in _OP.findall(text) if not _KEEPS_DIGITS.fullmatch(op)}
    if len(text) > _SMALL or b"func.func" not in text or not all(map(_SUMS.fullmatch, others)):
        return FLOOR_NEAR_ONE if _NEAR_ONE.search(b" ".join(others)) else HIGH_FLOOR
    return NO_FLOOR if not others else LOW_FLOOR if has_float_inputs and b"constant dense" not in text else HIGH_FLOOR


def is_a_number(type_: str) -> bool:
    """Whether iree-run-module takes it as a plain number."""
    return bool(re.fullmatch(r"index|[if]\d+", type_))


def signature_of(root: Op, function: Op, shapes: Sequence[Shape] = ()) -> Signature | None:
    """None if an argument is neither a tensor nor a number. `shapes` are those of the first inputs, if known."""
    ops = " ".join({op.label for op in root.walk() if op.name != "func.call"})
    has_no_wrap = any("ns" in (flags := op.get("overflowFlags") or "") or "nuw" in flags for op in root.walk())
    inputs = []
    for index, arg in enumerate(function.blocks[0].args):
        shaped = Shaped.of(arg.type)
        element = shaped.element if shaped else arg.type.replace("index", "i64") if is_a_number(arg.type) else ""
        if (dtype := dtype_of(element)) is None:
            return None
        each = Input(str(index), dtype, tuple("n" if size is None else size for size in shaped.dims) if shaped else ())
        if shaped is None or (not is_float(dtype) and dtype.kind != "b" and _INDEXES.search(ops)):
            each = replace(each, role=Role.SETTING)
        elif is_float(dtype):
            each = each.within(0.1, 1.0) if _TRUNCATES.search(ops) else each
        elif dtype.kind != "b" and (_DIVIDES.search(ops) or has_no_wrap):
            each = each.within(1, 7)
        inputs.append(each)
    signature = Signature(tuple(inputs), usual=_SIZES)
    if not shapes:
        return signature
    # Sizes that the user chose may be tied to each other in ways that only they know.
    fixed = [replace(each, dims=tuple(shape)) for each, shape in zip(inputs, shapes, strict=False)]
    size = signature.with_shapes(shapes).known.get("n", _SIZES[0])
    return Signature((*fixed, *(replace(each, dims=each.shape({"n": size})) for each in inputs[len(shapes) :])))

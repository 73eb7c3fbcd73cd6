"""An MLIR function's signature, and how much its results can cancel.

Nothing can be asked whether MLIR accepts some inputs, and most invalid ones are undefined behaviour. So one op that
makes a value invalid narrows all inputs of that kind, and all dynamic dimensions are taken to be one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from triage.programs.mlir.files import head_of
from triage.programs.mlir.ir import Op, Shaped, Value
from triage.programs.tensor_files import Array, is_float
from triage.programs.tensors import dtype_of
from triage.samples.compare import FLOOR_NEAR_ONE, HIGH_FLOOR, LOW_FLOOR, NO_FLOOR, Floor
from triage.samples.indices import CLAMPED, SKIPPED, Outside
from triage.samples.signature import Input, Role, Shape, Signature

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

_MOVING = re.compile(r"\w+\.(reshape|broadcast_in_dim|convert|transpose|cast|expand_shape|collapse_shape)$")
_INDEXING = re.compile(r"gather|scatter|embedding|index_select|tensor\.extract$")


def floor_of(mlir: Path, has_float_inputs: bool) -> Floor:
    """Choose the least allowance for a program's results.

    Nudging the inputs shows the noise of a few sums, but not that of functions or of what constants give.
    """
    text = head_of(mlir)
    others = {op for op in _OP.findall(text) if not _KEEPS_DIGITS.fullmatch(op)}
    if len(text) > _SMALL or b"func.func" not in text or not all(map(_SUMS.fullmatch, others)):
        return FLOOR_NEAR_ONE if _NEAR_ONE.search(b" ".join(others)) else HIGH_FLOOR
    if not others:
        return NO_FLOOR
    return LOW_FLOOR if has_float_inputs and b"constant dense" not in text else HIGH_FLOOR


def is_a_number(type_: str) -> bool:
    """Whether iree-run-module takes it as a plain number."""
    return bool(re.fullmatch(r"index|[if]\d+", type_))


def signature_of(root: Op, function: Op, shapes: Sequence[Shape] = ()) -> Signature | None:
    """Read a function's signature. None if an argument is neither a tensor nor a number.

    `shapes` are those of the first inputs, if known.
    """
    ops = " ".join({op.label for op in root.walk() if op.name != "func.call"})
    has_no_wrap = any("ns" in (flags := op.get("overflowFlags") or "") or "nuw" in flags for op in root.walk())
    inputs = []
    for index, arg in enumerate(function.blocks[0].args):
        shaped = Shaped.of(arg.type)
        if shaped:
            element = shaped.element
        elif is_a_number(arg.type):
            element = arg.type.replace("index", "i64")
        else:
            element = ""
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


class _Use(NamedTuple):
    op: Op
    highest: Array
    """The last valid index, ready to broadcast over the operand."""
    rule: str | None


def _listed(op: Op, key: str) -> list[int]:
    found = re.search(rf"{key}(?: = \[| = array<i64: | = )([-\d, ]*)", " ".join(f"{k} = {v}" for k, v in op.properties))
    return [int(number) for number in re.findall(r"\d+", found[1])] if found else []


def _dims(value: Value) -> tuple[int | None, ...]:
    return shaped.dims if (shaped := Shaped.of(value.type)) else ()


def _of_stablehlo(op: Op) -> _Use | None:
    """Describe the indices of a gather or a scatter of one operand, whose indexed axes are static."""
    is_a_gather = op.name == "stablehlo.gather"
    if not is_a_gather and (op.name, len(op.operands)) != ("stablehlo.scatter", 3):
        return None
    dims, axes = (
        _dims(op.operands[0]),
        _listed(op, "start_index_map" if is_a_gather else "scatter_dims_to_operand_dims"),
    )
    windows = _listed(op, "slice_sizes") or [1] * len(dims)
    if not axes or any(dims[axis] is None for axis in axes):
        return None
    highest = np.array([(dims[axis] or 0) - windows[axis] for axis in axes])
    after = len(_dims(op.operands[1])) - 1 - [*_listed(op, "index_vector_dim"), 0][0]
    return _Use(op, highest.reshape([-1, *[1] * after] if len(axes) > 1 else []), CLAMPED if is_a_gather else SKIPPED)


def _uses(function: Op, value: Value, is_moved: bool = False) -> Iterator[_Use | None]:
    """What each reader takes the value for. None for one that takes it for something else than an index."""
    for op in (op for op in function.blocks[0].ops if value in op.reads()):
        use = _of_stablehlo(op) if op.operands[1:2] == (value,) else None
        if _MOVING.match(op.name) and op.operands[0] == value:
            yield from _uses(function, op.results[0], is_moved=True)
        elif use and not (is_moved and use.highest.ndim):
            yield use
        else:
            yield _beyond_any_size(op, value)


def _beyond_any_size(op: Op, value: Value) -> _Use | None:
    """Where it is not known which axis an op indexes, an index past the longest is out of range all the same."""
    inner = next((each for each in op.walk() if _INDEXING.search(each.label) and each.operands), None)
    tables = [_dims(each) for each in inner.operands[:1] if each != value] if inner else []
    is_its_data = op is inner and Shaped.of(value.type) and op.operands[2:3] == (value,) and "scatter" in op.label
    if (
        inner is None
        or not tables
        or not tables[0]
        or None in tables[0]
        or is_its_data
        or op.name.startswith("stablehlo")
    ):
        return None
    return (
        _Use(inner, np.array(max(size or 0 for size in tables[0]) - 1), None)
        if op is inner or _feeds(op, value)
        else None
    )


def _feeds(generic: Op, value: Value) -> bool:
    """Whether the elements of a linalg op's operand go straight into a tensor.extract."""
    if value not in generic.operands or not generic.blocks:
        return False
    held = set(generic.blocks[0].args[generic.operands.index(value) :][:1])
    for op in generic.blocks[0].ops:
        if op.name == "tensor.extract" and held.intersection(op.operands[1:]):
            return True
        if op.name.startswith(("arith.index_cast", "arith.ext")) and op.operands[0] in held:
            held.update(op.results)
    return False


def outside(function: Op, arrays: Sequence[Array]) -> list[Outside]:
    """The values among an MLIR function's inputs that are indices, and lie outside of what they index."""
    found = []
    for number, (arg, array) in enumerate(zip(function.blocks[0].args, arrays, strict=False)):
        uses = list(_uses(function, arg)) if array.dtype.kind in "iu" else []
        for use in filter(None, uses):
            # In the torch dialect, some ops count a negative index from the end.
            lowest = -use.highest - 1 if use.op.name.startswith("torch.") else 0
            inside = np.clip(array.astype(np.int64), lowest, use.highest).astype(array.dtype)
            if (inside != array).any():
                found.append(Outside(number, use.op.label, array, inside, use.rule, is_only_an_index=len(uses) == 1))
                break
    return found


def may_index(root: Op) -> bool:
    """Tell whether a program has an op that some size or integer could lead outside of a tensor."""
    return any(_INDEXES.search(op.label) or re.search("slice|extract|insert", op.label) for op in root.walk())


def _rows(use: _Use) -> int:
    """Count the indices that are surely valid. Where the axis is not known, that is the shortest one."""
    dims = [size or 0 for size in _dims(use.op.operands[0])]
    if use.rule:
        return int(use.highest.min()) + 1
    return dims[0] if "embedding" in use.op.label else min(dims)


def with_its_tables(signature: Signature, function: Op) -> Signature:
    """Give each input that is only ever an index the lengths of what it indexes."""
    inputs = []
    for each, arg in zip(signature.inputs, function.blocks[0].args, strict=True):
        uses = list(_uses(function, arg)) if each.dtype.kind in "iu" else []
        inputs.append(replace(each, axes=tuple(map(_rows, filter(None, uses)))) if all(uses) else each)
    return replace(signature, inputs=tuple(inputs))

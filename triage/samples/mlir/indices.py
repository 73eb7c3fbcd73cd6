"""The values among an MLIR function's inputs that are indices, and lie outside of what they index."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from triage.programs.mlir.ir import Op, Shaped, Value
from triage.programs.tensor_files import Array
from triage.samples.indices import CLAMPED, SKIPPED, Outside

_MOVING = re.compile(r"\w+\.(reshape|broadcast_in_dim|convert|transpose|cast|expand_shape|collapse_shape)$")
_INDEXING = re.compile(r"gather|scatter|embedding|index_select|tensor\.extract$")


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
    """For a gather or a scatter of one operand, whose indexed axes are static."""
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

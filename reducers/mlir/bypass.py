"""Replace an op's result with one of its operands, or with a constant. Neither changes a signature."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir.ir import Op, Shaped, Value, rewrite, substitute
from triage.reducers.engine import Pass
from triage.reducers.mlir.program import MlirProgram


def _sites(program: MlirProgram) -> list[tuple[int, Value]]:
    used = mlir_cuts.used_ids(program.module.root)
    sources = {value.id: op for op in program.module.root.walk() for value in op.results}

    def depth(value: Value) -> int:
        """The longest path is the likeliest to hold another op that matters. An empty tensor holds none."""
        source = sources.get(value.id)
        return 0 if source is None else source.id if source.operands else -1

    found = []
    for op in program.module.root.walk():
        for result in (value for value in op.results if value.id in used):
            if alike := [value for value in op.operands if value.type == result.type]:
                found.append((result.id, max(alike, key=depth)))
    return found


def _bypass(program: MlirProgram, sites: Sequence[tuple[int, Value]]) -> MlirProgram:
    return program.edited(lambda function: substitute(function, dict(sites)))


def _one(type_: str) -> str | None:
    shape = Shaped.of(type_)
    element = shape.element if shape else type_
    if shape and (shape.elements is None or shape.head not in ("tensor<", "vector<")):
        return None
    number = "1.0" if re.fullmatch(r"b?f\d+\w*", element) else "1" if re.fullmatch(r"i\d+|index", element) else None
    return number and (f"dense<{number}> : {type_}" if shape else f"{number} : {type_}")


def _replaceable(program: MlirProgram) -> list[int]:
    """Where the signature is fixed, as in a dispatch, a constant does the job of a new argument."""
    entries = {function.id for function in program.entry_points}
    ops = (op for function in program.functions if function.id not in entries for op in function.walk())
    return [op.id for op in ops if op.counts and len(op.results) == 1 and _one(op.results[0].type)]


def _to_constants(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    chosen = set(sites)

    def change(op: Op) -> list[Op]:
        if op.id not in chosen:
            return [op]
        value = (("value", _one(op.results[0].type) or ""),)
        return [replace(op, name="arith.constant", operands=(), regions=(), attributes=(), properties=value)]

    return program.edited(lambda function: rewrite(function, change))


BYPASS = Pass("bypass ops", _sites, _bypass)
OPS_TO_CONSTANTS = Pass("ops to constants", _replaceable, _to_constants)

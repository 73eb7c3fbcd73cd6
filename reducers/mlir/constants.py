"""Get rid of the user's weights, while the small constants that carry shapes and axes stay."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from triage.programs.mlir import constants as mlir_constants
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.constants import DENSE
from triage.programs.mlir.ir import Blob, Module, Op, Shaped
from triage.programs.tensor_files import Array
from triage.reducers.engine import Pass
from triage.reducers.language import OWN_UP_TO, Own
from triage.reducers.mlir.cut import cut_ops
from triage.reducers.mlir.program import MlirProgram

_ELEMENTS = re.compile(r'(dense_resource<[^>]*>|dense<(?:"0x|\[)[^>]*>) : (tensor<[^<>]*(?:<[^<>]*>[^<>]*)*>)')


def constants_in(text: str, resources: Mapping[str, str | Blob], replaceable: bool) -> dict[Hashable, Own]:
    """Find the constants that may be the user's weights, by their text."""
    blobs = mlir_files.used_resources(text, resources).values()
    is_light = replaceable and sum(blob.length for blob in blobs if isinstance(blob, Blob)) <= 2 * OWN_UP_TO
    own: dict[Hashable, Own] = {}
    for found in DENSE.finditer(text):
        if found[0] not in own and mlir_constants.may_be_trained(found, resources):
            shape, array = Shaped.of(found[2]), mlir_constants.array_of(found, resources) if is_light else None
            own[found[0]] = Own("weights", [shape.elements or 1] if shape else [1], array, is_constant=True)
    return own


def _spelt(array: Array, type_: str) -> str:
    if (array == 1).all():
        return mlir_constants.ones_for(type_)
    if array.dtype.kind == "b" or "int4" in array.dtype.name:
        return f"dense<{array.astype(int).tolist()}>"
    return f'dense<"0x{array.tobytes().hex().upper()}">'


def with_values(program: MlirProgram, arrays: Mapping[Hashable, Array]) -> MlirProgram:
    def replaced(found: re.Match[str]) -> str:
        return f"{_spelt(arrays[found[0]], found[2])} : {found[2]}" if found[0] in arrays else found[0]

    def change(op: Op) -> list[Op]:
        for key, text in op.properties + op.attributes:
            op = op.with_(key, DENSE.sub(replaced, text)) if "dense" in text else op
        return [op]

    fed = {key: arrays[key] for key in program.inputs if key in arrays}
    feeds = program.feeds and program.feeds.with_values(fed, {})
    return replace(program, module=program.module.rewritten(change), feeds=feeds)


def weight_bytes(op: Op, module: Module) -> int:
    """The size of the op's constant data, unless it is a splat or small enough to be a shape."""
    total = 0
    for found in (found for _, text in op.properties + op.attributes for found in _ELEMENTS.finditer(text)):
        if (shape := Shaped.of(found[2])) and not mlir_cuts.is_small(shape):
            blobs = mlir_files.used_resources(found[1], module.resources).values()
            total += len(found[1]) + sum(blob.length if isinstance(blob, Blob) else len(blob) for blob in blobs)
    return total


def _large(program: MlirProgram) -> list[int]:
    ops = [op for function in program.entry_points for op in function.walk() if op.is_constant and op.results]
    sizes = {op.id: weight_bytes(op, program.module) for op in ops}
    return sorted((op for op in sizes if sizes[op]), key=lambda op: -sizes[op])


def _to_arguments(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    return cut_ops(program, set(sites))


def _any_tensor(program: MlirProgram) -> list[int]:
    ops = (op for function in program.entry_points for op in function.walk() if op.is_constant and op.results)
    return [op.id for op in ops if mlir_cuts.is_tensor(op.results[0])]


def _with_elements(
    program: MlirProgram, sites: Sequence[int], literal: Callable[[str, Shaped], str | None]
) -> MlirProgram:
    chosen = set(sites)

    def replaced(found: re.Match[str]) -> str:
        new = literal(found[1], shape) if (shape := Shaped.of(found[2])) else None
        return f"{new} : {found[2]}" if new else found[0]

    def change(op: Op) -> list[Op]:
        for key, text in op.properties + op.attributes if op.id in chosen else ():
            op = op.with_(key, _ELEMENTS.sub(replaced, text))
        return [op]

    return replace(program, module=program.module.rewritten(change))


def _weights(program: MlirProgram) -> list[int]:
    return [op.id for op in program.module.root.walk() if weight_bytes(op, program.module)]


def _splat(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    return _with_elements(program, sites, lambda literal, shape: mlir_constants.ones_for(shape.element))


def _resources(program: MlirProgram) -> list[int]:
    ops = program.module.root.walk()
    return [op.id for op in ops if any(text.startswith("dense_resource") for _, text in op.properties + op.attributes)]


def _inline(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    def in_place(literal: str, shape: Shaped) -> str | None:
        blobs = list(mlir_files.used_resources(literal, program.module.resources).values())
        # A resource starts with four bytes that give its alignment. Dense booleans are packed differently.
        return f'dense<"0x{blobs[0][10:]}">' if blobs and isinstance(blobs[0], str) and shape.element != "i1" else None

    return _with_elements(program, sites, in_place)


WEIGHTS_TO_ARGUMENTS = Pass("weights to arguments", _large, _to_arguments)
CONSTANTS_TO_ARGUMENTS = Pass("constants to arguments", _any_tensor, _to_arguments, changes_meaning=True)
SPLAT_WEIGHTS = Pass("weights to splats", _weights, _splat)
INLINE_RESOURCES = Pass("inline small resources", _resources, _inline)

"""Which of an MLIR program's values are the user's own."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace

from triage.programs.mlir import constants as mlir_constants
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.constants import DENSE
from triage.programs.mlir.ir import Blob, Op, Shaped
from triage.programs.tensor_files import Array
from triage.reducers.language import OWN_UP_TO, Own
from triage.reducers.mlir.program import MlirProgram


def constants_in(text: str, resources: Mapping[str, str | Blob], replaceable: bool) -> dict[Hashable, Own]:
    """By their text."""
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

"""Made-up values for the resources that MLIR text names but does not hold."""

import re
from collections.abc import Collection

from triage.programs import tensors
from triage.programs.mlir.files import RESOURCE
from triage.programs.mlir.ir import Shaped
from triage.samples.values import example

_RESOURCE_AND_TYPE = re.compile(rf"{RESOURCE.pattern} : (tensor<(?:\d+x)*(\w+)>)")
_VARIED_UP_TO = 8 << 20
"""Bytes in all. The compiler simplifies an op whose weights are all alike, so splats are only the last resort."""


def filled(text: str, kept_apart: Collection[str] = ()) -> str:
    """The program with values in place of each such resource."""
    held, room = set(re.findall(r'(?:^|[{,])\s*("[^"\n]*"|[\w$.-]+) *: *"0x', text, re.MULTILINE)), _VARIED_UP_TO

    def made_up(found: re.Match[str]) -> str:
        nonlocal room
        if found[1] in held or found[1] in kept_apart:
            return found[0]
        shape, dtype = Shaped.of(found[2]), tensors.dtype_of(found[3])
        if not found[3].startswith(("f", "bf")):
            return f"dense<{'true' if found[3] == 'i1' else 1}> : {found[2]}"
        if shape is None or dtype is None or not 0 < (shape.elements or 0) * dtype.itemsize <= room:
            return f"dense<0.05> : {found[2]}"
        values = example(str(found.start()), [shape.elements or 0], dtype)
        room -= values.nbytes
        return f'dense<"0x{values.tobytes().hex()}"> : {found[2]}'

    return _RESOURCE_AND_TYPE.sub(made_up, text)

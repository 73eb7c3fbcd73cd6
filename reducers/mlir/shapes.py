"""Shrink one size wherever it appears, so that shapes keep fitting each other."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.programs.mlir.ir import Attributes, Op, Shaped, Value
from triage.reducers.engine import Pass
from triage.reducers.language import cropped, smaller_sizes
from triage.reducers.mlir.program import MlirProgram

_DIMENSIONS = re.compile(r"(?:(?<=tensor<)|(?<=memref<)|(?<=vector<))(?:(?:\d+|\?)x)+|(?<=tensor<\[)[\d?,]+")
_SIZES = re.compile(r"array<i64: [-\d, ]+>|dense<\[[-\d, ]+\]>(?= : tensor<\d+x(?:s?i64|index)>)|^\d+(?= : index$)")
# Other attributes may hold sizes or axes, so both are tried. A bound that outgrew its tensor would still verify.
_HOLDS_SIZES = re.compile("size|bound|shape", re.IGNORECASE)
_NUMBER = re.compile(r"(?<![\w-])\d+|(?<=x)\d+")
_SHAPE_VECTOR = re.compile(r"!torch\.vtensor<\[\d\],si64>|tensor<\dx(?:si64|index)>")


def _shapes(op: Op) -> list[Shaped]:
    values = (*op.results, *op.operands, *(arg for block in op.blocks for arg in block.args))
    return [shape for value in values if (shape := Shaped.of(value.type))]


def _unchecked(op: Op) -> bool:
    """Tell whether a torch op has a size that its operands lack, which nothing would check.

    No verifier relates a torch op's result shape to its operands, so only obvious relations are touched.
    """
    if not op.name.startswith("torch.") or op.is_constant or op.label.startswith("onnx."):
        return False
    given = {size for value in op.operands if (shape := Shaped.of(value.type)) for size in shape.dims}
    return op.name.startswith("torch.prim.") or any(size not in given for shape in _shapes(op) for size in shape.dims)


def _mappings(program: MlirProgram) -> list[tuple[dict[int, int], bool]]:
    ops = list(program.module.root.walk())
    sizes = {size for op in ops for shape in _shapes(op) for size in shape.dims if size}
    sizes |= {size for array in program.inputs.values() if array is not None for size in array.shape}
    if any(map(_unchecked, ops)):
        return []
    return [(mapping, inside) for mapping in smaller_sizes(sizes) for inside in (True, False)]


def _shrink(program: MlirProgram, sites: Sequence[tuple[dict[int, int], bool]]) -> MlirProgram:
    return resized(program, *sites[0])


def resized(program: MlirProgram, mapping: dict[int, int], inside_attributes: bool) -> MlirProgram:
    def numbers(found: re.Match[str]) -> str:
        return _NUMBER.sub(lambda number: str(mapping.get(int(number[0]), number[0])), found[0])

    def types(text: str) -> str:
        # The length of a vector of sizes is a rank, not a size.
        pieces = re.split(f"({_SHAPE_VECTOR.pattern})", text)
        return "".join(piece if index % 2 else _DIMENSIONS.sub(numbers, piece) for index, piece in enumerate(pieces))

    def values(old: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(value.id, types(value.type)) for value in old)

    def attributes(old: Attributes) -> Attributes:
        return tuple(
            (key, types(_SIZES.sub(numbers, text) if inside_attributes or _HOLDS_SIZES.search(key) else text))
            for key, text in old
        )

    def change(op: Op) -> list[Op]:
        regions = tuple(tuple(replace(block, args=values(block.args)) for block in region) for region in op.regions)
        op = replace(op, results=values(op.results), operands=values(op.operands), regions=regions)
        return [replace(op, properties=attributes(op.properties), attributes=attributes(op.attributes))]

    feeds = program.feeds
    if feeds:
        feeds = feeds.only({key: cropped(a, mapping) for key, a in program.inputs.items() if a is not None})
    return replace(program, module=program.module.rewritten(change), feeds=feeds)


SHRINK_DIMENSIONS = Pass("shrink dimensions", _mappings, _shrink, together=False, changes_meaning=True)

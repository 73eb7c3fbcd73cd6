"""Changes to an ONNX model that keep what it computes.

Each is a function that edits the model in place and returns whether anything changed. `worker.py` has their table.
"""

from typing import NotRequired, TypedDict

LEAST_OPSET = 13
"""Replacements are written for this opset and later ones, where axes are operands. They convert an older model."""


class NodeChoice(TypedDict):
    op: str
    attributes: NotRequired[dict[str, str | None]]
    """Each as `spelt`, or None if the node must not have it."""
    element: NotRequired[int]
    """The type of some operand or result."""
    dims: NotRequired[list[int | None]]
    """The dimensions of the first result."""
    has_operand: NotRequired[int]
    """The index of an optional operand that is given."""
    joins_dynamic_axes: NotRequired[bool]
    """The first result has fewer dynamic dimensions than the first operand."""


def spelt(attribute_value: object) -> str:
    return repr(attribute_value)[:200]

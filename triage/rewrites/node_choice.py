"""Which nodes a rewrite is for, as triage tells its worker."""

from typing import NotRequired, TypedDict


class NodeChoice(TypedDict):
    op: str
    attributes: NotRequired[dict[str, str | None]]
    """Each as `spelt`, or None if the node must not have it."""
    element: NotRequired[int]
    """The type of some operand or result."""
    dims: NotRequired[list[int | None]]
    """Of the first result."""


def spelt(attribute_value: object) -> str:
    return repr(attribute_value)[:200]

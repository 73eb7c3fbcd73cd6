"""Why a program fails: the nearest change that makes the failure go away."""

from dataclasses import dataclass

NO_LOWERING = "no-lowering"
ON_DATA = ("values", "sizes", "index")
"""The kinds for a module that is wrong on some inputs only."""


@dataclass(frozen=True)
class Reason:
    kind: str
    """docs/reasons.md lists them."""
    subject: str | None
    """What it is about, such as an opset, an attribute, an operand or a type."""
    text: str
    source: str | None = None
    """A permalink to the line of torch-mlir that registers or refuses the op."""
    quote: str | None = None
    """That line's own sentence."""
    condition: str = ""
    """Completes "it fails ...", as in "at opset 11"."""
    change: str = ""
    """Completes "it compiles ...", as in "at opset 13"."""
    opset: int | None = None
    """The least opset that it needs, if that is among the changes."""

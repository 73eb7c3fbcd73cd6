"""A reduced case that the plain public commands were seen to fail on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triage.case import Case
from triage.failures import Failure
from triage.toolchains import Toolchain
from triage.trials.records import Run
from triage.trials.trial import Trial


@dataclass(frozen=True)
class Node:
    label: str
    parents: tuple[int, ...]
    """The nodes that feed it, by index."""


@dataclass(frozen=True)
class OwnValueCount:
    """How many values of a repro are the user's own, or were computed from those."""

    weights: int = 0
    data: int = 0

    def __bool__(self) -> bool:
        return bool(self.weights or self.data)

    def __str__(self) -> str:
        counts = ((self.weights, "the model's weights"), (self.data, "the input data"))
        return " and ".join(f"{count:,} value{'s' * (count > 1)} from {what}" for count, what in counts if count)


@dataclass(frozen=True)
class Repro:
    path: Path
    ops: int
    bytes: int
    case: Case
    run: Run
    """The run that confirmed it."""
    failure: Failure
    original_ops: int
    original_bytes: int
    op_names: tuple[str, ...] = ()
    tests: int = 0
    complete: bool = True
    """False if the time ran out first, or the machine kept some candidates from being tested."""
    has_weights: bool = False
    neighbours: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    forms: tuple[Path, ...] = ()
    """The same program in other forms."""
    details: dict[str, Any] = field(default_factory=dict)
    graph: tuple[Node, ...] = ()
    """Empty if the repro is too large to draw."""
    flaky: bool = False
    variant: Path | None = None
    """The repro with the reason's change made, as text."""
    held: OwnValueCount | None = None
    """None in a stored repro whose values were not traced."""

    def trial(self, toolchain: Toolchain) -> Trial:
        """Return the run that confirmed the repro, with the tools that it was made with."""
        return Trial(self.case, toolchain, self.run)

    @property
    def other_neighbours(self) -> list[str]:
        """The passing neighbours that the reason does not state already."""
        change = self.failure.reason.change if self.failure.reason else ""
        return [text for text in self.neighbours if not (change and text.startswith(change))]

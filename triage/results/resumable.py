"""Which steps of a stored result or fix are done, so that a command can go on where it stopped."""

from dataclasses import dataclass, field
from typing import Any, Literal

Work = Literal["stages", "cause", "analysis", "search", "issues"]
"""A result's stages have ended, its cause is named, or its analysis is whole. A fix is built, or has its issues."""


@dataclass(kw_only=True)
class Resumable:
    done: dict[str, str] = field(default_factory=dict)
    """For each step that has ended, the identity of what it was done for."""

    def is_done(self, step: Work, identity: str | None = None) -> bool:
        """Tell whether a step has ended: for this identity, or if none is given, for any."""
        return step in self.done and identity in (None, self.done[step])

    def mark_done(self, step: Work, identity: str = "") -> None:
        self.done = {**self.done, step: identity}

    def forget(self, *steps: Work) -> None:
        self.done = {step: identity for step, identity in self.done.items() if step not in steps}


def with_its_steps(stored: Any) -> Any:
    """Give `done` to a stored result or fix of version 0.2, which has a field for each step."""
    if not isinstance(stored, dict) or "done" in stored:
        return stored
    task, analysed = stored.get("task", ""), stored.get("analysed", "")
    steps = {
        "stages": task if "analysed" in stored and task else None,
        "cause": "" if analysed else None,
        "analysis": analysed if analysed not in ("", "culprits") else None,
        "search": task if stored.get("is_built") else None,
        "issues": "" if stored.get("has_issues") else None,
    }
    return stored | {"done": {step: identity for step, identity in steps.items() if identity is not None}}

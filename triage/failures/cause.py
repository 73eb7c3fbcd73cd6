"""When failures of different models are one bug, which gets one repro and one issue."""

import re
from functools import cache
from typing import NamedTuple

from triage.failures.failure import Failure
from triage.failures.reason import NO_LOWERING


class Cause(NamedTuple):
    text: str
    """The signature with its op, as reports show it and baselines compare it."""
    op: str | None
    reason: tuple[str, str | None] | None
    """Its kind and subject, for a failure whose signature does not tell its cause."""

    @property
    def key(self) -> object:
        """Equal for the failures of one cause. One reason across a family of ops is one cause."""
        if self.reason and self.reason[0] not in (NO_LOWERING, "opset") and (family := family_of(self.op)):
            return family, self.reason
        return self.text, self.reason


@cache
def family_of(op: str | None) -> object:
    """Equal for ONNX ops that start with one word and take the same operands and attributes, as the Reduce ops do."""
    from onnx import defs

    name = (op or "").removeprefix("onnx.")
    if not (op and op.startswith("onnx.") and defs.has(name) and (word := re.match(r"[A-Z][a-z]+", name))):
        return None
    schema = defs.get_schema(name)
    return word[0], tuple(formal.name for formal in schema.inputs), tuple(sorted(schema.attributes))


def cause_of(failure: Failure, model: str) -> Cause:
    text, reason = failure.cause, failure.reason if failure.hides_its_cause else None
    if failure.op is None and (failure.kind in ("numerics", "timeout", "slow") or failure.hides_its_cause):
        # Nothing says that two of these are one bug.
        text = f"{text} (in {model})"
    if "agrees_with" in failure.details:
        text = f"{text} (IREE agrees with {failure.details['agrees_with']})"
    return Cause(text, failure.op, (reason.kind, reason.subject) if reason else None)


def may_be_one(before: str, now: str, model: str) -> bool:
    """Of one model's causes in two runs, of which only one may have found the op."""
    one, other = sorted((text.replace(f" (in {model})", "") for text in (before, now)), key=len)
    return one == other or (" @ " not in one and re.sub(r" @ \S+", "", other) == one)

"""The answers to the one question, and the rules for when two failures are the same."""

import enum
import re
from dataclasses import dataclass, field

from triage.failures import Failure
from triage.failures.failure import without_op
from triage.samples.compare import precision_of

_COLUMN = re.compile(r":\d+:(\d+): error")
_LEAST_SLOW_SECONDS = 1e-3


class Outcome(enum.Enum):
    SAME = "same"
    PASSES = "passes"
    DIFFERENT = "different"
    """Another failure, or no way to tell. Never "still fails"."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    seen: Failure | None = None
    """The failure that it showed."""
    why: str = ""
    flaky: bool = field(default=False, compare=False)
    """The case was run several times, and only some of the runs showed the failure."""
    guessed: bool = field(default=False, compare=False)
    """A crash was taken for the same although its signature is another."""
    versions: dict[str, str] = field(default_factory=dict, compare=False)
    read: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The files that the run turned out to read, as `identity.unchanged` takes them."""
    is_timed: bool = field(default=False, compare=False)
    module: str = field(default="", compare=False)
    """The fingerprint of the module that was run, if one was."""

    @property
    def same(self) -> bool:
        return self.outcome is Outcome.SAME

    @property
    def passes(self) -> bool:
        return self.outcome is Outcome.PASSES

    @property
    def is_cacheable(self) -> bool:
        """Whether it may be journalled.

        It may not if the machine may have caused it, or if there was no way to tell.
        """
        return self.seen.traits.is_cacheable if self.seen else self.passes and not self.is_timed


class Match(enum.Enum):
    """How closely a failure must resemble the one that is sought."""

    SIGNATURE = "the same signature, at most with an op that the first log did not name"
    REDUCED = "the same signature, and not forged by an edit"
    DIVERGED = "at run time, also a wrong shape or a failure to run, as a wrong op may show once it is cut out"
    LOWERED = "the same signature apart from the op, since a lowered program no longer has the user's"
    OTHER_BUILD = "the same signature, or a crash whose signature cannot be compared across builds"

    def holds(self, sought: Failure, seen: Failure) -> bool:
        if self is Match.LOWERED:
            return without_op(seen.signature) in map(without_op, sought.signatures)
        is_alike = sought.is_repeated_by(seen)
        if self is Match.DIVERGED and seen.stage == "inference":
            is_alike = is_alike or _may_have_one_cause(sought, seen)
        return is_alike and not (self in (Match.REDUCED, Match.DIVERGED) and _is_forged(sought, seen))

    def may_hold(self, sought: Failure, seen: Failure) -> bool:
        """Tell whether two crashes' signatures differ, but would also differ if they were one bug."""
        if self is not Match.OTHER_BUILD or not sought.kind == seen.kind == "crash":
            return False
        if sought.is_anonymous_crash or seen.is_anonymous_crash:
            return len({each.details.get("signal") for each in (sought, seen)} - {None}) < 2
        # A source build stops at an assertion, where a wheel goes on and crashes in the same function.
        return sought.is_assertion != seen.is_assertion and bool(set(sought.frames[:1]) & set(seen.frames[:2]))


def _may_have_one_cause(sought: Failure, seen: Failure) -> bool:
    """Tell whether two failures at run time may come from one wrong op.

    A wrong shape may show as wrong values or as a failure to run. Wrong values alone stop no module.
    """
    kinds = ("numerics", "runtime-error", "crash")
    is_only_in_values = seen.is_wrong_numbers and "numerics: shape" not in seen.signature
    return sought.kind in kinds and seen.kind in kinds and (sought.is_wrong_numbers or not is_only_in_values)


def _is_forged(sought: Failure, seen: Failure) -> bool:
    """Tell whether an edit may have made a failure that only looks like the sought one.

    A large numerical error may not shrink into a rounding difference. A parse error must point at the same text, since
    dropping any definition makes a new undefined value. A slow program may not shrink into the cost of a call, nor lose
    most of its slowdown.
    """

    def spot(failure: Failure) -> tuple[list[str], list[str]]:
        return _COLUMN.findall(failure.excerpt)[:1], failure.excerpt.splitlines()[1:2]

    if sought.kind == "parse-error":
        return spot(sought) != spot(seen)
    if sought.is_slow:
        least_seconds = min(_LEAST_SLOW_SECONDS, sought.details.get("seconds", 0) / 20)
        least_ratio = sought.details.get("ratio", 0) ** 0.5
        return seen.details.get("seconds", 0) < least_seconds or seen.details.get("ratio", 0) < least_ratio
    if sought.details.get("gross", False):
        return not seen.details.get("gross", True)
    return seen.details.get("relative", 1) <= precision_of("float32") < sought.details.get("relative", 0)

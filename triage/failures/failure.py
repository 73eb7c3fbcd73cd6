"""What failed and why, and when two failures are the same."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypedDict, Unpack

from triage.failures.kinds import KINDS, LOST_STATE, TOO_BIG_WHEN_RUN, Kind
from triage.system.documents import from_json

NO_LOWERING = "no-lowering"
ON_DATA = ("values", "sizes", "index")
"""The kinds for a module that is wrong on some inputs only."""

OWNERS = ("pytorch", "onnxscript", "onnx", "torch-mlir", "iree", "llvm", "user", "unknown")

NO_SYMBOLS = "no symbols"
NO_FRAMES = "no frames"
_AT = " @ "


@dataclass(frozen=True)
class Reason:
    """Why a program fails: the nearest change that makes the failure go away."""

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


class Details(TypedDict, total=False):
    """What only some failures have. A rule's groups of these names are kept too."""

    operand: int
    dimension: int
    expected: int | str
    found: int | str
    lowered: str
    symbol: str
    module: str
    result: int
    guess: bool
    # An export
    exporter: str
    opset: int
    # A crash
    signal: str
    place: str
    other_signatures: list[str]
    onnx_checker: str
    # Wrong numbers
    reference: str
    reference_flags: list[str]
    gross: bool
    relative: float
    share: float
    within_a_step: bool
    error: float | None
    evaluator: str
    agrees_with: str
    edge: str
    # A slow module
    seconds: float
    ratio: float
    # A module that is too big
    bytes: int


@dataclass(frozen=True)
class Failure:
    stage: str | None
    kind: str
    op: str | None
    """The user's op, not what it was lowered to."""
    signature: str
    """What stays equal when names, shapes, paths, addresses and tool versions change."""
    message: str
    owner: str = "unknown"
    blockers: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()
    """Why that owner."""
    owner_verified: bool = False
    """True once an experiment has shown the owner. Otherwise it is a guess from the text."""
    advice: str = ""
    details: Details = field(default_factory=lambda: Details())
    line: int | None = None
    """The input's line that the diagnostic points at."""
    frames: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    excerpt: str = ""
    reason: Reason | None = None

    def with_details(self, **details: Unpack[Details]) -> "Failure":
        return replace(self, details=self.details | details)

    def blamed_on(self, owner: str, why: str, *, verified: bool) -> "Failure":
        """Return the failure with an owner. `verified` says that an experiment has shown it."""
        return replace(self, owner=owner, evidence=(why,), owner_verified=verified)

    @property
    def traits(self) -> Kind:
        if self.reason and self.reason.kind == "state":
            return LOST_STATE
        if self.is_too_big and self.stage == "inference":
            return TOO_BIG_WHEN_RUN
        return KINDS.get(self.kind, KINDS["unknown"])

    @property
    def signatures(self) -> tuple[str, ...]:
        """All its signatures. A crash whose site varies has several, and so may a wrong op once it is alone."""
        return tuple(sorted({self.signature, *self.details.get("other_signatures", ())}))

    def also_seen_as(self, signatures: Iterable[str]) -> "Failure":
        others = sorted({*self.signatures, *signatures} - {self.signature})
        return self.with_details(other_signatures=others) if others else self

    def is_repeated_by(self, seen: "Failure") -> bool:
        """Whether `seen` is this failure, at most with an op that this one's log did not show."""
        return any(theirs in self.signatures for each in seen.signatures for theirs in (each, without_op(each)))

    @property
    def is_wrong_numbers(self) -> bool:
        return self.kind == "numerics"

    @property
    def is_crash(self) -> bool:
        return self.kind == "crash"

    @property
    def is_timeout(self) -> bool:
        return self.kind == "timeout"

    @property
    def is_slow(self) -> bool:
        return self.kind == "slow"

    @property
    def is_too_big(self) -> bool:
        return self.kind == "too-big"

    @property
    def is_a_lost_connection(self) -> bool:
        return self.signature == "environment: connection"

    @property
    def is_about_time(self) -> bool:
        """Whether only a clock shows it, so that a busy machine may too."""
        return self.is_timeout or self.is_slow

    @property
    def is_anonymous_crash(self) -> bool:
        """A crash whose signature holds for one build only."""
        return self.kind == "crash" and (NO_SYMBOLS in self.signature or NO_FRAMES in self.signature)

    @property
    def is_assertion(self) -> bool:
        return self.signature.startswith("crash: assertion ")

    @property
    def is_no_bug(self) -> bool:
        """A mistake of the user's own, or a file for another release. `reduce` and `report` still serve it."""
        if self.reason and self.reason.kind == "version":
            return True
        return self.owner == "user" and (self.owner_verified or not self.traits.has_culprit or self.kind == "timeout")

    @property
    def hides_its_cause(self) -> bool:
        return self.traits.hides_its_cause

    @property
    def may_be_in_a_dispatch(self) -> bool:
        traits = self.traits
        is_compiler_bug = traits.has_culprit and traits.is_cacheable and self.kind not in ("unsupported-op", "too-big")
        return self.stage == "iree-compile" and is_compiler_bug

    @property
    def cause(self) -> str:
        """What failures are grouped by: the signature, with the diagnosed op where the text names none."""
        # The verifier crashes alike on whatever broken IR a pass left behind.
        vague_site = NO_FRAMES in self.signature or self.signature.startswith("crash: OperationVerifier")
        named_by_site = self.kind == "crash" and not vague_site
        signature = self.signatures[0] if self.kind == "crash" else self.signature
        if self.op is None or _AT in self.signature or named_by_site or self.kind == "parse-error":
            return signature
        return signature + _AT + self.op

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Failure":
        return from_json(stored, cls)

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


def signature_of(kind: str, identity: str, op: str | None) -> str:
    return (f"{kind}: {identity}" if identity else kind) + (_AT + op if op else "")


def failure_of(stage: str | None, kind: str, identity: str, message: str, **more: Any) -> Failure:
    """A failure that triage saw for itself, and no rule read from a log."""
    return Failure(
        stage=stage, kind=kind, op=None, signature=signature_of(kind, identity, None), message=message, **more
    )


def without_op(signature: str) -> str:
    return signature.partition(_AT)[0]

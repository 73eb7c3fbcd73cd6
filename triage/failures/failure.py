"""What failed, and when two failures are the same."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

STAGES = ("model-run", "onnx-import", "torch-mlir", "iree-compile", "inference")

KINDS = (
    "environment", "model-error", "unsupported-export-op", "export-error", "invalid-model", "import-error",
    "parse-error", "bad-flag", "unsupported-op", "unsupported-type", "linalg-shape-mismatch",
    "verifier-error", "codegen-error", "resource-limit", "link-error", "crash", "timeout", "out-of-memory",
    "version-mismatch", "bad-input", "runtime-error", "numerics", "unknown",
)  # fmt: skip

OWNERS = ("pytorch", "onnxscript", "onnx", "torch-mlir", "iree", "user", "unknown")

NO_SYMBOLS = "no symbols"
NO_FRAMES = "no frames"
_AT = " @ "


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
    details: dict[str, Any] = field(default_factory=dict)
    line: int | None = None
    """The input's line that the diagnostic points at."""
    frames: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    command: str | None = None
    excerpt: str = ""

    @property
    def signatures(self) -> tuple[str, ...]:
        """More than one for a crash that strikes at several sites from run to run of the same input."""
        return tuple(sorted({self.signature, *self.details.get("other_signatures", ())}))

    def also_seen_as(self, signatures: Iterable[str]) -> "Failure":
        others = sorted({*self.signatures, *signatures} - {self.signature})
        return replace(self, details=self.details | {"other_signatures": others}) if others else self

    def is_repeated_by(self, seen: "Failure") -> bool:
        """Whether `seen` is this failure, at most with an op that this one's log did not show."""
        return any(theirs in self.signatures for each in seen.signatures for theirs in (each, without_op(each)))

    @property
    def is_anonymous_crash(self) -> bool:
        """A crash whose signature holds for one build only."""
        return self.kind == "crash" and (NO_SYMBOLS in self.signature or NO_FRAMES in self.signature)

    @property
    def hides_its_cause(self) -> bool:
        """Whether an unrelated defect in the same op would read the same."""
        return self.kind in ("unsupported-op", "unsupported-type")

    @property
    def cause(self) -> str:
        """What failures are grouped by: the signature, with the diagnosed op where the text names none."""
        # The verifier crashes alike on whatever broken IR a pass left behind.
        vague_site = NO_FRAMES in self.signature or self.signature.startswith("crash: OperationVerifier")
        named_by_site = self.kind == "crash" and not vague_site
        if self.op is None or _AT in self.signature or named_by_site:
            return self.signatures[0]
        return self.signatures[0] + _AT + self.op

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Failure":
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in known.items()
        }
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


def signature_of(kind: str, identity: str, op: str | None) -> str:
    return (f"{kind}: {identity}" if identity else kind) + (_AT + op if op else "")


def without_op(signature: str) -> str:
    return signature.partition(_AT)[0]

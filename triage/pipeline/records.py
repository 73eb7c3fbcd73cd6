"""What the stages did."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from triage.failures import Failure
from triage.programs.data import Data
from triage.stages import STAGES

Status = Literal["passed", "failed", "mismatch", "notrun"]


@dataclass(frozen=True)
class StageRecord:
    status: Status = "notrun"
    argv: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    """As they can be pasted into a shell."""
    seconds: float = 0.0
    failures: tuple[Failure, ...] = ()
    notes: tuple[str, ...] = ()
    key: str = ""
    """A digest of the inputs, options and tools."""
    files: dict[str, str] = field(default_factory=dict)
    """Fingerprints of what else must be unchanged for the record to hold."""
    reused: bool = False


@dataclass
class Run:
    folder: Path
    stages: dict[str, StageRecord] = field(default_factory=lambda: {stage: StageRecord() for stage in STAGES})
    versions: dict[str, str] = field(default_factory=dict)
    onnx: Path | None = None
    mlir: Path | None = None
    """Before the torch-mlir stage."""
    compile_input: Path | None = None
    compile_flags: tuple[str, ...] = ()
    inputs: tuple[Data, ...] = ()
    expected: tuple[Data, ...] = ()

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for record in self.stages.values() for failure in record.failures)

    @property
    def failure(self) -> Failure | None:
        return next(iter(self.failures), None)

    @property
    def notes(self) -> list[str]:
        return [note for record in self.stages.values() for note in record.notes]

    def log(self, stage: str | None) -> Path:
        return self.folder / f"{stage}.log"

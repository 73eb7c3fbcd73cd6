"""How much to do, and where to put it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from triage.stages import STAGES
from triage.system.errors import BadInput


def default_jobs() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Settings:
    out: Path = Path("triage-out")
    jobs: int = field(default_factory=default_jobs)
    first: str = STAGES[0]
    last: str = STAGES[-1]
    reduce: bool = True
    max_time: float | None = None
    """Seconds for one reduction."""
    diagnosis_time: float = 180.0
    fresh: bool = False
    """Reuse nothing from an earlier run."""
    keep_artifacts: bool = False
    checkouts: tuple[Path, ...] = ()
    """Clones of IREE and torch-mlir, which are only read."""

    def __post_init__(self) -> None:
        for option, seconds in (("--max-time", self.max_time), ("--diagnosis-time", self.diagnosis_time)):
            if seconds is not None and not seconds >= 0:
                raise BadInput(f"{option} takes a number of seconds.")

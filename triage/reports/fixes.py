"""What `triage fix` hands back, and its `fix.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triage.documents import as_json
from triage.failures import Failure
from triage.files import FORMAT, write_json
from triage.own_files import OwnFiles

FOLDER = "fix"


@dataclass
class Step:
    failure: Failure
    change: str | None
    """What got the model past it. None while that is being looked for."""
    issue: Path | None = None
    """The draft for its owner, if it is a bug to file."""
    is_needed: bool = True
    """False if the later changes avoid the failure too, so that this one was taken back."""


@dataclass
class Fix:
    name: str
    dir: Path
    """The result folder of the unchanged model. What was made here is in its subfolder `fix`."""
    runs: bool = False
    """The module was run, and agreed with the original."""
    reached: str | None = None
    """The last stage that it passes."""
    model: Path | None = None
    """The changed model, or the user's own if only flags changed."""
    import_flags: tuple[str, ...] = ()
    compile_flags: tuple[str, ...] = ()
    module: Path | None = None
    script: Path | None = None
    export_lines: str | None = None
    """For a PyTorch model: what to change in its export."""
    steps: list[Step] = field(default_factory=list)
    compared: str | None = None
    """With what, and on which inputs."""
    limits: list[str] = field(default_factory=list)
    remaining: Failure | None = None
    remaining_issue: Path | None = None
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_built: bool = False
    """The search has ended and its files are written. Only the issues may be missing."""

    def to_json(self) -> dict[str, Any]:
        """Its paths open from the current folder."""
        document: dict[str, Any] = as_json(self)
        return document

    def save(self) -> None:
        with OwnFiles(self.dir).writing(f"{FOLDER}/fix.json"):
            write_json(self.dir / FOLDER / "fix.json", {"format": FORMAT, **as_json(self, self.dir / FOLDER)})

"""What the stages did."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from triage.case import Archive
from triage.failures import Failure
from triage.programs.data import Data
from triage.samples.sample import Agreement
from triage.stages import STAGES
from triage.system.files import fingerprint
from triage.system.processes import Command
from triage.trials.speeds import Speed

Status = Literal["passed", "failed", "mismatch", "notrun"]
TRACED = "The export holds only for inputs like the example"
"""How a note of the model-run stage starts, if the tracing exporter has made something a constant."""


@dataclass(frozen=True)
class Emulation:
    """How a script runs a module of another architecture."""

    qemu: tuple[str, ...]
    tools: str
    """The folder of that architecture's runtime, from the script's own."""
    setup: str
    """A line of sh that gets the runtime, unless it is there."""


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
    """The stage's identity."""
    files: dict[str, str] = field(default_factory=dict)
    """What it wrote, and what it turned out to read. None of them may change."""
    reused: bool = False
    env: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    compared_with: str | None = None
    """Where the expected outputs came from, if the module's were compared."""
    agreement: Agreement | None = None
    undecided: bool = False
    """It has no failure, but has not passed either: the machine stopped the reference, or a script cannot tell."""
    settings: tuple[str, ...] = ()
    """The values of environment variables that its log shows. A later report may be written without them set."""
    speed: Speed | None = None
    cannot_tell: str = ""
    """Why the module could not be held to a reference, as a sentence. The model has then not passed."""
    ran_on: str | None = None
    emulation: Emulation | None = None

    @classmethod
    def of(cls, command: Command, seconds: float, failures: tuple[Failure, ...], **more: Any) -> "StageRecord":
        return cls(
            status="failed" if failures else "passed",
            argv=command.argv,
            commands=(command.pasteable(),),
            env=dict(command.env),
            seconds=seconds,
            failures=failures,
            **more,
        )

    def uncompared(self, why: str, by_machine: bool = False) -> "StageRecord":
        """The record of a stage that ended with no failure and no verdict."""
        return replace(self, cannot_tell=why, notes=(*self.notes, why), undecided=self.undecided or by_machine)

    @property
    def public_status(self) -> Status:
        """The status as users see it. A module that merely ran has not passed."""
        return "notrun" if self.cannot_tell else self.status

    @property
    def is_cacheable(self) -> bool:
        """Whether it may be reused. A failure that no rule knows may be the machine's too."""
        if self.undecided or self.speed:
            return False
        return all(each.traits.is_cacheable and each.kind != "unknown" for each in self.failures)

    def reused_in(self, folder: Path, versions: dict[str, str]) -> "StageRecord":
        """Mark a record as reused, with its commands for a folder that may have been moved."""
        commands = (Command(self.argv, folder, self.env).pasteable(),) if self.argv else ()
        return replace(self, reused=True, commands=commands, versions=versions)


@dataclass
class Run:
    folder: Path
    stages: dict[str, StageRecord] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    onnx: Path | None = None
    mlir: Path | None = None
    """Before the torch-mlir stage."""
    compile_input: Path | None = None
    compile_flags: tuple[str, ...] = ()
    inputs: tuple[Data, ...] = ()
    expected: tuple[Data, ...] = ()
    parameters: tuple[Archive, ...] = ()
    """The archives that the module was run with, made-up ones too."""
    function: str | None = None
    """The one that was called, if the user named none."""
    module_bytes: int | None = None
    weight_bytes: int | None = None
    """Those of the constants in the compiler's input."""
    peak_bytes: int | None = None
    """What one call allocates, if the compiler knows that or it was measured."""

    def __post_init__(self) -> None:
        self.stages = {stage: StageRecord() for stage in STAGES} | self.stages

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for record in self.stages.values() for failure in record.failures)

    @property
    def failure(self) -> Failure | None:
        return next(iter(self.failures), None)

    @property
    def module(self) -> str:
        """The fingerprint of the module that was run. Empty if none was."""
        return fingerprint(self.folder / "model.vmfb") if self.stages["inference"].argv else ""

    @property
    def lowering_flag(self) -> str | None:
        """The pipeline that torch-mlir-opt was given, if it was run."""
        return next((word for word in self.stages["torch-mlir"].argv if word.startswith("-pass-pipeline=")), None)

    def input_of(self, stage: str | None) -> Path | None:
        """Return the program that the torch-mlir or the iree-compile stage was given."""
        return self.mlir if stage == "torch-mlir" else self.compile_input

    @property
    def statuses(self) -> dict[str, str]:
        return {stage: record.public_status for stage, record in self.stages.items()}

    @property
    def cannot_tell(self) -> str | None:
        """Why a run that has no failure has not passed either."""
        return self.stages["inference"].cannot_tell or None

    @property
    def agreement(self) -> Agreement | None:
        return self.stages["inference"].agreement

    @property
    def ran_on(self) -> str | None:
        """Where the module ran, in a few words. None if it did not."""
        record = self.stages["inference"]
        return record.ran_on or ("local" if record.argv else None)

    @property
    def speed(self) -> Speed | None:
        return self.stages["inference"].speed

    @property
    def notes(self) -> list[str]:
        source = self.stages["inference"].compared_with
        return [*self.remarks, *([f"Compared with {source}."] if source else [])]

    @property
    def remarks(self) -> list[str]:
        return [note for record in self.stages.values() for note in record.notes]

    @property
    def seconds(self) -> float:
        return sum(record.seconds for record in self.stages.values())

    @property
    def is_cacheable(self) -> bool:
        return all(record.is_cacheable for record in self.stages.values())

    @property
    def read(self) -> dict[str, str]:
        """What the stages turned out to read outside their folder, as `identity.of_read` names it."""
        files = (item for record in self.stages.values() for item in record.files.items())
        return {name: known for name, known in files if name.startswith(("/", "$", "hub:"))}

    @property
    def settings(self) -> list[str]:
        return [value for record in self.stages.values() for value in record.settings]

    def log(self, stage: str | None) -> Path:
        return self.folder / f"{stage}.log"

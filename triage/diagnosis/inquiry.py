"""What an experiment is given, and what it finds. All of that was seen, and not inferred."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.examiner import Examiner
from triage.failures import Failure
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version
from triage.trials.speeds import Tried
from triage.trials.trial import Trial
from triage.verdicts import Match


@dataclass(frozen=True)
class Workaround:
    text: str
    on_whole_model: bool
    """False if it was only tried on the repro."""
    through: str
    """The last stage that it was seen to pass."""
    compared: bool = False
    """Whether its outputs were seen to agree with the reference for the unchanged model."""
    release: str | None = None
    """The newer release that it uses, if it is an upgrade."""
    but: str | None = None
    """What is wrong with it."""
    times: str | None = None
    """For a slow module, what it then takes."""
    regressed_from: str | None = None
    """The release that it uses, if that stands in for a build of the user's, which may well be the newer one."""

    def on_release(self, version: str, toolchain: Toolchain) -> "Workaround":
        """The same workaround, which takes the latest IREE in place of this toolchain's."""
        if is_version(toolchain.iree.version):
            return replace(self, release=f"IREE {version}")
        return replace(self, regressed_from=version)

    def __str__(self) -> str:
        what = "the whole model" if self.on_whole_model else "the repro"
        if self.times:
            return f"{self.text} ({what} then takes {self.times})"
        numbers = "" if self.compared or self.through == "inference" else "; its outputs were not compared"
        numbers = f", but {self.but}" if self.but else numbers
        return f"{self.text} ({what} passes {self.through}{numbers})"


@dataclass(frozen=True)
class OnTheTarget:
    """How a failure away from the host compares with the same case on it."""

    only_there: bool
    text: str
    decided_by: str | None = None
    """The feature or flag without which it passes, or with which it does."""
    driver: str | None = None
    """A GPU's name and driver, for a failure when the module runs."""


@dataclass
class Diagnosis:
    phase: str | None = None
    failing_pass: str | None = None
    pass_flag: str | None = None
    ir_before: Path | None = None
    one_pass: tuple[str, ...] = ()
    """A command that shows the failure on `ir_before`, which `{}` stands for."""
    torch_mlir_pipeline: str | None = None
    torch_mlir_version: str | None = None
    """Set if that torch-mlir-opt was seen to fail the same way with the pipeline."""
    dispatch: Path | None = None
    """The one that fails alone, or for wrong numbers the first whose outputs are wrong."""
    dispatch_name: str | None = None
    """In the whole model."""
    module: str | None = None
    source: str | None = None
    workarounds: list[Workaround] = field(default_factory=list)
    faster_form: Path | None = None
    """A slow repro's computation as ONNX text, as the first workaround has it."""
    tried: list[Tried] = field(default_factory=list)
    """For a slow repro, the flags and forms that were timed."""
    passes_on: str | None = None
    """A later IREE with which the whole model passes. So must its repro."""
    has_all_blockers: bool = False
    """The search for them has come to its end."""
    about_the_source: str | None = None
    """Why there is no link to torch-mlir's source, and how to get one."""
    target: OnTheTarget | None = None
    unfinished: list[str] = field(default_factory=list)
    """The experiments that the time budget cut short."""


@dataclass(frozen=True)
class Inquiry(Trial):
    """The trial in which the whole model failed, with what is known of that failure so far."""

    last: str
    """The stage that the user wanted to reach."""
    failure: Failure
    """With what the experiments so far have added."""
    found: Diagnosis
    examiner: Examiner
    repro: Trial | None = None
    checkouts: Sequence[Path] = ()

    @property
    def smallest(self) -> Trial:
        return self.repro or self

    def examining(self, match: Match = Match.SIGNATURE) -> Examiner:
        """An examiner of the failure as the smallest case shows it."""
        seen = self.smallest.run.failure or self.failure
        return replace(
            self.examiner, failure=seen.also_seen_as(self.failure.details.get("other_signatures", ())), match=match
        )

    def finding(self, **findings: Any) -> "Inquiry":
        return replace(self, found=replace(self.found, **findings))

    def blaming(self, owner: str, why: str, *, verified: bool, **changes: Any) -> "Inquiry":
        return replace(self, failure=replace(self.failure, **changes).blamed_on(owner, why, verified=verified))

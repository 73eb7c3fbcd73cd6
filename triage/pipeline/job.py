"""What a stage is given, and what it says that it depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triage.case import Case, limits_of
from triage.pipeline.execute import Shortcuts, execute
from triage.pipeline.oracles.oracle import Oracle
from triage.pipeline.records import Run, StageRecord
from triage.system.processes import Command, beside_others
from triage.toolchains import Toolchain, Tools


@dataclass(frozen=True)
class Depends:
    """What decides a stage's outcome, beside the program and what the earlier stages wrote."""

    projects: Sequence[str]
    """Whose tools it runs."""
    settings: object = None
    files: Sequence[Path] = ()
    words: Sequence[str] = ()
    """Flags and commands of the user's, which may name files and other commands."""
    reference_iree: str | None = None


@dataclass(frozen=True)
class Job:
    case: Case
    toolchain: Toolchain
    run: Run
    """The run so far."""
    shortcuts: Shortcuts
    oracle: Oracle | None = None
    """What the module is held to, if that is not its own case but the one that it was changed from."""

    def local(self, path: Path) -> str:
        """A path for a command that runs in the result folder."""
        return str(path.relative_to(self.run.folder) if path.is_relative_to(self.run.folder) else path)

    def command(self, tools: Tools, tool: str, *args: str) -> Command:
        return Command((tools.require(tool, native=not self.shortcuts.public), *args), self.run.folder)

    def execute(self, stage: str, tool: str, command: Command, tools: Tools | None = None) -> StageRecord:
        log, limits = self.run.log(stage), limits_of(self.case.options)
        with beside_others():
            ended, failures = execute(stage, tool, command, log, limits, self.shortcuts)
        return StageRecord.of(command, ended.seconds, failures, versions=tools.versions if tools else {})

"""One of the two releases, which can stop after a phase, show each pass, and go on from the other's IR."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.bisect.crossing.steps import Step, steps_in
from triage.case import Case, limits_of
from triage.examiner import Examiner
from triage.system import processes
from triage.system.files import new_folder
from triage.system.processes import Command
from triage.trials.trial import Trial
from triage.verdicts import Match, Outcome

_EACH_PASS = (
    "--mlir-print-ir-before-all",
    "--mlir-print-ir-after-all",
    "--mlir-print-ir-module-scope",
    "--mlir-disable-threading",
)
_DUMPS_UP_TO = 200 << 20


def _from(phase: str | None) -> list[str]:
    return [f"--compile-from={phase}"] if phase else []


@dataclass
class Side:
    name: str
    trial: Trial
    """Of the whole case, which has the outcome `own`."""
    own: Outcome
    case: Case
    """With the data that shows the failure."""
    examiner: Examiner
    scratch: Path
    _runs: Examiner = field(default_factory=Examiner)
    """Makes this release's runs. It keeps the crashes that it has seen, which hold for one toolchain only."""

    def _compiler(self, source: Path, *flags: str) -> Command:
        argv = (
            self.trial.toolchain.iree.require("iree-compile", native=True),
            str(source),
            *self.trial.run.compile_flags,
            *flags,
        )
        return Command(argv, self.scratch, {"LLVM_DISABLE_SYMBOLIZATION": "1"})

    def up_to(self, phase: str | None) -> Path | None:
        """Its IR after a phase, or its input. None if it fails by then."""
        assert self.trial.run.compile_input
        if phase is None:
            return self.trial.run.compile_input
        if not (path := self.scratch / f"{self.name}-{phase}.mlir").exists():
            command = self._compiler(self.trial.run.compile_input, f"--compile-to={phase}", "-o", str(path))
            if not processes.run(command, lambda output: None, limits_of(self.case.options)).ok:
                return None
        return path

    def steps(self, after: str | None, last: str) -> list[Step]:
        """Its passes between two phases. Empty if they print too much."""
        if (source := self.up_to(after)) is None:
            return []
        command = self._compiler(source, *_from(after), f"--compile-to={last}", *_EACH_PASS, "-o", "/dev/null")
        with tempfile.TemporaryFile(dir=self.scratch) as log:
            processes.run(
                command, lambda block: log.tell() < _DUMPS_UP_TO and log.write(block), limits_of(self.case.options)
            )
            if log.tell() >= _DUMPS_UP_TO:
                return []
            log.seek(0)
            return steps_in(line.decode(errors="replace") for line in log)

    def goes_on(self, program: Path | str, after: str | None) -> Outcome:
        """From IR, or its text, that has come at least as far as that phase. DIFFERENT if it cannot read it."""
        folder, failure = new_folder(self.scratch), self.examiner.failure
        assert failure
        if isinstance(program, str):
            (folder / "crossed.mlir").write_text(program, "utf-8")
        case = self.case.on_file(program if isinstance(program, Path) else folder / "crossed.mlir")
        case = case.with_options(backend=None, compile_flags=(*self.trial.run.compile_flags, *_from(after)))
        run = self._runs.trial_in(folder, case, self.trial.toolchain, "iree-compile").run
        if failure.stage == "inference" and not run.failure:
            # The function and its signature are read from the source.
            compiled = Trial(self.case, self.trial.toolchain, replace(self.trial.run, folder=folder))
            run = Examiner.trial_of_the_module(compiled, folder / "run").run
        found = [
            replace(self.examiner, match=match).judge(self.case, run) for match in (Match.LOWERED, Match.OTHER_BUILD)
        ]
        return Outcome.SAME if any(each.same for each in found) else found[0].outcome

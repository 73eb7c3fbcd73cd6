"""One of the two releases, which can stop after a phase, show each pass, and go on from the other's IR."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.bisect.crossing.steps import Step, steps_in
from triage.case import Case, limits_of
from triage.examiner import Examiner
from triage.pipeline import Run, Shortcuts, run_stages
from triage.pipeline.runner import run_again
from triage.system import processes
from triage.system.files import new_folder
from triage.system.processes import Command
from triage.toolchains import Toolchain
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
    toolchain: Toolchain
    run: Run
    """Of the whole case, which has the outcome `own`."""
    own: Outcome
    case: Case
    """With the data that shows the failure."""
    examiner: Examiner
    scratch: Path
    _shortcuts: Shortcuts = field(default_factory=lambda: Shortcuts(warm=True, traces={}))

    def _folder(self) -> Path:
        return new_folder(self.scratch)

    def _compiler(self, source: Path, *flags: str) -> Command:
        argv = (self.toolchain.iree.require("iree-compile", native=True), str(source), *self.run.compile_flags, *flags)
        return Command(argv, self.scratch, {"LLVM_DISABLE_SYMBOLIZATION": "1"})

    def up_to(self, phase: str | None) -> Path | None:
        """Its IR after a phase, or its input. None if it fails by then."""
        assert self.run.compile_input
        if phase is None:
            return self.run.compile_input
        if not (path := self.scratch / f"{self.name}-{phase}.mlir").exists():
            command = self._compiler(self.run.compile_input, f"--compile-to={phase}", "-o", str(path))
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
        folder, failure = self._folder(), self.examiner.failure
        assert failure
        if isinstance(program, str):
            (folder / "crossed.mlir").write_text(program, "utf-8")
        case = self.case.on_file(program if isinstance(program, Path) else folder / "crossed.mlir")
        case = case.with_options(backend=None, compile_flags=(*self.run.compile_flags, *_from(after)))
        run = run_stages(case, self.toolchain, folder, last="iree-compile", shortcuts=self._shortcuts)
        if failure.stage == "inference" and not run.failure:
            # The function and its signature are read from the source.
            run = run_again(self.case, self.toolchain, replace(self.run, folder=folder), folder / "run")
        found = [
            replace(self.examiner, match=match).judge(self.case, run) for match in (Match.LOWERED, Match.OTHER_BUILD)
        ]
        return Outcome.SAME if any(each.same for each in found) else found[0].outcome

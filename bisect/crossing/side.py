"""One of the two releases, which can stop after a phase, show each pass, and go on from the other's IR."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.bisect.crossing.steps import PassRun, steps_in
from triage.case import Case
from triage.examiner import Examiner
from triage.programs.mlir.ir_dumps import Dump
from triage.system.files import new_folder
from triage.toolchains.compiler import Compiler
from triage.trials.trial import Trial
from triage.verdicts import Match, Outcome

_EACH_PASS = ("--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-ir-module-scope")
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

    @property
    def _compiler(self) -> Compiler:
        return replace(self.trial.compiler(), folder=self.scratch)

    def up_to(self, phase: str | None) -> Path | None:
        """Its IR after a phase, or its input. None if it fails by then."""
        assert self.trial.run.compile_input
        if phase is None:
            return self.trial.run.compile_input
        path = self.scratch / f"{self.name}-{phase}.mlir"
        return path if path.exists() or self._compiler.up_to(self.trial.run.compile_input, phase, path) else None

    def steps(self, after: str | None, last: str) -> list[PassRun]:
        """Its passes between two phases. Empty if they print too much."""
        if (source := self.up_to(after)) is None:
            return []
        dumps, size = list[Dump](), 0

        def keep(dump: Dump) -> None:
            nonlocal size
            size += len(text := dump.text)
            if size < _DUMPS_UP_TO:
                dumps.append(replace(dump, lines=[text]))

        flags = (*_from(after), f"--compile-to={last}", *_EACH_PASS)
        self._compiler.each_pass(source, keep, *flags, most_bytes=_DUMPS_UP_TO)
        return steps_in(dumps) if size < _DUMPS_UP_TO else []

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

"""The one dispatch of a compilation that fails alone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from triage.case import Case
from triage.examiner import Examiner
from triage.programs import tensors
from triage.programs.mlir.constants import with_ones
from triage.programs.mlir.dispatches import Dispatch, dump_flags, dumped_in
from triage.programs.tensor_files import Array
from triage.system.files import write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import thread_pool
from triage.toolchains.compiler import SOURCES
from triage.trials.mlir_as_given import EXECUTABLE_MODE
from triage.trials.records import Run
from triage.trials.trial import Trial
from triage.verdicts import Match

DISPATCH_FILE = "dispatch.mlir"
_CONFIGURED = "executable-configurations"
_PHASES = {
    "executable-targets": "failed to run translation of source executable|TranslateTargetExecutableVariants",
    _CONFIGURED: "failed to run configuration of source executable|ConfigureTargetExecutableVariants",
}


def phase_in_the_log(run: Run) -> str | None:
    """The phase of code generation that a failing compilation's own message or stack names."""
    log = run.log("iree-compile")
    text = log.read_text("utf-8", "replace") if run.stages["iree-compile"].failures and log.exists() else ""
    return next((phase for phase, words in _PHASES.items() if re.search(words, text)), None)


def alone(case: Case, compile_flags: Sequence[str], dispatch: Path) -> Case:
    return case.on_file(dispatch).with_options(backend=None, compile_flags=(*compile_flags, EXECUTABLE_MODE))


def failing_dispatch(trial: Trial, examiner: Examiner, scratch: Path, jobs: int = 1) -> Dispatch | None:
    """Find the dispatch that fails alone. One compilation dumps them all, and the log's suspects are tried first."""
    case, run = trial.case, trial.run
    source, toolchain = run.compile_input, trial.toolchain.variant("torch-mlir", None)
    if source is None or EXECUTABLE_MODE in run.compile_flags or examiner.failure is None:
        return None
    failure, examiner = run.failure or examiner.failure, replace(examiner, match=Match.LOWERED)
    whole = case.on_file(source).with_options(backend=None, compile_flags=(*run.compile_flags, *dump_flags(scratch)))
    phase = phase_in_the_log(run)
    fails_early = examiner.ask(whole, toolchain, phase=SOURCES if phase else _CONFIGURED).same or phase == _CONFIGURED
    mentioned = {int(number) for number in re.findall(r"dispatch_(\d+)", failure.excerpt)}

    def likelihood(dispatch: Dispatch) -> tuple[bool, bool]:
        return dispatch.number not in mentioned, failure.line not in dispatch.lines_of(source)

    def fails(dispatch: Dispatch) -> bool:
        # A dispatch that passes costs far less if its code need not be generated.
        flags = (*run.compile_flags, f"--compile-from={SOURCES}")
        early = case.on_file(dispatch.path).with_options(backend=None, compile_flags=flags)
        if fails_early and examiner.ask(early, toolchain, phase=_CONFIGURED).passes:
            return False
        return examiner.ask(alone(case, run.compile_flags, dispatch.path), toolchain).same

    waiting = iter(sorted(dumped_in(scratch), key=likelihood))
    with thread_pool(jobs) as pool:
        while batch := list(islice(waiting, jobs)):
            for dispatch, is_it in zip(batch, pool.map(fails, batch), strict=True):
                if is_it:
                    text = dispatch.path.read_text("utf-8")
                    (blank := Dispatch(scratch / "with-ones.mlir")).path.write_text(with_ones(text), "utf-8")
                    return blank if with_ones(text) != text and fails(blank) else dispatch
    return None


@dataclass
class FoundDispatch:
    """The dispatch that a reduction comes upon. It goes into the result folder as soon as it is known."""

    run: Run
    on_found: Callable[[str, Path], None] | None = None
    """Told the dispatch's name and its file. With None, nothing is written."""
    name: str | None = None

    @property
    def path(self) -> Path:
        return self.run.folder / DISPATCH_FILE

    def write(self, text: str) -> None:
        with OwnFiles(self.run.folder).writing(DISPATCH_FILE):
            write_text(self.path, text)

    def keep(self, dispatch: Dispatch, inputs: Sequence[Array] = (), remark: str = "") -> set[int]:
        """Note and write a dispatch. Returns the lines of its ops in the MLIR that the program was imported to."""
        self.name = dispatch.name + remark
        if self.on_found:
            self.write(dispatch.text)
            with OwnFiles(self.run.folder).writing("dispatch-input.[0-9]*"):
                tensors.store(self.run.folder, "dispatch-input", inputs)
            self.on_found(self.name, self.path)
        return dispatch.lines_of(self.run.mlir) if self.run.mlir else set()

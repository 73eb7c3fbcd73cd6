"""Put the dispatch that fails into the result folder as soon as it is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from triage.case import Case
from triage.dispatches.failing import DISPATCH_FILE, failing_dispatch
from triage.examiner import Examiner
from triage.programs import tensors
from triage.programs.mlir.dispatches import Dispatch
from triage.programs.tensor_files import Array
from triage.system.files import write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.records import Run
from triage.trials.trial import Trial


@dataclass
class DispatchFirst:
    case: Case
    toolchain: Toolchain
    run: Run
    scratch: Path
    jobs: int
    on_found: Callable[[str, Path], None] | None
    """Told the dispatch's name and its file. With None, nothing is written."""
    name: str | None = None

    @property
    def path(self) -> Path:
        return self.run.folder / DISPATCH_FILE

    def write(self, text: str) -> None:
        with OwnFiles(self.run.folder).writing(DISPATCH_FILE):
            write_text(self.path, text)

    def found(self, dispatch: Dispatch, inputs: Sequence[Array] = (), remark: str = "") -> set[int]:
        """Returns the lines of its ops in the MLIR that the program was imported to."""
        self.name = dispatch.name + remark
        if self.on_found:
            self.write(dispatch.text)
            with OwnFiles(self.run.folder).writing("dispatch-input.[0-9]*"):
                tensors.store(self.run.folder, "dispatch-input", inputs)
            self.on_found(self.name, self.path)
        return dispatch.lines_of(self.run.mlir) if self.run.mlir else set()

    def of_a_compile_failure(self, examiner: Examiner) -> set[int]:
        failure = examiner.failure
        if self.case.has_own_command or not (failure and failure.may_be_in_a_dispatch):
            return set()
        with activity("looking for the dispatch"):
            folder = self.scratch / "dispatches"
            dispatch = failing_dispatch(Trial(self.case, self.toolchain, self.run), examiner, folder, self.jobs)
        return self.found(dispatch) if dispatch else set()

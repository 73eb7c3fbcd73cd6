"""One reduction from start to end: the search, its guards, and the best case on disk."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

from triage.failures import Failure
from triage.files import Journal, digest, human_size
from triage.pipeline import Case
from triage.reducers import flags
from triage.reducers.engine import Pass, Search
from triage.reducers.guard import Guard
from triage.reducers.language import Language, Neighbour
from triage.reducers.oracle import INVALID, Answer, Oracle
from triage.toolchains import Toolchain

T = TypeVar("T")

FLAKY_REPEATS = 8
_EARLY_PHASES = ("input", "flow")
_MOST_NEIGHBOURS = 16
_FLAKY_SAMPLES = 3


class OutOfTime(Exception):
    pass


class Reduction(Generic[T]):
    def __init__(
        self,
        language: Language[T],
        case: Case,
        toolchain: Toolchain,
        failure: Failure,
        folder: Path,
        jobs: int,
        deadline: float | None,
        show: Callable[[str], None],
    ) -> None:
        self.language, self.case, self.folder = language, case, folder
        self.jobs, self.deadline, self.show = jobs, deadline, show
        self.oracle = Oracle(case, toolchain, failure, Journal(folder / "reduce.journal"), language.is_same_spot)
        self.history: list[T] = [language.start]
        self.passing: list[str] = []
        """The changes to the result that were seen to make the failure go away."""
        by_signature = not (case.test and (case.test.script or case.test.match))
        self.guard = Guard(language, self._passes) if failure.hides_its_cause and by_signature else None
        # A diagnosed culprit is not in the signature, so nothing else would hold on to it.
        self._culprit = failure.op if by_signature and failure.op in language.ops(language.start) else None
        self._signature: str | None = None if by_signature and failure.kind != "crash" else ""
        self._runs: dict[str, bool] = {}

    @property
    def failure(self) -> Failure:
        return self.oracle.failure

    @property
    def best(self) -> T:
        return self.history[-1]

    def write(self, program: T, folder: Path, readable: bool = False, case: Case | None = None) -> Case:
        """The program on disk, under the flags that are left."""
        written, case = self.language.write(program, folder, readable), case or self.case
        return replace(
            written.with_options(compile_flags=case.options.compile_flags, run_flags=case.options.run_flags),
            test=case.test,
        )

    def ask(self, program: T, whole: bool = False, case: Case | None = None, attempt: int = 0) -> Answer:
        language, case = self.language, case or self.case

        def test(judge: Callable[[Case], Answer], folder: Path) -> Answer:
            # A compiler turns an invalid program down at once, so there only a success needs the verifier.
            if not language.is_valid(program) or (case.has_own_command and not language.verifies(program)):
                return INVALID
            answer = judge(self.write(program, folder, case=case))
            return INVALID if answer.same and not case.has_own_command and not language.verifies(program) else answer

        content = digest(language.content(program), flags.optional_flags(case), attempt)
        return self.oracle.ask(content, test, language.size(program).ops, whole)

    def _passes(self, program: T) -> bool:
        return self.ask(program, whole=True).passes

    def _is_same(self, answer: Answer) -> bool:
        if self.failure.details.get("gross") and not answer.gross:
            return False
        return answer.same and (not self._signature or answer.signature == self._signature)

    def _still_runs(self, candidate: T, best: T) -> bool:
        key = self.language.content(best)
        if key not in self._runs:
            self._runs[key] = self.language.runs(best)
        return not self._runs[key] or self.language.runs(candidate)

    def _accepts(self, candidate: T, best: T, step: Pass[T]) -> bool:
        guard = self.guard
        if self._culprit and self._culprit not in self.language.ops(candidate):
            return False
        if (guard and not guard.may_test(candidate)) or not self._is_same(self.ask(candidate)):
            return False
        if step.changes_meaning and not self._still_runs(candidate, best):
            return False
        return guard is None or guard.keeps_cause(candidate)

    def _on_try(self, doing: str) -> None:
        size = self.language.size(self.best)
        self.show(f"{size.ops} ops, {human_size(size.bytes)}, {self.oracle.tests} tests, {doing}")
        # Replaying the journal is free, and must reach the earlier best before it may stop.
        if self.deadline and self.oracle.tests and time.monotonic() > self.deadline:
            raise OutOfTime

    def _on_better(self, program: T) -> None:
        self.history.append(program)
        if self.oracle.tests:
            self.write(program, self.folder / "repro")
        if len(self.history) == 2:
            # Where the log named no op, the first candidate's does. The reduction then stays on that op.
            self._signature = self.ask(program).signature if self._signature is None else self._signature
            self._find_phase()

    def _find_phase(self) -> None:
        if self.failure.stage != "iree-compile" or self.case.has_own_command or self.failure.kind == "timeout":
            return
        for self.oracle.phase in _EARLY_PHASES:
            if self._is_same(self.ask(self.best)):
                return
        self.oracle.phase = None

    def publish(self) -> Case:
        return self.write(self.best, self.folder / "repro", readable=True)

    def _search(self) -> None:
        def size(program: T) -> tuple[int, ...]:
            return self.language.size(program).order()

        Search(self.best, size, self._accepts, self.jobs, self._on_better, self._on_try).run(self.language.passes)

    def _drop_flags(self) -> bool:
        def accepts(case: Case, best: Case, step: Pass[Case]) -> bool:
            return self._is_same(self.ask(self.best, case=case))

        before = self.case
        search = Search(
            before, lambda case: (len(flags.optional_flags(case)),), accepts, self.jobs, on_try=self._on_try
        )
        self.case = search.run([flags.DROP_FLAGS])
        return self.case != before

    def _passing_neighbours(self) -> list[Neighbour[T]]:
        found = []
        for neighbour in self.language.neighbours(self.best)[:_MOST_NEIGHBOURS]:
            self._on_try("looking for a passing neighbour")
            if (changed := neighbour.change(self.best)) is not None and self._passes(changed):
                found.append(neighbour)
        return found

    def _adapt_to_flakiness(self) -> bool:
        """Try the best case again. True if that changes how candidates are judged."""
        if self.oracle.repeats > 1 or self.failure.kind == "timeout" or len(self.history) == 1:
            return False
        known = self.failure.signatures
        for attempt in range(1, _FLAKY_SAMPLES * (1 + (self.failure.kind == "crash")) + 1):
            if not (answer := self.ask(self.best, attempt=attempt)).same and not self.oracle.learn(answer):
                self.oracle.repeats = FLAKY_REPEATS
                return True
        return self.failure.signatures != known

    def run(self) -> None:
        self._search()
        if self._adapt_to_flakiness():
            self._search()
        if self._drop_flags():
            self._search()
        if self.case.test and self.case.test.script:
            return  # A script's "not interesting" does not mean "passes".
        neighbours = self._passing_neighbours()
        if self.guard and neighbours:
            self.guard.control = neighbours[0]
            self._search()
            neighbours = self._passing_neighbours()
        self.passing = [neighbour.text for neighbour in neighbours]
        for flag in flags.optional_flags(self.case):
            if self.ask(self.best, whole=True, case=flags.without(self.case, [flag])).passes:
                self.passing.append(f"without `{flag}`")

"""The state of one reduction, and the questions that its steps ask about candidates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from triage.case import Case
from triage.dispatches import FoundDispatch, phase_in_the_log
from triage.examiner import Examiner
from triage.failures import Failure
from triage.failures.failure import Reason
from triage.narrowing import first_that_is_same
from triage.pipeline import identity
from triage.reducers import flags
from triage.reducers.engine import Engine, Pass
from triage.reducers.guard import Guard
from triage.reducers.language import Language
from triage.reducers.reasons.contrast import Variant, Variation
from triage.system.files import human_size, new_folder, scratch_folder
from triage.system.processes import OverBudget
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts, Trial
from triage.verdicts import Match, Outcome, Verdict

T = TypeVar("T")

_INVALID = Verdict(Outcome.DIFFERENT, why="The candidate is not a valid program.")
_EARLY_PHASES = ("input", "flow", "executable-configurations", "executable-targets")
"""A candidate that passes then costs no LLVM, which is most of its compilation."""
CHEAP_BYTES = 4 << 20
"""A program of this size is tested whole without a second thought."""
_SPARE_SECONDS = 20.0
EXPLAIN_UP_TO = 30
"""Ops. In a larger program, a change to all of them says little about one."""
_WORTH_A_BATCH = 4
_HANG_SECONDS = 3.0
_HANG_SECONDS_PER_OP = 0.05


class Control(NamedTuple):
    """Other tools or flags, with which the original passes. A candidate that does not has slid to another bug."""

    name: str
    toolchain: Toolchain
    edit: Callable[[Case], Case] = lambda case: case


class _Found(Exception):
    """Ends a search at its first success."""


@dataclass
class Reduction(Generic[T]):
    language: Language[T]
    trial: Trial
    """The one in which the original failed."""
    examiner: Examiner
    folder: Path
    """Where the best program so far is kept."""
    jobs: int
    show: Callable[[str], None]
    dispatch: FoundDispatch
    on_best: Callable[[], None] = lambda: None
    """Called once a better program is in the folder."""
    control: Control | None = None
    changes: tuple[Variation[T], ...] = ()
    """What makes the failure go away."""
    reason: Reason | None = None
    passing: list[str] = field(default_factory=list)
    """The changes with which the result was seen to pass its stage."""
    disturbed: bool = False
    """Some candidate got no verdict, for lack of memory or disk space or the like."""
    reason_in_the_data: Reason | None = None
    """What the inputs showed before they were shrunk."""

    def __post_init__(self) -> None:
        language, failure, test = self.language, self.failure, self.trial.case.test
        self.case = self.trial.case
        """The original, under the flags that are left."""
        self.seconds = _SPARE_SECONDS + 4 * self.trial.run.seconds
        """The limit for each stage of a candidate. An edit can make a program that compiles for minutes."""
        self.phase = phase_in_the_log(self.trial.run)
        """The compiler is stopped after it: at first what the log says, and then the earliest that is seen to do."""
        self.history: list[T] = [language.start]
        self._by_signature = not (test and (test.script or test.match))
        self.guard = Guard(language) if failure.hides_its_cause and self._by_signature else None
        # A diagnosed culprit is not in the signature, so nothing else would hold on to it.
        self._culprit = failure.op if self._by_signature and failure.op in language.ops(language.start) else None
        self.identity = identity.of_case(
            self.case, self.trial.toolchain, self.examiner.last_stage(self.trial.toolchain)
        )
        self._knows_phase = False
        self._runs: dict[str, bool] = {}
        if failure.reason and failure.reason.kind == "index":
            self.reason = failure.reason

    @property
    def failure(self) -> Failure:
        assert self.examiner.failure
        return self.examiner.failure

    @property
    def best(self) -> T:
        return self.history[-1]

    def write(self, program: T, folder: Path, readable: bool = False, case: Case | None = None) -> Case:
        """The program on disk, under the flags that are left."""
        written, case = self.language.write(program, folder, readable), case or self.case
        left = {name: getattr(case.options, name) for name in ("compile_flags", "run_flags", "parameters")}
        return replace(written.with_options(**left), test=case.test)

    def limit_for(self, program: T) -> float:
        """Choose a candidate's time limit.

        Every success of a hang costs the whole limit, and a small program needs little time to pass.
        """
        if not self.failure.is_timeout:
            return self.seconds
        return round(_HANG_SECONDS + _HANG_SECONDS_PER_OP * self.language.size(program).ops, 2)

    def _question(self, program: T, case: Case, how: object) -> object:
        return self.identity, self.language.content(program), flags.optional_flags(case), how

    def _outcomes_together(self, programs: Sequence[T | None]) -> list[Outcome | None]:
        """Ask about small programs in one go. None for each that is left out, and so must be asked about alone."""
        language, toolchain = self.language, self.trial.toolchain
        chosen = {
            number: program
            for number, program in enumerate(programs)
            if program is not None
            and language.size(program).ops <= EXPLAIN_UP_TO
            and not self.examiner.has_answered(self._question(program, self.case, self.phase))
            and language.is_valid(program)
        }
        found: dict[int, Outcome | None] = {}
        with scratch_folder() as folder:
            cases = [self.write(program, new_folder(folder)) for program in chosen.values()]
            if len(cases) >= _WORTH_A_BATCH:
                cases = [each.with_options(timeout=min(each.options.timeout, self.seconds)) for each in cases]
                outcomes = self.examiner.ask_about_many(cases, toolchain, self.phase, self.jobs)
                found = dict(zip(chosen, outcomes, strict=True))
        return [found.get(number) for number in range(len(programs))]

    @property
    def _can_batch(self) -> bool:
        case = self.case.on_file(self.trial.run.onnx) if self.trial.run.onnx else self.case
        return self.examiner.can_ask_about_many(case, self.trial.toolchain)

    def may_pass(self, variants: Sequence[Variant[T]]) -> list[bool]:
        """Tell for each variant whether it is worth asking about alone, in a search for one that passes."""
        # After the first phase, a batch of variants costs more than the few that come before one that passes.
        is_cheap = self._can_batch and self.phase == "input"
        programs = [each.program if is_cheap and each.case == self.case else None for each in variants]
        return [outcome in (None, Outcome.PASSES) for outcome in self._outcomes_together(programs)]

    def may_be_accepted(self, candidates: Sequence[T]) -> list[bool]:
        """Tell for each candidate whether it is worth asking about alone, in a search for one that still fails."""
        programs = [each if self._can_batch and self._may_test(each) else None for each in candidates]
        return [outcome in (None, Outcome.SAME) for outcome in self._outcomes_together(programs)]

    def _recall(self, program: T, case: Case, how: object, examine: Callable[[Case], Verdict]) -> Verdict:
        """The journal's verdict on a program. Only if there is none is the program written and examined."""

        def answer() -> Verdict:
            with scratch_folder() as folder:
                written = self.write(program, folder, case=case)
                return examine(written.with_options(timeout=min(written.options.timeout, self.limit_for(program))))

        found = self.examiner.recall(self._question(program, case, how), answer)
        if not found.same and found.seen and not found.is_cacheable and not found.seen.is_about_time:
            self.disturbed = True
        return found

    def ask(self, program: T, whole: bool = False, case: Case | None = None) -> Verdict:
        """Get the verdict on a program. With `whole`, the compiler is not stopped after the failing phase."""
        return self._ask_up_to(program, None if whole else self.phase, case)

    def _ask_up_to(self, program: T, phase: str | None, case: Case | None = None) -> Verdict:
        language, case = self.language, case or self.case
        # A compiler turns an invalid program down at once, so there only a success needs the verifier.
        if not language.is_valid(program) or (case.has_own_command and not language.verifies(program)):
            return _INVALID
        found = self._recall(
            program, case, phase, lambda each: self.examiner.ask(each, self.trial.toolchain, phase=phase)
        )
        return _INVALID if found.same and not case.has_own_command and not language.verifies(program) else found

    def study(self, program: T) -> Verdict:
        """Run a program that is known to fail several times, to learn whether it is flaky."""
        return self._recall(
            program, self.case, "study", lambda each: self.examiner.study(each, self.trial.toolchain, fails=True)
        )

    def passes(self, variant: Variant[T] | None, whole: bool = False) -> bool:
        if variant is None or not (found := self.ask(variant.program, whole, variant.case)).passes:
            return False
        return self.failure.stage != "inference" or self._is_no_luck(variant, found)

    def _is_no_luck(self, variant: Variant[T], found: Verdict) -> bool:
        """A module that reads stray memory may be right by chance, and a flag may only cure the cut.

        So the variant must pass once more. One of flags must also change the module, and cure the original.
        """

        def examine(case: Case) -> Verdict:
            return self.examiner.ask(case, self.trial.toolchain)

        if not self._recall(variant.program, variant.case, "again", examine).passes:
            return False
        if variant.case.options.compile_flags == self.case.options.compile_flags:
            return True
        if found.module and found.module == self.ask(variant.program).module:
            return False
        whole = Variant(self.language.start, self.trial.case).with_(*variant.changes)
        return whole is not None and self.ask(whole.program, case=whole.case).passes

    def changed(self, program: T) -> Variant[T] | None:
        """A program with the change that makes the failure go away."""
        return Variant(self.language.with_culprit(program, self.culprit), self.case).with_(*self.changes)

    @property
    def culprit(self) -> str | None:
        """The failure's op, or the only kind of op that is left, or the first whose result is wrong."""
        ops = set(self.language.ops(self.best))
        return self.failure.op or (ops.pop() if len(ops) == 1 else self.language.op_at_its_place(self.best))

    def _still_runs(self, candidate: T, best: T) -> bool:
        key = self.language.content(best)
        if key not in self._runs:
            self._runs[key] = self.language.runs(best)
        return not self._runs[key] or self.language.runs(candidate)

    def _may_test(self, candidate: T) -> bool:
        has_lost_the_op = self._culprit and self._culprit not in self.language.ops(candidate)
        return not has_lost_the_op and (self.guard is None or self.guard.may_test(candidate))

    def accepts(self, candidate: T, best: T, step: Pass[T]) -> bool:
        guard = self.guard
        if not self._may_test(candidate):
            return False
        # The reference is asked first, since it costs less than a compilation.
        if step.changes_meaning and not (self.language.is_valid(candidate) and self._still_runs(candidate, best)):
            return False
        if not self.ask(candidate).same:
            return False
        return self._passes_the_control(candidate) and (guard is None or guard.keeps_reason(candidate))

    def _passes_the_control(self, candidate: T) -> bool:
        if (control := self.control) is None:
            return True
        examiner = replace(self.examiner, repeats=1, shortcuts=Shortcuts(warm=True))

        def examine(case: Case) -> Verdict:
            return examiner.ask(control.edit(case), control.toolchain)

        return self._recall(candidate, self.case, ("control", control.name), examine).passes

    def on_try(self, doing: str) -> None:
        size = self.language.size(self.best)
        self.show(f"{size.ops} ops, {human_size(size.bytes)}, {self.examiner.tests} tests, {doing}")
        # Candidates that the guards turn down start no process, which would notice the time.
        if self.examiner.tests and self.examiner.budget.left <= 0:
            raise OverBudget

    def _on_better(self, program: T) -> None:
        self.history.append(program)
        if self.examiner.tests:
            self.write(program, self.folder)
            self.on_best()
        if len(self.history) > 2:
            return
        # Where the log named no op, the first candidate's does. The reduction then stays on that op.
        if self.examiner.match is Match.DIVERGED and (seen := self.ask(program).seen):
            self._go_on_with(seen)
        elif self._by_signature and not self.failure.is_crash and (seen := self.ask(program).seen):
            self.examiner.failure = replace(self.failure, signature=seen.signature)
        self.stop_the_compiler_early()

    def _go_on_with(self, seen: Failure) -> None:
        """Hold the rest of the reduction to what the cut shows, which may be a wrong shape or a failure to run."""
        if not self.failure.is_repeated_by(seen):
            self.examiner.failure = replace(seen, op=self.failure.op, reason=self.failure.reason)

    def stop_the_compiler_early(self) -> None:
        """Find the earliest phase that shows the failure, once. Later tests stop the compiler there."""
        known, self._knows_phase = self._knows_phase, True
        needs_the_end = self.case.has_own_command or self.failure.is_timeout or self.failure.is_too_big
        if known or self.failure.stage != "iree-compile" or needs_the_end:
            return
        phases = [self.phase] if self.phase else _EARLY_PHASES
        self.phase, _ = first_that_is_same([*phases, None], lambda phase: self._ask_up_to(self.best, phase).outcome)

    def search(self, passes: Sequence[Pass[T]] | None = None, once: bool = False) -> None:
        """Make the best program smaller with some passes, or else all. `once` ends at the first success."""

        def size(program: T) -> tuple[int, ...]:
            return self.language.size(program).order()

        def on_better(program: T) -> None:
            self._on_better(program)
            if once:
                raise _Found

        search = Engine(
            self.best,
            size,
            self.accepts,
            jobs=self.jobs,
            on_better=on_better,
            on_try=self.on_try,
            content=self.language.content,
            screen=self.may_be_accepted,
        )
        with suppress(_Found):
            search.run(self.language.passes if passes is None else passes)

"""One reduction from start to end: the search, its guards, and the best case on disk."""

from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.failures.reason import Reason
from triage.pipeline import identity
from triage.reducers import flags
from triage.reducers.engine import Engine, Pass
from triage.reducers.guard import Guard
from triage.reducers.language import Language
from triage.reducers.own_values import MakingUp
from triage.reducers.reasons.contrast import (
    ContrastSearch,
    Variant,
    Variation,
    no_lowering,
    no_lowering_for,
    reason_from,
)
from triage.reducers.reasons.in_the_data import reason_in_the_data
from triage.reducers.repro import Held
from triage.system.files import human_size, scratch_folder
from triage.system.processes import OverBudget
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Outcome, Verdict

T = TypeVar("T")

_INVALID = Verdict(Outcome.DIFFERENT, why="The candidate is not a valid program.")
_EARLY_PHASES = ("input", "flow", "executable-configurations", "executable-targets")
"""A candidate that passes then costs no LLVM, which is most of its compilation."""
_EXPLAIN_UP_TO = 30
"""Ops. In a larger program, a change to all of them says little about one."""
_FIRST_CUT_UP_TO, _BLIND_CUT_UP_TO = 200, 24
# A variant that legalizes is told in the first phase. Any other costs a whole compilation.
_MOST_VARIANTS, _MOST_COSTLY_VARIANTS = 80, 12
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
    case: Case
    """The original, under the flags that are left."""
    toolchain: Toolchain
    examiner: Examiner
    folder: Path
    """Where the best program so far is kept."""
    jobs: int
    show: Callable[[str], None]
    seconds: float
    """For each stage of a candidate."""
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
    phase: str | None = None
    """The compiler is stopped after it. At first it is what the log says, and then the earliest that is seen to do."""

    def __post_init__(self) -> None:
        language, failure, test = self.language, self.failure, self.case.test
        self.history: list[T] = [language.start]
        self._by_signature = not (test and (test.script or test.match))
        self.guard = Guard(language) if failure.hides_its_cause and self._by_signature else None
        # A diagnosed culprit is not in the signature, so nothing else would hold on to it.
        self._culprit = failure.op if self._by_signature and failure.op in language.ops(language.start) else None
        self._identity = identity.of_case(self.case, self.toolchain, self.examiner.last_stage(self.toolchain))
        self._knows_phase = False
        self._runs: dict[str, bool] = {}
        self._original = self.case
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
        """Every success of a hang costs the whole limit, and a small program needs little time to pass."""
        if self.failure.kind != "timeout":
            return self.seconds
        return round(_HANG_SECONDS + _HANG_SECONDS_PER_OP * self.language.size(program).ops, 2)

    def _recall(self, program: T, case: Case, how: object, examine: Callable[[Case], Verdict]) -> Verdict:
        """The journal's verdict on a program. Only if there is none is the program written and examined."""

        def answer() -> Verdict:
            with scratch_folder() as folder:
                written = self.write(program, folder, case=case)
                return examine(written.with_options(timeout=min(written.options.timeout, self.limit_for(program))))

        question = (self._identity, self.language.content(program), flags.optional_flags(case), how)
        found = self.examiner.recall(question, answer)
        if not found.same and found.seen and not found.lasts and found.seen.kind not in ("timeout", "slow"):
            self.disturbed = True
        return found

    def ask(self, program: T, whole: bool = False, case: Case | None = None) -> Verdict:
        """With `whole`, the compiler is not stopped after the failing phase."""
        language, case, phase = self.language, case or self.case, None if whole else self.phase
        # A compiler turns an invalid program down at once, so there only a success needs the verifier.
        if not language.is_valid(program) or (case.has_own_command and not language.verifies(program)):
            return _INVALID
        found = self._recall(program, case, phase, lambda each: self.examiner.ask(each, self.toolchain, phase=phase))
        return _INVALID if found.same and not case.has_own_command and not language.verifies(program) else found

    def study(self, program: T) -> Verdict:
        """Several runs of a program that is known to fail."""
        return self._recall(
            program, self.case, "study", lambda each: self.examiner.study(each, self.toolchain, fails=True)
        )

    def _passes(self, variant: Variant[T] | None, whole: bool = False) -> bool:
        if variant is None or not (found := self.ask(variant.program, whole, variant.case)).passes:
            return False
        return self.failure.stage != "inference" or self._is_no_luck(variant, found)

    def _is_no_luck(self, variant: Variant[T], found: Verdict) -> bool:
        """A module that reads stray memory may be right by chance, and a flag may only cure the cut.

        So the variant must pass once more. One of flags must also change the module, and cure the original.
        """

        def examine(case: Case) -> Verdict:
            return self.examiner.ask(case, self.toolchain)

        if not self._recall(variant.program, variant.case, "again", examine).passes:
            return False
        if variant.case.options.compile_flags == self.case.options.compile_flags:
            return True
        if found.module and found.module == self.ask(variant.program).module:
            return False
        whole = Variant(self.language.start, self._original).with_(*variant.changes)
        return whole is not None and self.ask(whole.program, case=whole.case).passes

    def changed(self, program: T) -> Variant[T] | None:
        """A program with the change that makes the failure go away."""
        return Variant(self.language.about(program, self.culprit), self.case).with_(*self.changes)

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

    def _accepts(self, candidate: T, best: T, step: Pass[T]) -> bool:
        guard = self.guard
        if self._culprit and self._culprit not in self.language.ops(candidate):
            return False
        if guard and not guard.may_test(candidate):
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

    def _on_try(self, doing: str) -> None:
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
        elif self._by_signature and self.failure.kind != "crash" and (seen := self.ask(program).seen):
            self.examiner.failure = replace(self.failure, signature=seen.signature)
        self.find_phase()

    def _go_on_with(self, seen: Failure) -> None:
        """Hold the rest of the reduction to what the cut shows, which may be a wrong shape or a failure to run."""
        if not self.failure.is_repeated_by(seen):
            self.examiner.failure = replace(seen, op=self.failure.op, reason=self.failure.reason)

    def find_phase(self) -> None:
        known, self._knows_phase = self._knows_phase, True
        if known or self.failure.stage != "iree-compile" or self.case.has_own_command or self.failure.kind == "timeout":
            return
        phases = [self.phase] if self.phase else _EARLY_PHASES
        for self.phase in phases:
            if self.ask(self.best).same:
                return
        self.phase = None

    def search(self, passes: Sequence[Pass[T]] | None = None, once: bool = False) -> None:
        def size(program: T) -> tuple[int, ...]:
            return self.language.size(program).order()

        def on_better(program: T) -> None:
            self._on_better(program)
            if once:
                raise _Found

        search = Engine(
            self.best,
            size,
            self._accepts,
            jobs=self.jobs,
            on_better=on_better,
            on_try=self._on_try,
            content=self.language.content,
        )
        search.run(self.language.passes if passes is None else passes)

    def _cut_first(self, limit: int) -> bool:
        """Try the language's first cuts that have at most so many ops. Returns whether one fails."""

        def small(step: Pass[T]) -> Pass[T]:
            def edit(program: T, sites: Sequence[Any]) -> T | None:
                cut = step.edit(program, sites)
                return cut if cut is not None and self.language.size(cut).ops <= limit else None

            return replace(step, edit=edit)

        # Once one of them fails, the other passes do better than further guesses.
        with suppress(_Found):
            self.search(list(map(small, self.language.first_cuts)), once=True)
        return len(self.history) > 1

    def cut_out(self, lines_of_the_dispatch: Callable[[], Collection[int]]) -> bool:
        """Try small cuts around the failing op, and then around the failing dispatch. Returns whether one fails."""
        ops = self.language.size(self.best).ops
        if ops > 1 and self._cut_at_the_first_wrong_op():
            return True
        if not self.language.first_cuts or ops <= _EXPLAIN_UP_TO:
            return False
        most = min(_FIRST_CUT_UP_TO, ops // 2)
        # Finding the dispatch costs most of a compilation, which a few cuts of a sixteenth stay well below.
        if self._cut_first(min(most, max(_BLIND_CUT_UP_TO, ops // 16))):
            return True
        self.history = [self.language.with_dispatch(self.best, lines_of_the_dispatch())]
        return self._cut_first(most)

    def _ask_about_a_part(self, name: Hashable, written: Callable[[], Case]) -> Verdict:
        def answer() -> Verdict:
            case = written()
            return self.examiner.ask(case.with_options(timeout=min(case.options.timeout, self.seconds)), self.toolchain)

        self._on_try("looking for the first wrong op")
        return self.examiner.recall((self._identity, name), answer)

    def _cut_at_the_first_wrong_op(self) -> bool:
        """For a module that goes wrong when it runs. Returns whether a cut around that op goes wrong too."""
        if self.failure.stage != "inference" or self.failure.kind in ("slow", "timeout") or self.case.test:
            return False
        match, self.examiner.match = self.examiner.match, Match.DIVERGED
        try:
            if (located := self.language.with_the_first_wrong_op(self.best, self._ask_about_a_part)) is None:
                return False
            self.history = [located]
            return self._cut_first(self.language.size(located).ops)
        finally:
            self.examiner.match = match

    def _drop_flags(self) -> bool:
        if self.failure.kind == "slow":
            return False  # it is only slower without them

        def accepts(case: Case, best: Case, step: Pass[Case]) -> bool:
            return self.ask(self.best, case=case).same

        def size(case: Case) -> tuple[int, ...]:
            return (len(flags.optional_flags(case)),)

        before = self.case
        self.case = Engine(before, size, accepts, jobs=self.jobs, on_try=self._on_try).run([flags.DROP_FLAGS])
        return self.case != before

    @property
    def _is_about_an_index(self) -> bool:
        """That reason is found on the user's own data, before the reduction."""
        return self.reason is not None and self.reason.kind == "index"

    def _find_reason(self) -> None:
        """The nearest variant of the best program that passes."""
        language, failure, op = self.language, self.failure, self.culprit
        # A script's "not interesting" does not mean "passes".
        if (self.case.test and self.case.test.script) or not failure.traits.has_culprit or self._is_about_an_index:
            return
        if failure.stage == "model-run" or failure.kind == "slow" or language.size(self.best).ops > _EXPLAIN_UP_TO:
            return
        self._on_try("looking for the reason")
        self.find_phase()
        search = ContrastSearch(
            Variant(language.about(self.best, op), self.case),
            [lambda _: flags.changes_of(self.case), *language.variations(self.best)],
            self._passes,
            most=_MOST_VARIANTS if self.guard or self.phase == "input" else _MOST_COSTLY_VARIANTS,
            jobs=self.jobs,
        )
        self.changes = search.run(combine=self.guard is not None)
        self.reason, self.passing = None, []
        if self.changes:
            works = self._passes(self.changed(self.best), whole=True)
            outcome = "gets further" if not works else "passes" if failure.stage == "inference" else "compiles"
            self.reason = reason_from(self.changes, op, outcome)
            on_op = f" on {op}" if op and self.reason.kind == "attribute" else ""
            self.passing = [self.reason.change + on_op] if works else []
        elif op and failure.hides_its_cause and search.is_exhaustive and not self.disturbed:
            if failure.kind == "unsupported-op" and language.is_lowered_by_torch_mlir(self.best, op):
                self.reason = no_lowering(op, search.tried + 1)
            elif asked := language.what_it_asks_for(self.best, op):
                self.reason = no_lowering_for(op, *asked)

    def _find_reason_in_the_data(self) -> Reason | None:
        if self.failure.stage != "inference" or self.case.has_own_command or not self.failure.traits.has_culprit:
            return None
        if (
            self.language.size(self.best).ops > _EXPLAIN_UP_TO
            or not self.failure.traits.lasts
            or self._is_about_an_index
        ):
            return None
        self._on_try("looking for the inputs that it needs")
        with scratch_folder() as folder:
            case = self.write(self.best, folder)
            with self.examiner.trial(case, self.toolchain, "iree-compile") as compiled:
                if compiled.run.failure:
                    return None
                numbers = self.language.input_numbers(self.best)
                return reason_in_the_data(compiled, self.culprit, numbers)

    def _prefer(self, in_the_data: Reason | None) -> None:
        """A flag or an attribute says more than the values do, unless only a search came upon those."""
        kind = self.reason.kind if self.reason else None
        is_plain = kind == "attribute" and "edge" not in self.failure.details
        if (
            in_the_data
            and kind not in ("flag", "target", "precision")
            and not (is_plain and in_the_data.kind == "values")
        ):
            self.reason = in_the_data
            if kind == "attribute":
                self.changes, self.passing = (), []

    def made_up(self, program: T, thorough: bool) -> tuple[T, Held]:
        """Without the user's own values, as far as it still fails. This is done even if the time has run out."""
        step: Pass[T] = Pass("made-up values", lambda _: (), lambda program, _: program, changes_meaning=True)
        self.show("making up values")
        return MakingUp(self.language, program, lambda each: self._accepts(each, program, step), self.jobs).run(
            thorough
        )

    def _cut_as_it_is(self) -> None:
        self.search([step for step in self.language.passes if not step.changes_meaning])

    def explain(self, roughly: bool = False) -> None:
        """Cut the failing op out as the original has it, and find its reason before anything about it is changed.

        `roughly` makes do with a first cut of a large model. Each test of code generation is costly.
        """
        if not (roughly and len(self.history) > 1):
            self._cut_as_it_is()
        self._find_reason()
        self._prefer(self._find_reason_in_the_data())

    def _control_for_the_reason(self) -> Callable[[T], bool] | None:
        """A candidate must pass with the reason's change. If that alters the results, it must go on doing so.

        Otherwise a lowering that ignores the attribute would pass the repro.
        """

        def alters(program: T, change: Variation[T]) -> bool:
            variant = Variant(self.language.about(program, self.culprit), self.case).with_(change)
            return variant is not None and self.language.computes_otherwise(program, variant.program)

        def holds(program: T) -> bool:
            return all(alters(program, change) for change in telling) and self._passes(self.changed(program))

        telling = [change for change in self.changes if change.kind == "attribute" and alters(self.best, change)]
        return holds if self.changes else None

    def run(self) -> None:
        in_the_data = None
        if self.failure.stage == "inference" and not self.guard:
            # A reduction fixes sizes and leaves few values, which then say little.
            self._cut_as_it_is()
            in_the_data = self._find_reason_in_the_data()
            self.reason = in_the_data or self.reason
        if self.guard:
            self.explain()
            self.guard.control = self._control_for_the_reason()
        self.search()
        # If the best case turns out to be flaky, or to crash at other sites too, candidates were turned down wrongly.
        unsure = self.examiner.repeats == 1 and self.failure.kind not in ("timeout", "slow") and len(self.history) > 1
        if unsure and self.examiner.learn(self.study(self.best)):
            self.search()
        if self._drop_flags():
            self.search()
        if self.guard is None:
            self._find_reason()
            self._prefer(in_the_data)
        for change in flags.changes_of(self.case) if self.failure.kind != "slow" else ():
            is_new = change.kind == "flag" and change.after not in self.passing
            if is_new and self._passes(Variant(self.best, self.case).with_(change), whole=True):
                self.passing.append(change.after)

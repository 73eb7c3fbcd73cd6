"""The steps of a reduction that make the case smaller: a first cut near the failure, and then all passes."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from triage.case import Case
from triage.dispatches import failing_dispatch
from triage.reducers import flags
from triage.reducers.engine import Engine, Pass
from triage.reducers.reduction import CHEAP_BYTES, EXPLAIN_UP_TO, Reduction
from triage.system.files import scratch_folder
from triage.system.progress import activity
from triage.verdicts import Match, Verdict

T = TypeVar("T")

_FIRST_CUT_UP_TO, _BLIND_CUT_UP_TO = 200, 24


class DoesNotFail(Exception):
    """The program, as the reduction has read it, does not show the failure."""


def _cut_first(reduction: Reduction[T], limit: int) -> bool:
    """Try the language's first cuts that have at most so many ops. Returns whether one fails."""

    def small(step: Pass[T]) -> Pass[T]:
        def edit(program: T, sites: Sequence[Any]) -> T | None:
            cut = step.edit(program, sites)
            return cut if cut is not None and reduction.language.size(cut).ops <= limit else None

        return replace(step, edit=edit)

    # Once one of them fails, the other passes do better than further guesses.
    reduction.search(list(map(small, reduction.language.first_cuts)), once=True)
    return len(reduction.history) > 1


def _ask_about_a_part(reduction: Reduction[T], name: Hashable, written: Callable[[], Case]) -> Verdict:
    def answer() -> Verdict:
        case = written()
        return reduction.examiner.ask(
            case.with_options(timeout=min(case.options.timeout, reduction.seconds)), reduction.trial.toolchain
        )

    reduction.on_try("looking for the first wrong op")
    return reduction.examiner.recall((reduction.identity, name), answer)


def _cut_at_the_first_wrong_op(reduction: Reduction[T]) -> bool:
    """Cut around the first op that goes wrong when the module runs. Returns whether that cut goes wrong too."""
    if reduction.failure.stage != "inference" or reduction.failure.is_about_time or reduction.case.test:
        return False
    match, reduction.examiner.match = reduction.examiner.match, Match.DIVERGED
    try:
        if (
            located := reduction.language.with_the_first_wrong_op(reduction.best, partial(_ask_about_a_part, reduction))
        ) is None:
            return False
        reduction.history = [located]
        return _cut_first(reduction, reduction.language.size(located).ops)
    finally:
        reduction.examiner.match = match


def _lines_of_the_failing_dispatch(reduction: Reduction[T]) -> set[int]:
    if reduction.case.has_own_command or not reduction.failure.may_be_in_a_dispatch:
        return set()
    with activity("looking for the dispatch"), scratch_folder() as scratch:
        found = failing_dispatch(reduction.trial, reduction.examiner, scratch, reduction.jobs)
        return reduction.dispatch.keep(found) if found else set()


def _cut_near_the_failure(reduction: Reduction[T]) -> bool:
    """Try small cuts around the failing op, and then around the failing dispatch. Returns whether one fails."""
    language = reduction.language
    ops = language.size(reduction.best).ops
    if ops > 1 and _cut_at_the_first_wrong_op(reduction):
        return True
    if not language.first_cuts or ops <= EXPLAIN_UP_TO:
        return False
    most = min(_FIRST_CUT_UP_TO, ops // 2)
    # Finding the dispatch costs most of a compilation, which a few cuts of a sixteenth stay well below.
    if _cut_first(reduction, min(most, max(_BLIND_CUT_UP_TO, ops // 16))):
        return True
    reduction.history = [language.with_dispatch(reduction.best, _lines_of_the_failing_dispatch(reduction))]
    return _cut_first(reduction, most)


def _start_fails(reduction: Reduction[T]) -> bool:
    """Tell whether the program still fails as it was read. A large one is left for the first pass to show."""
    start = reduction.language.start
    if reduction.language.size(start).bytes > CHEAP_BYTES:
        return True
    if reduction.failure.hides_its_cause:
        reduction.stop_the_compiler_early()  # nearly always after the first phase, so that one test answers both
    if reduction.ask(start).same:
        return True
    reduction.examiner.learn(studied := reduction.study(start))
    return studied.same


def cut(reduction: Reduction[T]) -> None:
    """Go straight to a small part that fails, so that the whole program is seldom tested. Raises DoesNotFail."""
    if not (_cut_near_the_failure(reduction) or _start_fails(reduction)):
        raise DoesNotFail


def _drop_flags(reduction: Reduction[T]) -> bool:
    if reduction.failure.is_slow:
        return False  # it is only slower without them

    def accepts(case: Case, best: Case, step: Pass[Case]) -> bool:
        return reduction.ask(reduction.best, case=case).same

    def size(case: Case) -> tuple[int, ...]:
        return (len(flags.optional_flags(case)),)

    before = reduction.case
    reduction.case = Engine(before, size, accepts, jobs=reduction.jobs, on_try=reduction.on_try).run([flags.DROP_FLAGS])
    return reduction.case != before


def shrink(reduction: Reduction[T]) -> None:
    """Run all the passes until none helps, and drop the flags that the failure does not need."""
    if reduction.failure.is_too_big:
        # Smaller tensors would only bring it down to the budget, and say less about the model.
        reduction.search([step for step in reduction.language.passes if not step.changes_meaning])
        return
    reduction.search()
    # If the best case turns out to be flaky, or to crash at other sites too, candidates were turned down wrongly.
    may_be_flaky = reduction.examiner.repeats == 1 and not reduction.failure.is_about_time
    if may_be_flaky and len(reduction.history) > 1 and reduction.examiner.learn(reduction.study(reduction.best)):
        reduction.search()
    if _drop_flags(reduction):
        reduction.search()

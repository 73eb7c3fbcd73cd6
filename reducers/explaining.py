"""The steps of a reduction that find the reason: the nearest program, flags or inputs that pass."""

from collections.abc import Callable
from typing import TypeVar

from triage.dispatches import phase_in_the_log
from triage.failures.failure import Reason
from triage.reducers import flags
from triage.reducers.reasons.contrast import (
    ContrastSearch,
    Variant,
    Variation,
    no_lowering,
    no_lowering_for,
    reason_from,
)
from triage.reducers.reasons.in_the_data import reason_in_the_data
from triage.reducers.reduction import EXPLAIN_UP_TO, Reduction
from triage.system.files import scratch_folder

T = TypeVar("T")

# A variant that legalizes is told in the first phase. Any other costs a whole compilation.
_MOST_VARIANTS, _MOST_COSTLY_VARIANTS = 80, 12


def _is_about_an_index(reduction: Reduction[T]) -> bool:
    """Tell whether the reason is an index, which is found on the user's own data before the reduction."""
    return reduction.reason is not None and reduction.reason.kind == "index"


def _find_reason(reduction: Reduction[T]) -> None:
    """The nearest variant of the best program that passes."""
    language, failure, op = reduction.language, reduction.failure, reduction.culprit
    # A script's "not interesting" does not mean "passes".
    if (
        (reduction.case.test and reduction.case.test.script)
        or not failure.traits.has_culprit
        or _is_about_an_index(reduction)
    ):
        return
    is_past_a_budget = failure.is_slow or failure.is_too_big
    if failure.stage == "model-run" or is_past_a_budget or language.size(reduction.best).ops > EXPLAIN_UP_TO:
        return
    reduction.on_try("looking for the reason")
    reduction.stop_the_compiler_early()
    search = ContrastSearch(
        Variant(language.with_culprit(reduction.best, op), reduction.case),
        [lambda _: flags.changes_of(reduction.case), *language.variations(reduction.best)],
        reduction.passes,
        most=_MOST_VARIANTS if reduction.guard or reduction.phase == "input" else _MOST_COSTLY_VARIANTS,
        jobs=reduction.jobs,
        screen=reduction.may_pass,
    )
    reduction.changes = search.run(combine=reduction.guard is not None)
    reduction.reason, reduction.passing = None, []
    if reduction.changes:
        works = reduction.passes(reduction.changed(reduction.best), whole=True)
        if not works:
            outcome = "gets further"
        elif failure.stage == "inference":
            outcome = "passes"
        else:
            outcome = "compiles"
        reduction.reason = reason_from(reduction.changes, op, outcome)
        on_op = f" on {op}" if op and reduction.reason.kind == "attribute" else ""
        reduction.passing = [reduction.reason.change + on_op] if works else []
    elif op and failure.hides_its_cause and search.is_exhaustive and not reduction.disturbed:
        if failure.kind == "unsupported-op" and language.is_lowered_by_torch_mlir(reduction.best, op):
            reduction.reason = no_lowering(op, search.tried + 1)
        elif asked := language.what_it_asks_for(reduction.best, op):
            reduction.reason = no_lowering_for(op, *asked)


def _find_reason_in_the_data(reduction: Reduction[T]) -> Reason | None:
    if (
        reduction.failure.stage != "inference"
        or reduction.case.has_own_command
        or not reduction.failure.traits.has_culprit
    ):
        return None
    if (
        reduction.language.size(reduction.best).ops > EXPLAIN_UP_TO
        or not reduction.failure.traits.is_cacheable
        or _is_about_an_index(reduction)
    ):
        return None
    reduction.on_try("looking for the inputs that it needs")
    with scratch_folder() as folder:
        case = reduction.write(reduction.best, folder)
        with reduction.examiner.trial(case, reduction.trial.toolchain, "iree-compile") as compiled:
            if compiled.run.failure:
                return None
            numbers = reduction.language.input_numbers(reduction.best)
            return reason_in_the_data(compiled, reduction.culprit, numbers)


def _prefer(reduction: Reduction[T], in_the_data: Reason | None) -> None:
    """Take the reason in the data, where it says more than the one that is known.

    A flag or an attribute says more than the values do, unless only a search came upon those.
    """
    kind = reduction.reason.kind if reduction.reason else None
    is_plain = kind == "attribute" and "edge" not in reduction.failure.details
    if in_the_data and kind not in ("flag", "target", "precision") and not (is_plain and in_the_data.kind == "values"):
        reduction.reason = in_the_data
        if kind == "attribute":
            reduction.changes, reduction.passing = (), []


def _cut_as_it_is(reduction: Reduction[T]) -> None:
    reduction.search([step for step in reduction.language.passes if not step.changes_meaning])


def _control_for_the_reason(reduction: Reduction[T]) -> Callable[[T], bool] | None:
    """Make the test that a candidate still has the reason.

    A candidate must pass with the reason's change. If that alters the results, it must go on doing so.

    Otherwise a lowering that ignores the attribute would pass the repro.
    """

    def alters(program: T, change: Variation[T]) -> bool:
        variant = Variant(reduction.language.with_culprit(program, reduction.culprit), reduction.case).with_(change)
        return variant is not None and reduction.language.computes_otherwise(program, variant.program)

    def holds(program: T) -> bool:
        return all(alters(program, change) for change in telling) and reduction.passes(reduction.changed(program))

    telling = [change for change in reduction.changes if change.kind == "attribute" and alters(reduction.best, change)]
    return holds if reduction.changes else None


def explain(reduction: Reduction[T]) -> None:
    """Cut the failing op out as the original has it, and find its reason before anything about it is changed."""
    # Each test of code generation is costly, so there the first cut of a large model will do.
    if phase_in_the_log(reduction.trial.run) is None or len(reduction.history) == 1:
        _cut_as_it_is(reduction)
    _find_reason(reduction)
    _prefer(reduction, _find_reason_in_the_data(reduction))


def explain_before_shrinking(reduction: Reduction[T]) -> None:
    """Find what shrinking would blur: a reason that must guard it, or the sizes and values that go wrong."""
    if reduction.guard:
        _cut_as_it_is(reduction)
        _find_reason(reduction)
        _prefer(reduction, _find_reason_in_the_data(reduction))
        reduction.guard.control = _control_for_the_reason(reduction)
    elif reduction.failure.stage == "inference":
        _cut_as_it_is(reduction)
        reduction.reason_in_the_data = _find_reason_in_the_data(reduction)
        reduction.reason = reduction.reason_in_the_data or reduction.reason


def explain_after_shrinking(reduction: Reduction[T]) -> None:
    """Find the reason on the smallest program, unless it is known, and list the flags without which that passes."""
    if reduction.guard is None:
        _find_reason(reduction)
        _prefer(reduction, reduction.reason_in_the_data)
    if reduction.failure.is_slow:
        return
    for change in flags.changes_of(reduction.case):
        is_new = change.kind == "flag" and change.after not in reduction.passing
        if is_new and reduction.passes(Variant(reduction.best, reduction.case).with_(change), whole=True):
            reduction.passing.append(change.after)

"""The steps of a reduction, in their order.

1. cut: go straight to a small part that fails (`cutting.py`)
2. explain: find the nearest program, flags or inputs that pass (`explaining.py`)
3. shrink: run every pass until none helps (`cutting.py`)
4. make up: replace the user's own values (`confirming.py`)
5. confirm: see the plain public commands fail on it (`confirming.py`)

`reduce_case` takes them all, and `explain_case` only the first two.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from triage.case import Case
from triage.dispatches import FoundDispatch, alone
from triage.examiner import Budget, Examiner
from triage.failures import Failure
from triage.reducers.confirming import confirm
from triage.reducers.cutting import DoesNotFail, cut, shrink
from triage.reducers.explaining import explain, explain_after_shrinking, explain_before_shrinking
from triage.reducers.language import Language
from triage.reducers.reduction import CHEAP_BYTES, Control, Reduction
from triage.reducers.repro import Repro
from triage.samples.sample import GIVEN, PYTORCH
from triage.system.errors import NoAnswer
from triage.system.files import Journal, scratch_folder
from triage.system.own_files import OwnFiles
from triage.system.processes import OverBudget
from triage.system.progress import activity
from triage.trials.exports import is_about_the_graph
from triage.trials.trial import Trial
from triage.verdicts import Match

_REPRO_FILES = (
    *(f"repro/repro.{suffix}" for suffix in ("onnx", "onnx.data", "onnxtxt", "mlir", "py", "sh")),
    *(f"repro/{stem}.[0-9]*" for stem in ("input", "expected", "parameters")),
    "repro/passes.onnxtxt",
    "repro/passes.mlir",
    "repro/faster.onnxtxt",
    "confirmed/**/*",
)
# Rounding that accumulates needs most of the model, so each test is slow and few succeed.
_SECONDS_FOR_ROUNDING = 120.0
_SECONDS_FOR_A_DISPATCH = 20.0

_Step = Callable[[Reduction[Any]], None]


def _languages(trial: Trial, failure: Failure, dispatch: FoundDispatch, scratch: Path) -> Iterable[Language[Any]]:
    """List the ways to edit the case, the best first."""
    case, toolchain, run = trial.case, trial.toolchain, trial.run
    # Only wrong numbers need the outputs of each candidate checked.
    case = case.with_options(finds_reference=False) if not failure.is_wrong_numbers else case
    if is_about_the_graph(case, failure) and failure.kind in ("import-error", "numerics"):
        from triage.reducers.pytorch.language import open_graph

        return [open_graph(replace(trial, case=case), failure)]
    if case.is_pytorch and failure.stage == "model-run":
        from triage.reducers.pytorch.language import open_pytorch

        return open_pytorch(replace(trial, case=case), failure)
    if run.onnx:
        from triage.reducers.onnx.language import OnnxLanguage
        from triage.reducers.onnx.other_languages import SlowOnnxLanguage

        language = SlowOnnxLanguage if failure.is_slow else OnnxLanguage
        imported = run.mlir if failure.stage != "onnx-import" else None
        return [language(case.on_file(run.onnx, run.inputs), toolchain, failure, scratch, imported)]
    from triage.reducers.mlir.opening import open_mlir

    assert run.mlir
    return open_mlir(
        Trial(case.on_file(run.mlir, run.inputs, run.expected), toolchain, run), failure, dispatch, scratch
    )


def _reduce_the_dispatch(reduction: Reduction[Any]) -> None:
    """Reduce the failing dispatch first, if no small cut of the model fails. Its tests cost a fraction."""
    dispatch, whole = reduction.dispatch, reduction.trial
    if len(reduction.history) > 1 or not (dispatch.name and reduction.failure.may_be_in_a_dispatch):
        return
    case = alone(whole.case, whole.run.compile_flags, dispatch.path)
    with scratch_folder() as folder, suppress(NoAnswer):
        trial = Examiner().trial_in(folder, case, whole.toolchain.variant("torch-mlir", None), "iree-compile")
        seconds = min(_SECONDS_FOR_A_DISPATCH, reduction.examiner.budget.left / 2)
        if trial.run.failure:
            found = reduce_case(trial, Examiner(trial.run.failure), jobs=reduction.jobs, max_time=seconds)
            dispatch.write(found.path.read_text("utf-8"))


_TO_EXPLAIN: Sequence[_Step] = (cut, explain)
_TO_REDUCE: Sequence[_Step] = (cut, _reduce_the_dispatch, explain_before_shrinking, shrink, explain_after_shrinking)
"""These are held to the time that is given. Making up values and confirming follow in any case."""


def _take(steps: Sequence[_Step], reduction: Reduction[Any], budget: Budget) -> bool:
    """Take the steps in order. Returns whether they came to their end within the budget. Raises DoesNotFail."""
    reduction.examiner.knows(reduction.trial.run)
    try:
        with reduction.examiner.within(budget):
            for step in steps:
                step(reduction)
    except OverBudget:
        return False
    except KeyboardInterrupt:
        if len(reduction.history) > 1:
            reduction.write(reduction.best, reduction.folder, readable=True)
        raise
    return True


def reduce_case(
    trial: Trial,
    examiner: Examiner,
    *,
    jobs: int,
    max_time: float | None,
    on_best: Callable[[], None] = lambda: None,
    on_dispatch: Callable[[str, Path], None] = lambda name, path: None,
    control: Control | None = None,
) -> Repro:
    """Write the smallest case with the examiner's failure into the trial's folder. Raises NoAnswer if there is none.

    The case passes with `control`, and so will the repro.
    """
    failure, run = examiner.failure, trial.run
    assert failure
    trial = Trial(trial.case.for_failures_of(failure.kind), trial.toolchain, run)
    if is_about_the_graph(trial.case, failure) and failure.stage != "model-run":
        from triage.reducers.pytorch.with_mlir import GraphAndMlir

        reduce = partial(reduce_case, jobs=jobs, on_best=on_best, on_dispatch=on_dispatch, control=control)
        return GraphAndMlir(trial, examiner, jobs, Budget(max_time or inf), reduce).repro()
    if max_time is None:
        is_costly = failure.details.get("gross") is False or failure.is_slow
        max_time = _SECONDS_FOR_ROUNDING if is_costly else inf
    if evaluator := failure.details.get("evaluator"):
        trial = replace(trial, case=trial.case.with_options(evaluator=evaluator))
    budget, journal = Budget(max_time, spares_first_test=True), Journal(run.folder / "reduce.journal")
    own, dispatch = OwnFiles(run.folder), FoundDispatch(run, on_dispatch)
    with activity("reduce", budget.end) as show, own.writing(*_REPRO_FILES), scratch_folder() as scratch:
        for language in _languages(trial, failure, dispatch, scratch):
            judge = replace(examiner, match=Match.REDUCED, journal=journal, tests=0)
            reduction = Reduction(language, trial, judge, run.folder / "repro", jobs, show, dispatch, on_best, control)
            with suppress(DoesNotFail):
                finished = _take(_TO_REDUCE, reduction, budget)
                if repro := confirm(
                    reduction, reduction.failure if failure.stage == "inference" else failure, finished
                ):
                    return repro
    own.remove(*_REPRO_FILES)
    raise NoAnswer(_why_not(trial.case, failure))


class Explained(NamedTuple):
    failure: Failure
    """With its op and reason, as far as they were found."""
    cut: Case | None = None
    """The failing ops as the model has them, in a program of their own. It has not been confirmed."""
    is_finished: bool = True


def explain_case(
    trial: Trial, failure: Failure, *, jobs: int, seconds: float, folder: Path, journal: Journal | None = None
) -> Explained:
    """Cut the failing ops out into `folder`, and find the reason. The journal keeps these tests for a reduction."""
    trial, dispatch = (
        Trial(trial.case.for_failures_of(failure.kind), trial.toolchain, trial.run),
        FoundDispatch(trial.run),
    )
    examiner = Examiner(failure, Match.REDUCED, journal=journal or Journal(trial.run.folder / "reduce.journal"))
    budget = Budget(seconds)
    with activity("looking for the reason", budget.end) as show, scratch_folder() as scratch, suppress(DoesNotFail):
        for language in _languages(trial, failure, dispatch, scratch):
            reduction = Reduction(language, trial, examiner, folder, jobs, show, dispatch)
            is_finished = _take(_TO_EXPLAIN, reduction, budget)
            is_small = len(reduction.history) > 1 or language.size(reduction.best).bytes <= CHEAP_BYTES
            if failure.stage == "inference":
                failure = failure.also_seen_as(reduction.failure.signatures)
            failure = replace(failure, op=failure.op or reduction.culprit, reason=reduction.reason or failure.reason)
            return Explained(failure, reduction.write(reduction.best, folder) if is_small else None, is_finished)
    return Explained(failure)


def _why_not(case: Case, failure: Failure) -> str:
    if failure.is_slow:
        return "No repro: beside onnxruntime, no part of the model was slow enough when it was timed again."
    if failure.is_wrong_numbers and failure.details.get("reference") in (PYTORCH, GIVEN):
        return "No repro: against a reference that can be recomputed for each candidate, the numbers are not wrong."
    if case.is_pytorch and failure.stage == "model-run":
        return "No repro: the model's torch calls, replayed on their own, do not fail the same way."
    return "No repro: the failure did not come back once the program was read and written again."

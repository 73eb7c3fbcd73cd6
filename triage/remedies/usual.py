"""The remedies that usually help a model, which `fix` tries together before it asks why anything fails."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from triage.programs.onnx import graphs as onnx_graphs
from triage.remedies import valid_sizes
from triage.remedies.bench import Attempt, Bench, Changes
from triage.remedies.kinds import exports, replacements, shapes
from triage.remedies.remedy import Lossy, Rejected, Remedy, Situation
from triage.system.progress import activity

_FEW_OPS = 12
"""Such a model is its own repro. A reason then costs no more than a build, and leads to the narrowest change."""
_MOST_ROUNDS = 5

_USUAL = (
    shapes.true_output_ranks,
    shapes.another_opset,
    shapes.folding,
    shapes.declared_ranks,
    replacements.usual_forms,
)
"""None of them loses anything. Each gives the later ones more to go by."""
_ONCE_IT_COMPILES = (shapes.true_output_ranks, replacements.usual_forms)
"""The others help an op to be lowered. They seldom cure wrong numbers, and each costs a build to take back."""


def _situation(bench: Bench, attempt: Attempt) -> Situation:
    assert attempt.failure
    return bench.situation(attempt, replace(attempt.failure, reason=None), None)


def has_compiled(start: Attempt) -> bool:
    """Tell whether the model fails only when it runs. It then gets fewer of the usual remedies."""
    return start.failure is not None and start.failure.stage == "inference"


def _proposed(bench: Bench, start: Attempt) -> Iterator[Remedy]:
    assert start.failure
    situation = _situation(bench, start)
    if start.failure.stage == "model-run":
        yield from exports.attention_with_plain_strides(situation)
    elif bench.case.is_onnx:
        usual = _ONCE_IT_COMPILES if has_compiled(start) else _USUAL
        yield from (change for propose in usual for change in propose(situation))


def may_help(bench: Bench, start: Attempt) -> bool:
    """Whether the usual remedies are worth a build of this model."""
    if not (start.failure and start.failure.traits.has_culprit) or start.failure.is_too_big:
        return False
    if bench.case.is_onnx:
        return onnx_graphs.count_ops(_situation(bench, start).model) > _FEW_OPS
    return any(_proposed(bench, start))


def lossless_changes(bench: Bench, start: Attempt) -> Changes:
    """Make those of the usual changes that find something to change."""
    with activity("making the usual changes"):
        return bench.applicable(tuple(_proposed(bench, start)))


def static_shapes(bench: Bench, start: Attempt) -> Remedy | None:
    """Return the change that fixes the sizes, unless there are none to fix or the user needs them."""
    changes = shapes.static_shapes(_situation(bench, start)) if bench.case.is_onnx else ()
    return next((change for change in changes if not bench.needs().broken_by(change)), None)


def a_part_of_the_sizes(bench: Bench, attempt: Attempt) -> Remedy | None:
    """Return the change that keeps to the sizes at which a module is right, if only other sizes have shown it wrong."""
    failure = attempt.failure
    if not (bench.case.is_onnx and failure and failure.reason and failure.reason.kind == "sizes"):
        return None
    changes = valid_sizes.a_part_of_the_sizes(_situation(bench, attempt))
    return next((change for change in changes if not bench.needs().broken_by(change)), None)


def _forms_for_the_failure(bench: Bench, attempt: Attempt) -> Iterator[Changes]:
    """Yield the attempt's changes with one more, for each form of the node at which the log points."""
    if attempt.run.onnx is None or attempt.run.stages["model-run"].failures:
        return
    for change in replacements.forms_of_the_failing_node(_situation(bench, attempt)):
        if change not in attempt.changes and change in bench.applicable(more := (*attempt.changes, change)):
            yield more


def vouched_for(bench: Bench, changes: Changes, rejected: list[str]) -> Attempt:
    """Have the reference look at the changed model. A change that it rejects is left out. Raises Rejected."""
    while True:
        try:
            return bench.attempt(changes)
        except Rejected as why:
            if why.change not in changes:
                raise
            if isinstance(why, Lossy):
                changes = tuple(each.as_lossy(why) if each == why.change else each for each in changes)
            else:
                rejected.append(f"{why.change and why.change.text}: {why}")
                changes = bench.applicable(tuple(each for each in changes if each != why.change))


def together(bench: Bench, changes: Changes, rejected: list[str]) -> Attempt | None:
    """Try changes at once. While the log then points at a node that has another form, add that and try again."""
    with suppress(Rejected):
        changes = bench.applicable(changes)
        for rounds_left in reversed(range(_MOST_ROUNDS)):
            with activity(f"trying together: {'; '.join(change.text for change in changes) or 'no change'}"):
                attempt = bench.candidate(changes)
                more = next(_forms_for_the_failure(bench, attempt), None) if attempt.failure and rounds_left else None
            if more is None:
                break
            changes = more
        with activity("holding the changed model to the original"):
            return vouched_for(bench, changes, rejected)
    return None

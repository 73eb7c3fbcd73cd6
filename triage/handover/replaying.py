"""Make a recipe's changes to another model, with no search. Its options are in that model's case already."""

from dataclasses import replace

from triage.handover.recipe import Recipe, RecipeStep
from triage.remedies import usual, valid_sizes
from triage.remedies.bench import Attempt, Bench, Changes
from triage.remedies.kinds import shapes
from triage.remedies.remedy import Rejected, Remedy
from triage.rewrites.apply import Rewrite
from triage.system.errors import BadInput

ITS_OPTIONS = Remedy("")
"""Stands first among a recipe's changes, since even without a step they are not those of the unchanged model."""


def _with_its_inputs(change: Remedy, step: RecipeStep, bench: Bench, before: Changes) -> Remedy:
    """Say which inputs a step is for. That follows from what it does, whatever its text says."""
    samples = bench.samples(before)
    for name, arguments in step.rewrites:
        if name == "static_shapes":
            fixed = shapes.with_static_shapes(tuple(map(tuple, arguments["shapes"])))
            change = replace(change, covers=fixed.covers, gives_up=fixed.gives_up, fixes_sizes=True)
        elif name == "constant_inputs":
            fixed = shapes.with_constant_inputs(arguments["values"], bench.input_names(before))
            change = replace(change, covers=fixed.covers, gives_up=fixed.gives_up)
    if step.sizes and (typical := next((each for each in samples if each.is_made_up), None)):
        part = valid_sizes.only_for(step.sizes, typical.label.names)
        change = replace(change, edit=part.edit, covers=part.covers, gives_up=part.gives_up, is_a_cure=False)
    return change


def _as_a_change(step: RecipeStep, bench: Bench, before: Changes) -> Remedy:
    files = shapes.files_to_declare_from(bench.samples(before))[0]
    rewrites = [
        Rewrite(name, own | {"samples": files} if name == "declared_shapes" else own) for name, own in step.rewrites
    ]
    change = Remedy(step.change, rewrites, limit=step.limit, gives_up=step.gives_up, is_lossy=step.is_lossy)
    return _with_its_inputs(change, step, bench, before)


def _why_not(bench: Bench, before: Changes, change: Remedy) -> str | None:
    if broken := bench.needs(before).broken_by(change):
        return broken
    try:
        if bench.samples(before) and not bench.samples((*before, change)):
            return "it is only for certain inputs, which you can give with --input"
    except BadInput as why:
        return str(why).rstrip(".")
    return (
        None if change in bench.applicable((*before, change)) else "it finds nothing in this model that it can change"
    )


def _applying(bench: Bench, recipe: Recipe, skipped: list[str]) -> Changes:
    before: Changes = (ITS_OPTIONS,)
    for step in recipe.steps:
        change = _as_a_change(step, bench, before)
        if why := _why_not(bench, before, change):
            skipped.append(f"{step.change}: {why}")
        else:
            before = (*before, change)
    return before


def replayed(bench: Bench, recipe: Recipe) -> tuple[Attempt, list[str]]:
    """Build and compare the model with those steps that apply. Also returns each of the others, with the reason."""
    skipped: list[str] = []
    try:
        return usual.vouched_for(bench, _applying(bench, recipe, skipped), skipped), skipped
    except Rejected as why:
        raise BadInput(f"The recipe cannot be applied: {why}.") from None

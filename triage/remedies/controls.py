"""The controls that a cure of a failure at run time must pass."""

from contextlib import suppress

from triage.programs import tensors
from triage.remedies.bench import Attempt, Bench
from triage.remedies.remedy import Rejected
from triage.samples.sample import spelt

_IS_FLAKY = "it passed once, and failed when it was run again"
_KEEPS_THE_SAMPLES_OUT = "it only leaves out the inputs on which the model fails"


def _passes_the_failing_sample(bench: Bench, before: Attempt, after: Attempt) -> bool:
    """A change that narrows the inputs must also help when it is made for those that failed."""
    if bench.export_of(after) != bench.export_of(before):
        # Another export has samples of its own, and may lack the sizes that failed.
        shapes = tuple(map(tensors.shape_of, before.run.inputs))
        is_about_sizes = before.failure is not None and shapes != bench.samples(before.changes)[0].shapes
        return not is_about_sizes or any(each.shapes[:1] == shapes[:1] for each in bench.samples(after.changes))
    sample = bench.failing_sample(before)
    if sample is None or all(change.covers(sample) for change in after.changes):
        return True
    if not all(change.covers(sample) or change.made_for for change in after.changes):
        return False
    with suppress(Rejected):
        remade = tuple(change.made_for(sample) if change.made_for else change for change in after.changes)
        return bool(bench.attempt(remade).compared)
    return False


def why_no_cure(bench: Bench, before: Attempt, after: Attempt) -> str | None:
    """Say why an attempt that passes, with more changes than one that went wrong when it ran, is no cure."""
    if before.failure is None or before.failure.stage != "inference" or after.failure:
        return None
    if not all(change.is_a_cure for change in after.changes if change not in before.changes):
        return None if bench.passes_again(after) else _IS_FLAKY
    case, same_tools = after.case, after.toolchain.spec == before.toolchain.spec
    if same_tools and case.options.run_flags == before.case.options.run_flags and after.run.module == before.run.module:
        return "it gives the same module"
    if not _passes_the_failing_sample(bench, before, after):
        return f"{_KEEPS_THE_SAMPLES_OUT}, of {spelt(list(map(tensors.shape_of, before.run.inputs)))}"
    return None if bench.passes_again(after) else _IS_FLAKY

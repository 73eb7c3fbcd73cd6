"""What a change must show before it counts as the cure of a module that went wrong when it ran."""

from contextlib import suppress

from triage.programs import tensors
from triage.remedies.bench import Attempt, Bench
from triage.remedies.remedy import Rejected
from triage.samples.sample import Sample, spelt

_KEEPS_THE_SAMPLES_OUT = "it only leaves out the inputs on which the model fails"


def _failing_sample(bench: Bench, before: Attempt) -> Sample | None:
    """The sample on which an attempt failed, among those that it was held to."""
    inputs = [tensors.load(data).tobytes() for data in before.run.inputs]
    shapes = tuple(map(tensors.shape_of, before.run.inputs))
    alike = (
        sample for sample in bench.samples(before.changes) if tuple(map(tensors.shape_of, sample.inputs)) == shapes
    )
    return next(
        (sample for sample in alike if [tensors.load(data).tobytes() for data in sample.inputs] == inputs), None
    )


def _passes_the_failing_sample(bench: Bench, before: Attempt, after: Attempt) -> bool:
    """A change that narrows the inputs must also help when it is made for those that failed."""
    change = after.changes[-1]
    if bench.export_of(after) != bench.export_of(before):
        # Another export has samples of its own, and may lack the sizes that failed.
        shapes = tuple(map(tensors.shape_of, before.run.inputs))
        is_about_sizes = before.failure is not None and shapes != bench.samples(before.changes)[0].shapes
        return not is_about_sizes or any(each.shapes[:1] == shapes[:1] for each in bench.samples(after.changes))
    if (sample := _failing_sample(bench, before)) is None or change.covers(sample):
        return True
    with suppress(Rejected):
        return change.made_for is not None and bool(bench.attempt((*before.changes, change.made_for(sample))).compared)
    return False


def why_no_cure(bench: Bench, before: Attempt, after: Attempt) -> str | None:
    """For an attempt that has passed with one change more than one that failed. Raises nothing."""
    if before.failure is None or before.failure.stage != "inference" or after.failure:
        return None
    case, same_tools = after.case, after.toolchain.spec == before.toolchain.spec
    if same_tools and case.options.run_flags == before.case.options.run_flags and after.run.module == before.run.module:
        return "it gives the same module"
    if not _passes_the_failing_sample(bench, before, after):
        return f"{_KEEPS_THE_SAMPLES_OUT}, of {spelt(list(map(tensors.shape_of, before.run.inputs)))}"
    return None if bench.passes_again(after) else "it passed once, and failed when it was run again"

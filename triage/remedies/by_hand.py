"""What a person could still try, once no remedy is left."""

from collections.abc import Iterator

from triage.failures import Failure
from triage.failures.failure import NO_LOWERING
from triage.remedies.bench import Attempt
from triage.remedies.needs import Needs


def _ideas(failure: Failure, attempt: Attempt, needs: Needs) -> Iterator[str]:
    reason, op = failure.reason, failure.op or "the failing op"
    if reason and reason.kind == NO_LOWERING:
        yield f"write {op} with other ops where the model is made, or compute that step outside the module"
    elif reason and reason.kind == "operand-not-constant" and not needs.names_its_inputs:
        yield "give your own inputs with --input, so that those which steer the op can be made constant"
    elif reason and reason.kind == "values":
        yield "say with --samples LOW:HIGH which values your inputs have, if they are never like these"
    elif reason and reason.change:
        yield f"change the model by hand, since {op} gets further {reason.change}"
    if needs.case.options.search.sizes:
        yield "ask for fewer sizes with --sizes, or for a single one"
    elif reason and reason.kind in ("sizes", "size", "dynamic-shape") and not needs.names_its_inputs:
        yield "give the sizes that you use with --input-shape or --sizes"
    if attempt.run.onnx and failure.op:
        yield f"split the model at {op} with onnx.utils.extract_model, and run that op in onnxruntime"
    if failure.stage != "model-run":
        yield "name a nightly release or your own build with --iree"


def what_to_try(failure: Failure, attempt: Attempt, needs: Needs) -> Iterator[str]:
    """Yield a note with the ideas that fit a failure. None of them has been tried."""
    if failure.traits.has_culprit and not failure.is_no_bug and (ideas := list(_ideas(failure, attempt, needs))):
        yield f"Not tried, and so a guess: you could {'; or '.join(ideas)}."

"""Give a working generator more functions: one that runs its encoder once, and a step for exactly one token."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from triage.case import Case
from triage.oracles.oracle import CannotRun
from triage.programs.mlir.step_functions import DECODE_ONE, StepFunctions
from triage.pytorch.progress import ExportProgress, Interface
from triage.remedies.bench import Attempt, Bench
from triage.remedies.kinds.settings import with_flag
from triage.remedies.remedy import Rejected, Remedy, Situation
from triage.samples.review import at_first_sight, comparison_of
from triage.system.errors import BadInput
from triage.system.files import scratch_folder
from triage.system.progress import activity
from triage.toolchains import flags
from triage.trials.modules import as_a_caller_steps, call, in_scratch_folder

THE_ENCODER = "the encoder as a function of its own"
_REFINEMENT = "--iree-torch-enable-shape-refinement=true"
"""Without it, IREE 3.14.0 cannot lower a Reshape whose sizes have become known."""


def _with_functions(case: Case, **more: Any) -> Case:
    return case.with_options(functions=replace(case.options.functions or StepFunctions(), **more))


def _encoder_inputs(interface: Interface | None) -> tuple[int, ...]:
    if not (interface and interface["generation"] and interface["generation"]["tokens"] == "decoder_input_ids"):
        return ()
    others = ("decoder_input_ids", *interface["carried"])
    return tuple(number for number, each in enumerate(interface["inputs"]) if each["name"] not in others)


def its_functions_agree(bench: Bench, attempt: Attempt) -> bool:
    """Hold a module's further functions to the first sample, and to those of one token. The step has seen them all."""
    if not (wanted := attempt.case.options.functions):
        return True
    if (oracle := bench.oracle_of(attempt)) is None:
        return False
    of_one_token = [each for each in oracle.samples[1:] if wanted.for_shapes(each.shapes) == DECODE_ONE]
    with scratch_folder() as scratch:
        for sample in (oracle.samples[0], *of_one_token):
            step = as_a_caller_steps(attempt, sample.inputs, scratch)
            if not (outputs := step and call(in_scratch_folder(step[0], scratch), step[1], sample.expected).outputs):
                return False
            try:
                seen = at_first_sight(comparison_of(sample, outputs, oracle.tolerance, oracle.random))
                if (seen or oracle.rulings([(sample, outputs)])[0]).outcome not in ("equal", "rounding"):
                    return False
            except CannotRun:
                return False
    return True


def with_its_encoder_apart(bench: Bench, attempt: Attempt) -> Attempt:
    """Return the attempt with `encode` and `decode`, or as it is if it needs none. Raises Rejected."""
    numbers = _encoder_inputs(ExportProgress.read(bench.export_of(attempt)).interface)
    if not numbers or attempt.case.options.functions:
        return attempt
    if attempt.toolchain.spec.torch_mlir:
        raise Rejected("it goes through torch-mlir's own lowering")
    change = Remedy(THE_ENCODER, edit=lambda case: _with_functions(case, encoder_inputs=numbers))
    with activity(f"trying: {THE_ENCODER}"):
        try:
            found = bench.attempt((*attempt.changes, change))
        except BadInput as why:
            raise Rejected(str(why).partition(": ")[2].rstrip(".") or str(why)) from None
        if found.failure:
            raise Rejected(f"it then fails in {found.failure.stage} ({found.failure.kind})")
        if not (found.compared and its_functions_agree(bench, found)):
            raise Rejected("its two parts do not give the model's results")
    return found


def a_step_for_one_token(situation: Situation) -> Iterator[Remedy]:
    """Propose `decode_one`. With dynamic sizes, a product is tiled for many rows and computes them all."""
    interface, functions = situation.exported.interface, situation.case.options.functions
    if not (interface and interface["generation"]) or (functions and functions.ones):
        return
    if situation.toolchain.spec.torch_mlir or not flags.understands(situation.toolchain.iree, _REFINEMENT):
        return
    dims = ((number, *dim) for number, each in enumerate(interface["inputs"]) for dim in enumerate(each["dims"]))
    ones = tuple((number, axis) for number, axis, name in dims if name in ("batch", "tokens"))
    yield Remedy("a step for one token", edit=lambda case: with_flag(_with_functions(case, ones=ones), _REFINEMENT))

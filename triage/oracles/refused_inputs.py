"""Whose fault it is when the runtime refuses a call's inputs."""

from dataclasses import replace

from triage.failures import Failure
from triage.oracles.oracle import CannotRun
from triage.programs import tensors
from triage.programs.mlir.ir import Shaped
from triage.samples.sample import Sample
from triage.trials.mlir_tool import read_entry
from triage.trials.trial import Trial

_ABOUT_SHAPES = ("bad-input: shape dimension", "bad-input: shape rank")
_ABOUT_TYPES = "bad-input: element type"


def _fits(shape: tuple[int, ...], declared: str) -> bool:
    if (shaped := Shaped.of(declared)) is None:
        return True
    return len(shape) == len(shaped.dims) and all(a in (None, b) for a, b in zip(shaped.dims, shape, strict=True))


def _has_the_declared_shapes(trial: Trial, sample: Sample) -> bool:
    entry = read_entry(trial.run.mlir, trial.case, trial.toolchain) if trial.run.mlir else None
    args = entry.function.blocks[0].args if entry else ()
    pairs = zip(sample.inputs, args, strict=False)
    return 0 < len(args) == len(sample.inputs) and all(_fits(tensors.shape_of(data), arg.type) for data, arg in pairs)


def as_the_modules_fault(failure: Failure) -> Failure:
    """A refusal of shapes as a failure of the module. The log reads the same whoever is at fault."""
    if failure.signature not in _ABOUT_SHAPES:
        return failure
    signature = "runtime-error" + failure.signature.removeprefix("bad-input")
    failure = replace(failure, kind="runtime-error", signature=signature, advice="")
    return failure.blamed_on("iree", "the module refuses inputs that fit the function's signature", verified=False)


def whose_refusal(trial: Trial, sample: Sample, failure: Failure) -> Failure:
    """The failure, blamed on the user only if their inputs do not fit the program. Raises CannotRun."""
    if failure.signature in _ABOUT_SHAPES and _has_the_declared_shapes(trial, sample):
        return as_the_modules_fault(failure)
    if failure.signature == _ABOUT_TYPES and sample.is_made_up:
        why = f"it takes other element types than the program declares ({failure.message[:200]})"
        raise CannotRun(f"{why}. Give inputs of those types with --input")
    return failure

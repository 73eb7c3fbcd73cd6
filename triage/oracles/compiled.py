"""Another compilation of the same program as the reference, and what any module can tell of its own noise."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from triage.case import Case
from triage.oracles.oracle import CannotRun, Reference
from triage.oracles.other_compilations import reference_setup
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array
from triage.samples import review, search
from triage.samples.compare import typical_size, widened
from triage.samples.sample import Sample
from triage.samples.search import Refused
from triage.samples.signature import Signature
from triage.samples.tolerance import NUDGE
from triage.system.errors import BadInput
from triage.system.files import new_folder
from triage.trials.compilation import compile_module
from triage.trials.module_calls import call, function_of, in_a_folder_of_its_own
from triage.trials.records import Run
from triage.trials.trial import Trial, most_input_bytes

_PAIRS_OF_NUDGES = 2
_MOST_OWN_NOISE = 1e-3
"""Beside the element. A module that is unstable may be so by the very bug that is sought."""


def compiled_as_the_reference(trial: Trial, case: Case, folder: Path | None = None) -> Trial:
    """Compile the trial's program again, as the reference that `case` names. Raises CannotRun."""
    if trial.run.mlir is None or trial.run.compile_input is None:
        raise CannotRun("the program did not reach the compiler")
    case = case.on_file(trial.run.mlir).with_options(function=function_of(trial))
    folder = folder or trial.run.folder / "reference"
    folder.mkdir(parents=True, exist_ok=True)
    run = Run(folder, mlir=trial.run.mlir, compile_input=trial.run.compile_input, parameters=trial.run.parameters)
    other = Trial(*reference_setup(case, trial.toolchain), run)
    run.stages["iree-compile"] = compile_module(other)
    if run.failure:
        why = f"the reference compilation fails too ({run.failure.message[:200]})"
        raise CannotRun(why, by_machine=not run.failure.traits.lasts)
    return other


def outputs_of(module: Trial, inputs: Sequence[Data], scratch: Path, like: Sequence[Data] = ()) -> tuple[Data, ...]:
    """Raises CannotRun."""
    called = call(in_a_folder_of_its_own(module, scratch), inputs, like)
    if called.record.failures:
        failure = called.record.failures[0]
        raise CannotRun(f"the reference compilation fails too ({failure.message[:200]})", not failure.traits.lasts)
    if called.outputs is None:
        raise CannotRun("a result is neither a tensor nor a number")
    return called.outputs


def recomputed(module: Trial, samples: Sequence[Sample], source: str, scratch: Path) -> list[Sample]:
    """With the outputs of another compilation. It must run the first, and may refuse the others."""
    found: list[Sample] = []
    for sample in samples:
        try:
            expected = outputs_of(module, sample.inputs, scratch, sample.expected)
            found.append(replace(sample, expected=expected, source=source))
        except CannotRun:
            if not found:
                raise
    return found


def as_arguments(arrays: Sequence[Array], numbers: Sequence[bool], scratch: Path) -> tuple[Data, ...]:
    """`numbers` says which are passed as plain numbers."""
    stored = tensors.store(new_folder(scratch), "input", arrays)
    plain = (
        f"{np.real(array).item():.6g}" if is_plain else "" for array, is_plain in zip(arrays, numbers, strict=True)
    )
    return tuple(Data(text) if text else data for text, data in zip(plain, stored, strict=True))


def searched(
    trial: Trial, module: Trial | None, signature: Signature, numbers: Sequence[bool], source: str | None, scratch: Path
) -> Iterator[Sample]:
    """The made-up samples that the reference runs, or with no reference the first alone. Raises Refused."""
    like: tuple[Data, ...] = ()

    def evaluate(arrays: list[Array]) -> list[Array]:
        nonlocal like
        try:
            like = outputs_of(module, as_arguments(arrays, numbers, scratch), scratch, like) if module else ()
            return list(map(tensors.load, like))
        except (CannotRun, BadInput) as why:
            if isinstance(why, CannotRun) and why.by_machine:
                raise
            raise Refused(str(why)) from None

    options = trial.case.options
    wanted = options.search if module else replace(options.search, is_on=False)
    for draw in search.made_up(signature, evaluate, wanted, most_input_bytes(options)):
        inputs = as_arguments(draw.inputs, numbers, scratch)
        yield Sample(inputs, tensors.store(new_folder(scratch), "expected", draw.outputs), source, draw.label)


def _moves(module: Trial, sample: Sample, scratch: Path, is_the_suspect: bool) -> Iterator[list[Array | None]]:
    """Only the inputs can be nudged, since a module does not show what is inside it."""
    with suppress(BadInput, CannotRun):
        floats = {index: tensors.load(data) for index, data in enumerate(sample.inputs) if tensors.holds_floats(data)}
        if not floats:
            return
        exact = outputs_of(module, sample.inputs, scratch)
        before = list(map(tensors.load, exact))
        for number in range(2 * _PAIRS_OF_NUDGES):
            random, inputs, sign = np.random.default_rng(number // 2), list(sample.inputs), (-1) ** number
            for index, array in floats.items():
                by = (
                    NUDGE.get(array.dtype.name, 0)
                    * random.uniform(0.5, 1, array.shape)
                    * random.choice([-1, 1], array.shape)
                )
                with np.errstate(all="ignore"):
                    nudged = np.asarray(widened(array) * (1 + sign * by)).astype(array.dtype)
                (inputs[index],) = tensors.store(new_folder(scratch), "input", [nudged])
            moves = review.moved(before, list(map(tensors.load, outputs_of(module, inputs, scratch, exact))))
            caps = (_MOST_OWN_NOISE * _typical_or_own(array) if is_the_suspect else np.inf for array in before)
            yield [None if move is None else np.minimum(move, cap) for move, cap in zip(moves, caps, strict=True)]


def _typical_or_own(array: Array) -> Array:
    return np.asarray(np.maximum(np.nan_to_num(np.abs(widened(array)), posinf=0), typical_size(array)))


@dataclass(frozen=True)
class CompiledReference(Reference):
    """A module that IREE has compiled. It tells its own noise when its inputs are nudged."""

    module: Trial
    source: str | None
    """What its outputs are called, as a sample's source."""
    scratch: Path
    is_the_suspect: bool = False
    """It is the very module that is judged, so only little of its noise counts."""
    wide_sums: Callable[[Sample], list[Array] | None] = lambda sample: None
    """Gives the outputs with each sum taken in a wide type, where that makes a difference."""

    def witness(self, sample: Sample) -> review.Witness:
        moves = partial(_moves, self.module, sample, self.scratch, self.is_the_suspect)
        return review.Witness(moves, summed_widely=partial(self.wide_sums, sample))

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        return list(map(self._with_outputs, samples))

    def _with_outputs(self, sample: Sample) -> Sample | None:
        with suppress(CannotRun):
            return replace(sample, expected=outputs_of(self.module, sample.inputs, self.scratch), source=self.source)
        return None

"""Tell a wrong result from one that differs no more than the reference does from itself.

In a dynamically quantized model, one rounding that falls the other way can move the outputs by a tenth.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from triage.pipeline import Options, Run, reference
from triage.pipeline.compare import compare
from triage.programs import tensors
from triage.workers.tensor_files import distance

_MARGIN = 2.0
_MOST_NOISE = 0.25
"""Of an output's norm. With more noise than this, a wrong result could hide in it."""


@dataclass(frozen=True, order=True)
class Excuse:
    """Both distances are shares of the output's norm."""

    output: int
    off: float
    noise: float


def sentences(excuses: Iterable[Excuse]) -> list[str]:
    """One for each output, about the inputs on which it was furthest off."""
    return [
        f"Output {each.output} is up to {100 * each.off:.2g}% off by norm. On those inputs, onnxruntime's own result"
        f" moves by {100 * each.noise:.2g}% when the weights change in their last bits."
        for each in {each.output: each for each in sorted(excuses)}.values()
    ]


def excused(run: Run, original: Path, options: Options) -> tuple[Run, list[Excuse]]:
    """The run as passed, if its numbers are within the original's own noise. Otherwise as it is."""
    record, actual = run.stages["inference"], tensors.stored(run.folder / "data", "actual")
    if record.status != "mismatch" or options.tolerance or len(actual) != len(run.expected):
        return run, []
    try:
        noises = reference.own_noise(original, run.inputs, options)
    except reference.NoReference:
        return run, []
    excuses = []
    for index, (ours, theirs, (largest, norm)) in enumerate(zip(actual, run.expected, noises, strict=True)):
        if theirs.text == "(ignored)":
            continue
        found, expected = tensors.load(ours), tensors.load(theirs)
        if (mismatch := compare(found, expected)) is None:
            continue
        if not mismatch.in_values:
            return run, []
        off, size = distance(found, expected), distance(expected, np.zeros(()))[1]
        if not (off[0] <= _MARGIN * largest and off[1] <= _MARGIN * norm and norm < _MOST_NOISE * size):
            return run, []
        excuses.append(Excuse(index, off[1] / size, norm / size))
    passed = replace(record, status="passed", failures=())
    return replace(run, stages=run.stages | {"inference": passed}), excuses

"""Tell a wrong result from one that differs no more than the reference does from itself.

In a dynamically quantized model, one rounding that falls the other way can move the outputs by a tenth.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from triage.pipeline import Options, Run, reference
from triage.pipeline.compare import compare
from triage.programs import tensors
from triage.workers.tensor_files import distance

_MARGIN = 2.0
_MOST_NOISE = 0.25
"""Of an output's norm. With more noise than this, a wrong result could hide in it."""


def excused(run: Run, original: Path, options: Options) -> Run:
    """The run as passed, with a note, if its numbers are within the original's own noise. Otherwise as it is."""
    record, actual = run.stages["inference"], tensors.stored(run.folder / "data", "actual")
    if record.status != "mismatch" or options.tolerance or len(actual) != len(run.expected):
        return run
    try:
        noises = reference.own_noise(original, run.inputs, options)
    except reference.NoReference:
        return run
    notes = []
    for index, (ours, theirs, (largest, norm)) in enumerate(zip(actual, run.expected, noises, strict=True)):
        if theirs.text == "(ignored)":
            continue
        found, expected = tensors.load(ours), tensors.load(theirs)
        if (mismatch := compare(found, expected)) is None:
            continue
        if not mismatch.in_values:
            return run
        off, size = distance(found, expected), distance(expected, np.zeros(()))[1]
        if not (off[0] <= _MARGIN * largest and off[1] <= _MARGIN * norm and norm < _MOST_NOISE * size):
            return run
        notes.append(
            f"On one set of inputs, output {index} is {100 * off[1] / size:.2g}% off by norm. The original moves by"
            f" {100 * norm / size:.2g}% in onnxruntime when its weights change in their last bits."
        )
    passed = replace(record, status="passed", failures=(), notes=(*record.notes, *notes))
    return replace(run, stages=run.stages | {"inference": passed})

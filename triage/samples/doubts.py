"""From a sample and a module's outputs on disk to the arrays that are reviewed."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array, is_float
from triage.samples.compare import distance, typical_size, widened
from triage.samples.review import Doubt
from triage.samples.sample import IGNORED, Sample
from triage.samples.tolerance import NARROW, RELATIVE, Tolerance

_PRINTED_DECIMALS = 4
_DIED_AWAY = 1e-2


def _as_far_as_typed(data: Data, expected: Array, actual: Array) -> Array:
    """Numbers that were copied from a printed tensor say nothing past their last digit."""
    printed = re.findall(r"(\d+)\.(\d+)(?![\deE])", data.text)
    decimals = max((len(after) for before, after in printed if len((before + after).lstrip("0")) > 2), default=0)
    decimals = decimals and max(len(after) for _, after in printed)
    if decimals < _PRINTED_DECIMALS or actual.shape != expected.shape or actual.dtype != expected.dtype:
        return expected
    return np.where(distance(actual, expected) <= 10.0**-decimals / 2, actual, expected)


def _slack(sample: Sample, index: int, array: Array | None, tolerance: Tolerance) -> Array | None:
    if array is None or not is_float(array.dtype) or not sample.is_made_up:
        return None
    # Implementations differ on what is no number, and on just where a result overflows.
    wide = widened(array)
    unsure = np.isnan(wide) | (np.isinf(wide) & sample.is_an_edge)
    # Where a whole output dies away at an edge, its last traces are no error beside what it usually is.
    usual = typical_size(tensors.load(sample.usual[index])) if index < len(sample.usual) else 0.0
    has_died = typical_size(array) < _DIED_AWAY * usual
    least = usual * RELATIVE.get(array.dtype.name, NARROW) * max(tolerance.floor.share, 0.1) / 10 if has_died else 0.0
    return np.where(unsure, np.inf, least) if least or unsure.any() else None


def doubt_about(sample: Sample, actual: Sequence[Data] | None, tolerance: Tolerance, random: Collection[int]) -> Doubt:
    """Raises UnreadableTensor."""
    expected = [None if data.text == IGNORED else tensors.load(data) for data in sample.expected]
    ours = None
    if actual is not None:
        skipped = {index for index, array in enumerate(expected) if array is None}
        ours = [np.zeros(()) if index in skipped else tensors.load(data) for index, data in enumerate(actual)]
        for index, (data, theirs, array) in enumerate(zip(sample.expected, expected, ours, strict=False)):
            if theirs is not None and not tolerance.fixed_for(theirs.dtype.name):
                expected[index] = _as_far_as_typed(data, theirs, array)
    slack = [_slack(sample, index, array, tolerance) for index, array in enumerate(expected)]
    return Doubt(ours, expected, tolerance, random, slack, sample.is_an_edge, sample.label.undefined)

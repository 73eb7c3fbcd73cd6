"""The second look at a result that differs, before anyone is blamed.

A difference counts only if it stands clear of the reference's own noise, the result is defined, and a second
reference does not dispute it. Nothing else in triage turns a mismatch into a pass.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, SupportsFloat

import numpy as np

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array, is_float
from triage.samples.compare import (
    FLOOR_NEAR_ONE,
    LOW_FLOOR,
    NARROW,
    NO_FLOOR,
    RELATIVE,
    Mismatch,
    Tolerance,
    allowance,
    as_typed,
    distance,
    typical_size,
    widened,
    worst_mismatch,
)
from triage.samples.sample import IGNORED, Sample
from triage.samples.values import unmasked

Outputs = Sequence[Array]
_WORTH_A_NOTE = 0.01
_MOST_NOISE = 0.25
"""A share of an output's norm. With more noise than this, a wrong result could hide in it."""

_PRINTED_DECIMALS = 4
_DIED_AWAY = 1e-2
_FLAT_FROM = 256
_ROUNDING_ALIKE = 4
"""Equal values round alike, so their errors add up where nudges cancel. On resnet-18 they reach twice the noise."""


@dataclass(frozen=True)
class Ruling:
    outcome: Literal["equal", "rounding", "wrong", "unknown"]
    """A sample of which it is unknown does not count."""
    mismatch: Mismatch | None = None
    note: str = ""
    source: str | None = None
    """The second reference, if it is the one that the module agrees with."""


@dataclass(frozen=True)
class SecondOpinion:
    """What a reference can say about one set of inputs. Each answer costs time, and is asked for only if needed."""

    moves: Callable[[], Iterable[Sequence[Array | None]]] = lambda: ()
    """For each run with other rounding, how far each output moved. None if its shape did."""
    undefined: Callable[[], str] = lambda: ""
    """Why implementations need not agree on these inputs."""
    second: Callable[[], tuple[str, Outputs] | None] = lambda: None
    """Another reference's name and outputs."""
    summed_widely: Callable[[], Outputs | None] = lambda: None
    """The outputs with each sum taken in a wide type, if the reference's own are taken as the program writes them."""


@dataclass(frozen=True)
class Comparison:
    actual: Outputs | None
    """None if the module failed to run."""
    expected: Sequence[Array | None]
    tolerance: Tolerance
    random: Collection[int] = ()
    slack: Sequence[Array | None] = ()
    """How far the expected outputs are uncertain in any case, as where they overflow."""
    is_an_edge: bool = False
    """The user's own tolerance was not chosen for it, so it must also stand clear of the noise."""
    undefined: str = ""
    inputs: Sequence[Data] = ()

    def mismatch(self, noise: Sequence[Array | None] = (), expected: Outputs | None = None) -> Mismatch | None:
        assert self.actual is not None
        return worst_mismatch(self.actual, expected or self.expected, self.tolerance, noise or self.slack, self.random)


def noise_per_output(before: Outputs, after: Outputs) -> list[Array | None]:
    return [distance(a, b) if a.shape == b.shape else None for a, b in zip(before, after, strict=True)]


def _larger(noise: Sequence[Array | None], more: Sequence[Array | None]) -> list[Array | None]:
    pairs = zip(noise or [None] * len(more), more, strict=True)
    return [b if a is None else a if b is None else np.maximum(a, b) for a, b in pairs]


def _has_a_flat_input(inputs: Sequence[Data]) -> bool:
    """Tell whether an input is one value all over, as a blank image or silence is."""
    with suppress(tensors.UnreadableTensor):
        large = (array for array in map(tensors.load, inputs) if array.size >= _FLAT_FROM and is_float(array.dtype))
        return any((array == array.flat[0]).all() for array in large)
    return False


def _rounding_alike(move: Array | None, expected: Array | None) -> Array | None:
    """Raise the noise to that of a flat input. Only the part that is of the size of rounding grows."""
    if move is None or expected is None or not is_float(expected.dtype):
        return move
    rounding = np.minimum(move, RELATIVE["float32"] * typical_size(expected))
    return np.asarray(move + (_ROUNDING_ALIKE - 1) * rounding)


def _per_cent(share: SupportsFloat) -> str:
    return np.format_float_positional(100 * float(share), precision=2, fractional=False, trim="-") + "%"


def _within_the_noise(comparison: Comparison, noise: Sequence[Array | None]) -> Ruling:
    assert comparison.actual is not None
    note = ""
    for index, (ours, theirs, moves) in enumerate(zip(comparison.actual, comparison.expected, noise, strict=True)):
        if theirs is None or moves is None or index in comparison.random:
            continue
        apart, ordinary = distance(as_typed(ours, theirs), theirs), unmasked(widened(theirs))
        differs, size = apart > allowance(theirs, comparison.tolerance), np.linalg.norm(widened(theirs)[ordinary])
        off = np.linalg.norm(apart[ordinary]) / size if size else np.inf
        if min(off, differs.mean() if differs.size else 0) > _MOST_NOISE:
            return Ruling("unknown", note=f"output {index} of the reference is mostly rounding noise")
        if _WORTH_A_NOTE < off < _MOST_NOISE and is_float(theirs.dtype) and not comparison.is_an_edge:
            own = np.linalg.norm(moves[ordinary & np.isfinite(moves)]) / size
            note = (
                f"Output {index} is up to {_per_cent(off)} off by norm. On those inputs, the reference's own result"
                f" moves by {_per_cent(own)} when its values change in their last bits."
            )
    return Ruling("rounding", note=note)


def _where_both_agree(
    comparison: Comparison, noise: Sequence[Array | None], name: str, second: Outputs
) -> Ruling | None:
    """Rule on a result by the elements on which two references agree. None if the second has nothing to add."""
    expected = [each for each in comparison.expected if each is not None]
    if len(second) != len(expected):
        return None
    disputed: list[Array | None] = []
    if all(a.shape == b.shape for a, b in zip(expected, second, strict=True)):
        # An overflow in the second reference is no opinion.
        second = [
            np.where(np.isfinite(widened(b)), b, a).astype(a.dtype) for a, b in zip(expected, second, strict=True)
        ]
        for index, (first, other) in enumerate(zip(expected, second, strict=True)):
            limit = allowance(first, replace(comparison.tolerance, fixed={}))
            limit = limit + (0 if not noise or (moves := noise[index]) is None else moves)
            assert comparison.actual is not None
            # They need only be far nearer to each other than to the module.
            ours = comparison.actual[index] if len(comparison.actual) == len(expected) else first
            off = distance(as_typed(ours, first), first) if ours.shape == first.shape else np.inf
            apart = distance(first, other)
            disputed.append(np.where((apart > limit) & (apart > np.minimum(off / 4, 1e300)), np.inf, 0.0))
    if not comparison.mismatch(noise if disputed else [None] * len(second), second):
        return Ruling("equal", note=f"The two references differ, and the module agrees with {name}.", source=name)
    if disputed and (mismatch := comparison.mismatch(_larger(noise, disputed))):
        return Ruling("wrong", mismatch)
    return Ruling("unknown", note="the two references differ from each other")


def _in_the_nearest_order(comparison: Comparison, wide: Outputs) -> Comparison:
    """Expect the nearest result that some order of summation gives.

    A compiler may reorder a sum or widen it, so anything from the written order to the exact sum is right.
    """

    def nearest(ours: Array, theirs: Array | None, exact: Array) -> Array | None:
        if theirs is None or not is_float(theirs.dtype) or theirs.dtype.kind == "c":
            return theirs
        if not ours.shape == theirs.shape == exact.shape:
            return theirs
        with np.errstate(all="ignore"):
            ends = widened(theirs), widened(exact.astype(theirs.dtype))
            between = np.clip(widened(ours), np.fmin(*ends), np.fmax(*ends))
            return np.where(np.isnan(between), ends[0], between).astype(theirs.dtype)

    if comparison.actual is None or not len(comparison.actual) == len(comparison.expected) == len(wide):
        return comparison
    return replace(comparison, expected=list(map(nearest, comparison.actual, comparison.expected, wide)))


def review(comparison: Comparison, second_opinion: SecondOpinion) -> Ruling:
    if comparison.actual is None:
        return (
            Ruling("unknown", note=why)
            if (why := comparison.undefined or second_opinion.undefined())
            else Ruling("wrong")
        )
    if (mismatch := comparison.mismatch()) is None:
        return Ruling("equal")
    if wide := second_opinion.summed_widely():
        comparison = _in_the_nearest_order(comparison, wide)
        if (mismatch := comparison.mismatch()) is None:
            return Ruling("rounding", note="Its sums are nearer to the exact ones than in the order that is written.")
    noise, is_measured = list(comparison.slack), False
    fixed = [each is not None and comparison.tolerance.fixed_for(each.real.dtype.name) for each in comparison.expected]
    has_noise = comparison.tolerance.floor != NO_FLOOR and (comparison.is_an_edge or not all(fixed))
    is_flat = has_noise and _has_a_flat_input(comparison.inputs)
    for moves in second_opinion.moves() if has_noise else ():
        if len(moves) != len(comparison.expected):
            break
        if not mismatch.in_values and mismatch.result is not None and moves[mismatch.result] is None:
            return Ruling("unknown", note=f"the shape of output {mismatch.result} depends on rounding")
        usable = [
            None
            if move is None or theirs is None or move.shape != theirs.shape or (own and not comparison.is_an_edge)
            else move
            for move, theirs, own in zip(moves, comparison.expected, fixed, strict=True)
        ]
        usable = list(map(_rounding_alike, usable, comparison.expected)) if is_flat else usable
        is_measured = True
        if (mismatch := comparison.mismatch(noise := _larger(noise, usable))) is None:
            return _within_the_noise(comparison, noise)
        if comparison.tolerance.is_hasty and mismatch.is_gross and mismatch.share > _MOST_NOISE:
            break
    if not is_measured and comparison.tolerance.floor == LOW_FLOOR:
        comparison = replace(comparison, tolerance=replace(comparison.tolerance, floor=FLOOR_NEAR_ONE))
        if (mismatch := comparison.mismatch()) is None:
            return Ruling("rounding")
    if why := comparison.undefined or second_opinion.undefined():
        return Ruling("unknown", note=why)
    second = second_opinion.second()
    return (second and _where_both_agree(comparison, noise, *second)) or Ruling("wrong", mismatch)


def at_first_sight(comparison: Comparison) -> Ruling | None:
    """Rule on a result that needs no second look, because it is within the tolerance. None for any other."""
    return Ruling("equal") if comparison.actual is not None and comparison.mismatch() is None else None


def beside_an_automatic_reference(ruling: Ruling, tolerance: Tolerance, rounding: float) -> Ruling:
    """Excuse a relative difference of up to `rounding` from a compilation that triage chose as the reference."""
    mismatch = ruling.mismatch
    if mismatch and not mismatch.is_gross and not tolerance.fixed and mismatch.relative <= rounding:
        return Ruling("rounding", note=f"It differs by up to {mismatch.error:.3g}, which may be rounding.")
    return ruling


def _as_far_as_typed(data: Data, expected: Array, actual: Array) -> Array:
    """Take a result as equal to numbers from a printed tensor, which say nothing past their last digit."""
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


def comparison_of(
    sample: Sample, actual: Sequence[Data] | None, tolerance: Tolerance, random: Collection[int]
) -> Comparison:
    """Load a sample's expected outputs and a module's, for the review. Raises UnreadableTensor."""
    expected = [None if data.text == IGNORED else tensors.load(data) for data in sample.expected]
    ours = None
    if actual is not None:
        skipped = {index for index, array in enumerate(expected) if array is None}
        ours = [np.zeros(()) if index in skipped else tensors.load(data) for index, data in enumerate(actual)]
        for index, (data, theirs, array) in enumerate(zip(sample.expected, expected, ours, strict=False)):
            if theirs is not None and not tolerance.fixed_for(theirs.dtype.name):
                expected[index] = _as_far_as_typed(data, theirs, array)
    slack = [_slack(sample, index, array, tolerance) for index, array in enumerate(expected)]
    random = () if sample.label.is_repeatable else random
    undefined = sample.label.undefined
    return Comparison(ours, expected, tolerance, random, slack, sample.is_an_edge, undefined, sample.inputs)

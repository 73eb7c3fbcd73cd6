"""Compare a module's results with the expected ones, and say how far an element may be off before noise counts."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from triage.programs.tensor_files import Array, is_float
from triage.samples.values import unmasked
from triage.system.errors import BadInput

RELATIVE = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1}
"""The share of itself that an element may be off by. Compilers approximate functions such as exp and pow this well."""
NARROW = 0.25
"""For the 8-bit floats."""

NUDGE = {"float64": 2.0**-20, "float32": 2.0**-20, "float16": 2.0**-9, "bfloat16": 2.0**-6}
"""A few units in the last place. IREE computes float64 in float32 unless it is told not to."""

_FLAG = re.compile(r"--(?:expected_(?P<type>b?f\d+)_threshold|expected_(?P<rtol>rtol)|equality_mode)=(?P<value>.*)")
_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_IREES_THRESHOLDS = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-4, "float64": 1e-4}
_IREES_RTOL = 1e-5

_GROSS = 0.05
_MARGIN = 4
"""A difference stands clear of the noise if it is so many times the most that the reference moved."""
_MARGIN_BY_NORM = 2
_ONE_IN = 20_000
"""Among so many elements, the noise itself takes one past that margin, so such strays get twice as much."""
_CANCELLED_ONE_IN, _MARGIN_IF_CANCELLED = 1_000, 16
"""A few of many logits are near zero. They carry the rounding of typical ones, which may be several times the noise."""
_FLUSHED = {"float16": 2.0**-23, "float8_e4m3fn": 2.0**-9, "float8_e4m3fnuz": 2.0**-10}
_LEAST_NORMAL = 2.0**-126
"""A processor may flush what is smaller to zero."""
_QUANTILE_OF = 1 << 16


class Floor(NamedTuple):
    """An element near zero is a difference of typical ones, and carries their rounding."""

    quantile: float
    """Which of the ordinary magnitudes is typical."""
    share: float
    """A share of the relative tolerance."""
    of_the_largest: float = 0.0
    """A multiple of a nudge to the largest ordinary value."""
    of_one: float = 0.0
    """A multiple of a nudge to 1."""


NO_FLOOR = Floor(0.0, 0.0)
"""For a program in which nothing cancels."""
LOW_FLOOR = Floor(0.1, 0.1)
"""Where the noise of every op is measured."""
HIGH_FLOOR = Floor(0.5, 1.0, 0.5)
"""Where only the inputs can be nudged."""
FLOOR_NEAR_ONE = HIGH_FLOOR._replace(of_one=2.0)
"""The floor for a program with functions such as tanh and log, whose small results are differences from 1."""


def is_a_threshold(flag: str) -> bool:
    return bool(_FLAG.fullmatch(flag))


def _number(flag: re.Match[str]) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", flag["value"], re.IGNORECASE) or math.isinf(
        float(flag["value"])
    ):
        raise BadInput(f"{flag[0]} needs a number, such as 0.001.")
    return float(flag["value"])


@dataclass(frozen=True)
class Tolerance:
    floor: Floor = HIGH_FLOOR
    fixed: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The user's own absolute and relative tolerance, by type. The empty name stands for all floats."""
    is_hasty: bool = False
    """A result that is far off in many elements gets only a first look at the noise, which is costly to measure."""

    @classmethod
    def of(cls, both: tuple[float, float] | None, run_flags: Sequence[str], floor: Floor = HIGH_FLOOR) -> "Tolerance":
        """Read a tolerance from `--tolerance`, or else from iree-run-module's flags, which mean what they do there."""
        flags = [found for flag in run_flags if (found := _FLAG.fullmatch(flag))]
        modes = [flag["value"].strip('"') for flag in flags if not (flag["type"] or flag["rtol"])]
        if both or modes[-1:] == ["exact"]:
            return cls(floor, {"": both or (0.0, 0.0)})
        limits = {_TYPES.get(flag["type"], flag["type"]): _number(flag) for flag in flags if flag["type"]}
        rtols = [_number(flag) for flag in flags if flag["rtol"]]
        limits = _IREES_THRESHOLDS | limits if rtols else limits
        return cls(floor, {name: (atol, (rtols or [_IREES_RTOL])[-1]) for name, atol in limits.items()})

    def fixed_for(self, dtype: str) -> tuple[float, float] | None:
        return self.fixed.get(dtype) or self.fixed.get("")


def precision_of(dtype: str) -> float:
    """How far off the rounding of a few ops can leave a result of this type, beside the typical value."""
    return 10 * RELATIVE.get(dtype, NARROW)


@dataclass(frozen=True)
class Mismatch:
    text: str
    """In the words of iree-run-module's own comparison, so that one rule reads both."""
    error: float = float("inf")
    """The largest absolute difference."""
    relative: float = float("inf")
    """The largest difference beside its own element, or beside a typical one if that is larger."""
    in_values: bool = True
    """False if the shapes or types differ."""
    share: float = 1.0
    """The share of the elements that differ."""
    within_a_step: bool = False
    """The expected values lie on a grid, as quantized ones do, and no result is further off than one step of it."""
    result: int | None = None

    @property
    def is_gross(self) -> bool:
        """Whether it is too large to be put down to rounding."""
        return not self.relative <= _GROSS

    def __str__(self) -> str:
        return self.text if self.result is None else f"result[{self.result}]: {self.text}"


def widened(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64))


def distance(one: Array, other: Array) -> Array:
    """Measure how far two arrays are apart, by element.

    It is 0 between equal infinities and between NaNs, and infinite if only one is finite.
    """
    one, other = widened(one), widened(other)
    with np.errstate(all="ignore"):
        apart = np.where((one == other) | (np.isnan(one) & np.isnan(other)), 0, np.abs(one - other))
    return np.asarray(np.where(np.isnan(apart), np.inf, apart))


def _quantile(values: Array, quantile: float) -> float:
    some = values[:: values.size // _QUANTILE_OF | 1]
    return float(np.quantile(some, quantile, method="lower")) if some.size else 0.0


def _ordinary_sizes(expected: Array) -> Array:
    return np.asarray(np.abs(expected[unmasked(expected) & (expected != 0)]))


def typical_size(array: Array) -> float:
    return _quantile(_ordinary_sizes(np.atleast_1d(widened(array))), 0.5)


def allowance(expected: Array, tolerance: Tolerance) -> Array:
    """How far each element may be off with no noise. Integers must be equal."""
    if not is_float(expected.dtype):
        return np.zeros(expected.shape)
    name, wide = expected.real.dtype.name, np.asarray(widened(expected))
    sizes = np.where(np.isfinite(wide), np.abs(wide), 0)
    if fixed := tolerance.fixed_for(name):
        return np.asarray(fixed[0] + fixed[1] * sizes)
    rtol, floor = RELATIVE.get(name, NARROW), tolerance.floor
    ordinary = _ordinary_sizes(wide)
    least = rtol * floor.share * _quantile(ordinary, floor.quantile)
    nudge = NUDGE.get(name, 0)
    least = max(least, floor.of_the_largest * nudge * float(ordinary.max(initial=0)), floor.of_one * min(nudge, 5e-4))
    return np.asarray(rtol * sizes + max(least, _FLUSHED.get(name, 0 if name == "float64" else _LEAST_NORMAL)))


def _is_within_a_step(apart: Array, expected: Array) -> bool:
    with np.errstate(all="ignore"):
        step = np.diff(np.unique(np.real(widened(expected)))).min(initial=np.inf) if is_float(expected.dtype) else 1
    return bool(np.isfinite(step) and apart.max() <= 1.01 * step)


def _describe(array: Array) -> str:
    return "x".join([*map(str, array.shape), array.dtype.name])


def as_typed(actual: Array, expected: Array) -> Array:
    """View a result in the expected type. IREE's integers have no sign after torch-mlir, and its booleans are bytes."""
    if is_float(actual.dtype) or is_float(expected.dtype) or actual.itemsize != expected.itemsize:
        return actual
    return actual.astype(bool) if expected.dtype.kind == "b" else actual.view(expected.dtype)


def _wrong_elements(apart: Array, expected: Array, allowed: Array, noise: Array | None) -> Array:
    if noise is None:
        return np.asarray(apart > allowed)
    is_known = np.isfinite(noise)
    # A few runs may leave one element's noise small by chance.
    pooled = _quantile(noise[is_known & unmasked(widened(expected)) & (noise > 0)], 0.25)
    pooled = pooled if is_float(expected.dtype) and (noise > 0).mean() > 0.5 else 0
    wrong: Array = is_known & (apart > allowed + _MARGIN * np.maximum(noise, pooled))
    if pooled and 0 < wrong.sum() <= wrong.size // _CANCELLED_ONE_IN:
        usual = typical_size(expected)
        most = np.minimum(RELATIVE["float32"] * usual, _MARGIN_IF_CANCELLED * np.maximum(noise, pooled))
        wrong = wrong & ((apart > allowed + most) | (np.abs(widened(expected)) > usual / 2))
    if pooled and 0 < wrong.sum() <= wrong.size // _ONE_IN:
        typical = _quantile(noise[is_known], 0.5)
        wrong = wrong & (apart > allowed + 2 * _MARGIN * np.maximum(noise, typical))
    beyond = np.where(is_known, np.maximum(apart - allowed, 0), 0)
    # Large noise has a wide margin, which not all elements may use at once.
    if not wrong.any() and beyond.size > 16 and _quantile(noise.ravel(), 0.5) > _quantile(allowed.ravel(), 0.5):
        too_many = np.linalg.norm(beyond) > _MARGIN_BY_NORM * np.linalg.norm(noise[is_known])
        return np.asarray((beyond > noise) & too_many)
    return wrong


def compare(
    actual: Array, expected: Array, tolerance: Tolerance | None = None, noise: Array | None = None
) -> Mismatch | None:
    """Find how one result differs from the expected one, if it does.

    `noise` is how far each element of the reference is uncertain. Where it is infinite, anything will do.
    """
    actual = as_typed(actual, expected)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return Mismatch(f"metadata is {_describe(actual)}; expected {_describe(expected)}", in_values=False)
    if actual.tobytes() == expected.tobytes():
        return None
    actual, expected, is_exact = np.atleast_1d(actual), np.atleast_1d(expected), not is_float(expected.dtype)
    apart = distance(actual, expected)
    # A float64 cannot tell large integers apart.
    apart = np.maximum(apart, actual != expected) if is_exact else apart
    allowed = allowance(expected, tolerance or Tolerance())
    wrong = _wrong_elements(apart, expected, allowed, None if noise is None else np.atleast_1d(noise))
    if not wrong.any():
        return None
    first, error, relative = int(np.argmax(wrong)), float("inf"), float("inf")
    if not is_exact:
        wide, floor = widened(expected), (tolerance or Tolerance()).floor
        typical = typical_size(expected) if floor.share else 0.0
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(apart / np.maximum(np.abs(wide), typical), nan=np.inf, posinf=np.inf)
        error, relative = float(apart[wrong].max()), float(shares[wrong].max())
    found, wanted = (
        f"{each.flat[first]}" if is_exact else f"{widened(each).flat[first]:.7}" for each in (actual, expected)
    )
    text = f"element at index {first} ({found}) does not match the expected ({wanted})"
    worst = f", by up to {error:.3g}" if np.isfinite(error) else ""
    text += f"; {int(wrong.sum())} of {wrong.size} differ{worst}"
    return Mismatch(text, error, relative, share=float(wrong.mean()), within_a_step=_is_within_a_step(apart, expected))


def worst_mismatch(
    actual: Sequence[Array],
    expected: Sequence[Array | None],
    tolerance: Tolerance,
    noise: Sequence[Array | None] = (),
    random: Collection[int] = (),
) -> Mismatch | None:
    """Find the worst difference over all results but those that are None.

    Of the `random` ones, only the shape and type count.
    """
    if len(actual) != len(expected):
        return Mismatch(f"expected {len(expected)} list elements but {len(actual)} provided", in_values=False)
    found = []
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        mismatch = None if theirs is None else compare(ours, theirs, tolerance, noise[index] if noise else None)
        if mismatch and not (mismatch.in_values and index in random):
            found.append(replace(mismatch, result=index))
    return max(found, key=lambda mismatch: mismatch.is_gross, default=None)

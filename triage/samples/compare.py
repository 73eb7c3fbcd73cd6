"""Compare a module's results with the expected ones, element by element and with their types."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from triage.programs.tensor_files import Array, is_float
from triage.samples.tolerance import NARROW, NUDGE, RELATIVE, Tolerance
from triage.samples.values import unmasked

_GROSS = 0.05
_MARGIN = 4
"""A difference stands clear of the noise if it is so many times the most that the reference moved."""
_MARGIN_BY_NORM = 2
_ONE_IN = 20_000
"""Among so many elements, the noise itself takes one past that margin, so such strays get twice as much."""
_FLUSHED = {"float16": 2.0**-23, "float8_e4m3fn": 2.0**-9, "float8_e4m3fnuz": 2.0**-10}
_LEAST_NORMAL = 2.0**-126
"""A processor may flush what is smaller to zero."""
_QUANTILE_OF = 1 << 16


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
    """Of the elements, how many differ."""
    within_a_step: bool = False
    """The expected values lie on a grid, as quantized ones do, and no result is further off than one step of it."""
    result: int | None = None

    @property
    def is_gross(self) -> bool:
        """Too large to be put down to rounding."""
        return not self.relative <= _GROSS

    def __str__(self) -> str:
        return self.text if self.result is None else f"result[{self.result}]: {self.text}"


def widened(array: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64))


def distance(one: Array, other: Array) -> Array:
    """By element. It is 0 between equal infinities and between NaNs, and infinite if only one is finite."""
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
    """IREE's integers have no sign once torch-mlir has lowered them, and its booleans are bytes."""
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
    """`noise` is how far each element of the reference is uncertain. Where it is infinite, anything will do."""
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
    """Over all results but those that are None. Of the `random` ones, only the shape and type count."""
    if len(actual) != len(expected):
        return Mismatch(f"expected {len(expected)} list elements but {len(actual)} provided", in_values=False)
    found = []
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        mismatch = None if theirs is None else compare(ours, theirs, tolerance, noise[index] if noise else None)
        if mismatch and not (mismatch.in_values and index in random):
            found.append(replace(mismatch, result=index))
    return max(found, key=lambda mismatch: mismatch.is_gross, default=None)

"""Compare outputs within a tolerance for each type."""

from dataclasses import dataclass

import numpy as np

from triage.failures.failure import Details
from triage.programs.tensors import Array, is_float

TOLERANCES = {"float64": (1e-4, 1e-4), "float32": (1e-4, 1e-4), "float16": (1e-3, 1e-2), "bfloat16": (1e-2, 1e-1)}
"""Absolute and relative. The 8-bit floats get `_NARROW`, and integers must be equal."""

_NARROW = (1e-2, 0.25)
_GROSS = 0.05


@dataclass(frozen=True)
class Mismatch:
    text: str
    """In the words of iree-run-module's own comparison, so that one rule reads both."""
    error: float = float("inf")
    """The largest absolute difference."""
    scale: float = 1.0
    """The largest finite expected magnitude."""
    in_values: bool = True
    """False if the shapes or types differ."""
    share: float = 1.0
    """Of the elements, how many differ."""
    within_a_step: bool = False
    """The expected values lie on a grid, as quantized ones do, and no result is further off than one step of it."""

    @property
    def is_gross(self) -> bool:
        """Too large to be put down to rounding."""
        return not self.error <= _GROSS * self.scale

    @property
    def details(self) -> Details:
        found = Details(gross=self.is_gross, error=None, share=self.share, within_a_step=self.within_a_step)
        if np.isfinite(self.error):
            found["error"] = self.error
        if not self.is_gross:
            found["relative"] = self.error / self.scale
        return found


def precision_of(dtype: str) -> float:
    """How far off the rounding of a few ops can leave a result of this type, beside the largest expected value."""
    return 10 * TOLERANCES.get(dtype, _NARROW)[1]


def _is_within_a_step(actual: Array, expected: Array) -> bool:
    with np.errstate(all="ignore"):
        ours, theirs = (np.real(array).astype(np.float64) for array in (actual, expected))
        step = np.diff(np.unique(theirs)).min(initial=np.inf) if is_float(expected.dtype) else 1
        return bool(np.isfinite(step) and np.abs(ours - theirs).max() <= 1.01 * step)


def _describe(array: Array) -> str:
    return "x".join([*map(str, array.shape), array.dtype.name])


def compare(actual: Array, expected: Array, tolerance: tuple[float, float] | None = None) -> Mismatch | None:
    if actual.shape != expected.shape or actual.itemsize != expected.itemsize:
        return Mismatch(f"metadata is {_describe(actual)}; expected {_describe(expected)}", in_values=False)
    if not is_float(expected.dtype):
        # IREE's integers have no sign once torch-mlir has lowered them.
        actual = actual.astype(bool) if expected.dtype.kind == "b" else actual.view(expected.dtype)
        wrong, error, scale = actual != expected, float("inf"), 1.0
    else:
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        atol, rtol = tolerance or TOLERANCES.get(expected.real.dtype.name, _NARROW)
        with np.errstate(all="ignore"):
            actual, expected = actual.astype(wide), expected.astype(wide)
            finite = np.abs(expected[np.isfinite(expected)])
            if tolerance is None and finite.size:
                # An element near zero is a difference of typical ones, and carries their rounding.
                atol = max(atol, rtol * float(np.median(finite)))
            wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
            error = float(np.nan_to_num(np.abs(actual - expected)[wrong], nan=np.inf, posinf=np.inf).max(initial=0))
        scale = float(finite.max(initial=0))
    if not wrong.any():
        return None
    first = int(np.argmax(wrong))
    found, wanted = (
        format(array.flat[first], ".7" if is_float(expected.dtype) else "") for array in (actual, expected)
    )
    text = f"element at index {first} ({found}) does not match the expected ({wanted})"
    worst = f", by up to {error:.3g}" if np.isfinite(error) else ""
    text += f"; {int(wrong.sum())} of {wrong.size} differ{worst}"
    return Mismatch(text, error, scale, share=float(wrong.mean()), within_a_step=_is_within_a_step(actual, expected))

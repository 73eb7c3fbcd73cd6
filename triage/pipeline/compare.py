"""Compare outputs within a tolerance for each type."""

from dataclasses import dataclass

import numpy as np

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

    @property
    def is_gross(self) -> bool:
        """Too large to be put down to rounding."""
        return not self.error <= _GROSS * self.scale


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
    return Mismatch(f"{text}; {int(wrong.sum())} of {wrong.size} differ{worst}", error, scale)

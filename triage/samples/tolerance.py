"""How far an element may be off before the reference's noise is looked at."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from triage.system.errors import BadInput

RELATIVE = {"float64": 1e-4, "float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1}
"""Of each element itself. Compilers approximate functions such as exp and pow this well."""
NARROW = 0.25
"""For the 8-bit floats."""

NUDGE = {"float64": 2.0**-20, "float32": 2.0**-20, "float16": 2.0**-9, "bfloat16": 2.0**-6}
"""A few units in the last place. IREE computes float64 in float32 unless it is told not to."""

_FLAG = re.compile(r"--(?:expected_(?P<type>b?f\d+)_threshold|expected_(?P<rtol>rtol)|equality_mode)=(?P<value>.*)")
_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_IREES_THRESHOLDS = {"float16": 1e-3, "bfloat16": 1e-2, "float32": 1e-4, "float64": 1e-4}
_IREES_RTOL = 1e-5


class Floor(NamedTuple):
    """An element near zero is a difference of typical ones, and carries their rounding."""

    quantile: float
    """Which of the ordinary magnitudes is typical."""
    share: float
    """Of the relative tolerance."""
    of_the_largest: float = 0.0
    """Of a nudge to the largest ordinary value."""
    of_one: float = 0.0
    """Of a nudge to 1."""


NO_FLOOR = Floor(0.0, 0.0)
"""For a program in which nothing cancels."""
LOW_FLOOR = Floor(0.1, 0.1)
"""Where the noise of every op is measured."""
HIGH_FLOOR = Floor(0.5, 1.0, 0.5)
"""Where only the inputs can be nudged."""
FLOOR_NEAR_ONE = HIGH_FLOOR._replace(of_one=2.0)
"""Likewise, for a program with functions such as tanh and log, whose small results are differences from 1."""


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
        """From `--tolerance`, or else from iree-run-module's flags, which mean what they do there."""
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

"""Refuse options and data with which no comparison could be made, before anything runs."""

import math

from triage.case import Case, Options
from triage.programs import tensors
from triage.samples.sample import IGNORED
from triage.samples.tolerance import Tolerance
from triage.system.errors import BadInput


def _require_numbers(options: Options) -> None:
    """NaN is neither above a limit nor below it, so it would let everything pass."""
    if not all(0 <= each < math.inf for each in options.tolerance or ()):
        raise BadInput("--tolerance takes two finite numbers that are not negative.")
    if not options.timeout > 0:
        raise BadInput("--timeout takes a number of seconds above 0.")
    if options.max_slowdown is not None and not 0 < options.max_slowdown < math.inf:
        raise BadInput("--max-slowdown takes a finite number above 0.")
    Tolerance.of(options.tolerance, options.run_flags)


def require_usable(case: Case) -> None:
    """Raises BadInput. A stored case may name files that are gone, which matters only once it is run."""
    _require_numbers(case.options)
    for items, is_compared in ((case.inputs, False), (case.expected, True)):
        for data in items:
            if data.text != IGNORED and (data.file is None or data.file.exists()):
                tensors.require_readable(data, is_compared)

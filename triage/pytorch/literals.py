"""An argument of a torch call that is no tensor, as Python."""

import math
from typing import Any

import torch


class Unprintable(Exception):
    pass


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return '"cpu"'
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    # `$` marks a tensor in a call's code.
    if value is None or value is ... or (type(value) in (bool, int, float, complex, str) and "$" not in repr(value)):
        return repr(value)
    raise Unprintable

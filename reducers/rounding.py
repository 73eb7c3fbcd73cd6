"""Whether a repro's wrong numbers can be rounding, judged by the precision of its own ops."""

import re

from triage.failures import Failure
from triage.programs.mlir.files import head_of
from triage.samples.tolerance import precision_of
from triage.trials.records import Run

_FEW_OPS = 8
_ELEMENTS = {b"f8": "float8", b"bf16": "bfloat16", b"f16": "float16"}
_STEPS = re.compile(
    rb"onnx\.(?:\w*QuantizeLinear(?<!DequantizeLinear)|QLinear|Round|Floor|Ceil)|fpto[su]i|[._](?:round|floor|ceil)"
)
_FEW_ELEMENTS = 0.02


def may_be_rounding(seen: Failure, run: Run, ops: int) -> bool:
    """A value on the edge between two steps of a quantization can fall either way, but most values are on no edge."""
    details, text = seen.details, head_of(run.mlir) if run.mlir else b""
    if _STEPS.search(text) and details.get("within_a_step") and details.get("share", 1) <= _FEW_ELEMENTS:
        return True
    if details.get("gross", True):
        return False
    least = next((name for spelt, name in _ELEMENTS.items() if re.search(rb"[<,x ]" + spelt, text)), "float32")
    return ops > _FEW_OPS or details.get("relative", 0) <= precision_of(least)

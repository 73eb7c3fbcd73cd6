"""onnx.reference, with its sums taken in a wide type, and with a look at the values inside bodies and functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from onnx import NodeProto
from onnx.reference import ReferenceEvaluator

from triage.programs.tensor_files import is_float
from triage.samples.onnx.sums import SUMMING

Watch = Callable[[Sequence[NodeProto], Mapping[str, Any], Sequence[str]], None]
"""Is shown the nodes, the values and the names of the outputs of each graph that has run."""


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize < 4


def _in_float32(run: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy adds bfloat16 up in bfloat16, where 256 + 1 is 256."""

    def wide(*operands: Any, **more: Any) -> Any:
        if not _is_narrow(operands[0]):
            return run(*operands, **more)
        first, *others = run(*(each.astype(np.float32) if _is_narrow(each) else each for each in operands), **more)
        return (np.asarray(first).astype(operands[0].dtype), *others)

    return wide


class WideEvaluator(ReferenceEvaluator):
    """onnx.reference makes the evaluators of bodies and functions from the same class."""

    watch: ClassVar[Watch | None] = None

    def __init__(self, *args: Any, **more: Any) -> None:
        super().__init__(*args, **more)
        for node in self.rt_nodes_:
            if node.op_type in SUMMING:
                node.run = _in_float32(node.run)

    def run(self, output_names: Any, feed_inputs: Any, *args: Any, **more: Any) -> Any:
        if (watch := type(self).watch) is None or more.get("intermediate"):
            return super().run(output_names, feed_inputs, *args, **more)
        more["intermediate"] = True
        values: Any = super().run(None, feed_inputs, *args, **more)
        watch(self.nodes_, values, self.output_names)
        return [values[name] for name in output_names or self.output_names]


def watching(watch: Watch) -> type[WideEvaluator]:
    """An evaluator class that shows each graph to `watch`."""
    return type("WatchingEvaluator", (WideEvaluator,), {"watch": staticmethod(watch)})

"""The values that follow from a model's constants and static shapes."""

import numpy as np
import onnx_ir as ir
from onnx import helper
from onnx.reference import ReferenceEvaluator

from triage.programs.tensor_files import Array

Dims = tuple[int | None, ...]
_UP_TO = 1 << 20


def dims_of(value: ir.Value) -> Dims | None:
    """Return a value's dimensions, with None for each dynamic one. None if the rank is unknown."""
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in value.shape)


def make_constant(value: ir.Value, array: Array, before: ir.Node) -> None:
    """Let every reader of the value read the array."""
    node = ir.node("Constant", [], {"value": ir.tensor(array)})
    constant = node.outputs[0]
    constant.name, constant.shape = f"{value.name}_fixed", ir.Shape(array.shape)
    constant.dtype = ir.DataType.from_numpy(array.dtype)
    assert before.graph
    before.graph.insert_before(before, node)
    ir.convenience.replace_all_uses_with(value, constant, replace_graph_outputs=True)


def _is_measured(node: ir.Node, value: ir.Value) -> bool:
    """Whether the node reads only the value's shape, and that is static."""
    return node.op_type in ("Shape", "Size") and (dims := dims_of(value)) is not None and None not in dims


class KnownValues:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._seen: dict[ir.Value, Array | None] = {}

    def __call__(self, value: ir.Value) -> Array | None:
        # Not by recursion: a model's chain of nodes is longer than Python's stack is deep.
        waiting = [value]
        while waiting:
            node = waiting[-1].producer() if waiting[-1].const_value is None else None
            needed = [each for each in node.inputs if each is not None and not _is_measured(node, each)] if node else []
            if unseen := [each for each in needed if each not in self._seen]:
                waiting += unseen
            elif (ready := waiting.pop()) not in self._seen:
                self._seen[ready] = self._evaluate(ready)
        return self._seen[value]

    def _operand(self, node: ir.Node, value: ir.Value) -> Array | None:
        if _is_measured(node, value):
            return np.broadcast_to(0, [size or 0 for size in dims_of(value) or ()])
        return self._seen[value]

    def _evaluate(self, value: ir.Value) -> Array | None:
        if value.const_value is not None:
            return value.const_value.numpy() if value.const_value.size <= _UP_TO else None
        node = value.producer()
        if node is None or node.domain or node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout")):
            return None
        if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            return None
        operands = {f"operand{i}": self._operand(node, each) for i, each in enumerate(node.inputs) if each is not None}
        if any(array is None for array in operands.values()):
            return None
        # A node that has just been made has no names yet.
        names = [f"operand{index}" if each is not None else "" for index, each in enumerate(node.inputs)]
        proto = helper.make_node(node.op_type, names, [f"result{index}" for index in range(len(node.outputs))])
        proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
        try:
            results = ReferenceEvaluator(proto, opsets={"": self.opset}).run(None, operands)
            result = results[value.index() or 0]  # type: ignore[index]
        except Exception:
            return None  # the evaluator lacks this op, or rejects it
        return np.asarray(result) if isinstance(result, np.ndarray | np.generic) else None

"""Choose the nodes to replace, and replace them with onnxscript's rewriter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript.rewriter import pattern

from triage.programs.tensor_files import Array
from triage.rewrites import LEAST_OPSET, NodeChoice, spelt
from triage.rewrites.evaluation import Dims, KnownValues, dims_of
from triage.rewrites.whole_model import convert_opset


class Declined(Exception):
    """This node is not of a form that the rewrite can replace."""


class OpBuilder:
    """Makes nodes, as in `op.Add(x, 1)`. A number or an array becomes a constant, and so does a known result.

    A plain number takes the element type of the op's other operands, or else int64. An index is always int64.
    """

    def __init__(self, tape: Any, known: KnownValues) -> None:
        self.tape, self.known = tape, known

    def constant(self, array: Any, dtype: Any = None) -> ir.Value:
        tensor = ir.tensor(np.array(array, dtype))
        value: ir.Value = self.tape.Constant(value=tensor)
        value.const_value, value.dtype, value.shape = tensor, tensor.dtype, ir.Shape(tensor.shape.numpy())
        return value

    def sizes(self, *sizes: Any) -> Any:
        """A shape, from numbers and scalar values."""
        return self.Concat(*(np.array([n]) if isinstance(n, int) else self.Unsqueeze(n, [0]) for n in sizes), axis=0)

    def _make(self, op_type: str, *operands: Any, **attributes: Any) -> Any:
        typed = [each for each in operands[op_type == "Where" :] if isinstance(each, ir.Value)]
        like = next((each.dtype for each in typed if each.dtype), None)
        numbers = None if op_type == "Gather" else like
        values = [
            each if each is None or isinstance(each, ir.Value) else self.constant(each, _type_for(each, numbers))
            for each in operands
        ]
        result = getattr(self.tape, op_type)(*values, **attributes)
        if not isinstance(result, ir.Value):
            return result
        if (array := self.known(result)) is not None:
            return self.constant(array)
        if dtype := _result_type(op_type, like, attributes):
            result.dtype = dtype
        return result

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return partial(self._make, op_type)


def _type_for(operand: object, like: ir.DataType | None) -> Any:
    if isinstance(operand, int | float):
        return like.numpy() if like else np.int64
    return None if isinstance(operand, np.ndarray | np.generic) else np.int64


def _result_type(op_type: str, like: ir.DataType | None, attributes: dict[str, Any]) -> ir.DataType | None:
    if op_type == "Cast":
        return ir.DataType(attributes["to"])
    if op_type.endswith("Integer"):
        return ir.DataType.INT32
    if op_type.startswith(("Less", "Greater", "Equal", "Is")):
        return ir.DataType.BOOL
    return ir.DataType.INT64 if op_type in ("Shape", "Size", "NonZero", "ArgMax", "ArgMin") else like


@dataclass(frozen=True)
class Site:
    """One node that is to be replaced. Asking for what is not known of it declines the node."""

    node: ir.Node
    op: OpBuilder

    @property
    def opset(self) -> int:
        return self.op.known.opset

    def has(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def operand(self, index: int) -> ir.Value:
        if not self.has(index):
            raise Declined
        return self.node.inputs[index]  # type: ignore[return-value]

    def known(self, index: int) -> Array:
        if (array := self.op.known(self.operand(index))) is None:
            raise Declined
        return array

    def dims(self, index: int) -> Dims:
        if (dims := dims_of(self.operand(index))) is None:
            raise Declined
        return dims

    def static_size(self, index: int, axis: int) -> int:
        if (size := self.dims(index)[axis]) is None:
            raise Declined
        return size

    def size(self, index: int, axis: int) -> Any:
        """A dimension of an operand, as a scalar value."""
        if (size := self.dims(index)[axis]) is not None:
            return self.op.constant(size, np.int64)
        return self.op.Gather(self.op.Shape(self.operand(index)), axis % len(self.dims(index)))

    def dtype(self, index: int) -> ir.DataType:
        if (dtype := self.operand(index).dtype) is None:
            raise Declined
        return dtype

    @property
    def result_dtype(self) -> ir.DataType:
        if (dtype := self.node.outputs[0].dtype) is None:
            raise Declined
        return dtype

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: attribute.value for name, attribute in self.node.attributes.items()}

    def reduce(self, op_type: str, x: ir.Value, axes: Sequence[int], *, keep: bool = False) -> Any:
        if self.opset >= 18 or op_type == "ReduceSum":
            return getattr(self.op, op_type)(x, list(axes), keepdims=int(keep))
        return getattr(self.op, op_type)(x, axes=list(axes), keepdims=int(keep))


Replacement = Callable[[Site], ir.Value | Sequence[ir.Value]]


def _dynamic_axes(value: ir.Value) -> int:
    return (dims_of(value) or ()).count(None)


def _is_chosen(node: ir.Node, choice: NodeChoice) -> bool:
    if node.op_type != choice["op"]:
        return False
    for name, wanted in choice.get("attributes", {}).items():
        attribute = node.attributes.get(name)
        found = attribute and spelt(onnx.helper.get_attribute_value(ir.serde.serialize_attribute(attribute)))
        if found != wanted:
            return False
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if "element" in choice and not any(value.dtype == choice["element"] for value in values):
        return False
    if "has_operand" in choice and all(each is None for each in node.inputs[choice["has_operand"] :][:1]):
        return False
    if choice.get("joins_dynamic_axes") and _dynamic_axes(node.outputs[0]) >= _dynamic_axes(values[0]):
        return False
    return "dims" not in choice or dims_of(node.outputs[0]) == tuple(choice["dims"])


def chosen_nodes(model: ir.Model, choice: NodeChoice) -> list[ir.Node]:
    """Find the nodes of a choice. Functions are inlined and types inferred, so that each can be judged by itself."""
    if model.functions:
        common.InlinePass()(model)
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    return [node for node in ir.traversal.RecursiveGraphIterator(model.graph) if _is_chosen(node, choice)]


def replace_nodes(model: ir.Model, choice: NodeChoice, replacement: Replacement) -> bool:
    if model.opset_imports.get("", 0) < LEAST_OPSET:
        model.opset_imports.setdefault("", LEAST_OPSET)
        convert_opset(model, LEAST_OPSET)
    nodes, known = set(chosen_nodes(model, choice)), KnownValues(model.opset_imports[""])

    def rule(domain: str, results: int) -> pattern.RewriteRule:
        def target(op: Any) -> Any:
            names = [f"result{index}" for index in range(results)]
            return getattr(op, choice["op"])(_domain=domain, _allow_other_inputs=True, _outputs=names)

        def is_wanted(context: Any, **_: Any) -> bool:
            return context.root in nodes and len(context.root.outputs) == results

        def build(tape: Any, result0: ir.Value, **_: Any) -> Any:
            node = result0.producer()
            assert node
            try:
                values = replacement(Site(node, OpBuilder(tape, known)))
            except Declined:
                return None
            values = [values] if isinstance(values, ir.Value) else values[:results]
            # The rewriter renames each replacement, which an existing value must be spared.
            return [value if value.producer() in tape.nodes else tape.Identity(value) for value in values]

        return pattern.RewriteRule(target, build, is_wanted)

    rules = [rule(*form) for form in sorted({(node.domain, len(node.outputs)) for node in nodes})]
    return bool(rules) and pattern.RewriteRuleSet(rules).apply_to_model(model) > 0

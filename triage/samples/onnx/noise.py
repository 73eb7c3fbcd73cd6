"""An ONNX model that rounds differently on each run, which shows how far any two implementations may be apart.

Each op that computes has its result changed in the last bits. One that sums or approximates has its operands changed
too, since a sound implementation of it is exact for operands that are only nearly the same. Values that are merely
moved, compared or rounded stay as they are, so a tie in the inputs is still a tie.

A long sum moves by as much as adding its terms one by one in float32 may cost, since any order is right. A quantized
op has its scales changed, so that a result on the edge of a step falls either way.
"""

from collections.abc import Collection
from itertools import count
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from triage.programs import SMALL_FLOATS
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx import graphs as sums
from triage.samples.compare import NUDGE
from triage.samples.onnx.signature import SETTINGS
from triage.samples.values import FOR_EACH_TERM, MOST_FOR_A_SUM, SHORT_SUM

_T = TensorProto
_ELEMENTS = {"float32": _T.FLOAT, "float64": _T.DOUBLE, "float16": _T.FLOAT16, "bfloat16": _T.BFLOAT16}
_NUDGE: dict[int | None, float] = {element: NUDGE[name] for name, element in _ELEMENTS.items()}
_NO_RANDOM_OPS_FROM = 22
"""From this opset on, Dropout is the only random op that onnxruntime has."""

_FOR_A_SCALE = 2.0**-17
_NUDGES_IN_A_ROW = 8

_STEPS = {
    *("Floor", "Ceil", "Round", "Sign", "ArgMax", "ArgMin", "TopK", "Hardmax", "NonZero", "Unique", "Mod", "Shrink"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ThresholdedRelu", "Cast", "CastLike", "MaxPool"),
}
_EXACT = _STEPS - {"Mod"} | {
    *("Constant", "ConstantOfShape", "Identity", "Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Transpose", "Expand", "Tile", "Slice", "Split", "Concat", "Pad", "Gather", "GatherElements", "GatherND"),
    *("Compress", "Where", "Trilu", "OneHot", "EyeLike", "DepthToSpace", "SpaceToDepth", "ReverseSequence"),
    *("Abs", "Neg", "Relu", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "GlobalMaxPool", "MaxUnpool"),
    *("IsNaN", "IsInf", "If", "Loop", "Scan", "CenterCropPad", "Range"),
}
_ROUNDED_ONCE = {"Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal", "Pow", "LeakyRelu", "PRelu", "DequantizeLinear"}
_COUNTING = {"CumSum", "ReduceSum"}
"""On masks and sizes, these are as exact as the ops that round once."""
_NEAR_ONE_INSIDE = {
    *("Erf", "Tanh", "Sigmoid", "Gelu", "Elu", "Selu", "Celu", "Softplus", "Mish", "Swish", "LSTM", "GRU", "RNN"),
    *("Sin", "Cos", "Sinh", "Asin", "Acos", "Asinh", "Acosh", "Atanh", "Log", "LogSoftmax", "ReduceLogSumExp"),
    *("SoftmaxCrossEntropyLoss", "BlackmanWindow", "HammingWindow", "HannWindow", "AffineGrid", "DFT", "STFT"),
}
"""Their usual formulas add or subtract 1, so a small result is as uncertain as 1 is."""


def _requantizes(op: str) -> bool:
    return op.startswith("QLinear") or op == "QGemm"


def is_measurable(model: ModelProto) -> bool:
    """Tell whether a model's noise can be measured.

    A value cannot be nudged unless its type is known, which it is not after an op of another domain.
    """
    graph = onnx_graphs.inferred(model).graph
    typed = {value.name for value in (*graph.value_info, *graph.output) if value.type.WhichOneof("value")}
    return all(name in typed for node in graph.node for name in node.output[:1])


class _Nudger:
    def __init__(self, skimmed: ModelProto, data: Collection[str], seed: int) -> None:
        graphs = onnx_files.all_graphs(onnx_graphs.inferred(skimmed))
        values = (value for graph in graphs for value in (*graph.input, *graph.value_info, *graph.output))
        self.types = {value.name: value.type.tensor_type.elem_type for value in values}
        stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        nodes = (node for graph in graphs for node in graph.node if node.op_type == "Constant")
        stored |= {node.output[0]: each.t for node in nodes for each in node.attribute if each.HasField("t")}
        self.types |= {name: tensor.data_type for name, tensor in stored.items()}
        self.stored = set(stored)
        weights = (
            name for name, t in stored.items() if t.data_type in _NUDGE and onnx_files.elements(t) > SMALL_FLOATS
        )
        self.inexact = {*data, *weights, *(value.name for graph in graphs[1:] for value in graph.input)}
        """What follows from data and weights. Sizes, masks and what is worked out from them are exact."""
        self.numbers, self.opset = count(seed << 16), onnx_graphs.opset_of(skimmed)
        self.made: list[NodeProto] = []
        self.has_steps = False

    def _is_a_step(self, node: NodeProto) -> bool:
        """Whether a last bit of the node's operands can move its result far. Masks and sizes have no such bit."""
        op = node.op_type
        if "Quantize" in op or _requantizes(op):
            return True
        only_widens = op.startswith("Cast") and self.types.get(node.output[0]) in (_T.FLOAT, _T.DOUBLE)
        if op not in _STEPS or only_widens or (op == "MaxPool" and len(node.output) == 1):
            return False
        return any(name in self.inexact and (self.types.get(name) or _T.FLOAT) in _NUDGE for name in node.input)

    def _node(self, op: str, *operands: str, **attributes: Any) -> str:
        self.made.append(helper.make_node(op, operands, [name := f"nudged {next(self.numbers)}"], **attributes))
        return name

    def _constant(self, value: float, element: int) -> str:
        return self._node("Constant", value=helper.make_tensor("", element, [], [value]))

    def _random(self, like: str, element: int, middle: float, reach: float) -> str:
        if self.opset < _NO_RANDOM_OPS_FROM:
            ends = {"low": middle - reach, "high": middle + reach}
            return self._node("RandomUniformLike", like, dtype=element, seed=float(next(self.numbers)), **ends)
        total, shape = self._constant(middle - reach, element), self._node("Shape", like)
        for share in (0.8, 0.2):
            # Each element is dropped or doubled.
            steps = self._node("Expand", self._constant(share * reach, element), shape)
            training = (self._constant(0.5, _T.FLOAT), self._constant(True, _T.BOOL))
            total = self._node("Add", total, self._node("Dropout", steps, *training, seed=next(self.numbers)))
        return total

    def _size_along(self, x: str, axis: str) -> str:
        return self._node("Gather", self._node("Shape", x), axis)

    def _terms(self, node: NodeProto, operand: str, result: str) -> str:
        """The number of terms in each of the node's sums, as a float32."""
        op, given = node.op_type, {each.name: each.i for each in node.attribute}
        if op in sums.REDUCING:
            sizes = (self._node("Cast", self._node("Size", name), to=_T.FLOAT) for name in (operand, result))
            return self._node("Div", next(sizes), self._node("Max", next(sizes), self._constant(1, _T.FLOAT)))
        if op in sums.NORMALIZING:
            rows = self._node("Flatten", operand, axis=given.get("axis", sums.NORMALIZING[op]))
            count = self._size_along(rows, self._constant(1, _T.INT64))
        elif op == "CumSum":
            count = self._size_along(operand, node.input[1])
        else:
            axis = 0 if given.get("transA") else given.get("axis", sums.ALONG_AN_AXIS[op])
            count = self._size_along(operand, self._constant(axis, _T.INT64))
        return self._node("Cast", count, to=_T.FLOAT)

    def _for_the_order(self, x: str, terms: str, element: int) -> str:
        """Move `x` by what the order of a sum of so many terms can cost."""
        excess = self._node("Relu", self._node("Sub", terms, self._constant(SHORT_SUM, _T.FLOAT)))
        reach = self._node("Mul", excess, self._constant(FOR_EACH_TERM, _T.FLOAT))
        reach = self._node("Cast", self._node("Min", reach, self._constant(MOST_FOR_A_SUM, _T.FLOAT)), to=element)
        factor = self._node("Mul", self._random(x, element, 0.0, 1.0), reach)
        return self._node("Mul", x, self._node("Add", factor, self._constant(1, element)))

    def _nudge(
        self, source: str, target: str, absolute: bool = False, summed_by: NodeProto | None = None, by: float = 0.0
    ) -> list[NodeProto]:
        """The nodes that make `target` from `source`. One of the two names has a known type."""
        element = self.types.get(source) or self.types[target]
        self.made, by, wide = [], by or _NUDGE[element], _T.DOUBLE if element == _T.DOUBLE else _T.FLOAT
        x = self._node("Cast", source, to=wide)
        x = self._node("Mul", x, self._random(x, wide, 1.0, by))
        if summed_by is not None:
            operand = source if summed_by.op_type in sums.NORMALIZING else summed_by.input[0]
            x = self._for_the_order(x, self._terms(summed_by, operand, source), wide)
        x = self._node("Add", x, self._random(x, wide, 0.0, by / 4)) if absolute else x
        return [*self.made, helper.make_node("Cast", [x], [target], to=element)]

    def _whole_again(self, source: str, target: str) -> list[NodeProto]:
        """The nodes that undo the nudges of an exponent that was whole. No other power of a negative base exists."""
        element, self.made = self.types[source], []
        x = self._node("Cast", source, to=_T.DOUBLE)
        whole = self._node("Floor", self._node("Add", x, self._constant(0.5, _T.DOUBLE)))
        reach = self._node("Mul", self._node("Abs", x), self._constant(_NUDGES_IN_A_ROW * _NUDGE[element], _T.DOUBLE))
        is_near = self._node("Less", self._node("Abs", self._node("Sub", x, whole)), reach)
        x = self._node("Where", is_near, whole, x)
        return [*self.made, helper.make_node("Cast", [x], [target], to=element)]

    def _around(self, node: NodeProto) -> tuple[list[NodeProto], list[NodeProto]]:
        """The nodes that go before this one and after it. It is changed to read and feed them."""
        op, before, after = node.op_type, [], []
        for body in onnx_files.subgraphs(node):
            self.change(body)
        self.has_steps = self.has_steps or self._is_a_step(node)
        is_inexact = op not in ("Shape", "Size") and not self.inexact.isdisjoint(onnx_graphs.reads(node))
        is_plain = op in _ROUNDED_ONCE or (op in _COUNTING and not is_inexact)
        has_floats = any(self.types.get(name) in _NUDGE for name in (*node.input, *node.output))
        if is_inexact or (has_floats and not is_plain and op not in _EXACT):
            self.inexact.update(node.output)
        if op in _EXACT or "Sequence" in op or (is_plain and not is_inexact):
            return [], []
        for index, name in enumerate(node.input) if not is_plain else ():
            is_a_scale = _requantizes(op) and self.types.get(name) == _T.FLOAT
            is_data = self.types.get(name) in _NUDGE and name not in self.stored and index not in SETTINGS.get(op, ())
            if is_a_scale or is_data:
                node.input[index] = f"nudged {next(self.numbers)}"
                # An error in the mean is as much as one in each of its terms.
                summed_by = node if op in sums.NORMALIZING and index == 0 else None
                before += self._nudge(name, node.input[index], summed_by=summed_by, by=_FOR_A_SCALE * is_a_scale)
        if op == "Pow" and node.input[1] in self.inexact and self.types.get(node.input[1]) in _NUDGE:
            exponent, node.input[1] = node.input[1], f"nudged {next(self.numbers)}"
            before += self._whole_again(exponent, node.input[1])
        is_a_sum = is_inexact and (op in sums.REDUCING or op in sums.ALONG_AN_AXIS)
        for index, name in enumerate(node.output):
            if self.types.get(name) in _NUDGE:
                node.output[index] = f"nudged {next(self.numbers)}"
                after += self._nudge(node.output[index], name, op in _NEAR_ONE_INSIDE, node if is_a_sum else None)
        return before, after

    def change(self, graph: GraphProto) -> None:
        nodes = []
        for node in graph.node:
            before, after = self._around(node)
            nodes += [*before, node, *after]
        copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
        del graph.node[:]
        graph.node.extend(copies)


def has_steps(skimmed: ModelProto, data: Collection[str]) -> bool:
    """Whether a last bit can move an output far. That happens on few runs, so more are needed to see it."""
    nudger = _Nudger(skimmed, data, seed=0)
    nudger.change(onnx_files.copied(skimmed).graph)
    return nudger.has_steps or bool(skimmed.functions)


def nudged(model: ModelProto, skimmed: ModelProto, data: Collection[str], seed: int) -> ModelProto:
    """Make a model that rounds another way.

    `skimmed` is the model without its weights, and `data` names the inputs whose role that is.
    """
    copy = onnx_files.copied(model)
    _Nudger(skimmed, data, seed).change(copy.graph)
    return copy

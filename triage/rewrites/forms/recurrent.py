"""GRU, RNN and LSTM as a Loop, which the compiler takes in either direction and at any length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from triage.rewrites.forms.contributed import in_256_steps
from triage.rewrites.forms.loops import counted_loop, position_of, typed, with_row, zeros
from triage.rewrites.sites import Declined, OpBuilder, Site

_OF_AN_LSTM = ["Sigmoid", "Tanh", "Tanh"]
_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"]}
_WITHOUT_PARAMETERS = ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")


@dataclass(frozen=True)
class _Cell:
    """One direction of a recurrent op."""

    at: Site
    direction: int

    @property
    def is_an_lstm(self) -> bool:
        return self.at.node.op_type.endswith("LSTM")

    @property
    def hidden(self) -> int:
        return self.at.static_size(2, 2)

    @property
    def width(self) -> int:
        """The size of all gates together."""
        return self.at.static_size(2, 1)

    def matrix(self, index: int) -> Any:
        """Return the weights of the input (1) or of the hidden state (2), with a column for each gate's element."""
        return self.at.op.Transpose(self.weights(index))

    def product(self, op: OpBuilder, x: Any, matrix: Any) -> Any:
        return op.MatMul(x, matrix)

    def weights(self, index: int) -> Any:
        return self.at.op.Gather(self.at.operand(index), self.direction, axis=0)

    def bias(self, half: int) -> Any:
        """Return the bias of the input (0) or of the hidden state (1). None if the op has none."""
        width = self.width
        return self.at.op.Slice(self.weights(3), [half * width], [(half + 1) * width]) if self.at.has(3) else None

    def gate(self, op: OpBuilder, gates: Any, number: int) -> Any:
        return op.Slice(gates, [number * self.hidden], [(number + 1) * self.hidden], [-1])

    def activated(self, op: OpBuilder, number: int, x: Any) -> Any:
        usual = _USUAL_ACTIVATIONS.get(self.at.node.op_type, _OF_AN_LSTM)
        name = self.at.attribute("activations", usual * 2)[self.direction * len(usual) + number]
        if name not in _WITHOUT_PARAMETERS:
            raise Declined
        # Only an LSTM has a third activation, whose operand is not clipped.
        if (limit := self.at.attribute("clip")) is not None and number < 2:
            x = op.Clip(x, -limit, limit)
        return getattr(op, name)(x)

    def _recurred(self, op: OpBuilder, h: Any, weights: Any, bias: Any) -> Any:
        product = self.product(op, h, weights)
        return product if bias is None else op.Add(product, bias)

    def _gru(self, op: OpBuilder, x: Any, h: Any, weights: Any, bias: Any) -> Any:
        recurred = self._recurred(op, h, weights, bias)
        update, reset = (self.activated(op, 0, op.Add(self.gate(op, x, n), self.gate(op, recurred, n))) for n in (0, 1))
        if self.at.attribute("linear_before_reset", 0):
            kept = op.Mul(reset, self.gate(op, recurred, 2))
        else:
            own_bias = None if bias is None else self.gate(op, bias, 2)
            kept = self._recurred(op, op.Mul(reset, h), self.gate(op, weights, 2), own_bias)
        new = self.activated(op, 1, op.Add(self.gate(op, x, 2), kept))
        return op.Add(op.Mul(op.Sub(1.0, update), new), op.Mul(update, h))

    def _lstm(self, op: OpBuilder, gates: Any, c: Any) -> list[Any]:
        lets_in, lets_out, keeps = (self.activated(op, 0, self.gate(op, gates, number)) for number in range(3))
        c = op.Add(op.Mul(keeps, c), op.Mul(lets_in, self.activated(op, 1, self.gate(op, gates, 3))))
        return [op.Mul(lets_out, self.activated(op, 2, c)), c]

    def step(self, op: OpBuilder, x: Any, states: Sequence[Any], weights: Any, bias: Any) -> list[Any]:
        """Compute the next states. `x` is one position's input, already multiplied by its weights."""
        if self.at.node.op_type == "GRU":
            return [self._gru(op, x, states[0], weights, bias)]
        gates = op.Add(x, self._recurred(op, states[0], weights, bias))
        return self._lstm(op, gates, states[1]) if self.is_an_lstm else [self.activated(op, 0, gates)]


class _QuantizedCell(_Cell):
    """One direction of onnxruntime's DynamicQuantizeLSTM, whose weights are bytes and are stored transposed."""

    @property
    def hidden(self) -> int:
        return self.at.static_size(2, 1)

    @property
    def width(self) -> int:
        return self.at.static_size(2, 2)

    def matrix(self, index: int) -> Any:
        op, scale = self.at.op, 6 + 2 * index
        whole, zero = (op.Cast(self.weights(each), to=ir.DataType.FLOAT) for each in (index, scale + 1))
        return op.Mul(op.Sub(whole, zero), self.weights(scale))

    def product(self, op: OpBuilder, x: Any, matrix: Any) -> Any:
        return op.MatMul(in_256_steps(op, x), matrix)


def _one_direction(cell: _Cell, backwards: bool) -> list[ir.Value]:
    """Return the hidden state at each position, and then the last states."""
    at, op, dtype = cell.at, cell.at.op, cell.at.dtype(0)
    # The types of a Loop must agree, so a batch that any operand declares as static is static throughout.
    places = [(index, axis) for index, axis in ((0, 1), (4, 0), (5, 1), (6, 1)) if at.has(index)]
    index, axis = next(((index, axis) for index, axis in places if at.dims(index)[axis] is not None), (0, 1))
    length, batch, dims = at.size(0, 0), at.size(index, axis), (at.dims(0)[0], at.dims(index)[axis], cell.hidden)
    inputs = cell.product(op, at.operand(0), cell.matrix(1))
    inputs = op.Add(inputs, cell.bias(0)) if at.has(3) else inputs
    typed(inputs, dtype, (*at.dims(0)[:2], cell.width))
    weights, bias = cell.matrix(2), cell.bias(1)
    lengths = op.Unsqueeze(op.Cast(at.operand(4), to=ir.DataType.INT64), [1]) if at.has(4) else None
    states = [
        typed(cell.weights(index), dtype, dims[1:])
        if at.has(index)
        else zeros(op, dtype, (batch, cell.hidden), dims[1:])
        for index in ((5, 6) if cell.is_an_lstm else (5,))
    ]

    def turn(op: OpBuilder, number: ir.Value, carried: Sequence[ir.Value]) -> list[ir.Value]:
        *before, rows = carried
        position = position_of(op, number, length, backwards)
        after = cell.step(op, op.Gather(inputs, position, axis=0), before, weights, bias)
        row = after[0]
        if lengths is not None:
            # Past a sequence's end, its states stay as they are and its row is zero.
            is_inside = op.Less(position, lengths)
            after = [op.Where(is_inside, new, old) for new, old in zip(after, before, strict=True)]
            row = op.Where(is_inside, row, 0.0)
        return [*after, with_row(op, rows, position, row)]

    *last, rows = counted_loop(op, length, states, [zeros(op, dtype, (length, batch, cell.hidden), dims)], turn)
    return [rows, *last]


def cell_as_loop(at: Site) -> list[ir.Value]:
    """Write GRU, RNN or LSTM as one Loop for each direction."""
    has_peepholes = at.has(7)
    if at.attribute("layout", 0) or at.attribute("input_forget", 0) or has_peepholes:
        raise Declined
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[at.attribute("direction", "forward")]
    kind = _QuantizedCell if at.node.domain else _Cell
    found = [_one_direction(kind(at, number), backwards) for number, backwards in enumerate(ways)]
    # The direction is the second axis of the rows, and the first of each last state.
    axes = [1, 0, 0]
    return [
        at.op.Concat(*(at.op.Unsqueeze(each, [axis]) for each in values), axis=axis)
        for axis, values in zip(axes, zip(*found, strict=True), strict=False)
    ]

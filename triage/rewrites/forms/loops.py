"""Scan and Loop as the kind of Loop that the compiler takes: one with a count of turns, and no scan outputs.

Each turn writes its row into a tensor that the loop carries.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from triage.rewrites.evaluation import dims_of
from triage.rewrites.sites import Declined, OpBuilder, Site

_Turn = Callable[[OpBuilder, ir.Value, Sequence[ir.Value]], Sequence[ir.Value]]
"""Computes the carried values after one turn, from its number and those before it."""


def typed(value: ir.Value, dtype: ir.DataType | None, dims: Sequence[int | None] | None) -> ir.Value:
    if dtype is None or dims is None:
        raise Declined
    value.dtype, value.shape = dtype, ir.Shape(dims)
    return value


def counted_loop(
    op: OpBuilder, turns: ir.Value, states: Sequence[ir.Value], tables: Sequence[ir.Value], turn: _Turn
) -> list[ir.Value]:
    """Make a Loop of so many turns. It carries states, and then tables of which each turn writes one row.

    Each keeps its type and shape, which must be declared. IREE may read a carried value of a dynamic size at a wrong
    offset in the first turn, so that turn takes such a state from outside. It is then not passed in as well, since IREE
    cannot schedule a constant fill that is used in both ways.
    """

    def like(value: ir.Value, other: ir.Value) -> ir.Value:
        return typed(value, other.dtype, dims_of(other))

    inner, carried = OpBuilder(type(op.tape)(), op.known), [*states, *tables]
    number = typed(ir.Value(name="turn"), ir.DataType.INT64, ())
    goes_on = typed(ir.Value(name="goes_on"), ir.DataType.BOOL, ())
    entering = [like(ir.Value(name=f"carried{index}"), each) for index, each in enumerate(carried)]
    before = list(entering)
    for index, first in enumerate(states):
        if None in (dims_of(first) or ()):
            before[index] = like(inner.Where(inner.Equal(number, 0), first, entering[index]), first)
            carried[index] = _zeros_like(op, first)
    after = (inner.tape.Identity(each) for each in (goes_on, *turn(inner, number, before)))
    outputs = list(map(like, after, (goes_on, *entering)))
    # onnxruntime refuses a name that the graph around the body has too, even for a later value.
    for index, value in enumerate(value for node in inner.tape.nodes for value in node.outputs):
        value.name = f"in_a_turn_{index}"
    body = ir.Graph([number, goes_on, *entering], outputs, nodes=inner.tape.nodes, name="turn")
    results = op.tape.Loop(turns, op.constant(True), *carried, body=body, _outputs=len(carried))
    return list(map(like, [results] if isinstance(results, ir.Value) else results, carried))


def zeros(op: OpBuilder, dtype: ir.DataType, sizes: Sequence[Any], dims: Sequence[int | None]) -> ir.Value:
    return typed(op.Expand(op.constant(0, dtype.numpy()), op.sizes(*sizes)), dtype, dims)


def _zeros_like(op: OpBuilder, value: ir.Value, rows: ir.Value | None = None) -> ir.Value:
    """Make zeros of a value's type and shape. With `rows`, make a table of so many of them."""
    if (dims := dims_of(value)) is None or value.dtype is None:
        raise Declined
    sizes = [op.Gather(op.Shape(value), axis) if size is None else size for axis, size in enumerate(dims)]
    if rows is None:
        return zeros(op, value.dtype, sizes, dims)
    count = op.known(rows)
    return zeros(op, value.dtype, (rows, *sizes), (None if count is None else int(count), *dims))


def with_row(op: OpBuilder, rows: ir.Value, position: ir.Value, row: ir.Value) -> Any:
    return op.ScatterND(rows, op.Reshape(position, [1, 1]), op.Unsqueeze(row, [0]))


def position_of(op: OpBuilder, number: ir.Value, length: ir.Value, backwards: bool) -> Any:
    return op.Sub(op.Sub(length, 1), number) if backwards else number


def _inlined(op: OpBuilder, body: ir.Graph, inputs: Sequence[ir.Value]) -> list[ir.Value]:
    """Copy a body's nodes, with these values for its inputs. Returns its outputs."""
    copies: dict[ir.Value | None, ir.Value] = dict(zip(body.inputs, inputs, strict=True))
    copies |= {each: op.constant(each.const_value.numpy()) for each in body.initializers.values() if each.const_value}
    for node in body:
        if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            raise Declined
        operands = (copies.get(each, each) for each in node.inputs)
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        made = getattr(op.tape, node.op_type)(*operands, _domain=node.domain, _outputs=len(node.outputs), **attributes)
        for old, new in zip(node.outputs, [made] if isinstance(made, ir.Value) else made, strict=True):
            copies[old] = typed(new, old.dtype, dims_of(old)) if old.dtype and old.shape is not None else new
    return [copies.get(each, each) for each in body.outputs]


def _as_the_body_has_it(op: OpBuilder, first: ir.Value, entering: ir.Value) -> ir.Value:
    """Declare an initial value with each size that it or the body declares."""
    outside, inside = dims_of(first), dims_of(entering)
    if outside is not None and inside is not None and len(outside) == len(inside):
        inside = tuple(theirs if size is None else size for size, theirs in zip(inside, outside, strict=True))
    return typed(op.tape.Identity(first), first.dtype or entering.dtype, outside if inside is None else inside)


def scan_as_loop(at: Site) -> list[ir.Value]:
    op, body, count = at.op, at.attribute("body"), at.attribute("num_scan_inputs")
    kept = len(at.node.inputs) - count
    states = [_as_the_body_has_it(op, at.operand(index), body.inputs[index]) for index in range(kept)]
    axes, backwards = (at.attribute(f"scan_input_{name}", [0] * count) for name in ("axes", "directions"))
    usual = [0] * (len(body.outputs) - kept)
    to_axes, to_the_front = (at.attribute(f"scan_output_{name}", usual) for name in ("axes", "directions"))
    length = at.size(kept, axes[0])

    def step(op: OpBuilder, number: ir.Value, states: Sequence[ir.Value]) -> list[ir.Value]:
        elements = [
            op.Gather(at.operand(kept + index), position_of(op, number, length, backwards[index]), axis=axes[index])
            for index in range(count)
        ]
        return _inlined(op, body, [*states, *elements])

    def turn(op: OpBuilder, number: ir.Value, carried: Sequence[ir.Value]) -> list[ir.Value]:
        results = step(op, number, carried[:kept])
        rows = zip(carried[kept:], to_the_front, results[kept:], strict=True)
        filled = (with_row(op, table, position_of(op, number, length, reverses), row) for table, reverses, row in rows)
        return [*results[:kept], *filled]

    tables = [_zeros_like(op, row, length) for row in step(op, op.constant(0, "int64"), states)[kept:]]
    results = counted_loop(op, length, states, tables, turn)
    for index, axis in enumerate(to_axes, kept):
        order = list(range(1, rank := len(dims_of(results[index]) or ())))
        order.insert(axis % rank, 0)
        results[index] = op.Transpose(results[index], perm=order) if axis % rank else results[index]
    return results


def _source(value: ir.Value) -> ir.Value:
    """Look through copies, and through casts of integers."""
    while (node := value.producer()) and (operand := next(iter(node.inputs), None)) is not None:
        is_a_count = operand.dtype is not None and operand.dtype.is_integer()
        if node.op_type != "Identity" and not (node.op_type == "Cast" and is_a_count):
            break
        value = operand
    return value


@dataclass(frozen=True)
class _Counting:
    """Works out before a Loop how many turns it will take, where its condition compares a counter with a bound."""

    at: Site
    body: ir.Graph

    def is_unchanged(self, index: int) -> bool:
        """Tell whether each turn hands on the body's input of this index as it is."""
        leaving = self.body.outputs[index - 1]
        return _source(leaving) is self.body.inputs[index] and leaving.dtype == self.body.inputs[index].dtype

    def _as_a_count(self, value: ir.Value) -> Any:
        if value.dtype is None or not value.dtype.is_integer():
            raise Declined
        return self.at.op.Reshape(self.at.op.Cast(value, to=ir.DataType.INT64), [])

    def _fixed(self, value: ir.Value) -> Any:
        """Return a whole number that is the same in every turn, as a value outside the body."""
        value = _source(value)
        if (known := self.at.op.known(value)) is not None and known.size == 1 and known == known.round():
            return self.at.op.constant(known.item(), "int64")
        if value.graph is not self.body:
            return self._as_a_count(value)
        if value in self.body.inputs[2:] and self.is_unchanged(index := self.body.inputs.index(value)):
            return self._as_a_count(self.at.operand(index))
        raise Declined

    def _one_less(self, value: ir.Value) -> ir.Value | None:
        node = _source(value).producer()
        if node and node.op_type == "Add":
            for operand, other in (node.inputs, node.inputs[::-1]):
                if operand and other and (known := self.at.op.known(other)) is not None and (known == 1).all():
                    return _source(operand)
        return None

    def _in_the_first_turn(self, counter: ir.Value) -> Any:
        """Return the first value of a counter that each turn raises by one."""
        counter = _source(counter)
        if (less := self._one_less(counter)) is not None:
            return self.at.op.Add(self._in_the_first_turn(less), 1)
        if counter is self.body.inputs[0]:
            return self.at.op.constant(0, "int64")
        if counter in self.body.inputs[2:]:
            index = self.body.inputs.index(counter)
            if self._one_less(self.body.outputs[index - 1]) is counter:
                return self._as_a_count(self.at.operand(index))
        raise Declined

    def _bounds(self, goes_on: ir.Value) -> list[Any]:
        """List the counts of turns after which a part of the body's condition is false."""
        op, goes_on = self.at.op, _source(goes_on)
        if goes_on is self.body.inputs[1] or ((known := op.known(goes_on)) is not None and known.all()):
            return []
        node = goes_on.producer()
        if node is None or node.graph is not self.body or node.op_type not in ("And", "Less"):
            raise Declined
        one, other = filter(None, node.inputs)
        if node.op_type == "And":
            return [*self._bounds(one), *self._bounds(other)]
        return [op.Max(op.Add(op.Sub(self._fixed(other), self._in_the_first_turn(one)), 1), 1)]

    def turns(self) -> ir.Value:
        at, op = self.at, self.at.op
        bounds = [op.Max(self._as_a_count(at.operand(0)), 0)] if at.has(0) else []
        of_the_body = self._bounds(self.body.outputs[0])
        # Without an initial condition, implementations differ on whether that of the body counts.
        if not (bounds := bounds + of_the_body) or (of_the_body and not at.has(1)):
            raise Declined
        count = op.Min(*bounds) if len(bounds) > 1 else bounds[0]
        count = op.Mul(count, op.Reshape(op.Cast(at.operand(1), to=ir.DataType.INT64), [])) if at.has(1) else count
        return typed(count, ir.DataType.INT64, ())


def loop_as_counted(at: Site) -> list[ir.Value]:
    """Write a Loop as one that has a count of turns, and neither a condition nor scan outputs."""
    op, body = at.op, at.attribute("body")
    counting, count = _Counting(at, body), len(body.inputs) - 2

    turns, firsts = counting.turns(), [at.operand(index + 2) for index in range(count)]
    changing = [index for index in range(count) if not counting.is_unchanged(index + 2)]
    states = [_as_the_body_has_it(op, firsts[index], body.inputs[index + 2]) for index in changing]

    def all_values(states: Sequence[ir.Value]) -> list[ir.Value]:
        return [states[changing.index(index)] if index in changing else first for index, first in enumerate(firsts)]

    def step(op: OpBuilder, number: ir.Value, states: Sequence[ir.Value]) -> list[ir.Value]:
        return _inlined(op, body, [number, op.constant(True), *all_values(states)])[1:]

    def turn(op: OpBuilder, number: ir.Value, carried: Sequence[ir.Value]) -> list[ir.Value]:
        results = step(op, number, carried[: len(states)])
        rows = zip(carried[len(states) :], results[count:], strict=True)
        return [*(results[index] for index in changing), *(with_row(op, table, number, row) for table, row in rows)]

    tables = [_zeros_like(op, row, turns) for row in step(op, op.constant(0, "int64"), states)[count:]]
    results = counted_loop(op, turns, states, tables, turn)
    return [*all_values(results[: len(states)]), *results[len(states) :]]

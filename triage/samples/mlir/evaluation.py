"""What a function of plain `tensor`, `linalg`, `arith` and `math` ops gives, worked out with NumPy.

Two compilations by IREE share most of their passes, and so their bugs. This shares none, but it is triage's own code:
it settles a doubt and guides a reduction, and alone it never makes a module pass. Named linalg ops must be generalized.
It also reads what IREE's input phase leaves, and declines any op or attribute that it does not model.
"""

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from triage.programs.mlir.constants import values_of
from triage.programs.mlir.ir import Block, Module, Op, Shaped
from triage.programs.tensor_files import Array
from triage.programs.tensors import dtype_of
from triage.samples.mlir.arithmetic import ELEMENTWISE, Undefined, Unsupported

_DYNAMIC = -(2**63)
_MOST_POINTS, _MOST_STEPS = 1 << 24, 1 << 12
"""The most iterations of one linalg op: in all its loops, and in those that reduce."""
_AFFINE: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


_MODELLED = {
    *("value", "predicate", "callee", "dim", "index", "msg", "reassociation", "nofold", "doc", "library_call"),
    *("static_offsets", "static_sizes", "static_strides", "static_low", "static_high", "static_output_shape"),
    *("indexing_maps", "iterator_types", "operandSegmentSizes", "target_encoding", "source_encoding", "name"),
}
"""The attributes whose meaning is worked out here, or that do not bear on a result."""


def _require_modelled(op: Op) -> None:
    """Decline an op with an attribute that is not modelled.

    An attribute with a dialect's prefix is a hint, which may not change what an op computes.
    """
    for key, text in op.properties + op.attributes:
        is_off = key in ("fastmath", "overflowFlags") and text.endswith("<none>")
        is_about_sizes = key == "overflowFlags" and op.results[0].type == "index"
        is_known = key in _MODELLED or (op.name, key) == ("arith.truncf", "roundingmode")
        if not (is_known or is_off or is_about_sizes or "." in key):
            raise Unsupported(f"{key} of {op.name}")


def _is_a_plain_sum(op: Op) -> bool:
    """Whether a linalg.generic has one result, to which its body only adds a float."""
    body = op.blocks[0]
    total, yielded = body.args[-1], body.ops[-1].operands
    users = [inner for inner in body.ops for value in inner.reads() if value == total]
    if len(users) != 1 or users[0].name != "arith.addf" or users[0].results != yielded:
        return False
    return sum(value == yielded[0] for inner in body.ops for value in inner.reads()) == 1


def _dtype(type_: str) -> np.dtype[Any]:
    element = shaped.element if (shaped := Shaped.of(type_)) and shaped.head == "tensor<" else type_
    dtype = dtype_of("i64" if element == "index" else element)
    if dtype is None or dtype.kind not in "bif":
        raise Unsupported(type_)
    return dtype


def _numbers(op: Op, key: str) -> list[int]:
    return [int(text) for text in re.findall(r"(?<![\w])-?\d+", op.get(key) or "")]


def _mixed(op: Op, key: str, dynamic: Iterator[Array]) -> list[int]:
    return [int(next(dynamic)) if number == _DYNAMIC else number for number in _numbers(op, key)]


def _affine(node: ast.expr, loops: Sequence[Any]) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name) if re.fullmatch(r"d\d+", name):
            return loops[int(name[1:])]
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            return -_affine(inner, loops)
        case ast.BinOp(left=left, op=how, right=right) if type(how) in _AFFINE:
            return _AFFINE[type(how)](_affine(left, loops), _affine(right, loops))
    raise Unsupported("an affine map")


def _maps(op: Op) -> list[list[ast.expr]]:
    results = re.findall(r"-> \((.*?)\)>", op.get("indexing_maps") or "")
    spelt = (f"[{text}]".replace("floordiv", "//").replace("mod", "%") for text in results)
    return [ast.parse(text, mode="eval").body.elts for text in spelt]  # type: ignore[attr-defined]


def _at(tensor: Array, indices: Sequence[Any]) -> tuple[Any, ...]:
    if any(
        np.any((np.asarray(index) < 0) | (index >= size)) for index, size in zip(indices, tensor.shape, strict=True)
    ):
        raise Undefined("an index is out of range")
    return tuple(indices)


def _slice(op: Op, whole: Array, dynamic: Sequence[Array]) -> tuple[Any, ...]:
    rest = iter(dynamic)
    parts = zip(*[_mixed(op, f"static_{name}", rest) for name in ("offsets", "sizes", "strides")], strict=True)
    return _at(whole, np.ix_(*(offset + stride * np.arange(size) for offset, size, stride in parts)))


class _Evaluation:
    def __init__(self, module: Module, garbage: int, sums_widely: bool) -> None:
        self.module, self.garbage, self.sums_widely = module, garbage, sums_widely
        self.values: dict[int, Array] = {}
        self.loops: Sequence[Any] = ()

    def block(self, block: Block, args: Sequence[Array]) -> list[Array]:
        self.values.update(zip((arg.id for arg in block.args), args, strict=True))
        for op in block.ops[:-1]:
            results = self.op(op, [self.values[value.id] for value in op.operands])
            for value, result in zip(op.results, results if isinstance(results, list) else [results], strict=True):
                is_a_buffer = value.type == "!hal.buffer_view"
                self.values[value.id] = (
                    result if is_a_buffer else np.asarray(result).astype(_dtype(value.type), copy=False)
                )
        if block.ops[-1].successors:
            raise Unsupported(block.ops[-1].name)
        return [self.values[value.id] for value in block.ops[-1].operands]

    def op(self, op: Op, operands: list[Array]) -> Any:
        _require_modelled(op)
        if op.name in ELEMENTWISE:
            return ELEMENTWISE[op.name](op, _dtype(op.results[0].type), *operands)
        if not (method := getattr(self, f"_{op.name.replace('.', '_')}", None)):
            raise Unsupported(op.name)
        return method(op, *operands)

    def _shape(self, op: Op, dynamic: Sequence[Array]) -> list[int]:
        shaped, rest = Shaped.of(op.results[0].type), iter(dynamic)
        shape = [int(next(rest)) if size is None else size for size in shaped.dims] if shaped else []
        if math.prod(shape) > _MOST_POINTS:
            raise Unsupported("its size")
        return shape

    def _arith_constant(self, op: Op) -> Array:
        dtype, text = _dtype(op.results[0].type), (op.get("value") or "").partition(" : ")[0]
        if not re.match(r"dense<|dense_resource<|[-\d]|true|false", text):
            raise Unsupported(text[:20])
        return values_of(text, self._shape(op, ()), dtype, self.module.resources)

    def _func_call(self, op: Op, *args: Array) -> list[Array]:
        name = (op.get("callee") or "").lstrip("@").strip('"')
        callee = next(each for each in self.module.root.walk() if each.is_function and each.symbol == name)
        return self.block(callee.blocks[0], args)

    def _tensor_empty(self, op: Op, *dynamic: Array) -> Array:
        return np.full(self._shape(op, dynamic), self.garbage)

    def _tensor_splat(self, op: Op, value: Array, *dynamic: Array) -> Array:
        return np.full(self._shape(op, dynamic), value)

    def _tensor_cast(self, op: Op, tensor: Array) -> Array:
        shaped = Shaped.of(op.results[0].type)
        if shaped and any(a not in (None, b) for a, b in zip(shaped.dims, tensor.shape, strict=True)):
            raise Undefined(f"it casts a tensor of {'x'.join(map(str, tensor.shape))} to {shaped}")
        return tensor

    def _tensor_from_elements(self, op: Op, *elements: Array) -> Array:
        return np.reshape(elements, self._shape(op, ()))

    def _tensor_reshape(self, op: Op, tensor: Array, shape: Array) -> Array:
        if math.prod(shape.tolist()) != tensor.size:
            raise Undefined("it reshapes a tensor to another number of elements")
        return tensor.reshape(shape)

    def _cf_assert(self, op: Op, condition: Array) -> list[Array]:
        if not condition.all():
            raise Undefined("an assertion of it does not hold")
        return []

    def _hal_buffer_view_dim(self, op: Op, buffer: Array) -> int:
        return int(buffer.shape[_numbers(op, "index")[0]])

    def _hal_tensor_import(self, op: Op, buffer: Array, *others: Array) -> Array:
        return self._tensor_cast(op, buffer.view(_dtype(op.results[0].type)))

    def _hal_tensor_barrier(self, op: Op, *operands: Array) -> list[Array]:
        return list(operands[: len(op.results)])

    def _hal_tensor_export(self, op: Op, tensor: Array, *sizes: Array) -> Array:
        return tensor

    def _tensor_dim(self, op: Op, tensor: Array, axis: Array) -> int:
        return int(tensor.shape[int(axis)])

    def _tensor_extract(self, op: Op, tensor: Array, *indices: Array) -> Any:
        return tensor[_at(tensor, indices)]

    def _tensor_extract_slice(self, op: Op, tensor: Array, *dynamic: Array) -> Any:
        part, shaped = tensor[_slice(op, tensor, dynamic)], Shaped.of(op.results[0].type)
        assert shaped
        return part if part.ndim == len(shaped.dims) else part.reshape([size or -1 for size in shaped.dims])

    def _tensor_insert_slice(self, op: Op, part: Array, whole: Array, *dynamic: Array) -> Array:
        whole, place = whole.copy(), _slice(op, whole, dynamic)
        whole[place] = part.reshape(whole[place].shape)
        return whole

    def _tensor_collapse_shape(self, op: Op, tensor: Array) -> Array:
        groups = ast.literal_eval(op.get("reassociation") or "[]")
        return tensor.reshape([math.prod(tensor.shape[axis] for axis in group) for group in groups])

    def _tensor_expand_shape(self, op: Op, tensor: Array, *dynamic: Array) -> Array:
        return tensor.reshape(self._shape(op, dynamic))

    def _tensor_concat(self, op: Op, *parts: Array) -> Array:
        return np.concatenate(parts, _numbers(op, "dim")[0])

    def _tensor_pad(self, op: Op, tensor: Array, *dynamic: Array) -> Array:
        rest, body = iter(dynamic), op.blocks[0]
        if set(body.args) & set(op.reads()):
            raise Unsupported("padding that varies")
        widths = list(zip(_mixed(op, "static_low", rest), _mixed(op, "static_high", rest), strict=True))
        return np.pad(tensor, widths, constant_values=self.block(body, [np.zeros((), int)] * len(body.args))[0])

    def _linalg_index(self, op: Op) -> Any:
        return self.loops[_numbers(op, "dim")[0]]

    def _linalg_generic(self, op: Op, *operands: Array) -> list[Array]:
        """All points of the parallel loops at once, for each step of the others in turn."""
        maps, reduces = (
            _maps(op),
            [kind == "reduction" for kind in re.findall("parallel|reduction", op.get("iterator_types") or "")],
        )
        sizes: dict[str, int] = {}
        for results, operand in zip(maps, operands, strict=True):
            for result, size in zip(results, operand.shape, strict=True):
                if isinstance(result, ast.Name) and sizes.setdefault(result.id, size) != size:
                    raise Undefined("two operands have other sizes")
        ranges = [np.arange(sizes[f"d{index}"]) for index in range(len(reduces))]
        steps = [each for each, is_reduced in zip(ranges, reduces, strict=True) if is_reduced]
        parallel = {f"d{index}" for index, is_reduced in enumerate(reduces) if not is_reduced}
        first = len(operands) - len(op.results)
        is_plain = all(parallel <= {getattr(result, "id", "") for result in results} for results in maps[first:])
        if math.prod(map(len, ranges)) > _MOST_POINTS or not is_plain:
            raise Unsupported("its loops")
        if steps and _is_a_plain_sum(op) and {getattr(result, "id", "") for result in maps[-1]} <= {"", *parallel}:
            return [self._summed(op, operands, ranges, reduces)]
        if math.prod(map(len, steps)) > _MOST_STEPS:
            raise Unsupported("its loops")
        tensors = [*operands[:first], *(each.copy() for each in operands[first:])]
        grid = np.ix_(*(each for each, is_reduced in zip(ranges, reduces, strict=True) if not is_reduced))
        for step in itertools.product(*steps):
            each_step, each_axis = iter(step), iter(grid)
            self.loops = loops = [next(each_step if is_reduced else each_axis) for is_reduced in reduces]
            places = [_at(t, [_affine(result, loops) for result in m]) for t, m in zip(tensors, maps, strict=True)]
            yielded = self.block(op.blocks[0], [np.asarray(t[place]) for t, place in zip(tensors, places, strict=True)])
            for tensor, place, value in zip(tensors[first:], places[first:], yielded, strict=True):
                tensor[place] = value
        return tensors[first:]

    def _summed(self, op: Op, operands: Sequence[Array], ranges: Sequence[Array], reduces: Sequence[bool]) -> Array:
        """All terms of a plain sum at once. They are added in the order of its loops, and in its type or a wide one."""
        maps, total = _maps(op), operands[-1].copy()
        self.loops = loops = np.ix_(*ranges)
        places = [_at(t, [_affine(result, loops) for result in m]) for t, m in zip(operands, maps, strict=True)]
        elements = [np.asarray(t[place]) for t, place in zip(operands[:-1], places, strict=False)]
        (terms,) = self.block(op.blocks[0], [*elements, np.zeros((), total.dtype)])
        reduced = [axis for axis, is_reduced in enumerate(reduces) if is_reduced]
        kept = [1 if is_reduced else len(each) for each, is_reduced in zip(ranges, reduces, strict=True)]
        terms = np.moveaxis(np.broadcast_to(terms, list(map(len, ranges))), reduced, range(-len(reduced), 0))
        rows = terms.reshape(*kept, math.prod(len(ranges[axis]) for axis in reduced))
        rows = np.concatenate([np.broadcast_to(total[places[-1]], kept)[..., None], rows], -1)
        sums = rows.sum(-1, np.float64) if self.sums_widely else np.add.accumulate(rows, -1)[..., -1]
        total[places[-1]] = sums.reshape(np.shape(total[places[-1]]))
        return total


def _argument(type_: str, array: Array) -> Array:
    return array if type_.startswith("!hal.") else array.view(_dtype(type_))


def evaluate(module: Module, function: Op, inputs: Sequence[Array], sums_widely: bool = False) -> list[Array]:
    """Work out a function's results.

    Raises Undefined if no result is right, and Unsupported if the function has other ops or is too large.
    """
    body = function.blocks[0]
    try:
        fences = [np.zeros(()) for arg in body.args if arg.type == "!hal.fence"]
        args = [_argument(arg.type, array) for arg, array in zip(body.args, [*inputs, *fences], strict=True)]
        with np.errstate(all="ignore"):
            # What `tensor.empty` holds must not matter.
            one, other = (_Evaluation(module, garbage, sums_widely).block(body, args) for garbage in (0, 77))
    except (ValueError, KeyError, IndexError, TypeError, SyntaxError, StopIteration, RecursionError) as error:
        raise Unsupported(repr(error)) from None
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(one, other, strict=True)):
        raise Undefined("it reads a tensor.empty")
    return one

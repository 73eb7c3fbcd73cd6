"""What a function of plain `tensor`, `linalg`, `arith` and `math` ops gives, worked out with NumPy.

Two compilations by IREE share most of their passes, and so their bugs. This shares none, but it is triage's own code:
it settles a doubt and guides a reduction, and alone it never makes a module pass. Named linalg ops must be generalized.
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
from triage.programs.tensors import Array, dtype_of
from triage.samples.mlir.arithmetic import ELEMENTWISE, Undefined, Unsupported

_DYNAMIC = -(2**63)
_MOST_POINTS, _MOST_STEPS = 1 << 24, 1 << 12
"""Of one linalg op: in all its loops, and in those that reduce."""
_AFFINE: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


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
    def __init__(self, module: Module, garbage: int) -> None:
        self.module, self.garbage = module, garbage
        self.values: dict[int, Array] = {}
        self.loops: Sequence[Any] = ()

    def block(self, block: Block, args: Sequence[Array]) -> list[Array]:
        self.values.update(zip((arg.id for arg in block.args), args, strict=True))
        for op in block.ops[:-1]:
            results = self.op(op, [self.values[value.id] for value in op.operands])
            for value, result in zip(op.results, results if isinstance(results, list) else [results], strict=True):
                self.values[value.id] = np.asarray(result).astype(_dtype(value.type), copy=False)
        if block.ops[-1].successors:
            raise Unsupported(block.ops[-1].name)
        return [self.values[value.id] for value in block.ops[-1].operands]

    def op(self, op: Op, operands: list[Array]) -> Any:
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
            raise Undefined("a cast to other sizes")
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
        if math.prod(map(len, ranges)) > _MOST_POINTS or math.prod(map(len, steps)) > _MOST_STEPS or not is_plain:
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


def evaluate(module: Module, function: Op, inputs: Sequence[Array]) -> list[Array]:
    """Raises Undefined if no result is right, and Unsupported if the function has other ops or is too large."""
    body = function.blocks[0]
    try:
        args = [array.view(_dtype(arg.type)) for arg, array in zip(body.args, inputs, strict=True)]
        with np.errstate(all="ignore"):
            # What `tensor.empty` holds must not matter.
            one, other = (_Evaluation(module, garbage).block(body, args) for garbage in (0, 77))
    except (ValueError, KeyError, IndexError, TypeError, SyntaxError, StopIteration, RecursionError) as error:
        raise Unsupported(repr(error)) from None
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(one, other, strict=True)):
        raise Undefined("it reads a tensor.empty")
    return one

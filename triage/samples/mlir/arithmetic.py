"""The elementwise ops of `arith` and `math`, on arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from triage.programs.mlir.ir import Op
from triage.programs.tensor_files import Array

Function = Callable[..., Any]


class Unsupported(Exception):
    """The program has something that is not worked out here."""


class Undefined(Exception):
    """MLIR does not say what the program gives for these inputs."""


def _unsigned(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _signed(array: Array) -> Array:
    """View integers as signed, so that True is -1."""
    return -array.astype(np.int8) if array.dtype.kind == "b" else array


def _plain(function: Function, view: Function = np.asarray) -> Function:
    def apply(op: Op, dtype: np.dtype[Any], *operands: Array) -> Any:
        if dtype.kind == "b" and op.name not in ("arith.andi", "arith.ori", "arith.xori", "arith.select"):
            raise Unsupported(f"{op.name} on i1")
        return function(*map(view, operands))

    return apply


def _dividing(function: Function) -> Function:
    def divide(a: Array, b: Array) -> Any:
        if np.any((b == 0) | ((a == np.iinfo(a.dtype).min) & (b.astype(float) == -1))):
            raise Undefined("it divides by zero or overflows")
        return function(a, b)

    return divide


def _shifting(function: Function) -> Function:
    def shift(a: Array, by: Array) -> Any:
        if np.any(_unsigned(by) >= 8 * a.itemsize):
            raise Undefined("it shifts by the type's whole width")
        return function(a, by)

    return shift


def _to_integer(op: Op, dtype: np.dtype[Any], x: Array) -> Array:
    whole, kind = np.trunc(x.astype(np.float64)), np.dtype(f"{'u' if op.name.endswith('ui') else 'i'}{dtype.itemsize}")
    if dtype.kind == "b" or not np.all((whole >= np.iinfo(kind).min) & (whole < float(np.iinfo(kind).max + 1))):
        raise Undefined("a cast gets a value that its type cannot hold")
    return np.asarray(whole.astype(kind))


_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)


def _cmpi(op: Op, dtype: np.dtype[Any], a: Array, b: Array) -> Any:
    """Compare integers. The predicates are eq, ne, the four signed orders, and the four unsigned ones."""
    number = int((op.get("predicate") or "").split()[0])
    view = _unsigned if number > 5 else _signed
    return (np.equal, np.not_equal, *_ORDERS, *_ORDERS)[number](view(a), view(b))


def _cmpf(op: Op, dtype: np.dtype[Any], a: Array, b: Array) -> Any:
    """Compare floats. The predicates are false, seven that NaN makes false, seven that it makes true, and true."""
    number, unordered = int((op.get("predicate") or "").split()[0]), np.isnan(a) | np.isnan(b)
    if number in (0, 7, 14, 15):
        return {0: unordered & False, 7: ~unordered, 14: unordered, 15: unordered | True}[number]
    holds = (a == b, a > b, a >= b, a < b, a <= b, a != b)[(number - 1) % 7]
    return holds & ~unordered if number < 7 else holds | unordered


def _truncf(op: Op, dtype: np.dtype[Any], x: Array) -> Array:
    """Narrow floats. The rounding modes are to the nearest even, downward, upward, and toward zero."""
    mode, nearest = int((op.get("roundingmode") or "0").split()[0]), x.astype(dtype)
    if mode not in range(4):
        raise Unsupported("that rounding mode")
    toward, is_past = (
        (0, np.zeros(x.shape, bool)),
        (-np.inf, nearest > x),
        (np.inf, nearest < x),
        (0, np.abs(nearest) > np.abs(x)),
    )[mode]
    return np.where(is_past, np.nextafter(nearest, np.array(toward, dtype)), nearest)


def _exactly(function: Function) -> Function:
    return _plain(function, lambda array: array.astype(np.float64))


_PLAIN: dict[str, Function] = {
    **{
        f"{name}{kind}": f for name, f in (("add", np.add), ("sub", np.subtract), ("mul", np.multiply)) for kind in "fi"
    },
    "divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "select": np.where,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "divsi": _dividing(lambda a, b: (a - np.fmod(a, b)) // b),
    "floordivsi": _dividing(np.floor_divide),
    "remsi": _dividing(np.fmod),
    "shli": _shifting(np.left_shift),
    "shrsi": _shifting(np.right_shift),
    "extf": np.asarray,
}
_UNSIGNED: dict[str, Function] = {
    "maxui": np.maximum,
    "minui": np.minimum,
    "shrui": _shifting(np.right_shift),
    "divui": _dividing(np.floor_divide),
    "remui": _dividing(np.fmod),
    **dict.fromkeys(("extui", "uitofp", "index_castui"), np.asarray),
}
_MATH: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "absf": np.abs,
    "copysign": np.copysign,
    "powf": np.power,
    "fpowi": np.power,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "fma": lambda a, b, c: a * b + c,
    "erf": np.vectorize(math.erf, otypes=[float]),
}

ELEMENTWISE: dict[str, Function] = {
    **{f"arith.{name}": _plain(function) for name, function in _PLAIN.items()},
    **{f"arith.{name}": _plain(function, _unsigned) for name, function in _UNSIGNED.items()},
    **{f"arith.{name}": _plain(np.asarray, _signed) for name in ("extsi", "sitofp", "index_cast", "trunci")},
    **{f"math.{name}": _exactly(function) for name, function in _MATH.items()},
    "arith.truncf": _truncf,
    "arith.fptosi": _to_integer,
    "arith.fptoui": _to_integer,
    "arith.cmpi": _cmpi,
    "arith.cmpf": _cmpf,
    "math.absi": _plain(np.abs),
}
"""Each takes the op, its result's type and its operands. The caller casts the result to that type."""

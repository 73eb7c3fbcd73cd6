"""Data as arrays."""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from triage.programs import SMALL_FLOATS, SMALL_INTEGERS, tensor_files
from triage.programs.data import Data
from triage.programs.tensor_files import Array, is_float
from triage.system.errors import BadInput
from triage.system.files import cache_dir, digest, fingerprint

__all__ = [
    "Array",
    "dtype_in",
    "dtype_of",
    "holds_floats",
    "in_a_file",
    "is_float",
    "is_plain",
    "load",
    "may_be_trained",
    "parsed",
    "require_readable",
    "shape_of",
    "store",
    "stored",
    "type_of",
]

_MOST_TYPED_BYTES = 1 << 30
_NUMBERS = re.compile(r"[^\s,\[\]\"']+")
_NOT_IN_NUMPY = {spelt: name for name, spelt in tensor_files.RAW_TYPES.items()} | {"i4": "int4"}
_ELEMENTS: dict[str, Any] = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{sign}{bits}": f"int{bits}" for bits in (8, 16, 32, 64) for sign in ("i", "si")},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "i1": "bool",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}


def dtype_of(element: str) -> np.dtype[Any] | None:
    """The NumPy type of an MLIR element type."""
    if element in _NOT_IN_NUMPY:
        import ml_dtypes  # which can take over a second

        scalar: type[np.generic] = getattr(ml_dtypes, _NOT_IN_NUMPY[element])
        return np.dtype(scalar)
    return np.dtype(_ELEMENTS[element]) if element in _ELEMENTS else None


def type_of(array: Array) -> str:
    """Spell an array's type as iree-run-module does."""
    name = array.dtype.name
    element = tensor_files.RAW_TYPES.get(name) or next(spelt for spelt, each in _ELEMENTS.items() if each == name)
    return "x".join([*map(str, array.shape), element])


class UnreadableTensor(BadInput):
    pass


def _declared(kind: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    found = re.fullmatch(r"((?:\d+x)*)(.+)", kind)
    if not found or (dtype := dtype_of(found[2])) is None:
        raise ValueError("it does not start with a shape and a type, such as 2x3xf32")
    return tuple(int(size) for size in found[1].split("x") if size), dtype


def _header(data: Data) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read a tensor's shape and type, without its values. What is no tensor counts as one integer."""
    try:
        if data.file is None or data.text:
            return _declared(data.text.partition("=")[0])
        array = tensor_files.mapped(data.file)
        return array.shape, np.dtype(array.dtype.name)
    except (OSError, ValueError, EOFError):
        return (), np.dtype(int)


def shape_of(data: Data) -> tuple[int, ...]:
    return _header(data)[0]


def dtype_in(data: Data) -> np.dtype[Any]:
    return _header(data)[1]


def holds_floats(data: Data) -> bool:
    return is_float(dtype_in(data))


def is_plain(data: Data) -> bool:
    """Whether iree-run-module reads it as it is. It takes no .npy in Fortran order, or in the other byte order."""
    if data.file is None or data.text:
        return True
    try:
        array = tensor_files.mapped(data.file)
    except (OSError, ValueError, EOFError):
        return True  # the runtime says what is wrong with it
    with data.file.open("rb") as stream:
        return array.dtype.isnative and b"'fortran_order': True" not in stream.read(200)


def may_be_trained(constant: Array) -> bool:
    """Tell weights from what people write into a model: shapes, axes, a few round numbers, or one many times."""
    distinct = np.unique(constant.astype(complex).real if is_float(constant.dtype) else constant.astype(float))
    if not is_float(constant.dtype):
        is_sizes = constant.dtype.itemsize == 8 and constant.size <= SMALL_INTEGERS
        is_few = constant.dtype.itemsize > 1 and constant.size <= SMALL_FLOATS and (np.abs(distinct) < 256).all()
        return len(distinct) > 1 and not (is_sizes or is_few)
    if len(distinct) > 1 and constant.size > SMALL_FLOATS:
        return True
    digits = 3 if constant.dtype.itemsize > 2 else 2
    ordinary = distinct[np.abs(distinct) < 6e4]  # beyond is a mask, or a type's limit
    rounded = np.array([float(f"{value:.{digits}g}") for value in ordinary]).astype(constant.dtype)
    return bool((rounded != ordinary.astype(constant.dtype)).any())


def load(data: Data) -> Array:
    kind, _, values = data.text.partition("=")
    try:
        if data.file and not kind:
            return tensor_files.load(data.file)
        shape, dtype = _declared(kind)
        if data.file is None and math.prod(shape) * dtype.itemsize > _MOST_TYPED_BYTES:
            raise ValueError("a tensor that is typed out may take up to 1 GB")
        if data.file:
            return tensor_files.from_raw(data.file.read_bytes(), shape, dtype)
        numbers = np.array([_number(word, dtype) for word in _NUMBERS.findall(values)] or [0]).astype(dtype)
        if len(numbers) not in (1, math.prod(shape)):
            raise ValueError(f"it has {len(numbers)} values, and {kind} takes {math.prod(shape)}")
        return np.full(shape, numbers[0]) if len(numbers) == 1 else numbers.reshape(shape)
    except (OSError, ValueError, EOFError, OverflowError) as error:
        raise _unreadable(data, error) from None


def is_a_plain_number(data: Data) -> bool:
    return data.file is None and bool(re.fullmatch(r"[+-]?[\d.]+(e[+-]?\d+)?", data.text, re.IGNORECASE))


def load_argument(data: Data) -> Array:
    """Load an input, which may also be a plain number."""
    if is_a_plain_number(data):
        return np.asarray(int(data.text) if data.text.lstrip("+-").isdecimal() else float(data.text))
    return load(data)


def _number(word: str, dtype: np.dtype[Any]) -> float:
    try:
        return float(word) if is_float(dtype) else int(word, 16 if "x" in word.lower() else 10)
    except ValueError:
        raise ValueError(f"{word[:40]!r} is no {'number' if is_float(dtype) else 'integer'}") from None


def _unreadable(data: Data, error: Exception) -> UnreadableTensor:
    return UnreadableTensor(f"Cannot read the tensor {data.argument()[:200]}: {error}.")


def require_readable(data: Data, is_compared: bool) -> None:
    """Raise UnreadableTensor if data cannot be read.

    An input may also be what only the runtime reads, such as a plain number.
    """
    kind, _, values = data.text.partition("=")
    try:
        if data.file and not kind:
            tensor_files.mapped(data.file)
            return
        dtype = _declared(kind)[1]
    except (OSError, ValueError, EOFError) as error:
        if is_compared or not kind:
            raise _unreadable(data, error) from None
        return
    is_a_splat = data.file is None and len(_NUMBERS.findall(values)) < 2
    is_hexadecimal = data.file is None and (dtype.kind == "c" or dtype.name in tensor_files.RAW_TYPES)
    if is_compared or not (is_a_splat or is_hexadecimal):
        load(data)


def in_a_file(data: Data) -> Path:
    """A file that `tensor_files.load` reads. Raw bytes get a copy in the cache, whose name has their type."""
    assert data.file
    if not data.text:
        return data.file
    folder = cache_dir() / "arrays" / digest(data.text, data.file, fingerprint(data.file))
    return next(iter(tensor_files.listed(folder, "array")), None) or tensor_files.save(folder, "array", 0, load(data))


def _arrays_in(file: Path) -> list[Data]:
    """List the arrays of a file, to which np.save can write several. Each then gets one of its own in the cache."""
    arrays = []
    try:
        with file.open("rb") as stream:
            while stream.peek(1):
                arrays.append(np.load(stream, allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise UnreadableTensor(f"Cannot read the tensors of {file}: {error}.") from None
    if len(arrays) == 1:
        return [Data(file=file)]
    folder = cache_dir() / "arrays" / digest(file, fingerprint(file))
    return list(found if len(found := stored(folder, "array")) == len(arrays) else store(folder, "array", arrays))


def parsed(texts: Iterable[str]) -> tuple[Data, ...]:
    """Read data as iree-run-module takes it.

    `+x.npy` is the next array of that file, and `*x.npy` all that are left.
    """
    found, taken = list[Data](), dict[Path | None, int]()
    for text in texts:
        if not re.fullmatch(r"[*+].+\.npy", text, re.IGNORECASE) or os.path.isfile(text):
            found.append(Data.parse(text))
            taken[found[-1].file] = 1
        elif file := Data.parse(text[1:]).file:
            if not (left := _arrays_in(file)[taken.get(file, 0) :][: 1 if text[0] == "+" else None]):
                raise BadInput(f"{text}: that file has no further array.")
            found, taken[file] = found + left, taken.get(file, 0) + len(left)
    return tuple(found)


def store(folder: Path, stem: str, arrays: Iterable[Array]) -> tuple[Data, ...]:
    arrays = list(arrays)
    tensor_files.clear(folder, stem)
    return tuple(Data.stored(tensor_files.save(folder, stem, i, array)) for i, array in enumerate(arrays))


def stored(folder: Path, stem: str) -> tuple[Data, ...]:
    return tuple(map(Data.stored, tensor_files.listed(folder, stem)))

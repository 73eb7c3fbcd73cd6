"""Data as arrays, and example arrays."""

import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from triage.errors import BadInput
from triage.programs.data import Data
from triage.workers import tensor_files
from triage.workers.tensor_files import Array

__all__ = ["Array", "dtype_of", "example", "is_float", "load", "store", "stored"]

_NOT_IN_NUMPY = {spelt: name for name, spelt in tensor_files.RAW_TYPES.items()}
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


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def load(data: Data) -> Array:
    kind, _, values = data.text.partition("=")
    try:
        if data.file and not kind:
            return tensor_files.load(data.file)
        found = re.fullmatch(r"((?:\d+x)*)(.+)", kind)
        if not found or (dtype := dtype_of(found[2])) is None:
            raise ValueError("it does not start with a shape and a type, such as 2x3xf32")
        shape = tuple(int(size) for size in found[1].split("x") if size)
        if data.file:
            return tensor_files.from_raw(data.file.read_bytes(), shape, dtype)
        number = float if is_float(dtype) else int
        numbers = np.array([number(word) for word in re.findall(r"[^\s,\[\]\"']+", values)] or [0]).astype(dtype)
        return np.full(shape, numbers[0]) if len(numbers) == 1 else numbers.reshape(shape)
    except (OSError, ValueError, EOFError) as error:
        raise BadInput(f"Cannot read the tensor {data.argument()[:200]}: {error}.") from None


def store(folder: Path, stem: str, arrays: Iterable[Array]) -> tuple[Data, ...]:
    arrays = list(arrays)
    tensor_files.clear(folder, stem)
    return tuple(Data.stored(tensor_files.save(folder, stem, i, array)) for i, array in enumerate(arrays))


def stored(folder: Path, stem: str) -> tuple[Data, ...]:
    return tuple(map(Data.stored, tensor_files.listed(folder, stem)))


def example(name: str, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Values that depend on the name alone. Integers are 1, the likeliest valid index, size and divisor."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if is_float(dtype):
        return np.asarray(random.uniform(0.1, 1.0, shape) * random.choice([-1, 1], shape)).astype(dtype)
    return np.asarray(random.integers(0, 2, shape)).astype(dtype) if dtype.kind == "b" else np.ones(shape, dtype)

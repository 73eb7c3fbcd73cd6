"""Tensors on disk, in the two forms that iree-run-module reads.

`STEM.N.npy` where NumPy has the type. Otherwise raw bytes, with the type in the name: `STEM.N.2x3xbf16.bin`.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


RAW_TYPES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e5m2fnuz": "f8E5M2FNUZ",
    "float8_e8m0fnu": "f8E8M0FNU",
    "int4": "si4",
    "uint4": "ui4",
}
_NIBBLES = ("int4", "uint4")


def can_store(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and (
        value.dtype.name in RAW_TYPES or (value.dtype.kind in "biufc" and value.dtype.isbuiltin == 1)
    )


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def path_for(folder: Path, stem: str, index: int, shape: tuple[int, ...], dtype: str) -> Path:
    if dtype not in RAW_TYPES:
        return folder / f"{stem}.{index}.npy"
    return folder / f"{stem}.{index}.{'x'.join([*map(str, shape), RAW_TYPES[dtype]])}.bin"


def save(folder: Path, stem: str, index: int, array: Array) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    array = np.asarray(array, order="C")
    path = path_for(folder, stem, index, array.shape, array.dtype.name)
    if path.suffix == ".npy":
        np.save(path, array)
    elif array.dtype.name in _NIBBLES:
        nibbles = np.append(array.astype(np.int8).ravel(), [0] * (array.size % 2)).astype(np.uint8) & 15
        path.write_bytes((nibbles[0::2] | nibbles[1::2] << 4).tobytes())
    else:
        path.write_bytes(array.tobytes())
    return path


def from_raw(data: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.name not in _NIBBLES:
        return np.frombuffer(data, dtype).reshape(shape)
    packed = np.frombuffer(data, np.uint8)
    nibbles = np.stack([packed & 15, packed >> 4], axis=-1).ravel()[: int(np.prod(shape))]
    return nibbles.view(dtype).reshape(shape)


def mapped(path: Path) -> Array:
    """A .npy file as it is laid out, without reading its values. Raises ValueError unless it holds numbers."""
    with path.open("rb") as stream:
        start = stream.read(len(np.lib.format.MAGIC_PREFIX))
    if start != np.lib.format.MAGIC_PREFIX:
        what = "an .npz archive. Save each array with np.save" if start.startswith(b"PK") else "not a .npy file"
        raise ValueError(f"it is {what if start else 'empty'}")
    array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"it holds {array.dtype}, and not numbers of a type that .npy can name")
    return array


def load(path: Path) -> Array:
    """Load an array in C order and this machine's byte order, however it was saved."""
    if path.suffix != ".bin":
        array = mapped(path)
        return np.array(array, np.dtype(array.dtype.name), order="C")
    import ml_dtypes

    *dimensions, element = path.name.split(".")[-2].split("x")
    name = next(name for name, spelt in RAW_TYPES.items() if spelt == element)
    return from_raw(path.read_bytes(), tuple(map(int, dimensions)), np.dtype(getattr(ml_dtypes, name)))


def listed(folder: Path, stem: str) -> list[Path]:
    """The files of one stem, by index."""
    found = ((re.match(rf"{stem}\.(\d+)\.", path.name), path) for path in folder.glob(f"{stem}.*"))
    return [path for _, path in sorted((int(match[1]), path) for match, path in found if match)]


def clear(folder: Path, stem: str) -> None:
    for path in listed(folder, stem):
        path.unlink()

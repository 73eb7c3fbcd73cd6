"""The values of MLIR's constants."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from triage.programs import mlir_files
from triage.programs.mlir import Blob
from triage.programs.tensors import Array


def number_of(text: str, dtype: np.dtype[Any]) -> Any:
    if text.startswith("0x") and dtype.kind not in "iub":
        return np.array(int(text, 16), f"uint{dtype.itemsize * 8}").view(dtype)
    return {"true": 1, "false": 0}[text] if text in ("true", "false") else ast.literal_eval(text)


def values_of(literal: str, shape: Sequence[int], dtype: np.dtype[Any], resources: Mapping[str, str | Blob]) -> Array:
    """Of a number, a `dense<...>` or a `dense_resource<...>`."""
    if found := mlir_files.RESOURCE.fullmatch(literal):
        blob = resources[found[1]]
        # A resource starts with four bytes that give its alignment.
        skip = 2 if isinstance(blob, Blob) and blob.inline else 10
        values = np.frombuffer(bytes.fromhex(mlir_files.read_blob(blob)[skip:]), dtype)
    elif literal.startswith('dense<"0x'):
        values = np.frombuffer(bytes.fromhex(literal[9:-2]), dtype)
    else:
        words = re.findall(r"[^\s,\[\]<>]+", literal.removeprefix("dense"))
        values = np.array([number_of(word, dtype) for word in words]).astype(dtype)
    return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape)

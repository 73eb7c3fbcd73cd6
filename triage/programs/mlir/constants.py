"""The values of MLIR's constants."""

import ast
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from triage.programs import tensors
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Blob, Shaped
from triage.programs.tensor_files import Array

DENSE = re.compile(r"(dense_resource<[^>]*>|dense<[^>]*>) : ((?:tensor|vector)<[^<>]*(?:<[^<>]*>[^<>]*)*>)")
"""A constant's elements and its type."""


def number_of(text: str, dtype: np.dtype[Any]) -> Any:
    if text.startswith("0x") and dtype.kind not in "iub":
        return np.array(int(text, 16), f"uint{dtype.itemsize * 8}").view(dtype)
    return {"true": 1, "false": 0}[text] if text in ("true", "false") else ast.literal_eval(text)


def values_of(literal: str, shape: Sequence[int], dtype: np.dtype[Any], resources: Mapping[str, str | Blob]) -> Array:
    """Read the values of a number, a `dense<...>` or a `dense_resource<...>`."""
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


def array_of(found: re.Match[str], resources: Mapping[str, str | Blob]) -> Array | None:
    """Read the values of a match of DENSE. None if that cannot be done."""
    shape = Shaped.of(found[2].replace("vector<", "tensor<"))
    dtype = tensors.dtype_of(shape.element.replace("index", "i64")) if shape else None
    with suppress(ValueError, KeyError, SyntaxError, OverflowError, TypeError):
        if shape and dtype is not None and dtype.kind != "c":
            return values_of(found[1], [size or 0 for size in shape.dims], dtype, resources)
    return None


def may_be_trained(found: re.Match[str], resources: Mapping[str, str | Blob]) -> bool:
    """Tell whether a match of DENSE may hold trained weights."""
    if name := mlir_files.RESOURCE.fullmatch(found[1]):
        if not isinstance(resources.get(name[1]), str):
            return name[1] in resources
    elif not found[1].startswith(("dense<[", 'dense<"')):
        found = DENSE.fullmatch(f"{found[1]} : {re.sub(r'(?<=<)[0-9x]*x', '', found[2], count=1)}") or found
        return (one := array_of(found, resources)) is not None and tensors.may_be_trained(one)
    return (array := array_of(found, resources)) is None or tensors.may_be_trained(array)


def ones_for(type_: str) -> str:
    element = re.sub(r"^\w+<(?:[\d?]+x)*", "", type_)
    return f"dense<{'(1.0, 0.0)' if 'complex' in element else '1.0' if re.match('b?f', element) else '1'}>"


def with_ones(text: str) -> str:
    """The program with ones in place of what may be weights."""

    def blank(found: re.Match[str]) -> str:
        is_own = found[1].startswith("dense_resource") or may_be_trained(found, {})
        return f"{ones_for(found[2])} : {found[2]}" if is_own else found[0]

    return DENSE.sub(blank, text.partition("\n{-#")[0])

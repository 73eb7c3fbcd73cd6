"""Fourier transforms as products with their matrix of sines and cosines. The length must be static."""

from typing import Any

import numpy as np
import onnx_ir as ir

from triage.programs.tensor_files import Array
from triage.rewrites.sites import Declined, Site

_MOST_ELEMENTS = 1 << 25


def _matrix(rows: int, length: int, onesided: bool) -> Array:
    """A row for each element, and a column for each frequency. Elements past the length count for nothing."""
    columns = length // 2 + 1 if onesided else length
    if rows * columns > _MOST_ELEMENTS:
        raise Declined
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    return np.asarray(np.exp(-2j * np.pi * turns) * (np.arange(rows) < length)[:, None])


def _stacked(at: Site, parts: list[Any]) -> ir.Value:
    result: ir.Value = at.op.Concat(*(at.op.Unsqueeze(part, [-1]) for part in parts), axis=-1)
    return result


def dft_as_matmul(at: Site) -> ir.Value:
    op, rank, dtype = at.op, len(at.dims(0)), at.dtype(0).numpy()
    axis = int(at.known(2).item() if at.has(2) else at.attribute("axis", 1 if at.opset < 20 else -2)) % rank
    inverse, onesided, rows = at.attribute("inverse", 0), at.attribute("onesided", 0), at.static_size(0, axis)
    if inverse and onesided:
        raise Declined
    length = int(at.known(1).item()) if at.has(1) else rows
    matrix = _matrix(rows, length, onesided)
    matrix = matrix.conj() / length if inverse else matrix
    swap = list(range(rank - 1))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    real, *imaginary = (
        op.Transpose(op.Gather(at.operand(0), part, axis=rank - 1), perm=swap) for part in range(at.static_size(0, -1))
    )
    parts = []
    for of_real, of_imaginary in ((matrix.real, -matrix.imag), (matrix.imag, matrix.real)):
        part = op.MatMul(real, of_real.astype(dtype))
        if imaginary:
            part = op.Add(part, op.MatMul(imaginary[0], of_imaginary.astype(dtype)))
        parts.append(op.Transpose(part, perm=swap))
    return _stacked(at, parts)


def stft_as_conv(at: Site) -> ir.Value:
    op, dtype = at.op, at.dtype(0).numpy()
    length = at.static_size(2, 0) if at.has(2) else int(at.known(3).item())
    # Exporters also give a real signal without its last dimension, and onnxruntime takes that.
    is_bare = len(at.dims(0)) == 2
    signal = op.Unsqueeze(at.operand(0), [1]) if is_bare else op.Transpose(at.operand(0), perm=[0, 2, 1])
    channels = 1 if is_bare else at.static_size(0, 2)
    matrix = _matrix(length, length, at.attribute("onesided", 1)).T
    parts = []
    for of_each_channel in ((matrix.real, -matrix.imag), (matrix.imag, matrix.real)):
        kernel = op.constant(np.stack(of_each_channel[:channels], axis=1), dtype)
        kernel = op.Mul(kernel, at.operand(2)) if at.has(2) else kernel
        part = op.Conv(signal, kernel, kernel_shape=[length], strides=[int(at.known(1).item())])
        parts.append(op.Transpose(part, perm=[0, 2, 1]))
    return _stacked(at, parts)

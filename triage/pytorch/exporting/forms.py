"""Equivalent forms of aten ops, for what an importer or IREE cannot take."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten
_FORMS: dict[str, Callable[..., Any]] = {}


def _form(function: Callable[..., Any]) -> Callable[..., Any]:
    """Register a form for each overload of the op of its name. One that it does not fit gets NotImplemented."""
    _FORMS[function.__name__] = function
    return function


def table(wanted: Sequence[str]) -> dict[Any, Callable[..., Any]]:
    packets = ((getattr(aten, name), _FORMS[name]) for name in wanted)
    overloads = ((getattr(packet, each), form) for packet, form in packets for each in packet.overloads())
    return {op: form for op, form in overloads if not op._schema.is_mutable}


def _along(dim: int, like: Any) -> Any:
    """The positions along a dimension, ready to broadcast."""
    return torch.arange(like.shape[dim]).reshape([-1 if axis == dim % like.dim() else 1 for axis in range(like.dim())])


def _running(x: Any, dim: int, beats: Callable[[Any, Any], Any]) -> Any:
    """Each step doubles how far back an element has looked. Of equals the last wins, and NaN wins over all."""
    if not x.dim() or not isinstance(size := x.shape[dim], int):
        return NotImplemented
    values, places, step = x, _along(dim, x).expand(x.shape), 1
    while step < size:
        back = [torch.cat([t.narrow(dim, 0, step), t.narrow(dim, 0, size - step)], dim) for t in (values, places)]
        stays = beats(values, back[0]) | (values != values)
        values, places, step = torch.where(stays, values, back[0]), torch.where(stays, places, back[1]), step * 2
    return values.clone(), places.clone()


@_form
def cummax(x: Any, dim: int) -> Any:
    return _running(x, dim, torch.ge)


@_form
def cummin(x: Any, dim: int) -> Any:
    return _running(x, dim, torch.le)


@_form
def histc(x: Any, bins: int = 100, low: float = 0, high: float = 0) -> Any:
    if low == high:
        return NotImplemented
    values = x.reshape(-1, 1)
    places = ((values - low) * bins / (high - low)).floor().clamp(max=bins - 1)
    return ((places == torch.arange(bins)) & (values <= high)).to(x.dtype).sum(0)


@_form
def searchsorted(ordered: Any, x: Any, *, out_int32: bool = False, right: bool = False, **more: Any) -> Any:
    if more.get("sorter") is not None or not isinstance(x, torch.Tensor):
        return NotImplemented
    ordered, x = ordered.unsqueeze(-2) if ordered.dim() > 1 else ordered, x.unsqueeze(-1)
    is_after = ordered > x if right or more.get("side") == "right" else ordered >= x
    return (~is_after).long().sum(-1).to(torch.int32 if out_int32 else torch.int64)


@_form
def sort(x: Any, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Any:
    """Sort by counting, for each element, those that come before it. NaN is the largest."""
    if not isinstance(x, torch.Tensor) or not x.dim():
        return NotImplemented
    rows = x.movedim(dim, -1)
    one, other, places = rows.unsqueeze(-1), rows.unsqueeze(-2), torch.arange(rows.shape[-1])
    less, more = (other < one) | ((one != one) & (other == other)), (other > one) | ((other != other) & (one == one))
    ranks = ((more if descending else less) | (~less & ~more & (places < places[:, None]))).long().sum(-1)
    order = ((ranks.unsqueeze(-2) == places[:, None]).long() * places).sum(-1)
    return rows.gather(-1, order).movedim(-1, dim), order.movedim(-1, dim)


@_form
def median(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    if not x.dim():
        return NotImplemented
    rows, axis = (x.flatten(), 0) if dim is None else (x, dim)
    (values, order), size = sort(rows, axis), rows.shape[axis]
    has_nan = (last := values.narrow(axis, size - 1, 1)) != last
    ends = ((each.narrow(axis, size - 1, 1), each.narrow(axis, (size - 1) // 2, 1)) for each in (values, order))
    found = tuple(each if keepdim else each.squeeze(axis) for each in (torch.where(has_nan, *end) for end in ends))
    return found[0] if dim is None else found


@_form
def _cdist_forward(one: Any, other: Any, p: float, compute_mode: int | None) -> Any:
    apart = (one.unsqueeze(-2) - other.unsqueeze(-3)).abs()
    if p in (0, math.inf):
        return apart.amax(-1) if p else (apart != 0).to(one.dtype).sum(-1)
    return apart.square().sum(-1).sqrt() if p == 2 else apart.pow(p).sum(-1).pow(1 / p)


@_form
def constant_pad_nd(x: Any, pad: Sequence[int], value: float = 0) -> Any:
    for index, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        dim, start = x.dim() - 1 - index, torch.sym_max(-before, 0)
        x = x.narrow(dim, start, x.shape[dim] - start - torch.sym_max(-after, 0))
        shapes = ([*x.shape[:dim], torch.sym_max(size, 0), *x.shape[dim + 1 :]] for size in (before, after))
        first, last = ([] if str(shape[dim]) == "0" else [x.new_full(shape, value)] for shape in shapes)
        x = torch.cat([*first, x, *last], dim)
    return x


@_form
def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Any = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> Any:
    """Compute an embedding bag in the mode sum, mean or max. Only gradients need the other three results."""
    ends = offsets[1:] if has_last_offset else torch.cat([offsets[1:], offsets.new_full((1,), indices.shape[0])])
    places = torch.arange(indices.shape[0])
    inside = (places >= offsets[: ends.shape[0], None]) & (places < ends[:, None]) & (indices != padding)
    rows, counts = table[indices] if weights is None else table[indices] * weights[:, None], inside.long().sum(1)
    if mode == 2:
        bags = torch.where(counts[:, None] > 0, torch.where(inside[..., None], rows, -math.inf).amax(1), 0)
    else:
        bags = torch.where(inside[..., None], rows, 0).sum(1) / (counts.clamp(min=1)[:, None] if mode else 1)
    return bags, torch.zeros_like(indices), counts, torch.zeros_like(counts)


_FORMS["_embedding_bag_forward_only"] = _embedding_bag


def _parts(x: Any) -> tuple[Any, Any]:
    return torch.view_as_real(x).unbind(-1) if x.is_complex() else (x, torch.zeros_like(x))


def _complex(real: Any, imaginary: Any) -> Any:
    return torch.view_as_complex(torch.stack([real, imaginary], -1))


@_form
def abs(x: Any) -> Any:
    if not x.is_complex():
        return NotImplemented
    real, imaginary = (part.abs() for part in _parts(x))
    most, least = torch.maximum(real, imaginary), torch.minimum(real, imaginary)
    return most * (1 + torch.where(least == most, 1, least / most).square()).sqrt()


@_form
def mul(x: Any, factor: Any) -> Any:
    if not isinstance(factor, complex):
        return NotImplemented
    real, imaginary = _parts(x)
    return _complex(real * factor.real - imaginary * factor.imag, real * factor.imag + imaginary * factor.real)


def _can_transform(x: Any) -> bool:
    return bool(x.dim()) and (x.is_complex() or x.is_floating_point())


def _transformed(x: Any, size: int | None, dim: int, norm: str | None, sign: int, kept: int | None = None) -> Any:
    """The discrete Fourier transform as products with its matrix. `sign` is 1 for the inverse."""
    if not _can_transform(x):
        return NotImplemented
    size = size or x.shape[dim]
    real, imaginary = (part.movedim(dim, -1)[..., :size] for part in _parts(x))
    turns = torch.arange(real.shape[-1])[:, None] * torch.arange(kept or size) % size
    angles = turns.to(real.dtype) * (sign * 2 * math.pi) / size
    if norm == "ortho":
        scale = size**0.5
    elif (norm == "forward") == (sign < 0):
        scale = size
    else:
        scale = 1
    cos, sin = angles.cos() / scale, angles.sin() / scale
    parts = (real @ cos - imaginary @ sin, real @ sin + imaginary @ cos) if x.is_complex() else (real @ cos, real @ sin)
    return _complex(*(part.movedim(-1, dim) for part in parts))


@_form
def fft_fft(x: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _transformed(x, n, dim, norm, -1)


@_form
def fft_ifft(x: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    return _transformed(x, n, dim, norm, 1)


@_form
def fft_rfft(x: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    if not _can_transform(x):
        return NotImplemented
    return _transformed(x, n, dim, norm, -1, (n or x.shape[dim]) // 2 + 1)


@_form
def fft_irfft(x: Any, n: int | None = None, dim: int = -1, norm: str | None = None) -> Any:
    """Each frequency but the first and the last stands for its mirror image too."""
    if not _can_transform(x):
        return NotImplemented
    size = n or 2 * (x.shape[dim] - 1)
    real, imaginary = _parts(x)
    places = _along(dim, real)
    counts = torch.where(2 * places > size, 0, torch.where((places == 0) | (2 * places == size), 1, 2))
    return _parts(_transformed(_complex(real * counts, imaginary * counts), size, dim, norm, 1))[0]


@_form
def fft_fftn(x: Any, s: Sequence[int] | None = None, dim: Sequence[int] | None = None, norm: str | None = None) -> Any:
    for index, axis in enumerate(dim or range(-len(s or x.shape), 0)):
        x = fft_fft(x, s[index] if s and s[index] > 0 else None, axis, norm)
    return x


@_form
def fft_fft2(x: Any, s: Sequence[int] | None = None, dim: Sequence[int] = (-2, -1), norm: str | None = None) -> Any:
    return fft_fftn(x, s, dim, norm)

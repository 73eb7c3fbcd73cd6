"""Watch each op of a PyTorch model as it runs, or have it round another way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ..samples.values import cost_of_the_order

_NUDGE = {torch.float32: 2.0**-20, torch.float64: 2.0**-20, torch.float16: 2.0**-9, torch.bfloat16: 2.0**-6}
_ROUNDED_ONCE = {"add", "sub", "rsub", "mul", "div", "sqrt", "reciprocal", "pow", "leaky_relu", "sum", "cumsum"}
_EXACT = {
    *("_to_copy", "clone", "copy", "cat", "stack", "where", "masked_fill", "index", "index_select", "gather"),
    *("embedding", "abs", "neg", "relu", "clamp", "clamp_min", "clamp_max", "hardtanh", "maximum", "minimum", "max"),
    *("min", "amax", "amin", "argmax", "argmin", "topk", "sort", "floor", "ceil", "round", "trunc", "sign", "eq"),
    *("ne", "lt", "le", "gt", "ge", "full", "full_like", "zeros", "zeros_like", "ones", "ones_like", "arange"),
    *("scalar_tensor", "tril", "triu", "flip", "roll", "repeat", "constant_pad_nd", "max_pool2d_with_indices"),
    *("_unsafe_view", "_local_scalar_dense", "nonzero", "remainder", "fmod", "floor_divide", "new_ones", "new_zeros"),
}
_ORDERING = {"topk": 2, "kthvalue": 2, "sort": 1, "mode": 1, "median": 1}
"""Which of several equal elements these pick is not specified. Each with the position of its `dim`."""


_REDUCING = {"sum", "mean", "linalg_vector_norm", "var", "std", "logsumexp", "_adaptive_avg_pool2d", "avg_pool2d"}


def _terms(name: str, args: Sequence[Any], result: Any) -> float:
    """How many terms each of an op's sums has. 0 for an op that is not known to sum."""
    if name in _REDUCING:
        return float(args[0].numel() / max(result.numel(), 1))
    if name in ("cumsum", "_softmax", "_log_softmax") and args[0].dim():
        return float(args[0].shape[args[1]])
    return float(args[name == "addmm"].shape[-1]) if name in ("mm", "bmm", "addmm", "mv", "dot") else 0.0


def _floats(value: Any) -> list[Any]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor) and each.dtype in _NUDGE]


def _has_equals(tensor: Any, dim: int) -> bool:
    return bool(tensor.dim() and (torch.diff(torch.sort(tensor, dim)[0], dim=dim) == 0).any())


def _why_undefined(name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> str:
    if name in _ORDERING and not kwargs.get("stable"):
        if _has_equals(
            args[0].double(), args[_ORDERING[name]] if len(args) > _ORDERING[name] else kwargs.get("dim", -1)
        ):
            return f"{name} gets equal elements"
    elif name == "scatter" and isinstance(args[3], torch.Tensor) and _has_equals(args[2], args[1]):
        return "scatter writes twice to one place"
    elif name == "index_put" and not any(args[3:]) and args[2].numel() > 1:
        indices = [each for each in args[1] if each is not None and each.dtype != torch.bool]
        places = torch.stack([each.flatten() for each in torch.broadcast_tensors(*indices)], 1) if indices else None
        if places is not None and len(torch.unique(places, dim=0)) < len(places):
            return "index_put writes twice to one place"
    elif name == "_to_copy" and args[0].is_floating_point() and not result.is_floating_point():
        if result.dtype != torch.bool and not torch.equal(args[0].double().trunc(), result.double()):
            return "a cast gets a value that its type cannot hold"
    elif "empty" not in name and any(each.isnan().any() for each in _floats(result)):
        return f"{name} gives NaN"
    return ""


class Watching(TorchDispatchMode):  # type: ignore[misc]
    """Notes which inputs are indices, and whether an op does something that PyTorch does not specify."""

    def __init__(self, inputs: Sequence[Any] = (), stored: Sequence[Any] = ()) -> None:
        super().__init__()
        self.inputs, self.undefined = inputs, ""
        self.lengths: list[list[int]] = [[] for _ in inputs]
        self.table_lengths: set[int] = set()
        """Those of the `stored` tensors that are read at positions which the model works out."""
        self._stored = {each.data_ptr() for each in stored}

    def _note_indices(self, table: Any, indices: Any, length: int) -> None:
        is_given = False
        for tensor, lengths in zip(self.inputs, self.lengths, strict=True):
            is_alike = (
                not tensor.is_floating_point() and tensor.dtype != torch.bool and tensor.numel() == indices.numel()
            )
            if is_alike and torch.equal(tensor.flatten().long(), indices.flatten().long()):
                lengths.append(length)
                is_given = True
        if not is_given and self._stored and table.data_ptr() in self._stored:
            # Some models keep the first two positions for padding.
            self.table_lengths |= {length, length - 2}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__.rstrip("_")
        if name == "embedding":
            self._note_indices(args[0], args[1], len(args[0]))
        elif name in ("index_select", "gather") and args[0].dim():
            self._note_indices(args[0], args[2], args[0].shape[args[1]])
        elif name == "index" and args[1] and args[1][0] is not None:
            self._note_indices(args[0], args[1][0], len(args[0]))
        elif name == "slice" and self._stored and args[0].data_ptr() in self._stored:
            self.table_lengths |= {old for old, new in zip(args[0].shape, result.shape, strict=True) if old != new}
        if not (self.undefined or func.is_view or self.inputs):
            self.undefined = _why_undefined(name, args, kwargs or {}, result)
        return result


class Nudging(TorchDispatchMode):  # type: ignore[misc]
    """As `samples.onnx.noise` does. Two runs with one seed and opposite signs catch each value that is on an edge."""

    def __init__(self, seed: int, sign: int) -> None:
        super().__init__()
        self.random, self.sign = torch.Generator().manual_seed(seed), sign

    def _nudged(self, value: Any, spares_whole_numbers: bool = False, more: float = 0.0) -> Any:
        if not _floats(value) or isinstance(value if value._base is None else value._base, torch.nn.Parameter):
            return value
        by = torch.rand(value.shape, generator=self.random) - 0.5
        reach = self.sign * (_NUDGE[value.dtype] + more)
        nudged = (value.double() * (1 + reach * (by + by.sign() / 2).double())).to(value.dtype)
        keeps = ~nudged.isfinite() | (value == value.floor()) if spares_whole_numbers else ~nudged.isfinite()
        # The strides stay, since the model may take a view of it.
        return torch.empty_like(value).copy_(torch.where(keeps, value, nudged))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        if func.is_view or func._schema.is_mutable or name in _EXACT or "empty" in name:
            return func(*args, **(kwargs or {}))
        is_plain = name in _ROUNDED_ONCE
        if not is_plain or name in ("sum", "cumsum"):
            args = tree_map(lambda each: self._nudged(each, is_plain), args)
        result = func(*args, **(kwargs or {}))
        more = cost_of_the_order(_terms(name, args, result))
        # A sum past 2^24 is a whole number, and has still been rounded.
        return tree_map(lambda each: self._nudged(each, is_plain and not more, more), result)

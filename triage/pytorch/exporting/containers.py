"""The tensors inside a model's arguments, its results and the model itself."""

import copy
import logging
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

_OF_EVERY_MODULE = set(vars(torch.nn.Module())) - {"_buffers", "_modules"}
_HOLD_NO_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType, logging.Logger, torch.Tensor)


def _is_an_object(value: Any) -> bool:
    is_torchs_own = type(value).__module__.startswith("torch.") and not isinstance(value, torch.nn.Module)
    return hasattr(value, "__dict__") and not isinstance(value, _HOLD_NO_DATA) and not is_torchs_own


def items_of(holder: Any) -> list[tuple[Any, Any]]:
    return list(holder.items() if isinstance(holder, dict) else enumerate(holder))


def holders_in(value: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Each dict, list and tuple that can be reached from an object, its own attributes too, with a name."""
    seen = set() if seen is None else seen
    holder: Any
    if isinstance(value, dict | list | tuple):
        holder = value
    elif _is_an_object(value):
        holder = vars(value)
    else:
        holder = None
    if holder is None or id(holder) in seen:
        return
    seen.add(id(holder))
    yield path, holder
    for key, part in items_of(holder):
        if not (isinstance(value, torch.nn.Module) and key in _OF_EVERY_MODULE):
            yield from holders_in(part, path if key in ("_buffers", "_modules") else f"{path} {key}", seen)


def _inside(leaf: Any) -> list[tuple[str, Any]]:
    """List the parts of what torch does not flatten: a cache, or a dataclass that nobody has registered."""
    if isinstance(leaf, torch.Tensor):
        return [("", leaf)]
    if leaf is None or isinstance(leaf, bool | int | float | str | torch.nn.Module):
        return []
    found = ((f"{path} {key}", part) for path, holder in holders_in(leaf) for key, part in items_of(holder))
    return list({id(part): (name, part) for name, part in found if isinstance(part, torch.Tensor)}.values())


def tensors_in(value: Any) -> list[Any]:
    """List the tensors in a value, in the order in which torch flattens them."""
    return [tensor for leaf in pytree.tree_leaves(value) for _, tensor in _inside(leaf)]


def is_all_tensors(value: Any) -> bool:
    return all(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(value))


def has_objects(value: Any) -> bool:
    """Whether torch would not find all its tensors."""
    return any(_inside(leaf) for leaf in pytree.tree_leaves(value) if not isinstance(leaf, torch.Tensor))


def with_tensors(value: Any, tensors: Sequence[Any]) -> Any:
    """The same structure around other tensors. An object is copied, so a call leaves the original alone."""
    (leaves, structure), rest = pytree.tree_flatten(value), list(tensors)

    def replaced(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return rest.pop(0)
        others = {id(old): rest.pop(0).clone() for _, old in _inside(leaf)}
        return copy.deepcopy(leaf, others) if others else leaf

    return pytree.tree_unflatten([replaced(leaf) for leaf in leaves], structure)


def as_a_name(words: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", words, re.ASCII))


def names_in(value: Any, stem: str) -> list[str]:
    """Name each tensor in a value. `stem` is for those that only have a number."""
    if not hasattr(pytree, "tree_flatten_with_path"):  # before torch 2.3
        return [f"{stem}_{index}" for index in range(len(tensors_in(value)))]
    leaves = pytree.tree_flatten_with_path(value)[0]
    names = [as_a_name(f"{pytree.keystr(path)} {name}") for path, leaf in leaves for name, _ in _inside(leaf)]
    names = [name if name[:1].isalpha() else as_a_name(f"{stem} {name}") for name in names]
    return [name if names.count(name) == 1 else f"{name}_{index}" for index, name in enumerate(names)]

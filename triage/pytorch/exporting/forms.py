"""Equivalent forms of aten ops, and changes to a whole graph, for what an importer or IREE cannot take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten
_FORMS: dict[str, Callable[..., Any]] = {}


def _form(function: Callable[..., Any]) -> Callable[..., Any]:
    """It stands for each overload of the op of its name. One that it does not fit gets NotImplemented."""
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


def _persistent_buffers(program: Any) -> None:
    """The importer looks for every buffer in the state dict."""
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "BUFFER" and spec.persistent is False:
            spec.persistent = True
            program.state_dict[spec.target] = program.constants.pop(spec.target)


GRAPH_CHANGES: dict[str, Callable[[Any], None]] = {"persistent-buffers": _persistent_buffers}

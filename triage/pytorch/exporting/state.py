"""What a call changes in a model, and the model with that as inputs and outputs."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .containers import as_a_name, holders_in, items_of, tensors_in
from .loaded import Flat, Loaded, ModelError

_LATER_CALLS = 3


class Slot(NamedTuple):
    name: str
    holder: Any
    key: Any


def _slot_name(path: str, key: object) -> str:
    return as_a_name(f"{path} {key}").removeprefix("inner_")


class Snapshot:
    def __init__(self, model: Any) -> None:
        self._holders = [(path, holder, copy.copy(holder)) for path, holder in holders_in(model)]
        held = (part for _, holder, _ in self._holders for _, part in items_of(holder))
        tensors = (each for each in (*held, *model.buffers()) if isinstance(each, torch.Tensor))
        self._values = {id(each): (each, each.detach().clone(), each._version) for each in tensors if _may_change(each)}

    def _is_written(self, value: Any) -> bool:
        return id(value) in self._values and value._version != self._values[id(value)][2]

    def changes(self) -> list[Slot]:
        found = []
        for path, holder, copied in self._holders:
            before, now = dict(items_of(copied)), dict(items_of(holder))
            for key in {**before, **now}:
                old, new = before.get(key), now.get(key)
                is_equal = old is new or (isinstance(old, int | float | str) and type(old) is type(new) and old == new)
                if not is_equal or self._is_written(old):
                    found.append(Slot(_slot_name(path, key), holder, key))
        return found

    def restore(self) -> None:
        for holder in {id(slot.holder): slot.holder for slot in self.changes()}.values():
            if not isinstance(holder, tuple):
                before = next(copied for _, each, copied in self._holders if each is holder)
                holder.clear()
                (holder.update if isinstance(holder, dict) else holder.extend)(before)
        for tensor, value, _ in self._values.values():
            # A write through `.data` is not counted.
            if tensor.shape != value.shape or not torch.equal(tensor, value):
                tensor.data = value.clone()


def _may_change(tensor: Any) -> bool:
    is_plain = type(tensor) is torch.Tensor or (type(tensor) is torch.nn.Parameter and not tensor.requires_grad)
    return is_plain and not tensor.is_meta and not tensor.is_inference() and tensor.layout == torch.strided


@contextlib.contextmanager
def on_a_copy_of_the_state(model: Any) -> Iterator[Snapshot]:
    snapshot = Snapshot(model)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def _varied(tensor: Any, number: int, counts: bool) -> Any:
    """Vary an input as a later call would have it: with other data, or at the next position."""
    if tensor.is_floating_point():
        is_a_mask = tensor.numel() and tensor.min() <= -1e4
        return tensor if is_a_mask else tensor.flatten().roll(number).reshape(tensor.shape) * (1 - number / 8)
    is_a_mask = tensor.dtype == torch.bool or (tensor.numel() > 1 and bool(((tensor == 0) | (tensor == 1)).all()))
    return tensor + number * max(tensor.shape[-1:], default=1) if counts and not is_a_mask else tensor


def later_inputs(loaded: Loaded) -> list[list[Any]]:
    """Make the inputs of the calls after the example's, as many as the model accepts."""
    best: list[list[Any]] = []
    for counts in (True, False):
        found = []
        with torch.no_grad(), on_a_copy_of_the_state(loaded.model), contextlib.suppress(Exception):
            loaded.call([each.clone() for each in loaded.inputs])
            for number in range(1, _LATER_CALLS + 1):
                inputs = [_varied(each, number, counts) for each in loaded.inputs]
                loaded.call([each.clone() for each in inputs])
                found.append(inputs)
        best = max(best, found, key=len)
    return best


class Stateless(Flat):
    """Takes the state after its inputs, and gives the next state after its outputs."""

    def __init__(self, loaded: Loaded, names: list[str]) -> None:
        super().__init__(loaded)
        self.state_names, self.has_objects = names, True

    def _slots(self) -> list[tuple[Any, Any]]:
        """Look up where the state is kept. That is done at each call, since an export gives the modules other dicts."""
        found = {
            _slot_name(path, key): (holder, key)
            for path, holder in holders_in(self.inner)
            for key, _ in items_of(holder)
        }
        return [found[name] for name in self.state_names]

    def result(self, *tensors: Any) -> Any:
        slots, count = self._slots(), len(tensors) - len(self.state_names)
        before = [holder[key] for holder, key in slots]
        try:
            for (holder, key), value in zip(slots, tensors[count:], strict=True):
                holder[key] = value.clone()
            result = super().result(*tensors[:count])
            after = (holder[key] for holder, key in slots)
            return {"": result, "next": dict(zip(self.state_names, after, strict=True))}
        finally:
            for (holder, key), value in zip(slots, before, strict=True):
                holder[key] = value


def with_explicit_state(loaded: Loaded) -> Loaded:
    with torch.no_grad(), on_a_copy_of_the_state(loaded.model) as snapshot:
        loaded.call([each.clone() for each in loaded.inputs])
        slots = snapshot.changes()
        after = [dict(items_of(slot.holder)).get(slot.key) for slot in slots]
    state: list[Any] = [dict(items_of(slot.holder)).get(slot.key) for slot in slots]
    for slot, old, new in zip(slots, state, after, strict=True):
        if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor) and old.shape == new.shape):
            raise ModelError(f"the state `{slot.name}` is not a tensor that keeps its shape")
    state, names = [each.detach().clone() for each in state], [slot.name for slot in slots]
    model, calls = Stateless(loaded, names), []
    with torch.no_grad():
        now = tensors_in(model(*loaded.inputs, *state))[-len(state) :]
        for number, inputs in enumerate(later_inputs(loaded), 2):
            calls.append((f"call {number}", [*inputs, *now]))
            now = tensors_in(model(*inputs, *now))[-len(state) :]
    return replace(
        loaded,
        model=model,
        args=(*loaded.inputs, *state),
        kwargs={},
        names=[*loaded.names, *(f"state_{name}" for name in names)],
        carried=[(place, place) for place in range(-len(state), 0)],
        calls=calls,
    )

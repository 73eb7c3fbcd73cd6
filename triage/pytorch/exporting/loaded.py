"""A model with the arguments to call it with, and the export that its user asked for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from .containers import has_objects, names_in, tensors_in, with_tensors

Job = dict[str, Any]
Axes = dict[tuple[int, int], str]
"""By an input's index and an axis. Those of one name have one size, and "" is a size of its own."""


class ModelError(Exception):
    """The model or its inputs cannot be had in the way that was asked for."""


@dataclass
class OwnExport:
    """The call at which a script was stopped."""

    route: str
    """onnx, direct or turbine."""
    settings: dict[str, Any] = field(default_factory=dict)
    """For that route's own function."""
    tracing: dict[str, Any] = field(default_factory=dict)
    """For torch.export.export."""
    program: Any = None
    """If torch.export has made it already."""


@dataclass
class Loaded:
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    own: OwnExport | None = None
    axes: Axes = field(default_factory=dict)
    """The dynamic ones that triage asks for."""
    calls: list[tuple[str, list[Any]]] = field(default_factory=list)
    """Other inputs that the model is used with, each with a few words."""
    carried: list[tuple[int, int]] = field(default_factory=list)
    """Each output that the next call takes, with that input. Both count from the end, as -1 does."""
    generation: dict[str, Any] | None = None
    """What a caller must know of a model that generates tokens."""
    notes: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The names of the input tensors."""

    def __post_init__(self) -> None:
        try:
            formal = inspect.signature(self.model.forward).parameters.values()
        except (ValueError, TypeError, RuntimeError):
            formal = {}.values()
        named = [each.name for each in formal if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        named += map(str, range(len(named), len(self.args)))
        self.names = self.names or names_in(dict(zip(named, self.args, strict=False)) | self.kwargs, "input")

    @property
    def inputs(self) -> list[Any]:
        return tensors_in((self.args, self.kwargs))

    def on(self, tensors: list[Any]) -> "Loaded":
        args, kwargs = with_tensors((self.args, self.kwargs), tensors)
        return replace(self, args=args, kwargs=kwargs)

    def call(self, tensors: list[Any]) -> Any:
        args, kwargs = with_tensors((self.args, self.kwargs), tensors)
        return self.model(*args, **kwargs)

    def flat(self) -> "Loaded":
        if isinstance(self.model, Flat):
            return self
        return replace(self, model=Flat(self), args=tuple(self.inputs), kwargs={})


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Tensors in, tensors out, whatever the model's own signature is."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__()
        self.inner = loaded.model
        self.training = loaded.model.training
        self.has_objects = has_objects((loaded.args, loaded.kwargs))
        # In a function, the example is neither the module's state nor a constant of the export.
        example = (loaded.args, loaded.kwargs)
        self.arguments: Callable[[Any], Any] = lambda tensors: with_tensors(example, tensors)

    def result(self, *tensors: Any) -> Any:
        args, kwargs = self.arguments(tensors)
        return self.inner(*args, **kwargs)

    def forward(self, *tensors: Any) -> Any:
        return tuple(tensors_in(self.result(*tensors)))

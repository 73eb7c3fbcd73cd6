"""Which dimensions of a model's inputs are dynamic."""

from typing import Any

import torch

from .loaded import Axes, Job, Loaded, ModelError

Dims = list[int | str]
_WORDS = {"batch": [0], "length": [1], "all": [0, 1]}


def _throughout(inputs: list[Any], axis: int) -> Axes:
    """Choose that axis of each input in which it is as large as in the first that has it."""
    have = [(index, tensor.shape[axis]) for index, tensor in enumerate(inputs) if tensor.dim() > axis]
    return {(index, axis): ("batch", "length")[axis] for index, size in have if size == have[0][1]}


def asked_for(loaded: Loaded, job: Job) -> Axes:
    inputs, axes = loaded.inputs, {}
    wanted = [(f"{index}:{axis}", index, axis) for index, axis in job["dynamic"]]
    for text in job["dynamic_names"]:
        name, _, axis = text.rpartition(":")
        for each in _WORDS.get(text, ()):
            axes.update(_throughout(inputs, each))
        if text not in _WORDS:
            if name not in loaded.names:
                raise ModelError(f"--dynamic {text} names no input. The model's are {', '.join(loaded.names)}")
            wanted.append((text, loaded.names.index(name), int(axis)))
    for text, index, axis in wanted:
        if index >= len(inputs) or axis >= inputs[index].dim():
            raise ModelError(f"--dynamic {text} names a dimension that the model's inputs do not have")
        axes.setdefault((index, axis), "")
        if job["model"]["form"] == "hub":
            # triage has added the masks, so they follow the input that they are for.
            alike = (other for other, tensor in enumerate(inputs) if tensor.shape == inputs[index].shape)
            axes.update({(other, axis): f"{loaded.names[index]}_{axis}" for other in alike})
    return axes | loaded.axes


def for_tracing(loaded: Loaded) -> list[Any]:
    """Return the inputs with each dynamic size of 1 doubled, since torch.export would take it for a constant."""
    inputs = loaded.inputs
    for index, axis in loaded.axes:
        if inputs[index].shape[axis] == 1:
            inputs[index] = torch.cat([inputs[index]] * 2, axis)
    return inputs


def dynamic_shapes(loaded: Loaded) -> tuple[Any, ...]:
    """Spell the dynamic axes of a flat model for torch.export."""

    def dim(index: int, axis: int) -> Any:
        if hasattr(torch.export.Dim, "AUTO"):
            return torch.export.Dim.AUTO
        return torch.export.Dim(loaded.axes[index, axis] or f"input_{index}_{axis}")  # before torch 2.5

    count = len(loaded.inputs)
    return (tuple({axis: dim(i, axis) for i, axis in loaded.axes if i == index} for index in range(count)),)


def dims_in(program: Any) -> list[Dims]:
    """List the dimensions of each input that is a tensor."""
    given = program.graph_signature.user_inputs
    traced = (node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder" and node.name in given)
    shapes = (each.shape for each in traced if isinstance(each, torch.Tensor))
    return [[int(size) if str(size).isdigit() else str(size) for size in shape] for shape in shapes]


def axes_in(program: Any) -> Axes:
    dims = enumerate(dims_in(program))
    return {(index, axis): size for index, each in dims for axis, size in enumerate(each) if isinstance(size, str)}


def ranges_in(program: Any) -> dict[str, tuple[float, float]]:
    """Read the range of each dynamic size. torch.export assumes a size of 2 while it traces, and then takes 1 too."""
    found = getattr(program, "range_constraints", {}).items()
    return {str(name): (1 if each.lower == 2 else float(each.lower), float(each.upper)) for name, each in found}

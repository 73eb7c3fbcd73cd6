"""Made-up samples for a PyTorch model, near its example inputs and with PyTorch's own outputs.

Usage: torch_samples JOB.json

As a worker, it writes N/expected.* and N/moves.* for each of the job's `sets` of input files that the model accepts.
"""

import contextlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..programs import tensor_files
from ..programs.tensor_files import Array
from ..samples import search
from ..samples.search import Refused, Search
from ..samples.signature import Input, Role, Signature, role_by_name
from ..samples.values import unmasked
from .loading import Flat, Loaded, input_names, load, read_tensor, save
from .watching import Nudging, Watching

Dims = Sequence[int | str]
_PAIRS_OF_NUDGES = 2


def as_array(tensor: Any) -> Array:
    """The types that NumPy lacks are widened."""
    tensor = tensor.detach().cpu().resolve_conj()
    is_known = not tensor.is_floating_point() or tensor.dtype in (torch.float16, torch.float32, torch.float64)
    return np.asarray((tensor if is_known else tensor.float()).numpy())


@contextlib.contextmanager
def on_a_copy_of_the_state(model: Any) -> Iterator[None]:
    before = [(buffer, buffer.clone()) for buffer in model.buffers()]
    owners = [(module, dict(module._buffers)) for module in model.modules() if isinstance(module._buffers, dict)]
    try:
        yield
    finally:
        for module, buffers in owners:
            module._buffers.update(buffers)
        for buffer, value in before:
            if buffer.shape == value.shape and not torch.equal(buffer, value):
                buffer.detach().copy_(value)


def outputs_of(loaded: Loaded, inputs: Sequence[Any], mode: Any = None) -> list[Any]:
    """The model's buffers and its inputs are as they were afterwards."""
    copies = [tensor.clone() for tensor in inputs]
    with torch.no_grad(), on_a_copy_of_the_state(loaded.model):
        with mode or contextlib.nullcontext():
            outputs = Flat(loaded)(*copies)
        return [tensor.clone() for tensor in outputs]


def _input(name: str, tensor: Any, dims: Dims | None, lengths: Sequence[int]) -> Input:
    """Without `dims`, the export does not read it. `lengths` are those of the axes that it indexes."""
    example = as_array(tensor)
    role = role_by_name(name, example.dtype)
    counts = (
        example.dtype.kind in "iu"
        and example.ndim > 0
        and example.shape[-1] > 1
        and (np.diff(example) == 1).all()
        and example.flat[0] == 0
    )
    if dims is None or tensor.is_complex() or (example.dtype.kind in "iu" and example.size == 1 and not lengths):
        role = Role.SETTING
    elif role is Role.DATA and lengths:
        role = Role.INDEX
    elif role is Role.DATA and counts:
        role = Role.SETTING
    elif role is Role.DATA and example.ndim > 1 and _looks_like_a_mask(example):
        role = Role.MASK
    each = Input(name, example.dtype, tuple(dims or example.shape), role, axes=tuple(lengths), example=example)
    return each.within(0, math.inf) if role is Role.INDEX else each


def _looks_like_a_mask(example: Array) -> bool:
    if example.dtype.kind == "f":
        return bool(
            len(np.unique(example)) == 2
            and example.max() == 0
            and (example.min() <= -1e4 or not unmasked(example).all())
        )
    return bool(
        example.dtype.kind == "b"
        or (example.dtype.itemsize > 1 and example.size and np.isin(example, (0, 1)).all() and example.any())
    )


def _save_moves(loaded: Loaded, inputs: Sequence[Any], outputs: Sequence[Any], folder: Path) -> None:
    """How far each output moves when every op rounds another way."""
    exact = [as_array(tensor).astype(complex) for tensor in outputs]
    most = [np.zeros(array.shape, np.float32) for array in exact]
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        for number in range(2 * _PAIRS_OF_NUDGES):
            moved = map(as_array, outputs_of(loaded, inputs, Nudging(number // 2, (-1) ** number)))
            apart = (np.where(a == b, 0, np.abs(a - b)) for a, b in zip(moved, exact, strict=True))
            most = [np.fmax(a, b).astype(np.float32) for a, b in zip(most, apart, strict=True)]
    for index, array in enumerate(most):
        tensor_files.save(folder, "moves", index, array)


def save_samples(
    loaded: Loaded,
    job: dict[str, Any],
    example: tuple[Sequence[Any], Sequence[Any]],
    dims: Mapping[int, Dims],
    ranges: Mapping[str, tuple[float, float]],
    is_traced_blindly: bool,
) -> None:
    """`dims` has those of each input that the export has kept, in its order.

    A trace that has taken one side of a branch on data is tried far from the example too, where the other side is.
    """
    (inputs, outputs), folder, is_direct = example, Path("data"), job["mode"] == "direct"
    if is_direct:
        _save_moves(loaded, inputs, outputs, folder)
    wanted = Search(job["search"]["is_on"], job["search"]["bounds"] and tuple(job["search"]["bounds"]))
    if not wanted.is_on or not dims:
        return
    watching = Watching(inputs)
    with contextlib.suppress(Exception):
        outputs_of(loaded, inputs, watching)
    named = enumerate(zip(input_names(loaded), inputs, strict=True))
    made = [_input(name, tensor, dims.get(index), watching.lengths[index]) for index, (name, tensor) in named]
    signatures = [Signature(tuple(made), ranges=ranges).with_shapes([tensor.shape for tensor in inputs])]
    if is_traced_blindly:
        far = [replace(each, example=None) if each.role is Role.DATA else each for each in signatures[0].inputs]
        signatures.append(replace(signatures[0], inputs=tuple(far)))
    seen: dict[int, tuple[object, list[Any], list[Any], str]] = {}

    def evaluate(arrays: list[Array]) -> list[Array]:
        tensors = [torch.from_numpy(array).to(like.dtype) for array, like in zip(arrays, inputs, strict=True)]
        try:
            results = outputs_of(loaded, tensors, watching := Watching())
        except Exception as error:
            raise Refused(str(error)) from None
        if len(results) != len(outputs):
            raise Refused("it gives other outputs")
        seen[id(arrays)] = (arrays, tensors, results, watching.undefined)
        return list(map(as_array, results))

    number = 0
    for signature in signatures:
        with contextlib.suppress(Refused):
            for draw in search.made_up(signature, evaluate, wanted, job["most_bytes"]):
                (_, tensors, results, undefined), place = seen.pop(id(draw.inputs)), folder / "samples" / str(number)
                save("input", [tensors[index] for index in dims], place)
                save("expected", results, place)
                if is_direct:
                    _save_moves(loaded, tensors, results, place)
                kind = "values" if signature is not signatures[0] else draw.label.kind
                shapes = tuple(tuple(tensors[index].shape) for index in dims)
                search.save_label(place, replace(draw.label, kind=kind, shapes=shapes, undefined=undefined))
                number += 1


def main(job_file: str) -> None:
    loaded = load(job := json.loads(Path(job_file).read_text()))
    for number, files in enumerate(job["sets"]):
        with contextlib.suppress(Exception):
            outputs = outputs_of(loaded, inputs := [read_tensor(Path(file)) for file in files])
            save("expected", outputs, Path(str(number)))
            _save_moves(loaded, inputs, outputs, Path(str(number)))

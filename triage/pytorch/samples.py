"""Made-up samples for a PyTorch model, near its example inputs and with PyTorch's own outputs."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..programs import tensor_files
from ..programs.tensor_files import Array
from ..samples import limits, search
from ..samples.ranges import BadRange
from ..samples.search import Label, Refused, Search
from ..samples.signature import Input, Role, Signature, role_by_name
from ..samples.values import unmasked
from .exporting.dynamic import Dims
from .exporting.loading import load
from .exporting.state import later_inputs, on_a_copy_of_the_state
from .files import given_inputs, read_tensor, save
from .reference import EagerModel
from .watching import Nudging, Watching

_PAIRS_OF_NUDGES = 2


def as_array(tensor: Any) -> Array:
    """The types that NumPy lacks are widened."""
    tensor = tensor.detach().cpu().resolve_conj()
    is_known = not tensor.is_floating_point() or tensor.dtype in (torch.float16, torch.float32, torch.float64)
    return np.asarray((tensor if is_known else tensor.float()).numpy())


def _input(name: str, tensor: Any, dims: Dims | None, lengths: Sequence[int]) -> Input:
    """Describe an input, with the role that its name and example suggest. Without `dims`, the export does not read it.

    `lengths` are those of the axes that it indexes.
    """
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


def _signature(reference: EagerModel, dims: Mapping[int, Dims], ranges: Mapping[str, tuple[float, float]]) -> Signature:
    loaded = reference.loaded
    with on_a_copy_of_the_state(loaded.model):
        watching = Watching(inputs := loaded.inputs, [*loaded.model.parameters(), *loaded.model.buffers()])
        with contextlib.suppress(Exception):
            reference.call(inputs, watching)
    named = enumerate(zip(loaded.names, inputs, strict=True))
    made = tuple(_input(name, tensor, dims.get(index), watching.lengths[index]) for index, (name, tensor) in named)
    signature = Signature(made, ranges=ranges, table_lengths=tuple(sorted(watching.table_lengths)))
    return signature.with_shapes([tensor.shape for tensor in inputs])


def _save_moves(reference: EagerModel, inputs: Sequence[Any], outputs: Sequence[Any], folder: Path) -> None:
    """How far each output moves when every op rounds another way."""
    exact = [as_array(tensor).astype(complex) for tensor in outputs]
    most = [np.zeros(array.shape, np.float32) for array in exact]
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        for number in range(2 * _PAIRS_OF_NUDGES):
            moved = map(as_array, reference.outputs(inputs, Nudging(number // 2, (-1) ** number)))
            apart = (np.where(a == b, 0, np.abs(a - b)) for a, b in zip(moved, exact, strict=True))
            most = [np.fmax(a, b).astype(np.float32) for a, b in zip(most, apart, strict=True)]
    for index, array in enumerate(most):
        tensor_files.save(folder, "moves", index, array)


@dataclass
class Samples:
    """Writes those of one export."""

    reference: EagerModel
    job: dict[str, Any]
    dims: Mapping[int, Dims]
    """The dimensions of each input that the export has kept, in its order."""
    example: Sequence[Any]
    """The outputs for the example inputs."""
    count: int = 0

    def write(self, place: Path, inputs: Sequence[Any], outputs: Sequence[Any], label: Label | None = None) -> None:
        is_onnx, kept = self.job["mode"] == "onnx", [inputs[index] for index in self.dims]
        save("input", kept, place, for_onnx=is_onnx)
        save("expected", outputs, place, for_onnx=is_onnx)
        if not is_onnx or (label and label.kind == "state"):
            _save_moves(self.reference, inputs, outputs, place)
        if label:
            search.save_label(place, replace(label, shapes=tuple(tuple(each.shape) for each in kept)))

    def _add(self, inputs: Sequence[Any], outputs: Sequence[Any], label: Label) -> None:
        self.write(Path("data/samples", str(self.count)), inputs, outputs, label)
        self.count += 1

    def write_later_calls(self) -> None:
        """Write the later calls of a model that has state, each after those before it."""
        loaded = self.reference.loaded
        later = later_inputs(loaded)
        with on_a_copy_of_the_state(loaded.model):
            self.reference.call(loaded.inputs)
            for number, inputs in enumerate(later, 2):
                label = Label("state", f"call {number}")
                self.write(Path("data/calls", str(number)), inputs, self.reference.outputs(inputs), label)
                self.reference.call(inputs)

    def write_all(self, ranges: Mapping[str, tuple[float, float]], is_traced_blindly: bool) -> None:
        """A trace that has taken one side of a branch on data is tried far from the example too."""
        loaded = self.reference.loaded
        for words, inputs in loaded.calls:
            self._add(inputs, self.reference.outputs(inputs), Label("typical", words))
        wanted = Search.of(self.job["search"])
        if wanted.sizes and loaded.generation:
            raise BadRange("--sizes cannot be tried on a model with a cache, since no cache can be made up for it")
        # A made-up cache would not fit its mask and positions.
        if not wanted.is_on or not self.dims or loaded.generation:
            return
        self._search(signature := _signature(self.reference, self.dims, ranges), wanted)
        if is_traced_blindly:
            far = [replace(each, example=None) if each.role is Role.DATA else each for each in signature.inputs]
            self._search(replace(signature, inputs=tuple(far)), wanted, kind="values")

    def _search(self, signature: Signature, wanted: Search, kind: str = "") -> None:
        like = self.reference.loaded.inputs
        seen: dict[int, tuple[object, list[Any], list[Any], str]] = {}

        def evaluate(arrays: list[Array]) -> list[Array]:
            tensors = [torch.from_numpy(array).to(each.dtype) for array, each in zip(arrays, like, strict=True)]
            try:
                results = self.reference.outputs(tensors, watching := Watching())
            except Exception as error:
                raise Refused(str(error)) from None
            if len(results) != len(self.example):
                raise Refused("it gives other outputs")
            seen[id(arrays)] = (arrays, tensors, results, watching.undefined)
            return list(map(as_array, results))

        with contextlib.suppress(Refused):
            for draw in search.made_up(signature, evaluate, wanted, self.job["most_bytes"]):
                _, tensors, results, undefined = seen.pop(id(draw.inputs))
                self._add(tensors, results, replace(draw.label, kind=kind or draw.label.kind, undefined=undefined))


def write_expected(job: dict[str, Any], written: Sequence[str | int], sets: Sequence[Sequence[str]]) -> None:
    """Write N/expected.* and N/moves.* for each set of input files that the model accepts."""
    reference = EagerModel(load(job, given_inputs(job)), written)
    for number, files in enumerate(sets):
        with contextlib.suppress(Exception):
            outputs = reference.outputs(inputs := [read_tensor(Path(file)) for file in files])
            save("expected", outputs, Path(str(number)))
            _save_moves(reference, inputs, outputs, Path(str(number)))


def find_limits(
    job: dict[str, Any],
    dims: Sequence[Dims],
    samples: Sequence[Sequence[str]],
    valid: Mapping[str, limits.Ends],
    held: Sequence[str],
) -> limits.InputLimits:
    """Find the sizes and values that a model takes, on a route that keeps all its inputs. Raises Refused."""
    reference = EagerModel(load(job, given_inputs(job)))

    def evaluate(arrays: list[Array]) -> list[Array]:
        try:
            return list(map(as_array, reference.outputs(list(map(torch.from_numpy, arrays)))))
        except Exception as error:
            raise Refused(str(error)) from None

    compared = [[tensor_files.load(Path(file)) for file in files] for files in samples]
    signature = replace(_signature(reference, dict(enumerate(dims)), {}), known={})
    return limits.find(signature, evaluate, compared, valid, held)

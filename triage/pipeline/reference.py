"""Inputs for a module, and the outputs that it should give."""

import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from triage import processes
from triage.errors import BadInput
from triage.files import read_json
from triage.pipeline.case import Options
from triage.pipeline.execute import full_disk, limits_of
from triage.programs import onnx_files, onnx_graphs, tensors
from triage.programs.data import Data
from triage.programs.tensors import Array
from triage.workers.tensor_files import INPUTS_REFUSED, RAW_TYPES, can_store

_DYNAMIC_SIZE = 1


class NoReference(Exception):
    """The message says why the module cannot be run and compared."""


class ReferenceStopped(NoReference):
    """The reference ran out of time, memory or disk space."""


class InputsRefused(NoReference):
    """The reference takes the model, but not these inputs."""


def _require_tensors(values: Sequence[onnx.ValueInfoProto]) -> None:
    for value in values:
        element = value.type.tensor_type.elem_type
        if not element or not can_store(np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(element))):
            raise NoReference(f"iree-run-module cannot pass the type of {value.name}")


def _require_shapes_to_fit(model: Path, values: Sequence[object], shapes: Sequence[object]) -> None:
    if len(shapes) > len(values):
        raise BadInput(f"--input-shape was given {len(shapes)} times, but {model.name} has {len(values)} inputs.")


def example_inputs(model: Path, shapes: Sequence[Sequence[int]], any_outputs: bool = False) -> list[Array]:
    graph = onnx_files.load(model).graph
    values = onnx_graphs.real_inputs(graph)
    _require_shapes_to_fit(model, values, shapes)
    _require_tensors(values if any_outputs else [*values, *graph.output])
    arrays = []
    for index, value in enumerate(values):
        dims = [_DYNAMIC_SIZE if size is None else size for size in onnx_graphs.dims_of(value) or ()]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        arrays.append(tensors.example(value.name, shapes[index] if index < len(shapes) else dims, dtype))
    return arrays


def _as_declared(array: Array, value: onnx.ValueInfoProto) -> Array:
    """Older test data holds the bits of the types that NumPy lacks as unsigned integers."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    only_bits = dtype.name in RAW_TYPES and array.dtype == np.dtype(f"u{dtype.itemsize}")
    return array.view(dtype) if only_bits else array


def test_data(model: Path, folder: Path) -> tuple[list[Array], list[Array]]:
    """The inputs and outputs of an ONNX test_data_set folder."""
    graph = onnx_files.load(model).graph
    _require_tensors([*onnx_graphs.real_inputs(graph), *graph.output])

    def read(stem: str, declared: Sequence[onnx.ValueInfoProto]) -> list[Array]:
        files = sorted(folder.glob(f"{stem}_*.pb"), key=lambda file: (len(file.name), file.name))
        try:
            arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
        except Exception as error:
            raise NoReference(f"{folder.name} cannot be read: {error}") from None
        return [*map(_as_declared, arrays, declared), *arrays[len(declared) :]]

    return read("input", onnx_graphs.real_inputs(graph)), read("output", graph.output)


def random_outputs(model: Path) -> set[int]:
    """The indices of the outputs that depend on a random op."""
    graph = onnx_files.load(model).graph
    tainted = onnx_graphs.random_values(graph.node)
    return {index for index, value in enumerate(graph.output) if value.name in tainted}


def _run_worker(name: str, args: Sequence[str], folder: Path, options: Options) -> str:
    """Returns the last line that it printed."""
    output = bytearray()
    command = processes.worker(sys.executable, name, *args, preload=("onnx", "onnxruntime"))
    ended = processes.run(command, output.extend, limits_of(options))
    last = output.decode(errors="replace").strip().rpartition("\n")[2] or "the reference crashed"
    if ended.limit or ended.signal == "SIGKILL" or (not ended.ok and full_disk(folder)):
        raise ReferenceStopped(f"the reference hit the {ended.limit} limit" if ended.limit else last[:500])
    if not ended.ok:
        raise (InputsRefused if ended.code == INPUTS_REFUSED else NoReference)(last[:500])
    return last


@contextmanager
def _as_files(inputs: Sequence[Data]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(prefix="triage-") as feeds:
        yield [str(data.file) for data in tensors.store(Path(feeds), "input", map(tensors.load, inputs))]


def _evaluate(model: Path, inputs: Sequence[Data], folder: Path, wanted: str, options: Options) -> str:
    with _as_files(inputs) as files:
        return _run_worker("reference", [str(model), str(folder), wanted, options.evaluator, *files], folder, options)


def own_noise(model: Path, inputs: Sequence[Data], options: Options) -> list[tuple[float, float]]:
    """For each output, the `distance` by which it moves when the weights change in their last bits."""
    with _as_files(inputs) as files:
        found = json.loads(_run_worker("own_noise", [str(model), *files], model.parent, options))
    return [(largest, norm) for largest, norm in found]


def make_up_inputs(model: Path, folder: Path, options: Options) -> str:
    """Fill numbered subfolders with inputs that the reference accepts, and its outputs. Returns its name."""
    graph = onnx_files.load(model).graph
    _require_shapes_to_fit(model, onnx_graphs.real_inputs(graph), options.input_shapes)
    _require_tensors([*onnx_graphs.real_inputs(graph), *graph.output])
    return _run_worker("made_up_inputs", [str(model), str(folder), json.dumps(options.input_shapes)], folder, options)


def outputs_of(model: Path, inputs: Sequence[Data], folder: Path, options: Options) -> tuple[tuple[Data, ...], str]:
    """The reference's outputs, stored in `folder`, and its name."""
    folder.mkdir(parents=True, exist_ok=True)
    tensors.store(folder, "expected", ())
    name = _evaluate(model, inputs, folder, "outputs", options)
    return tensors.stored(folder, "expected"), name


def values_of(model: Path, inputs: Sequence[Data], folder: Path, options: Options) -> dict[str, Data]:
    """Every value of the main graph, by name."""
    folder.mkdir(exist_ok=True)
    _evaluate(model, inputs, folder, "values", options)
    return dict(zip(read_json(folder / "values.json")["names"], tensors.stored(folder, "value"), strict=True))

"""Questions to ONNX's references, which a worker answers."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from triage.case import Options, limits_of
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.tensor_files import RAW_TYPES, Array, can_store
from triage.samples import values
from triage.samples.compare import Tolerance
from triage.samples.limits import InputLimits
from triage.samples.review import Ruling
from triage.samples.sample import GIVEN, Sample
from triage.system import processes
from triage.system.errors import BadInput
from triage.system.processes import CallFailed
from triage.trials.trial import REFERENCE_PYTHON, full_disk, most_input_bytes

_DYNAMIC_SIZE = 1
_MOST_CRASHES = 4


class NoReference(Exception):
    """The message says why the module cannot be run and compared."""


class ReferenceStopped(NoReference):
    """The reference ran out of time, memory or disk space."""


class ReferenceCrashed(NoReference):
    pass


class InputsRefused(NoReference):
    """The reference takes the model, but not these inputs."""


class InputsTooLarge(NoReference):
    pass


_REFUSALS = {"Refused": NoReference, "InvalidInputs": InputsRefused, "TooLarge": InputsTooLarge}
"""By the name of the exception that the worker raises."""


def _require_tensors(declared: Sequence[onnx.ValueInfoProto]) -> None:
    for value in declared:
        element = value.type.tensor_type.elem_type
        if not element or not can_store(np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(element))):
            raise NoReference(f"iree-run-module cannot pass the type of {value.name}")


def example_inputs(model: Path, shapes: Sequence[Sequence[int]], any_outputs: bool = False) -> list[Array]:
    """One cautious set, for a question that is not about the numbers."""
    graph = onnx_files.load(model).graph
    declared = onnx_graphs.real_inputs(graph)
    _require_tensors(declared if any_outputs else [*declared, *graph.output])
    arrays = []
    for index, value in enumerate(declared):
        dims = [_DYNAMIC_SIZE if size is None else size for size in onnx_graphs.dims_of(value) or ()]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        arrays.append(values.example(value.name, shapes[index] if index < len(shapes) else dims, dtype))
    return arrays


def _as_declared(array: Array, value: onnx.ValueInfoProto) -> Array:
    """View an array in its declared type. Older test data holds those that NumPy lacks as unsigned integers."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    only_bits = dtype.name in RAW_TYPES and array.dtype == np.dtype(f"u{dtype.itemsize}")
    return array.view(dtype) if only_bits else array


def test_data(model: Path, sets: Sequence[Path], into: Path) -> Iterator[Sample]:
    """Read the samples of an ONNX test folder's test_data_set folders."""
    graph = onnx_files.load(model).graph
    _require_tensors([*onnx_graphs.real_inputs(graph), *graph.output])

    def read(folder: Path, stem: str, declared: Sequence[onnx.ValueInfoProto]) -> tuple[Data, ...]:
        files = sorted(folder.glob(f"{stem}_*.pb"), key=lambda file: (len(file.name), file.name))
        try:
            arrays = [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]
        except Exception as error:
            raise NoReference(f"{folder.name} cannot be read: {error}") from None
        return tensors.store(into / folder.name, stem, [*map(_as_declared, arrays, declared), *arrays[len(declared) :]])

    for folder in sets:
        inputs, outputs = read(folder, "input", onnx_graphs.real_inputs(graph)), read(folder, "output", graph.output)
        words = f"your data ({folder.name})" if len(sets) > 1 else "your data"
        yield Sample.given(inputs, outputs, GIVEN if outputs else None, words)


def random_outputs(model: Path) -> set[int]:
    """The indices of the outputs that depend on a random op."""
    graph = onnx_files.load(model).graph
    tainted = onnx_graphs.random_values(graph.node)
    return {index for index, value in enumerate(graph.output) if value.name in tainted}


def _ask(model: Path, options: Options, question: str, *arguments: object) -> Any:
    """Call a function of `samples.onnx.worker` about a model. Raises NoReference."""
    function, arguments = f"samples.onnx.worker.{question}", (model, options.evaluator, *arguments)
    try:
        return processes.call(REFERENCE_PYTHON, function, arguments, limits_of(options))
    except CallFailed as failed:
        if failed.raised == "BadRange":
            raise BadInput(f"{failed.said.strip().rstrip('.')}.") from None
        raise _without_an_answer(failed) from None


def _without_an_answer(failed: CallFailed) -> NoReference:
    """Tell a refusal of the reference from a crash, and both from what the machine did to it."""
    ended, refusal = failed.ended, _REFUSALS.get(failed.raised or "")
    if ended.limit:
        return ReferenceStopped(f"the reference hit the {ended.limit} limit")
    last_line = (failed.said if refusal else failed.printed).strip().rpartition("\n")[2]
    why = last_line[:500] or "the reference crashed"
    if ended.signal == "SIGKILL" or full_disk(Path(tempfile.gettempdir())) or "MemoryError" in why:
        return ReferenceStopped(why)
    return (refusal or (ReferenceCrashed if ended.signal else NoReference))(why)


def samples_of(model: Path, given: Sequence[Sample], folder: Path, options: Options) -> list[Sample]:
    """The given samples with their expected outputs, and then those of the search."""
    graph = onnx_files.load(model).graph
    declared, shapes = onnx_graphs.real_inputs(graph), options.input_shapes
    _require_tensors([*declared, *graph.output])
    arguments = (given, shapes, options.search, folder, most_input_bytes(options))
    for left in reversed(range(_MOST_CRASHES)):
        try:
            found: list[Sample] = _ask(model, options, "samples", *arguments)
            break
        except ReferenceCrashed:
            if not left or not any(folder.glob("trying.*")):
                raise
    return found


def extremes_of(model: Path, like: Sample, folder: Path, options: Options) -> list[Sample]:
    found: list[Sample] = _ask(model, options, "extremes", like.inputs, folder)
    return found


def limits_for(model: Path, options: Options, samples: Sequence[Sample], *known: object) -> InputLimits:
    """Find the sizes and values that the model takes. `known` is what the worker's `limits` takes after the samples."""
    found: InputLimits = _ask(model, options, "limits", samples, *known)
    return found


def stale_output(model: Path, options: Options) -> str | None:
    with suppress(NoReference):
        found: str | None = _ask(model, options, "stale_output")
        return found
    return None


def rulings_on(
    model: Path,
    results: Sequence[tuple[Sample, Sequence[Data] | None]],
    tolerance: Tolerance,
    random: Collection[int],
    options: Options,
) -> list[Ruling]:
    """Have the references rule on a module's outputs for each sample, up to the first that is wrong."""
    found: list[Ruling] = _ask(model, options, "rulings", results, tolerance, set(random))
    return found


def all_outputs(
    model: Path, samples: Sequence[Sample], folder: Path, options: Options
) -> list[tuple[Data, ...] | None]:
    """Compute the outputs for each sample's inputs. None where the references refuse them."""
    found: list[tuple[Data, ...] | None] = _ask(model, options, "all_outputs", samples, folder)
    return found


def outputs_of(model: Path, inputs: Sequence[Data], folder: Path, options: Options) -> tuple[tuple[Data, ...], str]:
    """The reference's outputs, stored in `folder`, and its name."""
    found: tuple[tuple[Data, ...], str] = _ask(model, options, "outputs", inputs, folder.absolute())
    return found


def values_of(model: Path, inputs: Sequence[Data], folder: Path, options: Options) -> dict[str, Data]:
    """Every value of the main graph, by name."""
    found: dict[str, Data] = _ask(model, options, "values", inputs, folder.absolute())
    return found

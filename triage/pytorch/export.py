"""The model-run stage: load a PyTorch model, run it, and export it.

Usage: export JOB.json

Writes model.onnx or model.mlir, data/input.*, data/expected.*, data/samples and data/calls in the current folder, and
keeps exported.json up to date with how far it got.
"""

import json
import linecache
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..samples.ranges import BadRange
from .exporting import dynamic, routes
from .exporting.dynamic import Dims
from .exporting.loaded import Job, Loaded, ModelError
from .exporting.loading import exporter_settings, load
from .exporting.state import on_a_copy_of_the_state
from .files import given_inputs, save
from .graph_calls import op_of
from .progress import ExportProgress, Interface
from .reads import INSTALLED, Reads
from .reference import EagerModel, FirstCall, first_call, has_attention, has_experts, written_by
from .samples import Samples

_NOT_THE_MODELS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep, "<")
_ON_DATA = re.compile(r"GuardOnDataDependentSymNode|Data-dependent branching|Could not guard on data-dependent")


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    while (cause := found[-1].__cause__ or found[-1].__context__) and cause not in found:
        found.append(cause)
    return found


def _line_of_the_model(error: BaseException) -> tuple[str, int] | None:
    """Find the model's own line in a traceback. Dynamo keeps those frames apart from its own."""
    frames = getattr(error, "real_stack", None) or traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_MODELS)]
    return (own[-1].filename, own[-1].lineno or 0) if own else None


def _advice_on_a_branch(error: BaseException) -> str | None:
    if not (place := _line_of_the_model(error)):
        return None
    line, where = linecache.getline(*place).strip(), f"{os.path.basename(place[0])}:{place[1]}"
    start = f"`{line[:120]}` at {where} depends on a tensor's values."
    checks = re.findall(r"^\s*\d\. (torch\._check\(.*\))$", str(error), re.MULTILINE)
    branch = re.search(r"\b(?:el)?if (.*?)(?::(?:\s|$)| else )", line)
    # torch._check takes a condition on numbers, and none on tensors.
    checks = checks or ([f"torch._check({branch[1]})"] if branch and ".item()" in branch[1] else [])
    ways = [f"Write it as `torch.cond({branch[1]}, if_so, if_not, (operands,))`."] if branch else []
    if checks:
        ways.append(f"If it always holds, put {' or '.join(f'`{each}`' for each in checks)} before that line.")
    return " ".join([start, *(ways or ["State what always holds with `torch._check(...)`, or use `torch.cond`."])])


def op_being_imported(error: BaseException) -> str | None:
    """Name the op at which the FX importer raised an exception, if it did."""
    frames = [frame for cause in _chain(error) for frame, _ in traceback.walk_tb(cause.__traceback__)]
    nodes = (frame.f_locals.get("node") for frame in frames if frame.f_code.co_name == "import_nodes")
    ops = [op_of(node) for node in nodes if isinstance(node, torch.fx.Node) and node.op == "call_function"]
    return ops[-1] if ops else None


def advice_on_data_dependence(error: BaseException) -> str | None:
    """Say how to rewrite the model's line, if an export failed on Python that depends on a tensor's values."""
    on_data = (cause for cause in reversed(_chain(error)) if _ON_DATA.search(f"{type(cause).__name__} {cause}"))
    return next(filter(None, map(_advice_on_a_branch, on_data)), None)


class _Progress(ExportProgress):
    """Notes what the model reads from now on, and writes that down at each phase."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._model, self._reads = job["model"], Reads()

    def reach(self, phase: str) -> None:
        self.phase = phase
        self.save()

    def save(self) -> None:
        self.depends = self._reads.names(self._model["source"], self._model["cwd"])
        self.revisions = self._reads.revisions()
        super().save()


class _Exported(NamedTuple):
    dims: dict[int, Dims] | None
    """The dimensions of each input that the export has kept, in its order. None if they cannot be matched."""
    program: Any = None
    """What torch.export made, if it was used."""


def _to_onnx(loaded: Loaded, job: Job, first: FirstCall) -> _Exported:
    import onnx

    (names, program), inputs = routes.write_onnx(loaded, job), loaded.inputs
    # An exporter drops the inputs that the model does not read.
    graph = onnx.load("model.onnx", load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    kept = {value.name: value.type.tensor_type.shape.dim for value in graph.input if value.name not in stored}
    if not set(kept) <= set(names[: len(inputs)]):
        return _Exported(None)
    if len(graph.output) != len(first.names):
        save("input", [inputs[names.index(name)] for name in kept], for_onnx=True)
        return _Exported(None)
    places = {names.index(name): dims for name, dims in kept.items()}
    dims = {index: [d.dim_param or d.dim_value for d in each][: inputs[index].dim()] for index, each in places.items()}
    return _Exported(dims, program)


def _to_mlir(loaded: Loaded, job: Job, progress: _Progress) -> _Exported:
    program = routes.program_of(loaded, job)
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    known = routes.known_decompositions()
    progress.ops = sorted(set(map(op_of, calls)))
    progress.decomposable = sorted({routes.name_of(node.target) for node in calls if node.target in known})
    progress.has_hidden_buffers = any(spec.persistent is False for spec in program.graph_signature.input_specs)
    progress.is_complex = any(getattr(node.meta.get("val"), "is_complex", bool)() for node in calls)
    progress.is_dynamic = bool(dynamic.axes_in(program))
    progress.reach("import")
    routes.write_mlir(program, loaded, job)
    return _Exported(dict(enumerate(dynamic.dims_in(program))), program)


def _with_their_names(loaded: Loaded, exported: _Exported) -> tuple[dict[int, Dims], dict[str, tuple[float, float]]]:
    """The dimensions and their ranges. torch.export does not always find out that two sizes are one."""
    ranges = dynamic.ranges_in(exported.program)
    dims = {index: list(each) for index, each in (exported.dims or {}).items()}
    names = {dims[i][axis]: name for (i, axis), name in loaded.axes.items() if name and i in dims}
    names = {size: name for size, name in names.items() if isinstance(size, str)}
    for size, name in names.items():
        (low, high), (least, most) = (ranges.get(each, (1, float("inf"))) for each in (str(size), name))
        ranges[name] = (max(low, least), min(high, most))
    for (index, axis), name in loaded.axes.items():
        if name and index in dims and isinstance(dims[index][axis], str):
            dims[index][axis] = name
    return {index: [names.get(size, size) for size in each] for index, each in dims.items()}, ranges


def _interface(loaded: Loaded, dims: dict[int, Dims], outputs: list[str]) -> Interface:
    inputs = loaded.inputs
    return {
        "inputs": [
            {"name": loaded.names[index], "dtype": str(inputs[index].dtype).split(".")[1], "dims": each}
            for index, each in dims.items()
        ],
        "outputs": outputs,
        "carried": {loaded.names[to]: outputs[made] for made, to in loaded.carried if len(inputs) + to in dims},
        "generation": loaded.generation,
        "unread": [name for index, name in enumerate(loaded.names) if index not in dims],
    }


def _traced_away(caught: list[warnings.WarningMessage]) -> Iterator[tuple[str, bool]]:
    """What the tracer has made a constant in the user's own code, and whether that was a branch."""
    for each in caught:
        found = re.match(
            r"Converting a tensor to a (?:Python|NumPy) (\w+)|Using (len) |(Iterating) over", str(each.message)
        )
        if found and each.category.__name__ == "TracerWarning" and not INSTALLED.search(each.filename):
            what = {"boolean": "a branch", "len": "a length", "Iterating": "a loop"}.get(
                found[found.lastindex or 0], "a value"
            )
            yield f"{what} at {os.path.basename(each.filename)}:{each.lineno} became a constant", what != "a length"


def _load_and_call(job: Job, progress: _Progress) -> tuple[Loaded, FirstCall]:
    progress.reach("load")
    try:
        loaded = load(job, given_inputs(job))
    except ModelError as error:
        progress.problem = str(error)
        sys.exit(f"ModelError: {error}")
    progress.notes = list(loaded.notes)
    progress.reach("run")
    first = first_call(loaded)
    if not first.names and not first.state:
        progress.problem = "The model returns no tensor, so there is nothing to compile or compare"
        sys.exit("ModelError: the model returns no tensor")
    return loaded, first


def _export(loaded: Loaded, first: FirstCall, job: Job, progress: _Progress) -> tuple[_Exported, bool]:
    """Write the program. Also returns whether a trace has made a constant of something that depends on the data."""
    progress.exporter, settings = exporter_settings(loaded, job)
    progress.opset = settings.get("opset_version")
    progress.has_attention, progress.has_experts = has_attention(loaded.model), has_experts(loaded.model)
    progress.is_dynamic, progress.is_strict = bool(loaded.axes), routes.is_strict(loaded, job)
    progress.generates, progress.state = bool(loaded.generation), first.state
    progress.reach("export")
    try:
        with warnings.catch_warnings(record=True) as caught, on_a_copy_of_the_state(loaded.model):
            exported = _to_onnx(loaded, job, first) if job["mode"] == "onnx" else _to_mlir(loaded, job, progress)
    except Exception as error:
        progress.op, progress.branch = op_being_imported(error), advice_on_data_dependence(error)
        raise
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
    constants = dict(_traced_away(caught))
    progress.traced_away = list(constants)[:5]
    progress.reach("done")
    return exported, any(constants.values())


def _export_with_samples(job: Job, progress: _Progress) -> None:
    loaded, first = _load_and_call(job, progress)
    exported, is_traced_blindly = _export(loaded, first, job, progress)
    if exported.dims is None:
        return
    dims, ranges = _with_their_names(loaded, exported)
    written = progress.written = written_by(exported.program) if job["mode"] == "direct" else []
    progress.random = [len(written) + index for index in first.random]
    progress.interface = _interface(loaded, dims, [*(f"written_{n}" for n in range(len(written))), *first.names])
    progress.notes = list(loaded.notes)
    fixed = [f"{loaded.names[i]}:{axis}" for i, axis in loaded.axes if i in dims and isinstance(dims[i][axis], int)]
    if fixed:
        progress.notes.append(f"The export has fixed the size of {', '.join(fixed[:4])}, so the module takes no other.")
    progress.save()

    reference = EagerModel(loaded, written)
    samples = Samples(reference, job, dims, reference.outputs(loaded.inputs))
    samples.write(Path("data"), loaded.inputs, samples.example)
    if first.state:
        samples.write_later_calls()
    try:
        samples.write_all(ranges, is_traced_blindly)
    except BadRange as error:
        progress.problem = str(error)
        sys.exit(f"BadRange: {error}")


def main(job_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    progress = _Progress(job)
    try:
        _export_with_samples(job, progress)
    finally:
        progress.save()

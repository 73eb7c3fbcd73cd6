"""The model-run stage: load a PyTorch model, run it, and export it.

Usage: export JOB.json

Writes model.onnx (in direct mode model.mlir), data/input.*, data/expected.* and data/samples in the current
folder, and keeps exported.json up to date with how far it got.
"""

import importlib.util
import inspect
import json
import os
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import export_lines
from .loading import Flat, Loaded, ModelError, load, save, tensors_in
from .reads import INSTALLED, Reads
from .samples import Dims, on_a_copy_of_the_state, outputs_of, save_samples


def exporter_settings(loaded: Loaded, job: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The exporter's name, and the script's own settings with the job's on top."""
    settings = dict(loaded.export_settings or {})
    switch = inspect.signature(torch.onnx.export).parameters.get("dynamo")
    if job["exporter"] == "dynamo" and switch is None:
        raise ImportError(f"torch {torch.__version__} has no dynamo=True; that exporter needs torch 2.5 or later")
    if job["exporter"] and switch is not None:
        settings["dynamo"] = job["exporter"] == "dynamo"
    if job["opset"]:
        settings["opset_version"] = job["opset"]
    return ("dynamo" if switch and settings.get("dynamo", switch.default) else "torchscript"), settings


def _dynamic_shapes(job: dict[str, Any], count: int) -> tuple[Any, ...]:
    axes = [{axis for index, axis in job["dynamic"] if index == i} for i in range(count)]
    if hasattr(torch.export.Dim, "AUTO"):
        return tuple(dict.fromkeys(each, torch.export.Dim.AUTO) for each in axes)
    # Before torch 2.5, each dynamic axis needs a name.
    return tuple({axis: torch.export.Dim(f"input_{i}_{axis}") for axis in each} for i, each in enumerate(axes))


def _decomposed(program: Any, job: dict[str, Any]) -> Any:
    names = {"torch": torch, "program": program}
    exec(export_lines.decomposition_lines(job["decompose"]), names)
    return names["program"]


class _Exported(NamedTuple):
    dims: dict[int, Dims]
    """Of each input that the export has kept, in its order. Empty if its outputs cannot be matched with the model's."""
    program: Any = None
    """What torch.export made, if it was used."""

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """torch.export assumes a size of 2 while it traces, and then takes 1 too."""
        found = getattr(self.program, "range_constraints", {})
        return {
            str(name): (1 if each.lower == 2 else float(each.lower), float(each.upper)) for name, each in found.items()
        }


def _to_onnx(loaded: Loaded, job: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> _Exported:
    import onnx

    exporter, settings = exporter_settings(loaded, job)
    names = list(settings.get("input_names") or ())
    names += [f"input_{index}" for index in range(len(names), len(inputs))]
    settings["input_names"] = names
    as_written = loaded.export_settings is not None and not job["dynamic"]
    if job["dynamic"] and exporter == "dynamo":
        settings.pop("dynamic_axes", None)
        settings["dynamic_shapes"] = (_dynamic_shapes(job, len(inputs)),)
    elif job["dynamic"]:
        for index, axis in job["dynamic"]:
            settings.setdefault("dynamic_axes", {}).setdefault(names[index], {})[axis] = f"{names[index]}_{axis}"
    model, args = (loaded.model, loaded.args) if as_written else (Flat(loaded), tuple(inputs))
    if as_written and loaded.kwargs and exporter == "dynamo":
        settings["kwargs"] = loaded.kwargs
    elif as_written and loaded.kwargs:
        args = (*args, loaded.kwargs)
    if job["decompose"]:
        shapes = settings.pop("dynamic_shapes", None)
        model = _decomposed(torch.export.export(model, args, settings.get("kwargs"), dynamic_shapes=shapes), job)
    exec(export_lines.symbolic_lines(job["symbolics"]), {"torch": torch})
    made = torch.onnx.export(model, args, "model.onnx", **settings)

    # An exporter drops the inputs that the model does not read.
    graph = onnx.load("model.onnx", load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    kept = {value.name: value.type.tensor_type.shape.dim for value in graph.input if value.name not in stored}
    if not set(kept) <= set(names[: len(inputs)]):
        return _Exported({})
    save("input", [inputs[names.index(name)] for name in kept])
    if len(graph.output) != len(outputs):
        return _Exported({})
    save("expected", outputs)
    dims: dict[int, Dims] = {names.index(name): [d.dim_param or d.dim_value for d in kept[name]] for name in kept}
    return _Exported(dims, getattr(made, "exported_program", None))


def _importer(job: dict[str, Any]) -> Any:
    """Only the importer's own package is taken from its environment, whose other packages may not suit this torch."""
    name = job["importer"].partition(".")[0]
    package = importlib.import_module(name) if importlib.util.find_spec(name) else types.ModuleType(name)
    package.__path__ = [*getattr(package, "__path__", ()), *(os.path.join(at, name) for at in job["importer_paths"])]
    sys.modules[name] = package
    try:
        return importlib.import_module(job["importer"]).FxImporter()
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"{job['importer']} does not load with torch {torch.__version__} ({error}); choose tools of the same time"
        ) from None


def _to_mlir(loaded: Loaded, job: dict[str, Any], inputs: list[Any], outputs: list[Any]) -> _Exported:
    importer = _importer(job)
    shapes = (_dynamic_shapes(job, len(inputs)),) if job["dynamic"] else None
    program = torch.export.export(Flat(loaded), tuple(inputs), dynamic_shapes=shapes)
    importer.import_frozen_program(_decomposed(program, job) if job["decompose"] else program.run_decompositions({}))
    with open("model.mlir", "w") as file:
        importer.module_op.print(file=file)
    save("input", inputs)
    save("expected", outputs)
    given = program.graph_signature.user_inputs
    traced = [node.meta["val"].shape for node in program.graph.nodes if node.op == "placeholder" and node.name in given]
    dims = ([size if isinstance(size, int) else str(size) for size in shape] for shape in traced)
    return _Exported(dict(enumerate(dims)), program)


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


def main(job_file: str) -> None:
    job, reads = json.loads(Path(job_file).read_text()), Reads()
    state: dict[str, Any] = {}

    def reach(**news: Any) -> None:
        state.update(
            news, depends=reads.names(job["model"]["source"], job["model"]["cwd"]), revisions=reads.revisions()
        )
        Path("exported.json").write_text(json.dumps(state))

    try:
        _export(job, reach)
    finally:
        reach()


def _export(job: dict[str, Any], reach: Callable[..., None]) -> None:
    reach(phase="load")
    try:
        loaded = load(job)
    except ModelError as error:
        reach(problem=str(error))
        sys.exit(f"ModelError: {error}")
    inputs = tensors_in((loaded.args, loaded.kwargs))
    for index, axis in job["dynamic"]:
        if index >= len(inputs) or axis >= inputs[index].dim():
            problem = f"--dynamic {index}:{axis} names a dimension that the model's inputs do not have"
            reach(problem=problem)
            sys.exit(problem)
    reach(phase="run")
    outputs = outputs_of(loaded, inputs)
    exporter, settings = ("direct", {}) if job["mode"] == "direct" else exporter_settings(loaded, job)
    reach(phase="export", exporter=exporter, opset=settings.get("opset_version"))
    with warnings.catch_warnings(record=True) as caught, on_a_copy_of_the_state(loaded.model):
        exported = (_to_mlir if job["mode"] == "direct" else _to_onnx)(loaded, job, inputs, outputs)
    for each in caught:
        warnings.showwarning(each.message, each.category, each.filename, each.lineno)
    constants = dict(_traced_away(caught))
    reach(phase="done", traced_away=list(constants)[:5])
    save_samples(loaded, job, (inputs, outputs), exported.dims, exported.ranges, any(constants.values()))

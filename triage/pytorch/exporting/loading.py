"""Load a PyTorch model as the user has it, and make the changes to it that come before an export."""

import contextlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from . import dynamic
from .containers import is_all_tensors
from .loaded import Job, Loaded, ModelError, OwnExport
from .scripts import of_a_program, run_script
from .state import on_a_copy_of_the_state, with_explicit_state

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_IMPLEMENTATIONS = {
    "eager-attention": ("set_attn_implementation", "eager"),
    "batched-experts": ("set_experts_implementation", "batched_mm"),
}
_DIFFER_IN_TRAINING = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._NormBase)


def _find_the_importer(job: Job) -> None:
    """Make the importer's package importable.

    Only the importer's own package is taken from its environment, whose other packages may not suit this torch.
    """
    for name, paths in job.get("importer_paths", {}).items():
        package = importlib.import_module(name) if importlib.util.find_spec(name) else types.ModuleType(name)
        package.__path__ = [*(os.path.join(at, name) for at in paths), *getattr(package, "__path__", ())]
        sys.modules[name] = package


def exporter_settings(loaded: Loaded, job: Job) -> tuple[str, dict[str, Any]]:
    """The ONNX exporter's name, and the script's own settings with the job's on top. Or else the route's name."""
    if job["mode"] != "onnx":
        return job["mode"], {}
    settings = dict(loaded.own.settings if loaded.own and loaded.own.route == "onnx" else {})
    switch = inspect.signature(torch.onnx.export).parameters.get("dynamo")
    if job["exporter"] == "dynamo" and switch is None:
        raise ImportError(f"torch {torch.__version__} has no dynamo=True; that exporter needs torch 2.5 or later")
    if job["exporter"] and switch is not None:
        settings["dynamo"] = job["exporter"] == "dynamo"
    if job["opset"]:
        settings["opset_version"] = job["opset"]
    return ("dynamo" if switch and settings.get("dynamo", switch.default) else "torchscript"), settings


def _overridden(tensors: list[Any], job: Job, given: Sequence[Any]) -> list[Any]:
    if max(len(job["input_shapes"]), len(given)) > len(tensors):
        raise ModelError(f"more inputs were given than the {len(tensors)} that the model takes")
    for index, shape in enumerate(job["input_shapes"]):
        # Cycling through the example's values keeps token ids and indices in range.
        flat = tensors[index].flatten()
        tensors[index] = flat[torch.arange(torch.Size(shape).numel()) % len(flat)].reshape(shape)
    tensors[: len(given)] = given
    dtype = _DTYPES.get(job["dtype"])
    return [t.to(dtype) if dtype and t.is_floating_point() else t for t in tensors]


def _set_the_mode(loaded: Loaded, job: Job) -> None:
    """A script's own export decides. The TorchScript exporter goes to evaluation mode unless it is told not to."""
    exporter, settings = exporter_settings(loaded, job)
    asked = settings.get("training")
    is_kept = loaded.own and (exporter != "torchscript" or (asked and asked.name != "EVAL"))
    matters = any(each.training and isinstance(each, _DIFFER_IN_TRAINING) for each in loaded.model.modules())
    if not is_kept:
        # A module from torch.export has its mode built in.
        with contextlib.suppress(NotImplementedError):
            loaded.model.eval()
    if matters and is_kept:
        loaded.notes.append("The script exports the model in training mode. For inference, call `.eval()` first.")
    elif matters and not loaded.own:
        loaded.notes.append("The model was in training mode. It is tested after `.eval()`.")


def _as_the_tracer_calls_it(loaded: Loaded) -> Loaded:
    """Pass keywords and defaults by position, and numbers as tensors, as the tracer does."""
    try:
        call = inspect.signature(loaded.model.forward).bind(*loaded.args, **loaded.kwargs)
    except (TypeError, ValueError):
        return loaded
    call.apply_defaults()
    numbers = {bool: torch.bool, int: torch.int64, float: torch.float64}
    args = (torch.tensor(each, dtype=numbers[type(each)]) if type(each) in numbers else each for each in call.args)
    return loaded if call.kwargs else replace(loaded, args=tuple(args), kwargs={}, names=[])


def _own_axes(loaded: Loaded) -> dict[tuple[int, int], str]:
    """Find the axes that the user's own export makes dynamic."""
    assert loaded.own
    own = loaded.own
    if shapes := own.tracing.get("dynamic_shapes") or own.settings.get("dynamic_shapes"):
        with on_a_copy_of_the_state(loaded.model):
            program = own.program or torch.export.export(
                loaded.model, loaded.args, loaded.kwargs, dynamic_shapes=shapes
            )
        return dynamic.axes_in(program)
    named = enumerate(own.settings.get("input_names") or ())
    found = [(index, (own.settings.get("dynamic_axes") or {}).get(name, ())) for index, name in named]
    axes = {(i, axis): each[axis] if isinstance(each, dict) else "" for i, each in found for axis in each}
    return dynamic.axes_in(own.program) if own.program else axes


def _is_as_written(loaded: Loaded, job: Job) -> bool:
    """Whether the user's own export can be made as it stands."""
    own, exporter = loaded.own, exporter_settings(loaded, job)[0]
    if not own or loaded.axes or {"explicit-state", "static", *_IMPLEMENTATIONS} & set(job["changes"]):
        return False
    if own.program and (job["dtype"] or job["input_shapes"] or exporter == "torchscript"):
        return False
    if job["mode"] == "onnx":
        was = exporter_settings(loaded, job | {"exporter": None})[0]
        return bool(own.program) or (own.route == "onnx" and exporter == was)
    # A module can only be called with tensors here.
    return own.route != "onnx" and is_all_tensors((loaded.args, loaded.kwargs))


def _exported_by_triage(loaded: Loaded, job: Job) -> Loaded:
    """The user's dynamic dimensions and settings stay."""
    if loaded.own:
        settings = {key: value for key, value in loaded.own.settings.items() if key != "dynamic_shapes"}
        tracing = {key: value for key, value in loaded.own.tracing.items() if key != "dynamic_shapes"}
        loaded.axes = _own_axes(loaded) | loaded.axes
        loaded = replace(loaded, own=replace(loaded.own, settings=settings, tracing=tracing, program=None))
    if "static" in job["changes"]:
        loaded.axes = {}
    if "explicit-state" in job["changes"]:
        return with_explicit_state(loaded)
    return loaded.flat()


def load(job: Job, given: Sequence[Any] = ()) -> Loaded:
    """The model that a job names, with the job's type and with `given` as its first inputs."""
    torch.manual_seed(0)
    _find_the_importer(job)
    spec = job["model"]
    if spec["form"] == "hub":
        from . import hub_models

        loaded = hub_models.load(spec, job, given)
    elif spec["form"] == "script":
        loaded = run_script(spec["source"], job)
    else:
        loaded = of_a_program(torch.export.load(spec["source"]), OwnExport("direct"))
    _set_the_mode(loaded, job)
    if job["dtype"]:
        loaded.model.to(_DTYPES[job["dtype"]])
        loaded.calls = [(words, _overridden(inputs, job, ())) for words, inputs in loaded.calls]
    for method, name in (_IMPLEMENTATIONS[each] for each in job["changes"] if each in _IMPLEMENTATIONS):
        for module in (each for each in loaded.model.modules() if hasattr(each, method)):
            getattr(module, method)(name)
    loaded = loaded.on(_overridden(loaded.inputs, job, given))
    loaded.axes = dynamic.asked_for(loaded, job)
    if not _is_as_written(loaded, job):
        return _exported_by_triage(loaded, job)
    return _as_the_tracer_calls_it(loaded) if exporter_settings(loaded, job)[0] == "torchscript" else loaded

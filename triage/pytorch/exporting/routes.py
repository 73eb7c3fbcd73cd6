"""The three ways from a loaded model to a program: through ONNX, by the FX importer, and by iree-turbine."""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from . import dynamic, forms, lines
from .loaded import Flat, Job, Loaded
from .loading import exporter_settings

Table = dict[Any, Callable[..., Any]]

# What torch-mlir's fx.export_and_import decomposes. IREE's copy of the importer comes without this table.
_BEYOND_CORE = (
    "native_group_norm upsample_bilinear2d.vec native_layer_norm addmm _native_batch_norm_legit_functional "
    "_native_batch_norm_legit_no_training _native_batch_norm_legit squeeze.dims _euclidean_dist grid_sampler_2d "
    "_adaptive_avg_pool2d full logsumexp _log_softmax _to_copy diag _scaled_dot_product_flash_attention_for_cpu "
    "scaled_dot_product_attention"
)
_LEFT_WHOLE = (
    "stft istft norm linalg_norm linalg_vector_norm linalg_slogdet roll one_hot empty_like rms_norm all isfinite "
    "logaddexp logaddexp2 eye isclose fft_fftshift fft_ifftshift "
    + " ".join(f"fft_{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n"))
)


def _both_branches(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    pairs = zip(*(pytree.tree_flatten(branch(*operands)) for branch in (true_fn, false_fn)), strict=True)
    (ones, others), (structure, _) = pairs
    chosen = [torch.where(torch.as_tensor(pred).reshape(()), *pair) for pair in zip(ones, others, strict=True)]
    return pytree.tree_unflatten(chosen, structure)


@contextlib.contextmanager
def while_tracing(changes: Sequence[str]) -> Iterator[None]:
    with mock.patch("torch.cond", _both_branches) if "both-branches" in changes else contextlib.nullcontext():
        yield


def _persistent_buffers(program: Any) -> None:
    """The importer looks for every buffer in the state dict."""
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "BUFFER" and spec.persistent is False:
            spec.persistent = True
            program.state_dict[spec.target] = program.constants.pop(spec.target)


def _copied_constants(program: Any) -> None:
    """Put copies of stored tensors in lists, where the importer cannot put the tensors themselves."""
    graph, given = program.graph, program.graph_signature.user_inputs
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        listed = [each for arg in node.args if isinstance(arg, list | tuple) for each in arg]
        for stored in node.all_input_nodes:
            if stored in listed and stored.op == "placeholder" and stored.name not in given:
                with graph.inserting_before(node):
                    copy = graph.call_function(torch.ops.aten.clone.default, (stored,))
                copy.meta = dict(stored.meta)
                node.replace_input_with(stored, copy)
    program.graph_module.recompile()


GRAPH_CHANGES: dict[str, Callable[[Any], None]] = {
    "persistent-buffers": _persistent_buffers,
    "copied-constants": _copied_constants,
}


def name_of(op: Any) -> str:
    return str(op.name().partition("::")[2].partition(".")[0])


def torch_mlirs_table() -> Table:
    names = (name.partition(".") for name in _BEYOND_CORE.split())
    packets = ((getattr(torch.ops.aten, name, None), overload) for name, _, overload in names)
    more = [getattr(packet, overload) if overload else packet for packet, overload in packets if packet]
    core = torch._decomp.core_aten_decompositions().items()
    whole = set(_LEFT_WHOLE.split())
    return {op: how for op, how in core if name_of(op) not in whole} | dict(torch._decomp.get_decompositions(more))


def _table_of_the_route(loaded: Loaded, job: Job) -> Table:
    own = loaded.own.settings if loaded.own and loaded.own.route == job["mode"] else {}
    if (table := own.get("decomposition_table")) is not None:
        return dict(table.items())
    if job["mode"] == "turbine":
        return dict(importlib.import_module("iree.turbine.aot").current_aot_decompositions())
    if job["mode"] == "direct" and job["importer"].startswith("torch_mlir"):
        return dict(importlib.import_module("torch_mlir.extras.fx_decomp_util").get_decomposition_table())
    return torch_mlirs_table() if job["mode"] == "direct" else {}


def known_decompositions() -> Table:
    known = eval(lines.KNOWN_DECOMPOSITIONS)
    return {op: how for op, how in known.items() if isinstance(op, torch._ops.OpOverload) and op.namespace == "aten"}


def _table(loaded: Loaded, job: Job) -> Table:
    table = _table_of_the_route(loaded, job)
    if job["decompose"]:
        table |= {op: how for op, how in known_decompositions().items() if name_of(op) in job["decompose"]}
    return table | forms.table(job["forms"])


def is_strict(loaded: Loaded, job: Job) -> bool:
    """Tell whether the export is strict.

    Dynamo, which a strict export uses, cannot follow triage's own copy of an object.
    """
    if {"non-strict", "both-branches"} & set(job["changes"]) or (
        isinstance(loaded.model, Flat) and loaded.model.has_objects
    ):
        return False
    return bool((loaded.own.tracing if loaded.own else {}).get("strict", job["mode"] == "turbine"))


def traced(loaded: Loaded, job: Job) -> Any:
    """What torch.export makes of it."""
    if loaded.own and loaded.own.program:
        return loaded.own.program
    args, tracing = loaded.args, dict(loaded.own.tracing if loaded.own else {})
    if loaded.own and loaded.own.settings.get("dynamic_shapes"):
        tracing["dynamic_shapes"] = loaded.own.settings["dynamic_shapes"]
    if is_strict(loaded, job) or tracing.get("strict"):
        tracing["strict"] = is_strict(loaded, job)
    if loaded.axes:
        args, tracing["dynamic_shapes"] = tuple(dynamic.for_tracing(loaded)), dynamic.dynamic_shapes(loaded)
    with while_tracing(job["changes"]):
        return torch.export.export(loaded.model, args, loaded.kwargs, **tracing)


def program_of(loaded: Loaded, job: Job) -> Any:
    """Export the program as the route's importer gets it."""
    program = traced(loaded, job)
    if table := _table(loaded, job):
        program = program.run_decompositions(table)
    for name in (name for name in GRAPH_CHANGES if name in job["changes"]):
        GRAPH_CHANGES[name](program)
    return program


def _only_for(function: Callable[..., Any], settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in inspect.signature(function).parameters}


def write_mlir(program: Any, loaded: Loaded, job: Job) -> None:
    settings = loaded.own.settings if loaded.own and loaded.own.route == job["mode"] else {}
    try:
        library = importlib.import_module("iree.turbine.aot" if job["mode"] == "turbine" else job["importer"])
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"the importer does not load with torch {torch.__version__} ({error}); choose tools of the same time"
        ) from None
    if job["mode"] == "turbine":
        library.export(program, **_only_for(library.export, settings)).save_mlir("model.mlir")
        return
    own = {"hooks": settings["hooks"]} if settings.get("hooks") else {}
    if job["importer"].startswith("torch_mlir"):
        own["context"] = importlib.import_module("torch_mlir.ir").Context()
        importlib.import_module("torch_mlir.dialects.torch").register_dialect(own["context"])
    importer = library.FxImporter(**own)
    take = importer.import_program if settings.get("experimental_support_mutation") else importer.import_frozen_program
    take(program, **_only_for(take, settings))
    with open("model.mlir", "w") as file:
        importer.module_op.print(file=file)


def write_onnx(loaded: Loaded, job: Job) -> tuple[list[str], Any]:
    """Write model.onnx. Returns the name of each input, and what torch.export made if that was used."""
    exporter, settings = exporter_settings(loaded, job)
    names = list(settings.get("input_names") or ())
    settings["input_names"] = names = names + loaded.names[len(names) :]
    model, args = loaded.model, loaded.args
    if exporter == "torchscript":
        settings["dynamic_axes"] = dict(settings.get("dynamic_axes") or {})
        for (index, axis), name in loaded.axes.items():
            own = settings["dynamic_axes"].get(names[index])
            others = own if isinstance(own, dict) else {}
            settings["dynamic_axes"][names[index]] = others | {axis: name or f"{names[index]}_{axis}"}
        args = (*args, loaded.kwargs) if loaded.kwargs else args
    elif job["decompose"] or job["forms"] or (loaded.own and loaded.own.program):
        model, args = program_of(loaded, job), ()
        settings = {name: value for name, value in settings.items() if name != "dynamic_axes"}
    elif loaded.axes:
        settings.pop("dynamic_axes", None)
        args, settings["dynamic_shapes"] = tuple(dynamic.for_tracing(loaded)), dynamic.dynamic_shapes(loaded)
    else:
        settings["kwargs"] = loaded.kwargs
    exec(lines.symbolic_lines(job["symbolics"]), {"torch": torch})
    made = torch.onnx.export(model, args, "model.onnx", **settings)
    return names, getattr(made, "exported_program", None)

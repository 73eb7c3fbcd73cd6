"""The model-run stage: load a PyTorch model, run it, and export it."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from triage.case import Case
from triage.failures import Failure
from triage.pipeline import identity
from triage.pipeline.execute import most_input_bytes
from triage.pipeline.job import Depends, Job
from triage.pipeline.records import TRACED, StageRecord
from triage.system.errors import BadInput
from triage.system.files import read_json, write_json
from triage.system.processes import Command, worker
from triage.toolchains import Toolchain, ToolchainSpec, Tools

GIVES = ("onnx", "mlir")
TORCH_MODULES = ("torch", "torch.onnx", "onnx", "onnxscript", "torch._dynamo", "torch.onnx._internal.exporter._core")

_FX_IMPORTERS = {"iree": "iree.compiler.extras.fx_importer", "torch-mlir": "torch_mlir.extras.fx_importer"}
_AUTO_GPTQ = ("auto-gptq==0.7.1", "setuptools")
_GPTQ_BACK_ENDS = (  # by the first transformers that uses each
    ("4.49", ("gptqmodel", "optimum", "accelerate")),
    ("0", (*_AUTO_GPTQ, "optimum<1.22", "accelerate<0.34", "peft<0.13", "pyarrow<17")),
)


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.format == "pytorch"


def depends(case: Case) -> Depends:
    options = case.options
    return Depends(
        projects=("torch", "iree", "torch-mlir") if options.export.mode == "direct" else ("torch",),
        # A repro is a new file each time that it is written, so only its content may count.
        settings=(
            options.export,
            options.input_shapes,
            options.search,
            None if case.is_plain_script else case.model.torch,
        ),
        files=[data.file for data in case.inputs if data.file],
    )


def writes(case: Case) -> tuple[str, ...]:
    program = ("model.mlir",) if case.options.export.mode == "direct" else ("model.onnx", "model.onnx.data")
    data = ("data/input.*", "data/expected.*", "data/moves.*", "data/from-pytorch", "data/samples/*/*")
    return (*program, "export.json", "exported.json", *data)


def gptq_back_end(transformers: str) -> tuple[str, ...]:
    """The packages with which that version of transformers loads a GPTQ checkpoint."""
    return next(names for since, names in _GPTQ_BACK_ENDS if Version(transformers) >= Version(since))


def export_tools(case: Case, toolchain: Toolchain) -> Tools:
    """The export environment, with a GPTQ library if the model needs one."""
    source = case.model.torch
    assert source
    quantization = read_json(Path(source.source, "config.json")).get("quantization_config") or {}
    if not source.gptq and quantization.get("quant_method") != "gptq":
        return toolchain.torch
    if case.options.export.random_weights:
        return toolchain.needing(_AUTO_GPTQ).torch
    have = toolchain.torch.packages
    if "optimum" in have and ("auto-gptq" in have or "gptqmodel" in have):
        return toolchain.torch
    return toolchain.needing(gptq_back_end(have.get("transformers", "0"))).torch


def export_job(case: Case, toolchain: Toolchain) -> dict[str, Any]:
    """What the PyTorch workers are told."""
    assert case.model.torch
    if any(data.file is None for data in case.inputs):
        raise BadInput("A PyTorch model takes --input as .npy files only.")
    job = asdict(case.options.export) | {
        "model": asdict(case.model.torch),
        "input_shapes": case.options.input_shapes,
        "search": asdict(case.options.search),
        "most_bytes": most_input_bytes(case.options),
        "input_files": [str(data.file) for data in case.inputs],
    }
    if case.options.export.mode == "direct":
        tools = toolchain.torch_mlir or toolchain.iree
        paths = [str(tools.site)] if tools.site else tools.env.get("PYTHONPATH", "").split(":")
        job |= {"importer": _FX_IMPORTERS[tools.project], "importer_paths": paths}
    return job


def _by_progress(failure: Failure, reached: dict[str, Any]) -> Failure:
    """How far the worker got tells a failure of the model from one of the export, where the text does not."""
    if "problem" in reached:
        raise BadInput(f"{reached['problem']}.")
    failure = failure.with_details(**{name: reached[name] for name in ("exporter", "opset") if reached.get(name)})
    # A script may export while it loads.
    unsure = (
        ["unknown", "model-error"] if reached.get("phase") == "load" else ["unknown", "model-error", "export-error"]
    )
    kind, owner, why = "model-error", "user", "it fails before any export"
    if reached.get("phase") == "export":
        kind, owner, why = "export-error", "pytorch", "the model ran, and then the export failed"
    if not reached or failure.kind not in unsure or failure.kind == kind:
        return failure
    failure = replace(failure, kind=kind, signature=kind + failure.signature.removeprefix(failure.kind), advice="")
    return failure.blamed_on(owner, why, verified=False)


def perform(job: Job) -> StageRecord:
    case, run, source, export = job.case, job.run, job.case.model.torch, job.case.options.export
    assert source
    tools = export_tools(case, job.toolchain)
    if export.mode == "direct":
        run.mlir = run.folder / "model.mlir"
    else:
        run.onnx = run.folder / "model.onnx"
    write_json(run.folder / "export.json", export_job(case, job.toolchain))
    command = worker(
        tools.python, "pytorch.export", "export.json", preload=TORCH_MODULES, cwd=run.folder, env=tools.env
    )
    if source.plain and job.shortcuts.public:
        command = Command((tools.python, source.source), run.folder, tools.env)
    record = job.execute("model-run", "export", command, tools)

    notes = []
    if source.always_random or (export.random_weights and source.form == "hub"):
        notes.append("The weights are random.")
    if layers := export.layers or (export.random_weights and source.random_layers):
        notes.append(f"The model is cut to {layers} layer(s).")
    reached = read_json(run.folder / "exported.json")
    notes += [f"{TRACED}: {text}." for text in reached.get("traced_away", ())]
    read = set(reached.get("depends", ())) - {source.source, *map(str, case.files)}
    return replace(
        record,
        failures=tuple(_by_progress(failure, reached) for failure in record.failures),
        notes=tuple(notes),
        files={name: identity.of_read(name) for name in sorted(read)} | reached.get("revisions", {}),
    )

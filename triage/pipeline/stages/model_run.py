"""The model-run stage: load a PyTorch model, run it, and export it."""

import re
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from triage.case import Case
from triage.failures import Failure
from triage.failures.failure import without_op
from triage.pipeline import identity
from triage.pipeline.execute import most_input_bytes
from triage.pipeline.job import Depends, Job
from triage.pipeline.records import TRACED, StageRecord
from triage.programs import tensors
from triage.programs.torch_scripts import FX_IMPORTERS, ScriptExport, export_in
from triage.system.errors import BadInput, ToolMissing
from triage.system.files import read_json, write_json
from triage.system.processes import Command, worker
from triage.toolchains import Toolchain, ToolchainSpec, Tools

GIVES = ("onnx", "mlir")
_TORCH_MODULES = (
    "torch",
    "torch.onnx",
    "onnx",
    "onnxscript",
    "torch._dynamo",
    "torch.onnx._internal.exporter._core",
    "torch.export._trace",
)

_IMPORTERS = re.compile(r'^ *File ".*/(fx_importer|turbine)[./]', re.MULTILINE)
_HUB_MODULES = (
    "transformers.modeling_utils",
    "transformers.generation.utils",
    "transformers.models.auto.tokenization_auto",
)
"""A script gets none of these beforehand, since it may set variables that they read."""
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
        projects=("torch", "iree", "torch-mlir") if case.route != "onnx" else ("torch",),
        # A repro is a new file each time that it is written, so only its content may count.
        settings=(
            options.export,
            case.route,
            options.input_shapes,
            options.search,
            [data.text for data in case.inputs],
            None if case.is_plain_script else case.model.torch,
        ),
        files=[data.file for data in case.inputs if data.file],
    )


def writes(case: Case) -> tuple[str, ...]:
    program = ("model.onnx", "model.onnx.data") if case.route == "onnx" else ("model.mlir",)
    data = (
        "data/input.*",
        "data/expected.*",
        "data/moves.*",
        "data/from-pytorch",
        "data/samples/*/*",
        "data/calls/*/*",
    )
    return (*program, "export.json", "exported.json", *data)


def gptq_back_end(transformers: str) -> tuple[str, ...]:
    """The packages with which that version of transformers loads a GPTQ checkpoint."""
    return next(names for since, names in _GPTQ_BACK_ENDS if Version(transformers) >= Version(since))


def _script_of(case: Case) -> ScriptExport:
    assert case.model.torch
    return export_in(case.path) if case.model.torch.form == "script" else ScriptExport()


def importing_tools(case: Case, toolchain: Toolchain) -> Tools:
    """Those whose FX importer is used. A script that calls torch-mlir's gets torch-mlir's."""
    if case.route == "turbine":
        return toolchain.iree
    if toolchain.torch_mlir or not _script_of(case).uses("torch_mlir"):
        return toolchain.torch_mlir or toolchain.iree
    with suppress(ToolMissing):
        return toolchain.tools("torch-mlir")
    return toolchain.variant("torch-mlir", "latest").tools("torch-mlir")


def importer_paths(case: Case, toolchain: Toolchain) -> dict[str, list[str]]:
    """By the name of each package that the export takes from other tools than torch's."""
    script, needed = _script_of(case), []
    if case.route != "onnx" or script.uses("torch_mlir"):
        needed.append(importing_tools(case, toolchain))
    if script.uses("iree"):
        needed.append(toolchain.iree)
    return {
        each.project.replace("-", "_"): [str(each.site)] if each.site else each.env.get("PYTHONPATH", "").split(":")
        for each in needed
    }


def export_tools(case: Case, toolchain: Toolchain) -> Tools:
    """The export environment, with iree-turbine and a GPTQ library if the model needs them."""
    source = case.model.torch
    assert source
    needs_turbine = case.route == "turbine" or "iree.turbine" in _script_of(case).libraries
    if needs_turbine and "iree-turbine" not in toolchain.torch.packages:
        toolchain = toolchain.needing(("iree-turbine",))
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
        raise BadInput("A PyTorch model takes --input as .npy files only, or as raw files such as 2x3xf32=@x.bin.")
    job = asdict(case.options.export) | {
        "mode": case.route,
        "model": asdict(case.model.torch),
        "script": asdict(_script_of(case)),
        "importer_paths": importer_paths(case, toolchain),
        "input_shapes": case.options.input_shapes,
        "search": asdict(case.options.search),
        "most_bytes": most_input_bytes(case.options),
        "input_files": [str(tensors.in_a_file(data)) for data in case.inputs],
    }
    if case.route == "direct":
        job["importer"] = FX_IMPORTERS[importing_tools(case, toolchain).project]
    return job


def torch_worker(case: Case, toolchain: Toolchain, folder: Path, name: str, *args: str) -> Command:
    tools, is_hub = export_tools(case, toolchain), case.model.torch is not None and case.model.torch.form == "hub"
    preload = (*_TORCH_MODULES, *(_HUB_MODULES if is_hub else ()))
    return worker(tools.python, f"pytorch.{name}", *args, preload=preload, cwd=folder, env=tools.env)


def _of_the_importer(failure: Failure, reached: dict[str, Any], log: str) -> Failure:
    """The op stays out of the signature, since the log of a plain script does not name it. So do the model's names."""
    signature = "import-error" + re.sub(r" '.*'$", "", without_op(failure.signature).removeprefix(failure.kind))
    failure = replace(failure, kind="import-error", op=reached.get("op") or failure.op, signature=signature, advice="")
    if _IMPORTERS.findall(log)[-1] == "turbine":
        return failure.blamed_on("iree", "torch.export made the program, and then iree-turbine failed", verified=False)
    return failure.blamed_on("torch-mlir", "torch.export made the program, and then its importer failed", verified=True)


def by_progress(failure: Failure, reached: dict[str, Any], log: str) -> Failure:
    """How far the worker got tells a failure of the model from one of the export, where the text does not."""
    if "problem" in reached:
        raise BadInput(f"{reached['problem']}.")
    failure = failure.with_details(**{name: reached[name] for name in ("exporter", "opset") if reached.get(name)})
    may_import = reached.get("phase", "import") == "import" and failure.traits.lasts and failure.kind != "crash"
    if may_import and _IMPORTERS.search(log):
        return _of_the_importer(failure, reached, log)
    if branch := reached.get("branch"):
        why = "torch.export cannot follow Python that depends on a tensor's values"
        return replace(failure.blamed_on("user", why, verified=True), advice=branch)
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


def plain_environment(case: Case, toolchain: Toolchain) -> dict[str, str]:
    """In which a repro runs as it would where its requirements are installed."""
    env = dict(export_tools(case, toolchain).env)
    own = set(sys.path) if toolchain.torch.python == sys.executable else set()
    paths = [path for each in importer_paths(case, toolchain).values() for path in each if path not in own]
    return env | ({"PYTHONPATH": ":".join(filter(None, [env.get("PYTHONPATH"), *paths]))} if paths else {})


def perform(job: Job) -> StageRecord:
    case, run, source, export = job.case, job.run, job.case.model.torch, job.case.options.export
    assert source
    tools = export_tools(case, job.toolchain)
    if case.route != "onnx":
        run.mlir = run.folder / "model.mlir"
    else:
        run.onnx = run.folder / "model.onnx"
    write_json(run.folder / "export.json", export_job(case, job.toolchain))
    command = torch_worker(case, job.toolchain, run.folder, "export", "export.json")
    if source.plain and job.shortcuts.public:
        command = Command((tools.python, source.source), run.folder, plain_environment(case, job.toolchain))
    record = job.execute("model-run", "export", command, tools)

    notes = []
    if source.always_random or (export.random_weights and source.form == "hub"):
        notes.append("The weights are random.")
    reached = read_json(run.folder / "exported.json")
    notes += reached.get("notes", ())
    notes += [f"{TRACED}: {text}." for text in reached.get("traced_away", ())]
    log = run.log("model-run").read_text("utf-8", "replace") if record.failures else ""
    read = set(reached.get("depends", ())) - {source.source, *map(str, case.files)}
    return replace(
        record,
        failures=tuple(by_progress(failure, reached, log) for failure in record.failures),
        notes=tuple(notes),
        files={name: identity.of_read(name) for name in sorted(read)} | reached.get("revisions", {}),
    )

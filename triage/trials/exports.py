"""The Python that a PyTorch case is exported in, the job that its workers are given, and the calls that they record."""

import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from triage.case import Case, Export, Options
from triage.failures import Failure
from triage.programs import tensors
from triage.programs.model import Model, TorchSource
from triage.programs.torch_calls import Calls
from triage.programs.torch_scripts import FX_IMPORTERS, ScriptExport, export_in
from triage.system import processes
from triage.system.documents import as_json
from triage.system.errors import BadInput, NoAnswer, ToolMissing
from triage.system.files import digest, read_json, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import CallFailed, Limits, Python, discard
from triage.system.processes.supervise import Sink
from triage.system.progress import activity
from triage.toolchains import Toolchain, Tools
from triage.trials.trial import Trial, most_input_bytes

_TORCH_MODULES = (
    "torch",
    "torch.onnx",
    "onnx",
    "onnxscript",
    "torch._dynamo",
    "torch.onnx._internal.exporter._core",
    "torch.export._trace",
)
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

_IMPORTS = {
    FX_IMPORTERS["iree"]: """from iree.compiler.extras.fx_importer import FxImporter
importer = FxImporter()
importer.import_frozen_program(program)
with open("exported.mlir", "w") as file:
    importer.module_op.print(file=file)""",
    FX_IMPORTERS["torch-mlir"]: """from torch_mlir import fx
with open("exported.mlir", "w") as file:
    print(fx.export_and_import(program, decomposition_table={}), file=file)""",
    "turbine": 'import iree.turbine.aot as aot\naot.export(program).save_mlir("exported.mlir")',
}


def gptq_back_end(transformers: str) -> tuple[str, ...]:
    """The packages with which that version of transformers loads a GPTQ checkpoint."""
    return next(names for since, names in _GPTQ_BACK_ENDS if Version(transformers) >= Version(since))


def _script_of(case: Case) -> ScriptExport:
    assert case.model.torch
    return export_in(case.path) if case.model.torch.form == "script" else ScriptExport()


def importing_tools(case: Case, toolchain: Toolchain) -> Tools:
    """Choose the tools whose FX importer is used. A script that calls torch-mlir's gets torch-mlir's."""
    if case.route == "turbine":
        return toolchain.iree
    if toolchain.torch_mlir or not _script_of(case).uses("torch_mlir"):
        return toolchain.torch_mlir or toolchain.iree
    with suppress(ToolMissing):
        return toolchain.tools("torch-mlir")
    return toolchain.variant("torch-mlir", "latest").tools("torch-mlir")


def importer_paths(case: Case, toolchain: Toolchain) -> dict[str, list[str]]:
    """Return the paths of each package that the export takes from other tools than torch's."""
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


def torch_python(case: Case, toolchain: Toolchain) -> Python:
    """Return the interpreter of a case's export environment."""
    tools, is_hub = export_tools(case, toolchain), case.model.torch is not None and case.model.torch.form == "hub"
    return Python(tools.python, (*_TORCH_MODULES, *(_HUB_MODULES if is_hub else ())), tools.env)


def call_on_the_model(
    case: Case, toolchain: Toolchain, function: str, *args: object, cwd: Path, limits: Limits, hear: Sink = discard
) -> Any:
    """Call a function that loads a case's PyTorch model. Its first argument is the export job. Raises CallFailed."""
    job = as_json(export_job(case, toolchain))
    return processes.call(torch_python(case, toolchain), function, (job, *args), limits, cwd=cwd, hear=hear)


def plain_environment(case: Case, toolchain: Toolchain) -> dict[str, str]:
    """Return the environment in which a repro runs as it would where its requirements are installed."""
    env = dict(export_tools(case, toolchain).env)
    own = set(sys.path) if toolchain.torch.python == sys.executable else set()
    paths = [path for each in importer_paths(case, toolchain).values() for path in each if path not in own]
    return env | ({"PYTHONPATH": ":".join(filter(None, [env.get("PYTHONPATH"), *paths]))} if paths else {})


def is_about_the_graph(case: Case, failure: Failure) -> bool:
    """Whether torch.export made a program, which then failed without ONNX."""
    is_past = failure.stage != "model-run" or failure.kind == "import-error"
    return case.is_pytorch and case.route != "onnx" and is_past


def _record(trial: Trial, path: Path, of_the_graph: bool) -> None:
    """Write the calls to a file, or else what the worker printed to calls.txt."""
    case, folder = trial.case, trial.run.folder
    function = "pytorch.graph_calls.record" if of_the_graph else "pytorch.record_calls.record"
    args = [[str(data.file) for data in trial.run.inputs]] if of_the_graph else []
    with OwnFiles(folder).writing("calls.????????.json", "calls.txt"), activity("recording the model's calls"):
        try:
            write_text(path, call_on_the_model(case, trial.toolchain, function, *args, cwd=folder, limits=trial.limits))
        except CallFailed as failed:
            write_text(folder / "calls.txt", failed.printed)


def recorded_calls(trial: Trial, of_the_graph: bool = False) -> Calls:
    """The calls that the model of a run makes, or those of its exported graph. They are kept in its folder."""
    run = trial.run
    record = run.stages["model-run"]
    path = run.folder / f"calls.{digest(record.key, record.files, of_the_graph)[:8]}.json"
    if not read_json(path):
        _record(trial, path, of_the_graph)
    if not (document := read_json(path)):
        raise NoAnswer("No repro: the failure comes while the script or model is loaded, before calls are recorded.")
    if not document["calls"]:
        raise NoAnswer("No repro: the model fails before it makes any torch call.")
    if not of_the_graph:
        return Calls.from_json(document)
    export = "program = torch.export.export(model, inputs{shapes}).run_decompositions({})\n"
    return Calls.from_json(
        document, export + _IMPORTS[export_job(trial.case, trial.toolchain).get("importer", "turbine")]
    )


def case_of(calls: Calls, original: Case, folder: Path) -> Case:
    """Write calls to `folder`/repro.py, as a case that runs in the original's environment."""
    assert original.model.torch
    path = folder / "repro.py"
    write_text(path, calls.script())
    source = TorchSource("script", str(path), str(folder), plain=True)
    options = original.options
    model, export = Model(original.name, "pytorch", path, source), Export(mode=original.route)
    if original.route == "onnx":
        return Case(model, Options(timeout=options.timeout, memory=options.memory, export=export))
    return Case(model, replace(options, export=export, input_shapes=(), function=None)).without_search()

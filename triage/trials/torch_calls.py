"""Record a PyTorch case's calls, and make cases of some of them."""

from dataclasses import replace
from pathlib import Path

from triage.case import Case, Export, Options
from triage.failures import Failure
from triage.programs.model import Model, TorchSource
from triage.programs.torch_calls import Calls
from triage.programs.torch_scripts import FX_IMPORTERS
from triage.system.errors import NoAnswer
from triage.system.files import digest, read_json, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import CallFailed
from triage.system.progress import activity
from triage.trials.exports import call_on_the_model, export_job
from triage.trials.trial import Trial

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
    """`folder`/repro.py, as a case that runs in the original's environment."""
    assert original.model.torch
    path = folder / "repro.py"
    write_text(path, calls.script())
    source = TorchSource("script", str(path), str(folder), plain=True)
    options = original.options
    model, export = Model(original.name, "pytorch", path, source), Export(mode=original.route)
    if original.route == "onnx":
        return Case(model, Options(timeout=options.timeout, memory=options.memory, export=export))
    return Case(model, replace(options, export=export, input_shapes=(), function=None)).without_search()

"""Record a PyTorch case's calls, and make cases of some of them."""

from dataclasses import replace
from pathlib import Path

from triage.case import Case, Export, Options, limits_of
from triage.failures import Failure
from triage.programs.model import Model, TorchSource
from triage.programs.torch_calls import Calls
from triage.programs.torch_scripts import FX_IMPORTERS
from triage.system import processes
from triage.system.errors import NoAnswer
from triage.system.files import digest, read_json, write_json, write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.exports import export_job, torch_worker
from triage.trials.records import Run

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
    return case.format == "pytorch" and case.route != "onnx" and is_past


def recorded_calls(case: Case, toolchain: Toolchain, run: Run, of_the_graph: bool = False) -> Calls:
    """The calls that the model of a run makes, or those of its exported graph. They are kept in its folder."""
    record, job = run.stages["model-run"], export_job(case, toolchain)
    job["failing_inputs"] = [str(data.file) for data in run.inputs]
    path = run.folder / f"calls.{digest(record.key, record.files, of_the_graph)[:8]}.json"
    if not read_json(path):
        with (
            OwnFiles(run.folder).writing("calls.????????.json", "calls.txt", "calls-job.json"),
            activity("recording the model's calls"),
        ):
            write_json(run.folder / "calls-job.json", job)
            name = "graph_calls" if of_the_graph else "record_calls"
            command = torch_worker(case, toolchain, run.folder, name, "calls-job.json", path.name)
            processes.run(command, run.folder / "calls.txt", limits_of(case.options))
    if not (document := read_json(path)):
        raise NoAnswer("No repro: the failure comes while the script or model is loaded, before calls are recorded.")
    if not document["calls"]:
        raise NoAnswer("No repro: the model fails before it makes any torch call.")
    if not of_the_graph:
        return Calls.from_json(document)
    export = "program = torch.export.export(model, inputs{shapes}).run_decompositions({})\n"
    return Calls.from_json(document, export + _IMPORTS[job.get("importer", "turbine")])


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

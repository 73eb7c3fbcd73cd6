"""Record a PyTorch case's calls, and make cases of some of them."""

from pathlib import Path

from triage.case import Case, Export, Options, limits_of
from triage.pipeline.records import Run
from triage.pipeline.stages.model_run import TORCH_MODULES, export_job, export_tools
from triage.programs.model import Model, TorchSource
from triage.programs.torch_calls import Calls
from triage.system import processes
from triage.system.errors import NoAnswer
from triage.system.files import digest, read_json, write_json, write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain


def recorded_calls(case: Case, toolchain: Toolchain, run: Run) -> Calls:
    """The calls that the model of a run makes. They are kept in its folder."""
    record = run.stages["model-run"]
    path = run.folder / f"calls.{digest(record.key, record.files)[:8]}.json"
    if not read_json(path):
        tools = export_tools(case, toolchain)
        with (
            OwnFiles(run.folder).writing("calls.????????.json", "calls.txt", "calls-job.json"),
            activity("recording the model's calls"),
        ):
            write_json(run.folder / "calls-job.json", export_job(case, toolchain))
            command = processes.worker(
                tools.python,
                "pytorch.record_calls",
                "calls-job.json",
                path.name,
                preload=TORCH_MODULES,
                cwd=run.folder,
                env=tools.env,
            )
            processes.run(command, run.folder / "calls.txt", limits_of(case.options))
    if not (document := read_json(path)):
        raise NoAnswer("No repro: the failure comes while the script or model is loaded, before calls are recorded.")
    if not document["calls"]:
        raise NoAnswer("No repro: the model fails before it makes any torch call.")
    return Calls.from_json(document)


def case_of(calls: Calls, original: Case, folder: Path) -> Case:
    """`folder`/repro.py, as a case that runs in the original's environment."""
    assert original.model.torch
    path = folder / "repro.py"
    write_text(path, calls.script())
    source = TorchSource("script", str(path), str(folder), plain=True)
    options = original.options
    export = Export(mode=options.export.mode)
    return Case(
        Model(original.name, "pytorch", path, source),
        Options(timeout=options.timeout, memory=options.memory, export=export),
    )

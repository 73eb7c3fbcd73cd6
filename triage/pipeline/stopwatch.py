"""Time the compilation or the run of a case, as often as needed."""

import json
import os
from dataclasses import replace
from pathlib import Path

from triage.case import Case, limits_of
from triage.pipeline import Run, StageRecord
from triage.pipeline.own_command import search_path
from triage.pipeline.ratios import Stopwatch
from triage.system import processes
from triage.system.processes import Command
from triage.toolchains import Toolchain
from triage.toolchains.tools import libraries_near

TIMED_STAGES = {"compile": ("torch-mlir", "iree-compile"), "run": ("inference",)}
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class NotTimed(Exception):
    """The message says why."""


def _timed(command: Command, case: Case, run: Run) -> float:
    ended = processes.run(command, run.folder / "timed.log", limits_of(case.options))
    if not ended.ok:
        raise NotTimed(f"{Path(command.argv[0]).name} passed once, and then failed")
    return ended.seconds


def _benchmark(tool: str, running: Command, case: Case, run: Run) -> Stopwatch:
    """iree-benchmark-module leaves out the start of the process and the loading of the module."""
    args = [arg for arg in running.argv[1:] if not arg.startswith("--output")]
    report = run.folder / "benchmark.json"
    command = replace(running, argv=(tool, *args, "--benchmark_min_time=0.2", f"--benchmark_out={report}"))

    def seconds() -> float:
        _timed(command, case, run)
        first = json.loads(report.read_text("utf-8"))["benchmarks"][0]
        return float(first["real_time"] * _SECONDS_IN[first["time_unit"]])

    return seconds


def _again(record: StageRecord, case: Case, toolchain: Toolchain, run: Run, aside: Path | None) -> Command:
    env = record.env | ({"PATH": search_path(toolchain)} if case.has_own_command else {})
    if aside:
        # A copied tool would otherwise load the libraries of the build tree, which has moved on.
        folders = {str(library.parent) for folder in aside.iterdir() for library in libraries_near(folder)}
        env["LD_LIBRARY_PATH"] = os.pathsep.join([*sorted(folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    return Command(record.argv, run.folder, env)


def stopwatch(what: str, case: Case, toolchain: Toolchain, run: Run, aside: Path | None) -> Stopwatch:
    """Repeats the commands of a run that has passed. `aside` may hold copies of a build's tools."""
    if run.failure and run.failure.kind != "numerics":
        raise NotTimed(run.failure.message)
    records = [record for name, record in run.stages.items() if case.has_own_command or name in TIMED_STAGES[what]]
    if not (commands := [_again(record, case, toolchain, run, aside) for record in records if record.argv]):
        raise NotTimed(" ".join(run.remarks))
    runs_a_module = what == "run" and not case.has_own_command
    if runs_a_module and (tool := toolchain.iree.find("iree-benchmark-module", native=True)):
        return _benchmark(tool, commands[0], case, run)
    return lambda: sum(_timed(command, case, run) for command in commands)

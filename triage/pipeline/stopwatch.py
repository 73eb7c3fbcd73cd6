"""Time the compilation or the run of a case, as often as needed."""

import json
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from triage.case import Case, limits_of
from triage.pipeline.ratios import NotTimed, Stopwatch
from triage.samples.turns import WARMS_UP_BELOW
from triage.system import processes
from triage.system.processes import Command
from triage.toolchains import Toolchain
from triage.toolchains.tools import libraries_near
from triage.trials.module_calls import module_command
from triage.trials.own_command import search_path
from triage.trials.records import Run, StageRecord
from triage.trials.trial import Trial

TIMED_STAGES = {"compile": ("torch-mlir", "iree-compile"), "run": ("inference",)}
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
TURN = 0.1
"""The least seconds that one side is timed for at a stretch."""
_TOOL, _WORKERS = "iree-benchmark-module", "--task_topology_group_count"
_CPUS, _MOST_WORKERS = "--task_topology_cpu_ids", "--task_topology_max_group_count"


def _has_workers(args: Sequence[str]) -> bool:
    return any(arg.startswith("--device=local-task") for arg in args)


def _workers_in(args: Sequence[str]) -> int | None:
    """How many workers the runtime's flags ask for. A list of CPUs has one for each, and overrides a count."""
    values = [(name, value) for name, _, value in (arg.partition("=") for arg in args)]
    listed = sum(len(re.findall(r"\d+", value)) for name, value in values if name == _CPUS)
    counts = [int(value) for name, value in values if name == _WORKERS and value.isdecimal()]
    return listed or (counts[-1] if counts else None) or None


@dataclass
class Benchmark:
    """iree-benchmark-module leaves out the start of the process and the loading of the module."""

    command: Command
    case: Case
    turn: float = TURN
    _last: float | None = None

    @classmethod
    def of(cls, trial: Trial, turn: float = TURN) -> "Benchmark":
        """Of the run's module, on its inputs. Raises NotTimed."""
        if not (tool := trial.toolchain.iree.find(_TOOL, native=True)):
            raise NotTimed(f"these tools have no {_TOOL}")
        running = module_command(trial, trial.run.inputs)
        args = list(running.argv[1:])
        # The runtime chooses its own number of workers otherwise, which the reference could not follow.
        if _has_workers(args) and _workers_in(args) is None:
            cores = min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))
            most = [int(arg.partition("=")[2]) for arg in args if re.fullmatch(rf"{_MOST_WORKERS}=[1-9]\d*", arg)]
            args.append(f"{_WORKERS}={min([cores, *most])}")
        return cls(replace(running, argv=(tool, *args)), trial.case, turn)

    @property
    def threads(self) -> int:
        return (_has_workers(self.command.argv) and _workers_in(self.command.argv)) or 1

    @property
    def clock(self) -> str:
        """CPU time hardly depends on what else the machine does, but it does not tell of several threads or a GPU."""
        return "cpu_time" if "--device=local-sync" in self.command.argv else "real_time"

    def output(self, *more: str) -> str:
        output = bytearray()
        command = replace(self.command, argv=(*self.command.argv, *more))
        if not (ended := processes.run(command, output.extend, limits_of(self.case.options))).ok:
            last = output.decode(errors="replace").strip().rpartition("\n")[2][:200]
            raise NotTimed(f"{_TOOL} hit the {ended.limit} limit" if ended.limit else f"{_TOOL} fails: {last}")
        return output.decode(errors="replace")

    def _report(self, *more: str) -> dict[str, float]:
        with tempfile.NamedTemporaryFile(prefix="triage-") as report:
            self.output(*more, f"--benchmark_min_time={self.turn}", f"--benchmark_out={report.name}")
            rows = json.loads(report.read() or "{}").get("benchmarks", ())
        return {row["name"]: row[self.clock] * SECONDS_IN[row["time_unit"]] for row in rows}

    def seconds(self) -> float:
        """One turn. A first call also faults the weights in, so a short one is made again after a warm-up."""
        is_short = self._last is not None and self._last < WARMS_UP_BELOW
        if not (found := self._report(*["--benchmark_min_warmup_time=0.001"] * is_short)):
            raise NotTimed(f"{_TOOL} found no function to time")
        is_first, self._last = self._last is None, next(iter(found.values()))
        return self.seconds() if is_first and self.turn / 4 < self._last < WARMS_UP_BELOW else self._last

    def of_dispatches(self, module: Path) -> dict[str, float]:
        """For a module of benchmarks that the compiler wrote."""
        tool, *args = self.command.argv
        argv = (tool, f"--module={module}", *(arg for arg in args if arg.startswith(("--device", "--task"))))
        return replace(self, command=replace(self.command, argv=argv), turn=self.turn / 5)._report()


def _timed(command: Command, case: Case, run: Run) -> float:
    ended = processes.run(command, run.folder / "timed.log", limits_of(case.options))
    if not ended.ok:
        raise NotTimed(f"{Path(command.argv[0]).name} passed once, and then failed")
    return ended.seconds


def _again(record: StageRecord, case: Case, toolchain: Toolchain, run: Run, aside: Path | None) -> Command:
    env = record.env | ({"PATH": search_path(toolchain)} if case.has_own_command else {})
    if aside:
        # A copied tool would otherwise load the libraries of the build tree, which has moved on.
        folders = {str(library.parent) for folder in aside.iterdir() for library in libraries_near(folder)}
        env["LD_LIBRARY_PATH"] = os.pathsep.join([*sorted(folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])])
    return Command(record.argv, run.folder, env)


def stopwatch(what: str, trial: Trial, aside: Path | None = None) -> Stopwatch:
    """Repeats the commands of a run that has passed. `aside` may hold copies of a build's tools."""
    case, toolchain, run = trial.case, trial.toolchain, trial.run
    if run.failure and run.failure.kind != "numerics":
        raise NotTimed(run.failure.message)
    records = [record for name, record in run.stages.items() if case.has_own_command or name in TIMED_STAGES[what]]
    if not (commands := [_again(record, case, toolchain, run, aside) for record in records if record.argv]):
        raise NotTimed(" ".join(run.remarks))
    runs_a_module = what == "run" and not case.has_own_command
    if runs_a_module and (tool := toolchain.iree.find(_TOOL, native=True)):
        args = (arg for arg in commands[0].argv[1:] if not arg.startswith("--output"))
        return Benchmark(replace(commands[0], argv=(tool, *args)), case, 2 * TURN).seconds
    return lambda: sum(_timed(command, case, run) for command in commands)

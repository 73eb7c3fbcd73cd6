"""Time the compilation or the run of a case, as often as needed."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from triage.programs.data import Data
from triage.speed.ratios import NotTimed, Stopwatch
from triage.speed.turns import WARMS_UP_BELOW
from triage.stages import STAGES
from triage.system import processes
from triage.system.errors import ToolMissing
from triage.system.files import read_json, scratch_folder
from triage.system.processes import Command, Exit
from triage.system.processes.ssh import ConnectionLost
from triage.system.processes.supervise import discard
from triage.toolchains.flags import flag_values
from triage.toolchains.tools import MAIN_TOOL, libraries_near
from triage.trials.module_runner import ModuleCall, Runner
from triage.trials.modules import module_call
from triage.trials.own_command import search_path
from triage.trials.places import Emulator
from triage.trials.trial import Trial

TIMED_STAGES = {"compile": ("torch-mlir", "iree-compile"), "run": ("inference",)}
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
TURN = 0.1
"""The least seconds that one side is timed for at a stretch."""
WORKERS = "--task_topology_group_count"
_CPUS, _MOST_WORKERS = "--task_topology_cpu_ids", "--task_topology_max_group_count"


def _has_workers(call: ModuleCall) -> bool:
    return any(device.startswith("local-task") for device in call.devices)


def clock_for(call: ModuleCall) -> str:
    """Choose CPU time where it can be used. It hardly depends on other work, but hides several threads or a GPU."""
    return "cpu_time" if "local-sync" in call.devices else "real_time"


def _workers_in(args: Sequence[str]) -> int | None:
    """How many workers the runtime's flags ask for. A list of CPUs has one for each, and overrides a count."""
    values = [(name, value) for name, _, value in (arg.partition("=") for arg in args)]
    listed = sum(len(re.findall(r"\d+", value)) for name, value in values if name == _CPUS)
    counts = [int(value) for name, value in values if name == WORKERS and value.isdecimal()]
    return listed or (counts[-1] if counts else None) or None


def _with_a_real_clock(runner: Runner) -> Runner:
    """Raise NotTimed unless the module runs on a real machine."""
    try:
        if isinstance(runner.place, Emulator):
            raise NotTimed("it runs under qemu, whose times say nothing of a real machine")
    except (ToolMissing, ConnectionLost) as why:
        raise NotTimed(str(why)) from None
    return runner


@dataclass
class Benchmark:
    """Times one call of a module. That leaves out the start of the process and the loading of the module."""

    runner: Runner
    call: ModuleCall
    turn: float = TURN
    _last: float | None = None

    @classmethod
    def of(cls, trial: Trial, turn: float = TURN, inputs: Sequence[Data] | None = None) -> "Benchmark":
        """Prepare to time a trial's module, by default on its own inputs. Raises NotTimed."""
        if not (runner := _with_a_real_clock(Runner(trial))).can_benchmark:
            raise NotTimed("these tools have no iree-benchmark-module")
        call = module_call(trial, trial.run.inputs if inputs is None else inputs)
        # The runtime chooses its own number of workers otherwise, which the reference could not follow.
        if _has_workers(call) and _workers_in(call.flags) is None:
            most = [int(each) for each in flag_values(call.flags, _MOST_WORKERS) if re.fullmatch(r"[1-9]\d*", each)]
            call = call.with_flags(f"{WORKERS}={min([runner.place.cores, *most])}")
        return cls(runner, call, turn)

    @property
    def threads(self) -> int:
        return (_has_workers(self.call) and _workers_in(self.call.flags)) or 1

    def output(self, *more: str) -> str:
        """Run the benchmark with some more flags, and return what it prints. Raises NotTimed."""
        ended, printed = self.runner.benchmark(self.call.with_flags(*more))
        if ended.limit:
            raise NotTimed(f"iree-benchmark-module hit the {ended.limit} limit")
        if not ended.ok:
            without_frames = re.sub(r"(?m)^\[ *\d+\] .*", "", printed)
            last_line = without_frames.strip().rpartition("\n")[2][:200]
            raise NotTimed(f"iree-benchmark-module fails: {last_line}")
        return printed

    def _report(self, *more: str) -> dict[str, float]:
        with scratch_folder() as folder:
            self.output(*more, f"--benchmark_min_time={self.turn}", f"--benchmark_out={folder / 'report.json'}")
            rows = read_json(folder / "report.json").get("benchmarks", ())
        return {row["name"]: row[clock_for(self.call)] * SECONDS_IN[row["time_unit"]] for row in rows}

    def seconds(self) -> float:
        """Time one turn. A first call also faults the weights in, so a short one is made again after a warm-up."""
        is_short = self._last is not None and self._last < WARMS_UP_BELOW
        if not (found := self._report(*["--benchmark_min_warmup_time=0.001"] * is_short)):
            raise NotTimed("iree-benchmark-module found no function to time")
        is_first, self._last = self._last is None, next(iter(found.values()))
        return self.seconds() if is_first and self.turn / 4 < self._last < WARMS_UP_BELOW else self._last

    def of_dispatches(self, module: Path) -> dict[str, float]:
        """Time each function of a module of benchmarks that the compiler wrote, on the same devices."""
        flags = tuple(flag for flag in self.call.flags if flag.startswith(("--device", "--task")))
        return Benchmark(self.runner, ModuleCall(str(module), self.call.devices, flags=flags), self.turn / 5)._report()


def _timing(tool: str, work: Callable[[], Exit]) -> Stopwatch:
    """Make a stopwatch of a whole process that has passed before."""

    def seconds() -> float:
        if not (ended := work()).ok:
            raise NotTimed(f"{tool} passed once, and then failed")
        return ended.seconds

    return seconds


def _libraries_in(aside: Path | None) -> dict[str, str]:
    """Return the environment for copied tools. They would otherwise load the libraries of a tree that has moved on."""
    if aside is None:
        return {}
    folders = sorted({str(library.parent) for folder in aside.iterdir() for library in libraries_near(folder)})
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))}


def _of_stage(stage: str, trial: Trial, env: Mapping[str, str]) -> Stopwatch:
    """Make a stopwatch that repeats one stage of a trial."""
    run = trial.run
    if trial.case.has_own_command:
        command = Command(run.stages[stage].argv, run.folder, {**env, "PATH": search_path(trial.toolchain)})
        return _timing(Path(command.argv[0]).name, partial(processes.run, command, discard, trial.limits))
    if stage == "inference":
        runner, call = _with_a_real_clock(Runner(trial, env)), module_call(trial, run.inputs)
        if runner.can_benchmark:
            return Benchmark(runner, call, 2 * TURN).seconds
        return _timing("iree-run-module", partial(runner.listen_to, call, discard))
    compiler, source = replace(trial.compiler(stage), env=env), run.input_of(stage)
    assert source
    return _timing(MAIN_TOOL[compiler.tools.project], partial(compiler.compile, source, target=run.folder / "timed"))


def stopwatch(what: str, trial: Trial, aside: Path | None = None) -> Stopwatch:
    """Make a stopwatch of a trial that has passed: of `compile` or of `run`. `aside` may hold copies of its tools."""
    run = trial.run
    if run.failure and not run.failure.is_wrong_numbers:
        raise NotTimed(run.failure.message)
    stages = STAGES if trial.case.has_own_command else TIMED_STAGES[what]
    watches = [_of_stage(stage, trial, _libraries_in(aside)) for stage in stages if run.stages[stage].argv]
    if not watches:
        raise NotTimed(" ".join(run.remarks))
    return lambda: sum(watch() for watch in watches)

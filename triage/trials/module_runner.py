"""The one place that executes a compiled module, or writes the command for that as text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from triage.case import Archive
from triage.failures import classify_file
from triage.programs.data import Data
from triage.system import processes
from triage.system.errors import ToolMissing
from triage.system.processes import Command, Exit, Python
from triage.system.processes.ssh import ConnectionLost
from triage.system.processes.supervise import Sink
from triage.toolchains import targets
from triage.toolchains.flags import flag_values
from triage.toolchains.runtimes import RUNS, TIMES
from triage.trials.places import OtherMachine, ThisMachine, place_for
from triage.trials.records import Emulation, Run, StageRecord
from triage.trials.trial import Trial, failures_of

PRINT_ONLY_TYPES = "--output_max_element_count=0"


def _local(path: Path, folder: Path | None) -> Path:
    return path.relative_to(folder) if folder and path.is_relative_to(folder) else path


@dataclass(frozen=True)
class ModuleCall:
    """One call of a module's function, as data."""

    module: str
    devices: tuple[str, ...]
    function: str | None = None
    flags: tuple[str, ...] = ()
    """The runtime's other flags."""
    parameters: tuple[Archive, ...] = ()
    inputs: tuple[Data, ...] = ()
    outputs: tuple[str | None, ...] = ()
    """The file that each result goes to, or None to print it."""
    expected: tuple[Data, ...] = ()
    """What the runtime itself is to compare the results with."""
    emulation: Emulation | None = None
    """What a script needs to make the call without the machine that the module is for."""

    @classmethod
    def recorded_in(cls, run: Run) -> "ModuleCall":
        """Read back the call that a run made last, without its inputs. Its paths start at the run's folder."""
        record = run.stages["inference"]
        words = list(dropwhile(lambda word: not word.startswith("--module="), record.argv))
        known: tuple[str, ...] = ("--module=", "--device=", "--function=", "--input=", "--output=", PRINT_ONLY_TYPES)
        known += ("--parameters=",) if run.parameters else ()
        return cls(
            module=flag_values(words, "--module")[0],
            devices=flag_values(words, "--device"),
            function=next(reversed(flag_values(words, "--function")), None),
            flags=tuple(word for word in words if not word.startswith(known)),
            parameters=tuple(replace(each, file=_local(each.file, run.folder)) for each in run.parameters),
            outputs=tuple(None if each == "-" else each.removeprefix("@") for each in flag_values(words, "--output")),
            emulation=record.emulation,
        )

    def for_a_script(self, module: str, inputs: Sequence[Data] = ()) -> "ModuleCall":
        """Return the same call for a script in another folder, which also gets the results' files."""
        outputs = tuple(file and Path(file).name for file in self.outputs)
        return replace(self, module=module, inputs=tuple(inputs), outputs=outputs)

    def with_flags(self, *more: str) -> "ModuleCall":
        return replace(self, flags=(*self.flags, *more))

    def arguments(self, folder: Path | None = None) -> list[str]:
        """Spell the call for one of the runtime's tools that starts in `folder`."""
        return [
            f"--module={self.module}",
            *(f"--device={device}" for device in self.devices),
            *([f"--function={self.function}"] if self.function else []),
            *self.flags,
            *(archive.flag(str(_local(archive.file, folder))) for archive in self.parameters),
            *(f"--input={data.argument(folder)}" for data in self.inputs),
            *(f"--output=@{file}" if file else "--output=-" for file in self.outputs),
            *(f"--expected_output={data.argument(folder)}" for data in self.expected),
        ]


def out_of_reach(trial: Trial, stage: str, why: ToolMissing | ConnectionLost) -> StageRecord:
    """Make the record of a stage that lacks a machine or a tool. Its log alone gives the same failure."""
    sentence = " ".join(str(why).split())
    log = trial.run.log(stage)
    log.write_text(f"triage: {'' if isinstance(why, ConnectionLost) else 'the module cannot run here. '}{sentence}\n")
    failure = classify_file(log, stage)[0]
    failure = replace(failure, message=sentence, advice=failure.advice or sentence)
    return StageRecord(status="failed", failures=(failure,))


@dataclass(frozen=True)
class Runner:
    """Executes modules at a trial's place, with its runtime, within its limits and in its folder."""

    trial: Trial
    env: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def as_text(call: ModuleCall, timed: bool = False) -> list[str]:
        """Spell the command that anyone with the public tools would type to run the call, or to time it."""
        tool, emulation = TIMES if timed else RUNS, call.emulation
        return [*([*emulation.qemu, f"{emulation.tools}/{tool}"] if emulation else [tool]), *call.arguments()]

    @cached_property
    def place(self) -> ThisMachine:
        """Raises ToolMissing and ConnectionLost."""
        return place_for(self.trial.case.options, self.trial.toolchain.iree, self.trial.run.compile_flags)

    @property
    def is_plainly_local(self) -> bool:
        """Whether the module runs on this machine, with the toolchain's own runtime."""
        return type(self.place) is ThisMachine and self.trial.case.options.runtime is None

    def _command(self, tool: str, call: ModuleCall, public: bool = False) -> Command:
        folder = self.trial.run.folder
        if not self.is_plainly_local:
            return self.place.command(tool, call.arguments(folder), folder, self.env)
        executable = self.trial.toolchain.iree.require(tool, native=not public)
        return Command((executable, *call.arguments(folder)), folder, self.env)

    def _require_its_instructions(self) -> None:
        flags, has = self.trial.run.compile_flags, self.place.features
        if lacking := [
            name for name in targets.features_of(self.trial.toolchain.iree, flags) if has.get(name) is False
        ]:
            where = "This CPU" if type(self.place) is ThisMachine else f"The CPU ({self.place.name})"
            raise ToolMissing(
                f"{where} lacks {', '.join(lacking)}, which the module is compiled for, and stopped at an illegal"
                " instruction. Run it on such a CPU with --on ssh://HOST, or choose another --target."
            )

    def _with_its_place(self, record: StageRecord) -> StageRecord:
        """Say where a call was made. Raises ToolMissing if it is that place's fault that it failed."""
        if record.failures and not self.is_plainly_local:
            self.place.require_a_working_runtime()
        if record.failures and record.failures[0].details.get("signal") == "SIGILL":
            self._require_its_instructions()
        return replace(record, ran_on=self.place.name, emulation=self.place.emulation(self.trial.run.compile_flags))

    def run(self, call: ModuleCall) -> StageRecord:
        """Make a call as the inference stage: its output goes to that stage's log, and a failure is classified."""
        return self.run_all([(self, call)])[0]

    @staticmethod
    def run_all(calls: Sequence[tuple["Runner", ModuleCall]]) -> list[StageRecord]:
        """Make calls of one module as `run` does, each in its own folder. Another machine gets them in one trip."""
        first, trials = calls[0][0], [runner.trial for runner, _ in calls]
        iree, limits = first.trial.toolchain.iree, first.trial.limits
        try:
            is_plainly_local = first.is_plainly_local
        except (ToolMissing, ConnectionLost) as why:
            return [out_of_reach(trial, "inference", why) for trial in trials]
        if is_plainly_local:
            iree.require(RUNS)  # a toolchain that lacks its own tool says nothing about the model
        try:
            commands = [runner._command(RUNS, call, runner.trial.shortcuts.public) for runner, call in calls]
            if isinstance(first.place, OtherMachine):
                logs, records = [trial.run.log("inference") for trial in trials], []
                for command, log, ended in zip(
                    commands, logs, first.place.run_all(commands, logs, limits), strict=True
                ):
                    failures = () if ended.ok else failures_of("inference", RUNS, ended, log, limits)
                    records.append(StageRecord.of(command, ended.seconds, failures, versions=iree.versions))
            else:
                pairs = zip(trials, commands, strict=True)
                records = [trial.execute("inference", RUNS, command, iree) for trial, command in pairs]
            return list(map(first._with_its_place, records))
        except (ToolMissing, ConnectionLost) as why:
            return [out_of_reach(trial, "inference", why) for trial in trials]

    def listen_to(self, call: ModuleCall, hear: Sink, tool: str = RUNS) -> Exit:
        """Make a call for what it prints, or for its time. The trial's logs stay as they are."""
        try:
            return self.place.run(self._command(tool, call), hear, self.trial.limits)
        except (ToolMissing, ConnectionLost) as why:
            hear(f"\n{why}\n".encode())
            return Exit(1, 0)

    def run_in_one_process(self, call: ModuleCall, inputs: Sequence[Sequence[Data]], into: Path) -> None:
        """Make a call for each set of inputs, with the globals kept, and write `into`/N/actual.*. Raises CallFailed.

        iree-run-module makes only one call, so this takes the runtime's Python package, and is only for this machine.
        """
        tools = self.trial.toolchain.iree
        task = {
            "module": str(self.trial.run.folder / call.module),
            "devices": call.devices,
            "parameters": [(each.scope or "", str(each.file)) for each in call.parameters],
            "function": call.function,
            "calls": [[str(data.file) for data in each] for each in inputs],
        }
        python = Python(tools.python, env=tools.env)
        processes.call(python, "pytorch.in_iree.make_calls", (task,), self.trial.limits, cwd=into)

    @property
    def can_benchmark(self) -> bool:
        return self.place.runtime.path_of(TIMES) is not None

    def benchmark(self, call: ModuleCall) -> tuple[Exit, str]:
        """Time a call with iree-benchmark-module. Returns how that ended, and what it printed."""
        printed = bytearray()
        ended = self.listen_to(call, printed.extend, TIMES)
        return ended, printed.decode(errors="replace")

    def says(self, flag: str) -> str:
        """Return what the runtime prints for a flag that needs no module. Empty if that fails."""
        with suppress(ToolMissing, ConnectionLost):
            return self.place.says(RUNS, flag) or ""
        return ""

    def understands(self, flag: str) -> bool:
        """Tell whether the runtime's help lists a flag."""
        return f"{flag}=" in self.says("--help")

"""The one place that executes a compiled module, or writes the command for that as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.case import Archive
from triage.programs.data import Data
from triage.system import processes
from triage.system.processes import Command, Exit, Python, capture
from triage.system.processes.supervise import Sink
from triage.toolchains.flags import flag_values
from triage.trials.records import Run, StageRecord
from triage.trials.trial import Trial

_RUNS, _TIMES = "iree-run-module", "iree-benchmark-module"
PRINT_ONLY_TYPES = "--output_max_element_count=0"
_help: dict[str, str] = {}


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

    @classmethod
    def recorded_in(cls, run: Run) -> "ModuleCall":
        """Read back the call that a run made last, without its inputs. Its paths start at the run's folder."""
        _, *words = run.stages["inference"].argv
        known: tuple[str, ...] = ("--module=", "--device=", "--function=", "--input=", "--output=", PRINT_ONLY_TYPES)
        known += ("--parameters=",) if run.parameters else ()
        return cls(
            module=flag_values(words, "--module")[0],
            devices=flag_values(words, "--device"),
            function=next(reversed(flag_values(words, "--function")), None),
            flags=tuple(word for word in words if not word.startswith(known)),
            parameters=tuple(replace(each, file=_local(each.file, run.folder)) for each in run.parameters),
            outputs=tuple(None if each == "-" else each.removeprefix("@") for each in flag_values(words, "--output")),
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


@dataclass(frozen=True)
class Runner:
    """Executes modules on this machine, with a trial's runtime, within its limits and in its folder."""

    trial: Trial
    env: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def as_text(call: ModuleCall, timed: bool = False) -> list[str]:
        """Spell the command that anyone with the public tools would type to run the call, or to time it."""
        return [_TIMES if timed else _RUNS, *call.arguments()]

    def _command(self, tool: str, call: ModuleCall, public: bool = False) -> Command:
        executable, folder = self.trial.toolchain.iree.require(tool, native=not public), self.trial.run.folder
        return Command((executable, *call.arguments(folder)), folder, self.env)

    def run(self, call: ModuleCall) -> StageRecord:
        """Make a call as the inference stage: its output goes to that stage's log, and a failure is classified."""
        command = self._command(_RUNS, call, self.trial.shortcuts.public)
        return self.trial.execute("inference", _RUNS, command, self.trial.toolchain.iree)

    def listen_to(self, call: ModuleCall, hear: Sink) -> Exit:
        """Make a call for what it prints, or for its time. The trial's logs stay as they are."""
        return processes.run(self._command(_RUNS, call), hear, self.trial.limits)

    def run_in_one_process(self, call: ModuleCall, inputs: Sequence[Sequence[Data]], into: Path) -> None:
        """Make a call for each set of inputs, with the globals kept, and write `into`/N/actual.*. Raises CallFailed.

        iree-run-module makes only one call, so this takes the runtime's Python package.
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
        return self.trial.toolchain.iree.find(_TIMES, native=True) is not None

    def benchmark(self, call: ModuleCall) -> tuple[Exit, str]:
        """Time a call with iree-benchmark-module. Returns how that ended, and what it printed."""
        printed = bytearray()
        ended = processes.run(self._command(_TIMES, call), printed.extend, self.trial.limits)
        return ended, printed.decode(errors="replace")

    def understands(self, flag: str) -> bool:
        """Tell whether the runtime's help lists a flag."""
        tools = self.trial.toolchain.iree
        if tools.identity not in _help:
            _help[tools.identity] = capture(Command((tools.require(_RUNS, native=True), "--help")), 120)[1]
        return f"{flag}=" in _help[tools.identity]

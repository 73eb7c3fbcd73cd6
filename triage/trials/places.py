"""Where a module is run: on this machine, under qemu, or on another machine over ssh."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import psutil

from triage.case import LOCAL, QEMU, Case, Options
from triage.system import processes
from triage.system.errors import ToolMissing
from triage.system.files import scratch_folder
from triage.system.processes import Command, Exit, Limits, capture, ssh
from triage.system.processes.ssh import FileArgument, RemoteJob, SshAddress
from triage.system.processes.supervise import Sink
from triage.toolchains import Tools, cpus, runtimes, targets
from triage.toolchains.flags import flag_values
from triage.toolchains.runtimes import RUNS, TELLS_THE_CPU, Runtime
from triage.trials.records import Emulation

_DEBIAN = {"aarch64": "arm64", "x86_64": "amd64", "arm": "armhf"}
_OF_ANY_RISCV_LINUX = ("m", "a", "f", "d", "c")
_READS = re.compile(
    r"(--(?:module|flagfile)=|--parameters=(?:[^=/]*=)?|--(?:input|expected_output)=[^@]*[@*])(.+)", re.S
)
_WRITES = re.compile(r"(--output=@|--benchmark_out=)(.+)", re.S)
_answers: dict[object, str | None] = {}


@dataclass(frozen=True)
class ThisMachine:
    """The other places differ from this one in how they start a tool. Each method may raise ToolMissing."""

    runtime: Runtime
    architecture: str

    @property
    def name(self) -> str:
        """A few words for a summary or an issue. They never hold a host's name."""
        return LOCAL

    @property
    def cores(self) -> int:
        return min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0)))

    def path_of(self, tool: str) -> Path:
        if path := self.runtime.path_of(tool):
            return path
        raise ToolMissing(f"The runtime in {self.runtime.folders[0]} has no {tool}.")

    def command(self, tool: str, arguments: Sequence[str], folder: Path | None, env: Mapping[str, str]) -> Command:
        return Command((str(self.path_of(tool)), *arguments), folder, env)

    def run(self, command: Command, hear: Sink, limits: Limits) -> Exit:
        return processes.run(command, hear, limits)

    def emulation(self, flags: Sequence[str]) -> Emulation | None:
        """Return how someone with a machine like this one, and no board, runs the module."""
        return None

    def says(self, tool: str, *arguments: str) -> str | None:
        """Return what a tool prints, or None if it is missing or fails. It is asked once."""
        if (key := (self, tool, arguments)) not in _answers and self.runtime.path_of(tool):
            printed = bytearray()
            if self.run(self.command(tool, arguments, None, {}), printed.extend, Limits(120)).ok:
                _answers[key] = printed.decode(errors="replace")
        return _answers.get(key)

    @property
    def features(self) -> dict[str, bool]:
        """Whether the CPU has each feature that the runtime knows, by LLVM's name."""
        return {name: has == "1" for name, has in re.findall(r"(?m)^(\S+) +([01])$", self.says(TELLS_THE_CPU) or "")}

    def require_a_working_runtime(self) -> None:
        if self.says(RUNS, "--help") is None:
            raise ToolMissing(f"{RUNS} does not start there. {self._what_it_may_lack}")

    @property
    def _what_it_may_lack(self) -> str:
        return "It may be built for another machine. See --runtime."


def _libraries_for(architecture: str) -> str:
    """Where Debian and Ubuntu keep the C library of another architecture."""
    return f"/usr/{architecture}-linux-gnu{'eabihf' * (architecture == 'arm')}"


def _to_install_qemu(architecture: str) -> str:
    name = _DEBIAN.get(architecture, architecture)
    libraries = f" libc6-{name}-cross libstdc++6-{name}-cross" * (architecture != cpus.this_architecture())
    return f"On Debian or Ubuntu: sudo apt-get install qemu-user{libraries}"


@cache
def _cpus_of_qemu(qemu: str) -> list[str]:
    return capture(Command((qemu, "-cpu", "help")), 60)[1].split()


def _qemu_for(architecture: str, flags: Sequence[str]) -> tuple[str, ...]:
    """Spell the emulator with the module's own CPU if it has that, and else with all the features that it has."""
    name = f"qemu-{architecture}"
    qemu = next(filter(shutil.which, (name, f"{name}-static")), None)
    cpu = "" if flag_values(flags, cpus.FEATURES) else "".join(flag_values(flags, cpus.CPU)[-1:])
    if not (qemu and cpu in _cpus_of_qemu(qemu)):
        cpu = "" if architecture.startswith("riscv") else "max"
    is_foreign = architecture != cpus.this_architecture() and "QEMU_LD_PREFIX" not in os.environ
    return (
        qemu or name,
        *(("-cpu", cpu) if cpu else ()),
        *(("-L", _libraries_for(architecture)) if is_foreign else ()),
    )


def _emulation(place: ThisMachine, flags: Sequence[str]) -> Emulation:
    folder, architecture = f"runtime-{place.architecture}", place.architecture
    if pin := place.runtime.pin:
        tools, setup = f"{folder}/{runtimes.IN_A_WHEEL}", shlex.join(runtimes.command_to_get(pin, architecture, folder))
    else:
        tools, setup = folder, f"{{ echo 'Put a build of {RUNS} for {architecture} into {folder}/.'; exit 2; }}"
    return Emulation(_qemu_for(architecture, flags), tools, f"[ -d {folder} ] || {setup}")


@dataclass(frozen=True)
class Emulator(ThisMachine):
    qemu: tuple[str, ...]

    @property
    def name(self) -> str:
        return " ".join(self.qemu[:3] if "-cpu" in self.qemu else self.qemu[:1])

    def command(self, tool: str, arguments: Sequence[str], folder: Path | None, env: Mapping[str, str]) -> Command:
        return Command((*self.qemu, str(self.path_of(tool)), *arguments), folder, env)

    def emulation(self, flags: Sequence[str]) -> Emulation | None:
        return _emulation(self, flags)

    @property
    def _what_it_may_lack(self) -> str:
        return f"qemu needs the C and C++ libraries for {self.architecture}. {_to_install_qemu(self.architecture)}"


def _with_its_file(argument: str, folder: Path) -> str | FileArgument:
    if found := _WRITES.fullmatch(argument):
        return FileArgument(found[1], folder / found[2], is_written=True)
    if (found := _READS.fullmatch(argument)) and os.path.isfile(folder / found[2]):
        return FileArgument(found[1], folder / found[2])
    return argument


@dataclass(frozen=True)
class OtherMachine(ThisMachine):
    """Its commands are spelt as they would be here. Each method may raise ConnectionLost too."""

    address: SshAddress

    @property
    def name(self) -> str:
        return f"another {self.architecture} machine, over ssh"

    @property
    def cores(self) -> int:
        with ssh.connection_to(self.address) as connection:
            return connection.cores

    def run_all(self, commands: Sequence[Command], logs: Sequence[Path], limits: Limits) -> list[Exit]:
        """Run commands in one trip. The files that they name are sent or fetched."""
        jobs = [
            RemoteJob(Path(each.argv[0]), [_with_its_file(word, each.cwd or Path()) for word in each.argv[1:]], log)
            for each, log in zip(commands, logs, strict=True)
        ]
        return ssh.run_there(self.address, jobs, limits.seconds)

    def run(self, command: Command, hear: Sink, limits: Limits) -> Exit:
        with scratch_folder() as folder:
            (ended,) = self.run_all([command], [folder / "log"], limits)
            hear((folder / "log").read_bytes())
        return ended

    def emulation(self, flags: Sequence[str]) -> Emulation | None:
        return None if self.architecture == cpus.this_architecture() else _emulation(self, flags)

    @property
    def flags(self) -> list[str]:
        """The compiler's flags for this very machine."""
        features = [name for name, has in self.features.items() if has]
        if self.architecture.startswith("riscv"):
            features = [*_OF_ANY_RISCV_LINUX, *features]
        flags = [f"{cpus.TRIPLE}={cpus.triple_of(self.architecture)}", f"{cpus.CPU}={cpus.GENERIC}"]
        return flags + [f"{cpus.FEATURES}={','.join(f'+{name}' for name in features)}"] * bool(features)

    @property
    def _what_it_may_lack(self) -> str:
        return "It needs glibc, libstdc++ and a TMPDIR in which programs may run. Or name your build with --runtime."


def _runtime(options: Options, architecture: str, iree: Tools) -> Runtime:
    return runtimes.own_build(options.runtime) if options.runtime else runtimes.for_linux_on(architecture, iree)


def _other_machine(options: Options, iree: Tools) -> OtherMachine:
    address = SshAddress.parse(options.on or "")
    if not shutil.which("ssh"):
        raise ToolMissing("There is no ssh here. On Debian or Ubuntu: sudo apt-get install openssh-client")
    with ssh.connection_to(address) as connection:
        system, architecture = connection.system, cpus.architecture_of(connection.machine)
    if system != "Linux" and not options.runtime:
        raise ToolMissing(f"The other machine runs {system}. Name a build of the runtime for it with --runtime.")
    return OtherMachine(_runtime(options, architecture, iree), architecture, address)


def place_for(options: Options, iree: Tools, flags: Sequence[str]) -> ThisMachine:
    """Find where a module that was compiled with these flags is to run. Raises ToolMissing and ConnectionLost."""
    here = cpus.this_architecture()
    needed = (cpus.architecture_in(flags) or here) if targets.backend_in(flags) == "llvm-cpu" else None
    place: ThisMachine
    if options.is_over_ssh:
        place = _other_machine(options, iree)
    elif options.on == QEMU or (options.on is None and needed not in (None, here)):
        architecture = needed or here
        if not shutil.which((qemu := _qemu_for(architecture, flags))[0]) and architecture in _DEBIAN:
            raise ToolMissing(f"A module for {architecture} needs {qemu[0]}. {_to_install_qemu(architecture)}")
        place = Emulator(_runtime(options, architecture, iree), architecture, qemu)
    else:
        place = ThisMachine(_runtime(options, here, iree), here)
    if needed not in (None, place.architecture):
        raise ToolMissing(
            f"The module is for {needed}, and the machine is {place.architecture}. See --on and --target."
        )
    return place


def chosen_flags(options: Options, iree: Tools) -> list[str]:
    """Return the compiler's flags for a case. Over ssh, the host is the other machine, and also the default."""
    given = [flag for flag in options.compile_flags if not (options.is_over_ssh and flag.endswith(f"={cpus.HOST}"))]
    is_open = options.target in (None, cpus.HOST) and not targets.names_a_target(given)
    if options.is_over_ssh and is_open and options.is_for_a_cpu:
        options = replace(options, target=None)
        given = [*_other_machine(options, iree).flags, *given]
    return targets.compile_flags(iree, options.backend, given, options.target)


def on_the_host(case: Case) -> Case:
    """Return the same case for a generic CPU of this machine."""
    options = case.options
    chooses = ("--iree-hal-target-", "--iree-hal-local-target-")
    flags = (
        flag for flag in options.compile_flags if not (targets.describes_the_target(flag) or flag.startswith(chooses))
    )
    return case.without_its_place().with_options(
        backend="llvm-cpu",
        target=None,
        compile_flags=tuple(flags),
        run_flags=tuple(flag for flag in options.run_flags if not flag.startswith("--device")),
    )

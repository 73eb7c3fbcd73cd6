"""The one place that starts iree-compile, and torch-mlir-opt where it stands in for the first phase."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.programs.mlir.ir_dumps import Dispatch, Dump, DumpReader, dump_flags, dumped_in
from triage.system import processes
from triage.system.processes import Command, Exit, Limits, capture
from triage.system.processes.supervise import Sink, discard
from triage.toolchains.tools import MAIN_TOOL, Tools

UNSYMBOLIZED = {"LLVM_DISABLE_SYMBOLIZATION": "1"}
"""With this in its environment, a tool that crashes ends at once."""

SOURCES = "executable-sources"
"""The phase after which the dispatches are formed."""
_help: dict[str, str] = {}


def help_of(tools: Tools, tool: str | None = None) -> str:
    """Return all the flags that a tool lists. By default it is the project's compiler."""
    tool = tool or MAIN_TOOL[tools.project]
    if (key := f"{tools.identity} {tool}") not in _help:
        _help[key] = capture(Command((tools.require(tool, native=True), "--help-hidden")), 120)[1]
    return _help[key]


@dataclass(frozen=True)
class Compiler:
    """One project's compiler, with the flags of one compilation."""

    tools: Tools
    flags: Sequence[str]
    limits: Limits
    folder: Path | None = None
    """Where it runs, so that a flag may name a file from there."""
    env: Mapping[str, str] = field(default_factory=dict)

    def command(self, source: Path | str, *more: str, target: Path | str, public: bool = False) -> Command:
        """Return the command that compiles a file. A `public` one goes through the wheel's wrapper."""
        tool = self.tools.require(MAIN_TOOL[self.tools.project], native=not public)
        return Command((tool, str(source), *self.flags, *more, "-o", str(target)), self.folder, self.env)

    def compile(self, source: Path, *more: str, target: Path = Path(os.devnull), hear: Sink = discard) -> Exit:
        """Compile a file with some more flags. `hear` gets what it prints. A crash is not symbolized."""
        command = self.command(source, *more, target=target)
        return processes.run(replace(command, env={**command.env, **UNSYMBOLIZED}), hear, self.limits)

    def up_to(self, source: Path, phase: str, target: Path, *more: str) -> bool:
        """Write the IR after a phase. Returns whether the compiler got that far."""
        return self.compile(source, f"--compile-to={phase}", *more, target=target).ok

    def each_pass(self, source: Path, on_dump: Callable[[Dump], None], *printing: str, most_bytes: int) -> Exit:
        """Compile on one thread with flags that print the IR, and hand over each dump, cut at `most_bytes`."""
        reader = DumpReader(on_dump, most_bytes)
        ended = self.compile(source, *printing, "--mlir-disable-threading", hear=reader.write)
        reader.close()
        return ended

    def dispatches(self, source: Path, folder: Path) -> list[Dispatch]:
        """Dump the program's dispatches into a folder, without generating their code."""
        self.up_to(source, SOURCES, Path(os.devnull), *dump_flags(folder))
        return dumped_in(folder)

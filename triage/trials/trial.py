"""One case with one toolchain and its run, and how a stage's command is run in it."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.case import Case, Options, limits_of
from triage.failures import Failure, classify_file, failure_of
from triage.failures.failure import NO_FRAMES
from triage.samples.search import MOST_BYTES
from triage.system import processes
from triage.system.files import human_size
from triage.system.processes import Command, Exit, Limits, Python, beside_others
from triage.toolchains import Toolchain, Tools
from triage.toolchains.compiler import UNSYMBOLIZED, Compiler
from triage.trials.records import Run, StageRecord

REFERENCE_PYTHON = Python(preload=("onnx", "onnxruntime", "onnx.reference.ops", "triage.samples.onnx.worker"))
_FULL_BELOW = 1 << 20
DISK_FULL = "environment: disk full"


@dataclass(frozen=True)
class Shortcuts:
    """Ways to reach the same answer sooner. An answer that is reported is confirmed without them."""

    warm: bool = False
    """Fork Python tools from an interpreter that has their modules loaded."""
    phase: str | None = None
    """Stop the compiler after this phase. A pass then only means that it got so far."""
    traces: dict[str, tuple[Failure, ...]] | None = field(default=None, compare=False)
    """Crashes already seen with this toolchain, by their `place`. Symbolizing a stack takes seconds."""
    dumps: bool = False
    """Dump the dispatches, so that a profile needs no second compilation."""
    public: bool = False
    """The opposite of a shortcut: go through the wheels' wrappers, as a user would."""


@dataclass(frozen=True)
class Depends:
    """What decides a stage's outcome, beside the program and what the earlier stages wrote."""

    projects: Sequence[str]
    """Whose tools it runs."""
    settings: object = None
    files: Sequence[Path] = ()
    words: Sequence[str] = ()
    """Flags and commands of the user's, which may name files and other commands."""
    reference_iree: str | None = None


@dataclass(frozen=True)
class Trial:
    """A case, the toolchain that it is put through, and what the stages did. A stage sees it with the run so far."""

    case: Case
    toolchain: Toolchain
    run: Run
    shortcuts: Shortcuts = field(default_factory=Shortcuts, kw_only=True)

    @property
    def limits(self) -> Limits:
        return limits_of(self.case.options)

    def local(self, path: Path) -> str:
        """A path for a command that runs in the result folder."""
        return str(path.relative_to(self.run.folder) if path.is_relative_to(self.run.folder) else path)

    def compiler(self, stage: str = "iree-compile") -> Compiler:
        """Return the tool of the torch-mlir or the iree-compile stage, with the flags that the run gave it."""
        if stage == "torch-mlir":
            tools, flags = self.toolchain.tools("torch-mlir"), tuple(filter(None, [self.run.lowering_flag]))
        else:
            tools, flags = self.toolchain.iree, self.run.compile_flags
        return Compiler(tools, flags, self.limits, self.run.folder)

    def execute(self, stage: str, tool: str, command: Command, tools: Tools | None = None) -> StageRecord:
        """Run a stage's command, with its output in the stage's log, and classify how it ended."""
        with beside_others():
            ended, failures = _execute(stage, tool, command, self.run.log(stage), self.limits, self.shortcuts)
        return StageRecord.of(command, ended.seconds, failures, versions=tools.versions if tools else {})


def most_input_bytes(options: Options) -> int:
    """Return the most bytes of one set of made-up inputs.

    Making, running and comparing them takes many times as much.
    """
    return min(MOST_BYTES, (limits_of(options).memory or MOST_BYTES) // 16)


def _last_words(tool: str, ended: Exit, limits: Limits) -> str:
    if ended.limit == "time":
        return f"triage: {tool} timed out after {limits.seconds:g} s"
    if ended.limit == "memory":
        return f"triage: {tool} exceeded its memory limit of {human_size(limits.memory or 0)}"
    if ended.signal:
        return f"triage: {tool} was killed by {ended.signal}"
    return f"triage: {tool} exited with status {ended.code}"


def full_disk(folder: Path) -> Path | None:
    """Which of the folders that a tool writes to has no room left. Tools often fail without saying so."""
    for place in (folder, Path(os.environ.get("TMPDIR") or "/tmp")):
        with suppress(OSError):
            if shutil.disk_usage(place).free < _FULL_BELOW:
                return place
    return None


def failures_of(stage: str, tool: str, ended: Exit, log: Path, limits: Limits) -> tuple[Failure, ...]:
    """The failures of a command that did not succeed, the decisive one first.

    How the process ended is added to its log, so that the log alone gives the same answer.
    """
    last_words = _last_words(tool, ended, limits)
    with log.open("a", encoding="utf-8") as stream:
        stream.write(f"\n{last_words}\n")
        if place := full_disk(log.parent):
            stream.write(f"triage: No space left on device: {place}\n")
    failures = classify_file(log, stage)
    decisive: tuple[str, ...]
    if ended.limit:
        decisive = ("timeout", "out-of-memory")
    elif ended.signal:
        decisive = ("out-of-memory", "crash")
    else:
        decisive = ()
    failures.sort(key=lambda failure: (failure.kind not in decisive, failure.kind == "unknown"))
    if ended.signal and (not failures or failures[0].kind not in decisive):
        failures.insert(0, failure_of(stage, "crash", NO_FRAMES, last_words))
    if ended.signal:
        failures[0] = failures[0].with_details(signal=ended.signal)
    # Whatever else a tool says on a full disk follows from that.
    failures = [failure for failure in failures if failure.signature == DISK_FULL] or failures
    return tuple(replace(f, message=f.message.removeprefix("triage: ")) for f in failures)


def traces_of(failures: tuple[Failure, ...]) -> dict[str, tuple[Failure, ...]]:
    """Take the crash of a run that was symbolized, for `Shortcuts.traces`."""
    return {place: failures[:1] for first in failures[:1] if (place := first.details.get("place"))}


def _execute(
    stage: str, tool: str, command: Command, log: Path, limits: Limits, shortcuts: Shortcuts
) -> tuple[Exit, tuple[Failure, ...]]:
    """Run a command and classify its log. A crash that was seen before is not symbolized again."""
    if not shortcuts.warm:
        command = replace(command, warm=None)
    traces = shortcuts.traces if command.warm is None else None

    def attempt(command: Command) -> tuple[Exit, tuple[Failure, ...]]:
        ended = processes.run(command, log, limits)
        return ended, () if ended.ok else failures_of(stage, tool, ended, log, limits)

    if traces:
        ended, failures = attempt(replace(command, env={**command.env, **UNSYMBOLIZED}))
        if ended.ok or not (place := failures[0].details.get("place")):
            return ended, failures
        if place in traces:
            return ended, traces[place]
    ended, failures = attempt(command)
    if traces is not None:
        # It may have crashed elsewhere this time, so the symbols are kept under this run's own place.
        traces.update(traces_of(failures))
    return ended, failures

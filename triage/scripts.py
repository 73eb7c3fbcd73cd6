"""What a run did, as the commands and pins that anyone with the public packages would use, in sh or in Python."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from triage.programs.data import Data
from triage.programs.mlir.step_functions import StepFunctions
from triage.toolchains.index import is_version
from triage.trials.module_runner import ModuleCall, Runner
from triage.trials.records import Run, StageRecord

COMPILER_PACKAGES = ("iree-base-compiler", "iree-compiler", "iree-base-runtime", "iree-runtime", "torch-mlir")
SCRATCH_HERE = "--temp-dir=."
"""Without it, torch-mlir's importer deletes and makes a folder beside the user's model."""
IMPORTERS = {
    "iree": ("iree-import-onnx", "iree.compiler.tools.import_onnx"),
    "torch-mlir": ("torch-mlir-import-onnx", "torch_mlir.tools.import_onnx"),
}


@dataclass(frozen=True)
class Script:
    """Commands that run one after another in one folder, up to the first that fails."""

    commands: Sequence[Sequence[str] | str]
    """Each is a list of words, or else a line that needs a shell."""
    purpose: str = ""

    @property
    def lines(self) -> list[str]:
        """The commands as they can be pasted into a shell."""
        return [command if isinstance(command, str) else shlex.join(command) for command in self.commands]

    def as_sh(self) -> str:
        """Print a whole shell script, which runs in the folder that it lies in."""
        comments = [f"# {self.purpose}", "# It needs the tools of requirements.txt on PATH."]
        return "\n".join(["#!/bin/sh", *comments, "set -e", 'cd "$(dirname "$0")"', *self.lines]) + "\n"

    def as_python(self) -> list[str]:
        """Print the lines for a Python script that has imported subprocess."""
        commands = (["sh", "-c", command] if isinstance(command, str) else list(command) for command in self.commands)
        return [f"subprocess.run({command!r}, check=True)" for command in commands]


def released(versions: Mapping[str, str]) -> dict[str, str]:
    """Keep those of a run's versions that a package index has, without their local parts."""
    return {name: Version(text).public for name, text in versions.items() if is_version(text)}


def pins(versions: Mapping[str, str], packages: Sequence[str]) -> list[str]:
    """Pin each of these packages that the run had a release of, as lines of a requirements.txt."""
    public = released(versions)
    return [f"{name}=={public[name]}" for name in packages if name in public]


def own_builds(versions: Mapping[str, str]) -> list[str]:
    """Name the compilers that cannot be pinned, as comments for a requirements.txt."""
    used = ((name, versions[name]) for name in ("iree", "torch-mlir") if name in versions)
    return [f"# {name}: {version}" for name, version in used if not is_version(version)]


def _importer_as_typed(record: StageRecord) -> tuple[str, tuple[str, ...]]:
    """The public name of the importer that a record ran, and its flags."""
    argv = record.argv[2:] if record.argv[1] == "-m" else record.argv
    is_torch_mlirs = Path(argv[0]).name in IMPORTERS["torch-mlir"]
    typed = tuple(flag for flag in argv[2:-2] if flag != SCRATCH_HERE)
    return IMPORTERS["torch-mlir" if is_torch_mlirs else "iree"][0], typed


def import_flags(run: Run) -> tuple[str, ...]:
    return _importer_as_typed(record)[1] if (record := run.stages["onnx-import"]).argv else ()


def building(
    run: Run, source: str, module: str, is_imported: bool = False, functions: StepFunctions | None = None
) -> Iterator[list[str]]:
    """Yield the commands from the file `source` to the file `module`, as far as the run got."""
    if run.stages["onnx-import"].argv and not is_imported:
        importer, flags = _importer_as_typed(run.stages["onnx-import"])
        yield [importer, source, *flags, "-o", source := "imported.mlir"]
    if functions:
        yield ["python3", "step_functions.py", source, *functions.flags, "-o", source := "functions.mlir"]
    if flag := run.lowering_flag:
        yield ["torch-mlir-opt", flag, source, "-o", source := "lowered.mlir"]
    if run.stages["iree-compile"].argv:
        yield ["iree-compile", source, *run.compile_flags, "-o", module]


def to_make(call: ModuleCall) -> list[Sequence[str] | str]:
    """Spell a call, after the line that gets its runtime if it is made under qemu."""
    return [*([call.emulation.setup] if call.emulation else []), Runner.as_text(call)]


def running(run: Run, module: str, inputs: Sequence[Data]) -> list[Sequence[str] | str]:
    """Spell the run's call on another module and inputs. The outputs go to the current folder."""
    return to_make(ModuleCall.recorded_in(run).for_a_script(module, inputs))

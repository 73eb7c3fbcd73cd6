"""The toolchain's own MLIR parser, verifier and printer."""

import os
import re
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

from triage.case import Case
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir import parser as mlir_parser
from triage.programs.mlir.files import BYTECODE
from triage.programs.mlir.ir import Blob, Module, Op
from triage.system.errors import ToolMissing
from triage.system.files import new_folder, scratch_folder, write_text
from triage.system.processes import Command, Python, capture
from triage.toolchains import Toolchain, Tools
from triage.toolchains.compiler import UNSYMBOLIZED
from triage.trials.own_command import resolve

_SECONDS = 300
_ARGUMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|%arg(\d+)\b')
_UNVERIFIED = ("--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false")


def iree_opt(iree: Tools) -> tuple[str, ...]:
    if found := iree.find("iree-opt", native=True):
        return (found,)
    for folder in (*iree.native_dirs, iree.root / "lib"):
        for library in folder.glob("libIREECompiler.*"):
            return Python().command("programs.mlir.iree_opt", str(library)).argv
    raise ToolMissing(f"IREE in {iree.root} has no iree-opt. Build that target too.")


def _short_name(found: re.Match[str]) -> str:
    return f"%{ascii_lowercase[int(found[1])]}" if found[1] and int(found[1]) < 26 else found[0]


@dataclass(frozen=True)
class MlirTool:
    argv: tuple[str, ...]

    @classmethod
    def of(cls, case: Case, toolchain: Toolchain) -> "MlirTool":
        """The tool that knows the case's dialects: the user's own if that is an `opt`."""
        command = case.test.command if case.test else ()
        if command and re.search(r"-opt(-\d+)?$", command[0]) and not command[0].endswith("iree-opt"):
            unregistered = [flag for flag in command if flag.endswith("-allow-unregistered-dialect")]
            return cls((resolve(command[0], toolchain), *unregistered))
        if toolchain.torch_mlir and not command:
            return cls((toolchain.torch_mlir.require("torch-mlir-opt", native=True),))
        return cls(iree_opt(toolchain.iree))

    def convert(self, source: Path, target: Path, *flags: str) -> bool:
        """Parse, verify and print. False if the tool refuses the program."""
        argv = (*self.argv, source.name, *flags, "-o", str(target))
        return capture(Command(argv, source.parent, UNSYMBOLIZED), _SECONDS)[0].ok and target.exists()

    def read(self, path: Path, scratch: Path, generalized: bool = False) -> tuple[Module, bool] | None:
        """A program and whether it verifies, or None if it does not parse.

        The module's weights stay in `path` and in `scratch`. If `generalized`, named linalg ops become generic ones.
        """
        folder = new_folder(scratch)
        with path.open("rb") as stream:
            if stream.read(4) == BYTECODE:
                if not self.convert(path, folder / "text.mlir"):
                    return None
                path = folder / "text.mlir"
        resources: dict[str, str | Blob] = {}
        lean, generic = folder / "lean.mlir", folder / "generic.mlir"
        write_text(lean, mlir_files.split(path, resources))
        flags = ("--mlir-print-op-generic", "--mlir-print-debuginfo", *["--linalg-generalize-named-ops"] * generalized)
        valid = self.convert(lean, generic, *flags)
        if not valid and not self.convert(lean, generic, *flags, *_UNVERIFIED):
            return None
        try:
            return Module(mlir_parser.parse(mlir_files.split(generic, resources), lean.name), resources), valid
        except mlir_parser.ParseError:
            return None

    def custom_text(self, module: Module) -> str | None:
        """The ops in their ordinary syntax, or None if they do not verify."""
        with scratch_folder() as folder:
            source, target = folder / "generic.mlir", folder / "custom.mlir"
            write_text(source, mlir_files.generic_text(module))
            if not self.convert(source, target):
                return None
            text = target.read_text("utf-8").partition("\n{-#")[0].rstrip() + "\n"
        text = _ARGUMENT.sub(_short_name, text.replace(" \n", "\n"))
        wrapped = re.fullmatch(r"((?:[#!].*\n)*)module \{\n((?s:.+))\}\n", text)
        return wrapped[1] + textwrap.dedent(wrapped[2]) if wrapped else text


def entry_function(module: Module, name: str | None) -> Op | None:
    """The function that is called: the named one, or `main`, or the first public one that nothing else calls."""
    functions = [op for op in module.root.walk() if op.is_function]
    public = [op for op in functions if op.get("sym_visibility") != '"private"']
    uncalled = mlir_cuts.entry_points(module)
    named = [op for op in public if op.is_named(name or "main")]
    return next(iter(named or [op for op in uncalled if op in public] or public or uncalled), None)


class EntryFunction(NamedTuple):
    module: Module
    function: Op


def read_entry(
    path: Path, case: Case, toolchain: Toolchain, scratch: Path | None = None, generalized: bool = False
) -> EntryFunction | None:
    """Read a program's entry function. None if the program cannot be read, or lacks it.

    Its weights stay readable only with `scratch`.
    """
    with scratch_folder() as folder, suppress(ToolMissing):
        found = MlirTool.of(case, toolchain).read(Path(os.path.abspath(path)), scratch or folder, generalized)
        function = entry_function(found[0], case.options.function) if found else None
        if found and function and (not case.options.function or function.is_named(case.options.function)):
            return EntryFunction(found[0], function)
    return None

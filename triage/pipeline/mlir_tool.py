"""The toolchain's own MLIR parser, verifier and printer."""

import os
import re
import sys
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase

from triage.errors import ToolMissing
from triage.files import write_text
from triage.pipeline.case import Case
from triage.pipeline.own_command import resolve
from triage.processes import Command, capture, worker
from triage.programs import mlir_cuts, mlir_files, mlir_parser, tensors
from triage.programs.mlir import Blob, Module, Op, Shaped
from triage.programs.mlir_files import BYTECODE
from triage.toolchains import Toolchain, Tools

_SECONDS = 300
_ARGUMENT = re.compile(r'"(?:[^"\\\n]|\\.)*"|%arg(\d+)\b')
_UNVERIFIED = ("--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false")


def iree_opt(iree: Tools) -> tuple[str, ...]:
    if found := iree.find("iree-opt", native=True):
        return (found,)
    for folder in (*iree.native_dirs, iree.root / "lib"):
        for library in folder.glob("libIREECompiler.*"):
            return worker(sys.executable, "iree_opt", str(library)).argv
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
        return (
            capture(Command(argv, source.parent, {"LLVM_DISABLE_SYMBOLIZATION": "1"}), _SECONDS)[0].ok
            and target.exists()
        )

    def read(self, path: Path, scratch: Path) -> tuple[Module, bool] | None:
        """A program and whether it verifies, or None if it does not parse.

        The module's weights stay in `path` and in `scratch`.
        """
        folder = Path(tempfile.mkdtemp(dir=scratch))
        with path.open("rb") as stream:
            if stream.read(4) == BYTECODE:
                if not self.convert(path, folder / "text.mlir"):
                    return None
                path = folder / "text.mlir"
        resources: dict[str, str | Blob] = {}
        lean, generic = folder / "lean.mlir", folder / "generic.mlir"
        write_text(lean, mlir_files.split(path, resources))
        flags = ("--mlir-print-op-generic", "--mlir-print-debuginfo")
        valid = self.convert(lean, generic, *flags)
        if not valid and not self.convert(lean, generic, *flags, *_UNVERIFIED):
            return None
        try:
            return Module(mlir_parser.parse(mlir_files.split(generic, resources), lean.name), resources), valid
        except mlir_parser.ParseError:
            return None

    def custom_text(self, module: Module) -> str | None:
        """The ops in their ordinary syntax, or None if they do not verify."""
        with tempfile.TemporaryDirectory(prefix="triage-") as folder:
            source, target = Path(folder, "generic.mlir"), Path(folder, "custom.mlir")
            write_text(source, mlir_files.generic_text(module))
            if not self.convert(source, target):
                return None
            text = target.read_text("utf-8").partition("\n{-#")[0].rstrip() + "\n"
        text = _ARGUMENT.sub(_short_name, text.replace(" \n", "\n"))
        wrapped = re.fullmatch(r"((?:[#!].*\n)*)module \{\n((?s:.+))\}\n", text)
        return wrapped[1] + textwrap.dedent(wrapped[2]) if wrapped else text


def entry_function(module: Module, name: str | None) -> Op | None:
    """The function that iree-run-module calls."""
    functions = [op for op in module.root.walk() if op.is_function and op.get("sym_visibility") != '"private"']
    named = [op for op in functions if op.symbol == name]
    return next(iter(named or mlir_cuts.entry_points(module) or functions), None)


def example_for(name: str, type_: str, shape: Sequence[int] | None = None, dynamic: int = 2) -> tensors.Array | None:
    shaped = Shaped.of(type_)
    if shaped is None or (dtype := tensors.dtype_of(shaped.element)) is None:
        return None
    return tensors.example(name, shape or [dynamic if size is None else size for size in shaped.dims], dtype)


def example_inputs(path: Path, case: Case, toolchain: Toolchain) -> list[tensors.Array] | None:
    with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        found = MlirTool.of(case, toolchain).read(Path(os.path.abspath(path)), Path(scratch))
    function = entry_function(found[0], case.options.function) if found else None
    if function is None:
        return None
    shapes = dict(enumerate(case.options.input_shapes))
    arrays = [example_for(str(i), arg.type, shapes.get(i)) for i, arg in enumerate(function.blocks[0].args)]
    return None if any(array is None for array in arrays) else [a for a in arrays if a is not None]

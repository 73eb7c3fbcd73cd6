"""The commands and flags that the user typed, in a form that runs in any folder."""

import os
import re
import shutil
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.case import Case, UserTest
from triage.programs import tensors
from triage.stages import TOOL_STAGES
from triage.system.errors import BadInput, ToolMissing
from triage.system.processes import Command, capture
from triage.toolchains import Toolchain, ToolchainSpec, targets
from triage.toolchains.toolchain import home_of

PLACEHOLDER = "{}"
WORD = re.compile(r"""[^\s=@<>|;&'"()]+""")
_OUTPUT = re.compile(r"""(?:(?:^|\s)-o[ =]+|>\s*|--output=@)['"]?([^\s'";|&]+)""")
_TAKES_PATH = re.compile(r"-[\w-]*(path|file|filename|dir|parameters)=")
_WRITES = re.compile(r"-+(output|[\w-]*(dump|reproducer|export|-to|tree-dir)[\w-]*)=")
_LLVM_TOOL = re.compile(r"(mlir|stablehlo|triton|onnx-mlir)-(opt|translate)(-\d+)?")
_RUN_FLAG = re.compile(r"--(module|function|input|expected_output|output)=(.*)", re.DOTALL)


def with_absolute_paths(flags: Sequence[str]) -> tuple[str, ...]:
    """The flags, with the files that they read named from any folder. A tool runs in the result folder."""

    def absolute(found: re.Match[str]) -> str:
        # `--function=main` is no path, even beside a file called main.
        is_path = re.search(r"[./]", found[0]) or _TAKES_PATH.match(found.string)
        return os.path.abspath(found[0]) if is_path and os.path.exists(found[0]) else found[0]

    return tuple(
        flag if _WRITES.match(flag) else re.sub(r"(?<=[=@,])[^=@,]+(?![^@,]*=)", absolute, flag) for flag in flags
    )


def _portable(command: Sequence[str], program: Path) -> tuple[str, ...]:
    """The command as it can run in any folder, on any program, writing nothing of the user's."""
    outputs = {
        name for name in _OUTPUT.findall(" ".join(command)) if not name.startswith(("/dev/", "&")) and name != "-"
    }

    def word(text: str) -> str:
        if text in outputs:
            return os.path.basename(text)
        if not os.path.isfile(text):
            return text
        return PLACEHOLDER if os.path.samefile(text, program) else os.path.abspath(text)

    def argument(text: str) -> str:
        return word(text) if os.path.isfile(text) else WORD.sub(lambda found: word(found[0]), text)

    tool = os.path.abspath(command[0]) if os.sep in command[0] else command[0]
    args = list(map(argument, command[1:]))
    return (tool, *args) if any(PLACEHOLDER in arg for arg in args) else (tool, *args, PLACEHOLDER)


def with_command(case: Case, command: Sequence[str], match: str | None, script: Path | None) -> Case:
    """The case under the user's own test. IREE's two main tools become options of the ordinary stages."""
    if match is not None:
        try:
            re.compile(match)
        except re.error as error:
            raise BadInput(f"--match is not a regular expression: {error}.") from None
    if script is not None:
        if command or match:
            raise BadInput("--test decides alone. Leave out --match and the command.")
        if not os.access(script, os.X_OK) or not script.is_file():
            raise BadInput(f"{script} is not an executable file. Run: chmod +x {script}")
        return replace(case, test=UserTest(script=script.absolute()))
    test = UserTest(match=match) if match else None
    if not command:
        return replace(case, test=test or case.test)
    tool, *args = _portable(command, case.path)
    if tool == "iree-run-module":
        return replace(running_with(case, command[1:]), test=test)
    if tool == "iree-compile" and args.count(PLACEHOLDER) == 1 and case.is_mlir:
        pairs = zip(["", *args], args, strict=False)
        own = [a for before, a in pairs if a != PLACEHOLDER and "-o" not in (before, a.partition("=")[0])]
        if all(flag.startswith("-") for flag in own):
            backend, rest = targets.split_backend(own)
            return replace(case.with_options(backend=backend, compile_flags=rest), test=test)
    return replace(case, test=UserTest((tool, *args), match))


def running_with(case: Case, args: Sequence[str]) -> Case:
    """The case with the function, data and other flags of an iree-run-module command."""
    parts = [(found[1], found[2]) for arg in args if (found := _RUN_FLAG.fullmatch(arg))]
    function = next((value for name, value in parts if name == "function"), case.options.function)
    case = case.with_options(
        function=function, run_flags=with_absolute_paths([arg for arg in args if not _RUN_FLAG.fullmatch(arg)])
    )
    inputs, expected = (tensors.parsed(v for n, v in parts if n == name) for name in ("input", "expected_output"))
    return replace(case, inputs=inputs, expected=expected)


def stage_of(test: UserTest) -> str:
    return TOOL_STAGES.get(os.path.basename(test.command[0]) if test.command else "", "iree-compile")


def named_tool_dirs(toolchain: Toolchain) -> list[Path]:
    """The folders of the tools that the user chose with an option. They come before PATH."""
    named = [toolchain.tools(project) for project in ("torch-mlir", "iree") if toolchain.spec.source(project)]
    return [folder for tools in named for folder in tools.public_dirs]


def search_path(toolchain: Toolchain) -> str:
    """The PATH of the user's command: the tools that they chose, their own PATH, then this environment's tools."""
    return os.pathsep.join(
        map(str, [*named_tool_dirs(toolchain), os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    )


def resolve(tool: str, toolchain: Toolchain) -> str:
    """A tool's executable. One that the user chose with an option replaces a path to another of its name."""
    name, chosen = os.path.basename(tool), os.pathsep.join(map(str, named_tool_dirs(toolchain)))
    replaced = shutil.which(name, path=chosen) if name in TOOL_STAGES else None
    return replaced or shutil.which(tool, path=search_path(toolchain)) or tool


def versions_of_command(case: Case, toolchain: Toolchain) -> dict[str, str]:
    """Find the versions of the compiler tools that the user's command names.

    Other commands may not know `--version`.
    """
    versions: dict[str, str] = {}
    words = WORD.findall(" ".join(case.test.command)) if case.test else []
    for word in dict.fromkeys(
        word for word in words if Path(word).name in TOOL_STAGES or _LLVM_TOOL.fullmatch(Path(word).name)
    ):
        executable, name = resolve(word, toolchain), Path(word).name
        if name.startswith("iree-"):
            project = "iree"
        elif name.startswith("torch-mlir-"):
            project = "torch-mlir"
        else:
            project = None
        with suppress(ToolMissing):
            if project:
                versions |= Toolchain(ToolchainSpec().using(project, str(home_of(executable)))).tools(project).versions
            elif said := re.search(r"version (\S+)", capture(Command((executable, "--version")), 10)[1]):
                versions[name] = said[1]
    return versions

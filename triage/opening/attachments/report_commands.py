"""The commands in a bug report, as the options of a case. No shell ever sees them."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from triage.case import Case, UserTest
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensors import shape_of
from triage.stages import TOOL_STAGES
from triage.system.errors import BadInput
from triage.toolchains.targets import split_backend
from triage.trials.own_command import PLACEHOLDER, running_with
from triage.trials.speeds import MAX_SLOWDOWN

_MAKER = r"(?:np|numpy|rng|torch)\.[\w.]+\((?:[^()\n]*?size *= *)?[(\[]*(\d+(?: *, *\d+)*)"
_SAYS_RIGHT = re.compile(r"(?i)\b(correct|expected|right|should)\b[^\n`]{0,60}:?\s*$")
_SAYS_WRONG = re.compile(r"(?i)\b(incorrect|not|instead|but|actual|got)\b|n't")
_BLOCK = re.compile(r"^ {0,3}```[^\n]*\n(.*?)^ {0,3}```", re.MULTILINE | re.DOTALL)
_TENSOR = re.compile(r"^(?:\d+x)*(?:[su]?i|b?f)\d+=.+", re.MULTILINE)

_STAGES = TOOL_STAGES | {"mlir-opt": "iree-compile"}
_TOOL = re.compile(
    rf"(?<![\w.-])({'|'.join(_STAGES)})(?:\.exe)?[ \t]+"
    rf"(?=['\"]?-|%s|[<$]|['\"]?\S{{1,500}}\.(?:mlir|onnx))([^`\n]{{1,8000}})"
)
_CONTINUED = re.compile(r"(?:\\|(?<= )[\^`]) *\n(?:> ?|\s*// RUN:)*|\n(?:> ?)*[ \t]+(?=--?[a-z])")
_ECHOED = re.compile(r"Program arguments:|Invoked with:|Try: '")
_IS_FILE = re.compile(r".*\.(?:mlir|mlirbc|onnx|vmfb|txt)|%s|-|\$.*")
# What names the reporter's own output, and what IREE's Python API adds about their machine.
_THEIRS = re.compile(r"-+(?:o|output|module|[\w-]*linker-path|benchmark_\w+)=")
_DATA_FILE = re.compile(r"(--(?:input|expected_output)=(?:[^@]*@|[*+](?=.*\.npy$)))(.+)")
_TYPOGRAPHY = str.maketrans({"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2014": "--", "\u2212": "-"})


def shape_saved_as(file: str, markdown: str) -> tuple[int, ...] | None:
    """Read a shape from a snippet such as `a = np.random.rand(3, 4); np.save("a.npy", a)`, which is never run."""
    stem = re.escape(file.removesuffix(".npy"))
    saved = re.search(rf"""\.save\(["'](?:[^"'\n]*/)?{stem}(?:\.npy)?["'], *(?:{_MAKER}|(\w+)\s*[.)])""", markdown)
    made = saved and saved[2] and re.search(rf"\b{saved[2]} *= *{_MAKER}", markdown)
    if made:
        sizes = made[1]
    elif saved:
        sizes = saved[1]
    else:
        sizes = None
    return tuple(map(int, sizes.split(","))) if sizes else None


class QuotedResult(NamedTuple):
    tensors: tuple[Data, ...] = ()
    why_not: str = ""
    """A sentence, if the report quotes a result that cannot be used."""


def quoted_result(markdown: str) -> QuotedResult:
    """The tensors of the one block that the line before it calls right."""
    found = []
    for block in _BLOCK.finditer(markdown):
        lead = markdown[: block.start()].rstrip().rpartition("\n")[2]
        if _SAYS_RIGHT.search(lead) and not _SAYS_WRONG.search(lead) and (lines := _TENSOR.findall(block[1])):
            found.append([line.strip() for line in lines])
    if len(found) != 1:
        return QuotedResult(why_not="It quotes several results as the right one." if found else "")
    if re.search(r"\.\.\.|\u2026|@", "".join(found[0])):
        return QuotedResult(why_not="It quotes only a part of that result.")
    try:
        quoted = tensors.parsed(found[0])
        for data in quoted:
            tensors.require_readable(data, is_compared=True)
    except BadInput as error:
        return QuotedResult(why_not=str(error))
    return QuotedResult(quoted)


@dataclass(frozen=True)
class QuotedCommand:
    tool: str
    flags: tuple[str, ...]
    file_name: str | None
    """The name of its input."""

    def __str__(self) -> str:
        return shlex.join([self.tool, *self.flags])


def _words(text: str) -> Iterator[str]:
    """Yield the words up to the end of a command, without its redirections."""
    text = re.sub(r"(?<!\S)(?:\d(?=>)|<[\w./-]+>|# .*)", "", text)  # the 2 of 2>, a <placeholder>, a comment
    lexer = shlex.shlex(text, posix=True, punctuation_chars="|&;<>")
    lexer.whitespace_split, lexer.commenters = True, ""
    for word in lexer:
        if word in ("|", "||", "|&", "&", "&&", ";"):
            return
        if word in (">", ">>", ">&", "&>"):
            lexer.get_token()
        elif word != "<":
            yield word


def _typed(tool: str, text: str) -> QuotedCommand:
    flags: list[str] = []
    file = None
    for word in _words(text):
        is_value = (
            bool(flags) and "=" not in flags[-1] and (flags[-1] in ("-o", "--module") or not _IS_FILE.fullmatch(word))
        )
        if word.startswith("-") and word != "-":
            flags.append(word)
        elif is_value:
            flags[-1] += f"={word}"
        elif file is None:
            file = PureWindowsPath(word).name
    return QuotedCommand(tool, tuple(flag for flag in flags if not _THEIRS.match(flag)), file)


def commands_in(markdown: str) -> list[QuotedCommand]:
    """Find a report's commands, in its order, but those that the reporter typed before those that a log repeats."""
    typed: list[QuotedCommand] = []
    echoed: list[QuotedCommand] = []
    for line in _CONTINUED.sub(" ", markdown.translate(_TYPOGRAPHY)).split("\n"):
        at = 0
        while found := _TOOL.search(line, at):
            at = found.end(1)
            try:
                command = _typed(found[1], found[2])
            except ValueError:  # an open quote: this is prose
                continue
            if not {"--help", "--version"} & set(command.flags):
                (echoed if _ECHOED.search(line) else typed).append(command)
    return list(dict.fromkeys(typed + echoed))


def to_run(commands: Sequence[QuotedCommand], case: Case) -> list[QuotedCommand]:
    """The first that imports, the first that compiles or runs passes, and the first that runs the module."""
    steps: dict[str, QuotedCommand] = {}
    for command in commands:
        steps.setdefault(_STAGES[command.tool].replace("torch-mlir", "iree-compile"), command)
    if not case.is_onnx:
        steps.pop("onnx-import", None)
    if "iree-compile" in steps and steps["iree-compile"].tool != "iree-compile":
        # A tool that runs passes takes MLIR, and makes no module.
        steps.pop("inference" if case.is_mlir else "iree-compile", None)
    return list(steps.values())


def _file_of(flag: str, folder: Path) -> Path | None:
    """Look for a flag's data file beside the report, wherever the reporter had it."""
    return folder / PureWindowsPath(named[2]).name if (named := _DATA_FILE.fullmatch(flag)) else None


def missing_data(commands: Sequence[QuotedCommand], folder: Path) -> list[str]:
    files = (_file_of(flag, folder) for command in commands for flag in command.flags)
    return [file.name for file in files if file and not (file.suffix in (".npy", ".bin") and file.is_file())]


def _running(case: Case, command: QuotedCommand, folder: Path, markdown: str) -> Case:
    """Give a case the data of a report's command. If one input is missing, all are made up in the report's shapes."""
    missing = missing_data([command], folder)
    inputs = [flag for flag in command.flags if flag.startswith("--input=")]
    lacking = [flag for flag in command.flags if (file := _file_of(flag, folder)) and file.name in missing]
    is_made_up = any(flag in lacking for flag in inputs)
    dropped = ("--input=", "--expected_output=") if is_made_up else ("--expected_output=",) * bool(lacking)
    kept = (flag for flag in command.flags if not flag.startswith(dropped))
    case = running_with(
        case, [_DATA_FILE.sub(lambda found: f"{found[1]}{_file_of(found[0], folder)}", flag) for flag in kept]
    )
    if is_made_up:
        shapes = takewhile(lambda shape: shape is not None, (_shape_of(flag, folder, markdown) for flag in inputs))
        return case.with_options(input_shapes=tuple(shapes))
    can_be_held = not case.expected and (case.inputs or re.search(r"func @[\w$.]+\(\)", markdown))
    return replace(case, expected=quoted_result(markdown).tensors) if can_be_held else case


def _shape_of(flag: str, folder: Path, markdown: str) -> tuple[int, ...] | None:
    if typed := re.match(r"--input=((?:\d+x)*)[a-z]+\d+(=|$)", flag):
        return tuple(map(int, typed[1].split("x")[:-1]))
    if (file := _file_of(flag, folder)) and file.suffix == ".npy" and file.is_file():
        return tuple(shape_of(Data.stored(file)))
    return shape_saved_as(file.name, markdown) if file else None


def with_commands(case: Case, commands: Sequence[QuotedCommand], folder: Path, markdown: str) -> Case:
    for command in commands:
        if _STAGES[command.tool] == "onnx-import":
            case = case.with_options(import_flags=command.flags)
        elif _STAGES[command.tool] == "inference":
            case = _running(case, command, folder, markdown)
            case = case.with_options(max_slowdown=MAX_SLOWDOWN) if command.tool == "iree-benchmark-module" else case
        elif command.tool == "iree-compile":
            backend, rest = split_backend(command.flags)
            case = case.with_options(backend=backend, compile_flags=rest)
        else:
            case = replace(case, test=UserTest((command.tool, *command.flags, PLACEHOLDER)))
    return case

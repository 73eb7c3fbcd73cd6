"""A bug report's Markdown as a case: its program, its commands, and the failure that it shows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from triage.failures import Failure, classify_text
from triage.opening.attachments.files import (
    MLIR_START,
    ONNX_TEXT_START,
    Content,
    chosen,
    made_once,
    name_of,
    write_onnx,
)
from triage.opening.attachments.report_commands import QuotedCommand, commands_in
from triage.opening.models import is_model_script
from triage.system.errors import BadInput
from triage.system.files import read_text

_FILE_NAME = re.compile(r"[\w.+-]{1,100}\.(?:mlir|onnx|py)")
_NOT_CODE = re.compile(r'"(?:[^"\\]|\\.)*"|//.*')
_GOES_ON = re.compile(r"\s*(?:$|//|->|attributes\b|[{:=])")
_DIAGNOSTIC = re.compile(r"\S{1,500}: (?:error|note): ")
_EDGES = re.compile(r"^(?:> ?)+|^`+(?:mlir\b)?|`+ *$", re.MULTILINE)

_UP_TO = 8 << 20
_QUOTE_MARKS = re.compile(r"^ {0,3}(?:>(?: |$|(?=[>`])))+", re.MULTILINE)
"""A reply or a forwarded mail has them before each line of the report."""
_LINK = re.compile(r"https://github\.com/(?:user-attachments|[\w.-]+/[\w.-]+)/files/\d+/([\w.+-]+)")
_GIST = re.compile(r"https://gist\.github(?:usercontent)?\.com/[\w./-]+")
_VERSION = re.compile(
    r"(?i)(?:iree[\w-]*(?: compiler)?(?: version)?|candidate|version information)[\s:=`v-]{1,9}"
    r"(\d+\.\d+\.\d+(?:rc\d+)?|\d{8}\.\d+)"
)


@dataclass(frozen=True)
class QuotedProgram:
    text: str
    content: Content
    line: int
    """Where it starts in the report, from 1."""
    file_name: str | None = None
    """What the report calls it."""

    def __str__(self) -> str:
        what = {Content.MLIR: "MLIR", Content.PYTHON: "Python"}.get(self.content, "ONNX text")
        return f"{len(self.text.strip().splitlines())} lines of {what} from line {self.line}"


def _depth_change(line: str) -> int:
    code = _NOT_CODE.sub("", line)
    return sum(map(code.count, "{([")) - sum(map(code.count, "})]"))


def _end_of_mlir(lines: list[str], start: int) -> int:
    depth = 0
    for index in range(start, len(lines)):
        line = lines[index]
        if _DIAGNOSTIC.match(line) or (depth <= 0 and not (MLIR_START.match(line) or _GOES_ON.match(line))):
            return index
        depth += _depth_change(line)
    return len(lines)


def _mlir_in(text: str) -> Iterator[tuple[int, str]]:
    """Each run of top-level ops, with the index of its first line. What a diagnostic quotes is none."""
    lines, end = _EDGES.sub("", text).split("\n"), 0
    for start, (before, line) in enumerate(pairwise(["", *lines])):
        if start < end or not (MLIR_START.match(line) or line.startswith("// -----// IR Dump")):
            continue
        if lines[start + 1 : start + 2] and lines[start + 1].strip().startswith("^") and _DIAGNOSTIC.match(before):
            continue
        end = _end_of_mlir(lines, start)
        program = "\n".join(lines[start:end]).rstrip() + "\n"
        has_a_body = "{" in program and ("@" in program or "sym_name" in program)
        if has_a_body and not _DIAGNOSTIC.match(before):
            yield start, program


def _in_block(code: str, first_line: int, lead: str) -> Iterator[QuotedProgram]:
    """Find the programs in a block of code. `lead` is the prose just before it."""
    names = _FILE_NAME.findall(code.partition("\n")[0]) or _FILE_NAME.findall(lead)[-1:]
    name = names[0] if names else None
    if ONNX_TEXT_START.match(code):
        yield QuotedProgram(code, Content.ONNX_TEXT, first_line, name)
    elif re.search(r"^(import|from) torch\b", code, re.MULTILINE) and is_model_script(code):
        yield QuotedProgram(code, Content.PYTHON, first_line, name)
    else:
        yield from (QuotedProgram(text, Content.MLIR, first_line + start, name) for start, text in _mlir_in(code))


def programs_in(markdown: str) -> list[QuotedProgram]:
    """Find the distinct programs in a report.

    A script counts only if there is no MLIR or ONNX, which is what such a script would make.
    """
    lines = markdown.split("\n")
    found: list[QuotedProgram] = []
    # Without HTML, a fence counts also where it follows <details> with no empty line.
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(markdown):
        if token.type == "fence" and token.map:
            lead = "\n".join(lines[max(token.map[0] - 2, 0) : token.map[0]])
            found += _in_block(token.content, token.map[0] + 2, lead)
    found = found or [QuotedProgram(text, Content.MLIR, start + 1) for start, text in _mlir_in(markdown)]
    found = [program for program in found if program.content is not Content.PYTHON] or found
    distinct: dict[str, QuotedProgram] = {}
    for program in found:
        distinct.setdefault("".join(program.text.split()), program)
    return list(distinct.values())


@dataclass(frozen=True)
class BugReport:
    path: Path
    programs: list[QuotedProgram]
    commands: list[QuotedCommand]
    failure: Failure | None
    """From the log that it quotes."""
    version: str | None
    """IREE's."""
    attached: list[str]
    """The names of the files that it links to."""
    links: list[str]
    text: str

    @property
    def attachments_at_hand(self) -> list[Path]:
        """Find the linked files that the user has saved beside the report. Nothing is downloaded."""
        return [file for name in self.attached if (file := self.path.parent / name).is_file()]

    def why_no_program(self, label: str) -> BadInput:
        if self.links:
            then = "Save it beside the report" if self.attached else "Download it, and give triage that file"
            return BadInput(f"{label} holds no program, but links to {self.links[0]}. {then}.")
        if self.failure:
            what = " ".join(filter(None, [f"{self.failure.signature}.", self.failure.advice]))
            return BadInput(f"{label} holds a log, but no whole program. `triage classify` finds {what}")
        return BadInput(f"{label} is not a kind of model that triage reads, and holds no MLIR or ONNX text.")

    def _likeliest(self) -> list[QuotedProgram]:
        """Pick the programs that have the name of a command's input, and the line that the log quotes."""
        inputs = tuple(command.file_name for command in self.commands[:1] if command.file_name)
        named = [program for program in self.programs if program.file_name in inputs] or self.programs
        quoted = (self.failure.excerpt.split("\n")[1:2] if self.failure else []) or [""]
        return [program for program in named if quoted[0].strip() in program.text] or named

    def program(self, choice: str | None, label: str) -> QuotedProgram:
        if choice is None and len(likeliest := self._likeliest()) == 1:
            return likeliest[0]
        return chosen({str(number): each for number, each in enumerate(self.programs, 1)}, choice, label, str)

    def write(self, program: QuotedProgram, scratch: Path, label: str) -> Path:
        is_onnx = program.content is Content.ONNX_TEXT
        name = name_of(self.path) + (Content.ONNX if is_onnx else program.content).value

        def make(folder: Path) -> None:
            if is_onnx:
                write_onnx(program.text, program.content, folder / name, f"Line {program.line} of {label}")
            else:
                (folder / name).write_text(program.text, "utf-8")

        return made_once(scratch, self.path, program.text, make) / name


def read_report(path: Path, label: str) -> BugReport:
    if path.stat().st_size > _UP_TO:
        raise BadInput(f"{label} is no model, and a bug report is read up to 8 MB. `triage classify` reads any log.")
    text = _QUOTE_MARKS.sub("", read_text(path).replace("\xa0", " "))
    if not text.strip():
        raise BadInput(f"{label} is empty.")
    known = [failure for failure in classify_text(text) if failure.kind != "unknown"]
    version, links = _VERSION.search(text), list(_LINK.finditer(text))
    return BugReport(
        path,
        programs_in(text),
        commands_in(text),
        failure=known[0] if known else None,
        version=version[1] if version else None,
        attached=list(dict.fromkeys(link[1] for link in links)),
        links=[*(link[0] for link in links), *_GIST.findall(text)],
        text=text,
    )

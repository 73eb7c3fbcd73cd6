"""The programs in the Markdown of a bug report, among its logs and its prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt

from triage.opening.attachments.contents import MLIR_START, ONNX_TEXT_START, Content
from triage.opening.models import is_model_script

_FILE_NAME = re.compile(r"[\w.+-]{1,100}\.(?:mlir|onnx|py)")
_NOT_CODE = re.compile(r'"(?:[^"\\]|\\.)*"|//.*')
_GOES_ON = re.compile(r"\s*(?:$|//|->|attributes\b|[{:=])")
_DIAGNOSTIC = re.compile(r"\S{1,500}: (?:error|note): ")
_EDGES = re.compile(r"^(?:> ?)+|^`+(?:mlir\b)?|`+ *$", re.MULTILINE)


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
    """`lead` is the prose just before the block."""
    names = _FILE_NAME.findall(code.partition("\n")[0]) or _FILE_NAME.findall(lead)[-1:]
    name = names[0] if names else None
    if ONNX_TEXT_START.match(code):
        yield QuotedProgram(code, Content.ONNX_TEXT, first_line, name)
    elif re.search(r"^(import|from) torch\b", code, re.MULTILINE) and is_model_script(code):
        yield QuotedProgram(code, Content.PYTHON, first_line, name)
    else:
        yield from (QuotedProgram(text, Content.MLIR, first_line + start, name) for start, text in _mlir_in(code))


def programs_in(markdown: str) -> list[QuotedProgram]:
    """Distinct ones. A script counts only if there is no MLIR or ONNX, which is what such a script would make."""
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

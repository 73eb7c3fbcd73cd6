"""A bug report's Markdown as a case: its program, its commands, and the failure that it shows."""

import re
from dataclasses import dataclass
from pathlib import Path

from triage.failures import Failure, classify_text
from triage.opening.attachments.contents import Content
from triage.opening.attachments.files import chosen, made_once, name_of, write_onnx
from triage.opening.attachments.report_commands import QuotedCommand, commands_in
from triage.opening.attachments.report_programs import QuotedProgram, programs_in
from triage.system.errors import BadInput
from triage.system.files import read_text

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
        """Nothing is downloaded, but the user may have saved a linked file beside the report."""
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
        """Those that have the name of a command's input, and the line that the log quotes."""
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

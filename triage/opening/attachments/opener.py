"""Open whatever was attached, through any archives, down to one model, bundle or bug report."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from triage.case import Case
from triage.opening.attachments.bug_report import BugReport, read_report
from triage.opening.attachments.files import Content, as_model_file, chosen, content_of, made_once
from triage.opening.attachments.report_commands import missing_data, to_run, with_commands
from triage.opening.flag_file import case_of
from triage.opening.models import DATA_SUFFIXES, is_model_script, open_model
from triage.results.manifest import is_manifest
from triage.system.archives import files_in, unpack
from triage.system.errors import BadInput
from triage.system.files import fingerprint, human_size, is_inside, read_text
from triage.system.progress import log

_DEEPEST = 3
_DATA = (*DATA_SUFFIXES, ".log")


@dataclass(frozen=True)
class Attached:
    case: Case
    report: BugReport | None = None
    missing: tuple[str, ...] = ()
    """The data files that its commands read, and that are not beside it."""


@dataclass(frozen=True)
class Opener:
    """Gives a case, or the folder of an unpacked bundle."""

    scratch: Path
    uses_commands: bool = True
    """False if the user gave a command of their own, which replaces a report's."""

    def open(self, path: Path, choice: str | None, label: str, depth: int = 0) -> Attached | Path:
        """Open an attachment. `label` is what messages call the file."""
        content = content_of(path)
        if depth > _DEEPEST:
            raise BadInput(f"{label} is inside more than {_DEEPEST} archives. If you trust it, unpack it yourself.")
        if content is Content.ARCHIVE:
            return self._archive(path, choice, label, depth)
        if content is Content.TEXT:
            return self._report(read_report(path, label), choice, label, depth)
        if content is Content.UNKNOWN:
            raise BadInput(f"{label} is not a kind of model that triage reads, nor a zip, tar or gzip file of one.")
        if choice is not None:
            raise BadInput(f"{label} is one program, so there is no #{choice} to choose.")
        return Attached(self._case(as_model_file(path, content, self.scratch, label), label))

    def _case(self, file: Path, label: str) -> Case:
        is_a_test = file.name == "model.onnx" and any(file.parent.glob("test_data_set_*"))
        try:
            model = open_model(str(file.parent if is_a_test else file))
        except BadInput as error:
            raise BadInput(str(error).replace(str(file), label)) from None
        case = case_of(replace(model, torch=model.torch and replace(model.torch, cwd=str(file.parent))))
        for data in case.files[1:]:
            if not is_inside(data, file.parent):
                raise BadInput(f"{label} refers to {data.name!r}, which is not inside it.")
        return case

    def _archive(self, path: Path, choice: str | None, label: str, depth: int) -> Attached | Path:
        try:
            folder = made_once(self.scratch, path, fingerprint(path), partial(unpack, path))
        except BadInput as error:
            raise BadInput(str(error).replace(str(path), label)) from None
        files = files_in(folder)
        if not files:
            raise BadInput(f"{label} is empty.")
        if len(files) == 1 and not is_manifest(files[0]):
            inner = None if choice == str(files[0].relative_to(folder)) else choice
            return self.open(files[0], inner, label, depth + 1)
        candidates = {str(file.relative_to(folder)): file for file in _candidates(files)}
        if not candidates:
            raise BadInput(f"{label} holds no model. If its files are logs, `triage classify` reads them.")
        name, mark, inner = (choice, "", "") if choice in candidates else (choice or "").partition("#")
        file = chosen(candidates, name or None, label, lambda file: human_size(file.stat().st_size))
        if is_manifest(file):
            return file.parent
        log.warning(f"{label}: using {file.relative_to(folder)}")
        return self.open(file, inner if mark else None, f"{label}#{file.relative_to(folder)}", depth + 1)

    def _report(self, report: BugReport, choice: str | None, label: str, depth: int) -> Attached | Path:
        if report.programs:
            program = report.program(choice, label)
            found, case = str(program), self._case(report.write(program, self.scratch, label), label)
        elif files := [file for file in report.attachments_at_hand if file in _candidates([file])]:
            opened = self.open(files[0], choice, files[0].name, depth + 1)
            if isinstance(opened, Path):
                return opened
            found, case = f"its attachment {files[0].name}", opened.case
        else:
            raise report.why_no_program(label)
        commands = to_run(report.commands, case) if self.uses_commands else []
        log.warning(f"{label}: found {found}")
        for command in report.commands[:10] if self.uses_commands else ():
            log.warning(f"{label}: {'found' if command in commands else 'left out'} the command {command}")
        if self.uses_commands and not commands:
            log.warning(f"{label}: found no command, so triage's own flags are used")
        if missing := missing_data(commands, report.path.parent):
            log.warning(f"{label}: lacks {', '.join(missing)}, so other data is used. Put the files beside the report")
        return Attached(with_commands(case, commands, report.path.parent, report.text), report, tuple(missing))


def _candidates(files: list[Path]) -> list[Path]:
    """Pick the bundles if there are any, else models and archives, else Markdown that has a program in it."""
    if manifests := [file for file in files if is_manifest(file)]:
        return manifests
    contents = {file: content_of(file) for file in files if file.suffix.lower() not in _DATA}
    models = [
        file
        for file, content in contents.items()
        if content not in (Content.TEXT, Content.UNKNOWN)
        and (content is not Content.PYTHON or is_model_script(read_text(file)))
    ]
    return models or [f for f in contents if f.suffix.lower() == ".md" and read_report(f, f.name).programs]

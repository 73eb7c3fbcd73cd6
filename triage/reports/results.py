"""One model's result, and its `result.json`."""

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import cattrs

from triage.bisect.answer import Bisection
from triage.diagnosis.findings import Diagnosis
from triage.errors import BadInput
from triage.failures import Failure
from triage.files import FORMAT, read_json, shown, write_json
from triage.pipeline import Case, Run
from triage.reducers.repro import Repro
from triage.toolchains import ToolchainSpec

RESULT_FILE = "result.json"

_folder: ContextVar[Path] = ContextVar("folder")


@dataclass(frozen=True)
class Report:
    repository: str
    title: str
    issue: Path
    zip: Path
    link: str
    replayed: bool
    """The zip was unpacked in an empty folder, and its repro.sh showed the failure."""
    notes: tuple[str, ...] = ()
    written: str = ""
    """A digest of issue.md, to tell whether the user has edited it."""

    def to_json(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if name != "written"}
        return {**public, "issue": shown(self.issue), "zip": shown(self.zip), "notes": list(self.notes)}


@dataclass
class Result:
    name: str
    case: Case
    toolchain: ToolchainSpec
    run: Run
    failure: Failure | None = None
    """The run's first failure, with what diagnosis added."""
    repro: Repro | None = None
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    bisection: Bisection | None = None
    report: Report | None = None
    notes: list[str] = field(default_factory=list)
    task: str = ""
    """A digest of what was asked, set once the stages have ended."""
    analysed: str = ""
    """A digest of the failing run and the settings, set once diagnosis and reduction have ended."""

    @property
    def dir(self) -> Path:
        return self.run.folder

    @property
    def stages(self) -> dict[str, str]:
        return {stage: record.status for stage, record in self.run.stages.items()}

    def to_json(self) -> dict[str, Any]:
        """The public form. Its paths open from the current folder."""
        return {
            "name": self.name,
            "dir": shown(self.dir),
            "stages": self.stages,
            "failure": self.failure and self.failure.to_json(),
            "repro": self.repro and repro_json(self.repro),
            "diagnosis": self.failure and as_json(self.diagnosis),
            "bisect": self.bisection and as_json(self.bisection),
            "report": self.report and self.report.to_json(),
            "versions": self.run.versions,
            "seconds": {stage: round(record.seconds, 3) for stage, record in self.run.stages.items()},
            "reused": [stage for stage, record in self.run.stages.items() if record.reused],
            "notes": self.run.notes + self.notes,
        }

    def save(self) -> None:
        write_json(self.dir / RESULT_FILE, {"format": FORMAT, **self.to_json(), "record": as_json(self, self.dir)})


def repro_json(repro: Repro) -> dict[str, Any]:
    public = ("ops", "bytes", "original_ops", "original_bytes", "tests", "complete", "has_weights")
    lists = {"neighbours": list(repro.neighbours), "notes": list(repro.notes), "forms": list(map(shown, repro.forms))}
    return {"path": shown(repro.path), **{name: getattr(repro, name) for name in public}, **lists, **repro.details}


def _store_path(path: Path) -> str:
    if (folder := _folder.get(None)) is None:
        return shown(path)
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
    converter.register_unstructure_hook(Path, _store_path)
    converter.register_structure_hook(Path, lambda text, _: _folder.get() / text)
    return converter


def as_json(value: object, folder: Path | None = None) -> Any:
    """Paths inside `folder` become relative to it, so that the folder can move. Without one they are as printed."""
    if folder is None:
        return _converter().unstructure(value)
    token = _folder.set(folder)
    try:
        return _converter().unstructure(value)
    finally:
        _folder.reset(token)


def from_json(document: object, type_: type[Any], folder: Path) -> Any:
    token = _folder.set(folder)
    try:
        return _converter().structure(document, type_)
    finally:
        _folder.reset(token)


def require_known_format(document: dict[str, Any], what: Path) -> None:
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise BadInput(f"{shown(what)} has format {document['format']}, from a newer triage. Upgrade to open it.")


def load_result(folder: Path) -> Result | None:
    """The result stored in a folder. None if there is none, or it is damaged."""
    folder = folder.absolute()
    document = read_json(folder / RESULT_FILE)
    require_known_format(document, folder)
    try:
        result: Result = from_json(document["record"], Result, folder)
    except (KeyError, TypeError, ValueError, cattrs.BaseValidationError):
        return None
    if result.repro and (source := (model := result.repro.case.model).torch):
        moved = replace(model, torch=replace(source, source=str(model.path), cwd=str(result.repro.path.parent)))
        result.repro = replace(result.repro, case=replace(result.repro.case, model=moved))
    return result

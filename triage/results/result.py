"""One model's result, and its `result.json`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from triage.bisect.answer import Bisection
from triage.case import Case
from triage.diagnosis.inquiry import Diagnosis
from triage.failures import Failure
from triage.reducers.repro import Repro
from triage.results.advice import Advice, Findings, advice_on
from triage.results.manifest import MANIFEST
from triage.results.resumable import Resumable, with_its_steps
from triage.system.documents import Malformed, as_json, from_json, require_known_format
from triage.system.files import FORMAT, is_inside, read_json, shown, write_json
from triage.system.own_files import MARK, seal_of
from triage.toolchains import Toolchain, ToolchainSpec
from triage.trials.records import TRACED, Run
from triage.trials.trial import Trial

RESULT_FILE = "result.json"
NOT_RUN = "not run"
"""The identity of the stages of a model that could not be put through the stages."""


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

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "issue": shown(self.issue), "zip": shown(self.zip), "notes": list(self.notes)}


@dataclass
class Result(Resumable):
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
    seal: str | None = None
    """The `seal_of` its folder, if it was made there."""
    target: str | None = None
    """The back end and architecture that it was compiled for."""
    program: str = ""
    """The identity of the model alone, whatever the options and tools."""
    date: str | None = None
    """The day of its run, in UTC."""

    @property
    def could_not_run(self) -> bool:
        return self.is_done("stages", NOT_RUN)

    @property
    def dir(self) -> Path:
        return self.run.folder

    def trial(self, toolchain: Toolchain) -> Trial:
        """Return the run that this result stores, with the tools that it was made with."""
        return Trial(self.case, toolchain, self.run)

    @property
    def stages(self) -> dict[str, str]:
        return self.run.statuses

    @property
    def advice(self) -> Advice | None:
        if self.failure is None:
            return None
        traced = next((note for note in self.run.remarks if note.startswith(TRACED)), None)
        return advice_on(Findings(self.failure, self.diagnosis, self.bisection, self.case.is_pytorch, traced))

    def to_json(self) -> dict[str, Any]:
        """The public form. Its paths open from the current folder."""
        return {
            "name": self.name,
            "dir": shown(self.dir),
            "stages": self.stages,
            "failure": self.failure and self.failure.to_json(),
            "cannot_tell": self.run.cannot_tell,
            "agreement": self.run.agreement and as_json(self.run.agreement),
            "speed": self.run.speed and as_json(self.run.speed),
            "module_bytes": self.run.module_bytes,
            "weight_bytes": self.run.weight_bytes,
            "peak_bytes": self.run.peak_bytes,
            "ran_on": self.run.ran_on,
            "advice": self.advice and vars(self.advice),
            "repro": self.repro and repro_json(self.repro),
            "diagnosis": self.failure and as_json(self.diagnosis),
            "bisect": self.bisection and self.bisection.to_json(),
            "report": self.report and self.report.to_json(),
            "versions": self.run.versions,
            "target": self.target,
            "date": self.date,
            "seconds": {stage: round(record.seconds, 3) for stage, record in self.run.stages.items()},
            "reused": [stage for stage, record in self.run.stages.items() if record.reused],
            "notes": self.run.notes + self.notes,
        }

    def save(self) -> None:
        write_json(self.dir / RESULT_FILE, {"format": FORMAT, **self.to_json(), "record": as_json(self, self.dir)})


def repro_json(repro: Repro) -> dict[str, Any]:
    public = ("ops", "bytes", "original_ops", "original_bytes", "tests", "complete", "has_weights")
    lists = {"neighbours": list(repro.neighbours), "notes": list(repro.notes), "forms": list(map(shown, repro.forms))}
    return {
        "path": shown(repro.path),
        **{name: getattr(repro, name) for name in public},
        "has_data": bool(repro.held and repro.held.data),
        "variant": repro.variant and shown(repro.variant),
        **lists,
        **repro.details,
    }


def _stays_inside(result: Result, folder: Path) -> bool:
    """Tell whether a result's files are all in its folder. triage reads, publishes and replaces them."""
    repro, report, found = result.repro, result.report, result.diagnosis
    paths = [found.ir_before, found.dispatch, found.faster_form]
    paths += [repro.path, repro.run.folder, *repro.forms, repro.variant] if repro else []
    paths += [report.issue, report.zip] if report else []
    inside = all(is_inside(path, folder) for path in paths if path)
    return inside and result.dir == folder and Path(result.case.name).name == result.case.name != ".."


def load_result(folder: Path) -> Result | None:
    """The result stored in a folder. None if there is none, or it is damaged."""
    folder = folder.absolute()
    document = read_json(folder / RESULT_FILE)
    require_known_format(document, folder)
    if not document:
        return None
    try:
        result = from_json(with_its_steps(document.get("record")), Result, folder)
    except Malformed:
        return None
    if not _stays_inside(result, folder):
        return None
    if result.repro:
        result.repro = replace(result.repro, case=result.repro.case.on_its_own_data())
    if not was_made_here(result):
        # Only the user chooses a machine to log in to, however far they trust the folder.
        result.case = result.case.without_its_place()
        result.repro = result.repro and replace(result.repro, case=result.repro.case.without_its_place())
    if result.repro and (source := (model := result.repro.case.model).torch):
        moved = replace(model, torch=replace(source, source=str(model.path), cwd=str(result.repro.path.parent)))
        result.repro = replace(result.repro, case=replace(result.repro.case, model=moved))
    return result


def was_made_here(result: Result) -> bool:
    """Tell whether triage wrote a result's folder on this file system. It may be renamed, but may not be a copy."""
    is_sealed = (result.dir / MARK).exists() and result.seal == seal_of(result.dir)
    return is_sealed and not (result.dir / MANIFEST).exists()

"""The one way to open a CASE argument: a file, a result folder, a bundle, or the latest failure."""

import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.errors import BadInput, NoAnswer
from triage.failures import Failure
from triage.files import fingerprint, read_json, safe_name, shown
from triage.jobs.given import Given
from triage.jobs.trust import risk_of_case, risk_of_toolchain, was_made_here
from triage.models import open_model
from triage.models.inputs import SUFFIXES, expand
from triage.pipeline import Case
from triage.pipeline.flag_file import case_of
from triage.reports.manifest import MANIFEST, read_manifest, unpack
from triage.reports.results import RESULT_FILE, Result, load_result
from triage.stages import TOOL_STAGES
from triage.toolchains import ToolchainSpec
from triage.toolchains.toolchain import home_of
from triage.toolchains.tools import MAIN_TOOL


@dataclass(frozen=True)
class Opened:
    """Each case and toolchain that it hands out has the user's choices on top, and may be run."""

    stored: Case
    stored_toolchain: ToolchainSpec
    given: Given
    failure: Failure | None = None
    result: Result | None = None
    versions: dict[str, str] = field(default_factory=dict)
    stranger: Path | None = None
    """The file or folder, if it came from elsewhere and the user has not said that they trust it."""

    def _admit(self, risk: str | None) -> None:
        if self.stranger and risk:
            raise BadInput(f"{self.stranger} came from elsewhere, and would run {risk}. Read it, then pass --trust.")

    def _runnable(self, case: Case) -> Case:
        self._admit(risk_of_case(case))
        return self.given.applied_to(case)

    @property
    def toolchain(self) -> ToolchainSpec:
        stored, given = self.stored_toolchain, self.given.toolchain
        replaced = {name: getattr(ToolchainSpec(), name) for name, value in vars(given).items() if value}
        self._admit(risk_of_toolchain(replace(stored, **replaced)))
        return stored.overridden_by(given)

    @property
    def case(self) -> Case:
        return self._runnable(self.stored)

    @property
    def repro(self) -> Case | None:
        repro = self.result.repro if self.result else None
        return self._runnable(repro.case) if repro and repro.path.exists() else None

    @property
    def smallest(self) -> Case:
        return (None if self.given.command else self.repro) or self.whole

    @property
    def whole(self) -> Case:
        """The original, as far along the pipeline as it can be had without depending on the compiler's version."""
        if self.result and self.failure and self.stored.format == "pytorch" and self.failure.stage != "model-run":
            run = self.result.run
            if (program := run.onnx or run.mlir) and program.exists():
                return self._runnable(self.stored.on_file(program, run.inputs, run.expected))
        return self.case


def latest_failure(out: Path) -> Path:
    files = sorted(out.glob(f"*/{RESULT_FILE}"), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    if folder := next((file.parent for file in files if read_json(file).get("failure")), None):
        return folder
    raise BadInput(f"{shown(out)} holds no failure. Name a case, or use `triage run` first.")


def _as_typed(given: Given) -> ToolchainSpec:
    """A bare tool name in the user's command means the tool on their PATH."""
    spec, tool = given.toolchain, given.command[0] if given.command else ""
    if spec.iree is None and spec.as_of is None and TOOL_STAGES.get(tool) in ("iree-compile", "inference"):
        found = shutil.which(MAIN_TOOL["iree"])
        if found and home_of(found) != Path(sys.prefix):
            return replace(spec, iree=str(home_of(found)))
    return spec


def _unpacked(bundle: Path, out: Path) -> Path:
    folder = out.absolute() / ".bundles" / f"{safe_name(bundle.stem)}-{safe_name(fingerprint(bundle))[:10]}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unpack(bundle, Path(scratch, "files"))
            if not Path(scratch, "files").exists():
                raise BadInput(f"{bundle} is empty.")
            Path(scratch, "files").rename(folder)
    return folder


def _open_bundle(path: Path, out: Path, given: Given) -> Opened:
    manifest, case = read_manifest(_unpacked(path, out) if path.is_file() else path.absolute(), path)
    if given.trust and case.test and case.test.script:
        case.test.script.chmod(0o755)
    stranger = None if given.trust else path
    return Opened(case, manifest.toolchain, given, manifest.failure, versions=manifest.versions, stranger=stranger)


def _open_result(result: Result, path: Path, given: Given) -> Opened:
    if result.failure is None:
        raise NoAnswer(f"{shown(path)} holds no failure.")
    opened = Opened(
        result.case, result.toolchain, given, stranger=None if given.trust or was_made_here(result) else path
    )
    if result.case.format == "pytorch" and (given.command or given.test) and result.run.mlir:
        return replace(opened, stored=result.case.on_file(result.run.mlir))
    return replace(opened, failure=result.failure, result=result, versions=result.run.versions)


def open_case(text: str | None, out: Path, given: Given) -> Opened:
    if text is None:
        named = (word for word in given.command[1:] if Path(word).suffix.lower() in SUFFIXES and os.path.isfile(word))
        text = next(named, None) or str(latest_failure(out))
    path = Path(text)
    folder = path.parent if path.name in (RESULT_FILE, MANIFEST) else path
    if path.name != MANIFEST and (result := load_result(folder)):
        return _open_result(result, folder, given)
    if (folder / MANIFEST).exists() or (path.is_file() and path.suffix.lower() == ".zip"):
        return _open_bundle(folder, out, given)
    if (folder / RESULT_FILE).exists():
        raise BadInput(f"{folder / RESULT_FILE} is damaged, or is not triage's. Run the model again.")
    if path.suffix.lower() == ".zip":
        raise BadInput(f"{text} does not exist.")
    return Opened(case_of(open_model(text)), _as_typed(given), given)


def names_one_case(text: str) -> bool:
    """False for a glob and for a folder of models."""
    is_stored = any(Path(text, name).exists() for name in (RESULT_FILE, MANIFEST))
    return is_stored or expand(text) == [text]


def is_at_hand(case: Case) -> bool:
    return case.model.path is None or case.model.path.exists()

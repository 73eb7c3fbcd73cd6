"""The one way to open a CASE argument: a file, an attachment, a result folder, a bundle, or the latest failure."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from triage.case import Case
from triage.failures import Failure, failure_of
from triage.opening.attachments.files import SCRATCH, inner_name, is_attachment, split_choice
from triage.opening.flag_file import case_of
from triage.opening.models import expand, open_model
from triage.opening.reported import Reported
from triage.opening.trust import risk_of_case, risk_of_toolchain
from triage.opening.user_options import Given
from triage.programs.model import SUFFIXES
from triage.results.manifest import MANIFEST, read_manifest
from triage.results.result import RESULT_FILE, Result, load_result, was_made_here
from triage.stages import TOOL_STAGES
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import fingerprint, read_json, shown
from triage.toolchains import ToolchainSpec
from triage.toolchains.toolchain import home_of
from triage.toolchains.tools import MAIN_TOOL


@dataclass(frozen=True)
class OpenedCase:
    """Each case and toolchain that it hands out has the user's choices on top, and may be run."""

    stored: Case
    stored_toolchain: ToolchainSpec
    given: Given
    failure: Failure | None = None
    result: Result | None = None
    versions: dict[str, str] = field(default_factory=dict)
    stranger: Path | None = None
    """The file or folder, if it came from elsewhere and the user has not said that they trust it."""
    reported: Reported | None = None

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
        if self.result and self.failure and self.stored.is_pytorch and self.failure.stage != "model-run":
            run = self.result.run
            if (program := run.onnx or run.mlir) and program.exists():
                return self._runnable(self.stored.on_file(program, run.inputs, run.expected))
        if self.result and self.failure and "edge" in self.failure.details and not self.given.inputs:
            run = self.result.run
            if all(data.file is None or data.file.exists() for data in run.inputs + run.expected):
                return self._runnable(replace(self.stored, inputs=run.inputs, expected=run.expected).without_search())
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


def _open_bundle(folder: Path, origin: Path, given: Given) -> OpenedCase:
    manifest, case = read_manifest(folder.absolute(), origin)
    if given.trust and case.test and case.test.script:
        case.test.script.chmod(0o755)
    return OpenedCase(
        case,
        manifest.toolchain,
        given,
        manifest.failure,
        versions=manifest.versions,
        stranger=None if given.trust else origin,
        reported=Reported("The bundle", manifest.failure, manifest.versions.get("iree")),
    )


def _open_attachment(text: str, out: Path, given: Given) -> OpenedCase:
    from triage.opening.attachments.opener import Opener
    from triage.opening.attachments.report_commands import quoted_result

    path, choice = split_choice(text)
    opener = Opener(out.absolute() / SCRATCH, uses_commands=not (given.command or given.test))
    found = opener.open(path, choice, str(path))
    if isinstance(found, Path):
        return _open_bundle(found, path, given)

    def names_it(word: str) -> bool:
        is_missing_model = Path(word).suffix.lower() in SUFFIXES and not os.path.exists(word)
        return word in (text, str(path)) or (is_missing_model and not word.startswith("-"))

    # The user's command may name the attachment, or the file as the reporter called it.
    words = [
        str(found.case.path) if before != "-o" and names_it(word) else word for before, word in pairwise(given.command)
    ]
    given = replace(given, command=[*given.command[:1], *words])
    report, reported = found.report, None
    if report:
        named = tuple(re.findall(r"\b\d\.\d+\.\d+\b", report.text))
        wrong = failure_of("inference", "numerics", "values", "It quotes another result as the right one.")
        failure = report.failure or (wrong if found.case.expected else None)
        unread = "" if found.case.expected or given.expected else quoted_result(report.text).why_not
        reported = Reported("The report", failure, report.version, bool(report.commands), found.missing, named, unread)
    case = found.case
    if reported and reported.failure and reported.failure.stage != "inference":
        # The question is whether this report still holds, and not what else a search may find.
        case = case.without_search()
    if case.path != path.absolute() and not case.path.is_symlink():
        origin = os.path.abspath(path) + (f"#{choice}" if choice else "")
        case = replace(case, model=replace(case.model, attachment=origin, attachment_was=fingerprint(path)))
    return OpenedCase(case, _as_typed(given), given, stranger=None if given.trust else path, reported=reported)


def _with_its_edits(opened: OpenedCase, out: Path) -> OpenedCase:
    """A model that was made from ONNX text, an archive or a report is made again once that has changed."""
    model = opened.stored.model
    if opened.stranger or not (model.attachment and is_attachment(model.attachment)):
        return opened
    if fingerprint(split_choice(model.attachment)[0]) == model.attachment_was:
        return opened
    now = _open_attachment(model.attachment, out, opened.given)
    stranger = now.stranger if now.stored.is_pytorch else None
    return replace(
        opened, stored=replace(opened.stored, model=replace(now.stored.model, name=model.name)), stranger=stranger
    )


def _open_result(result: Result, path: Path, given: Given) -> OpenedCase:
    if result.failure is None:
        raise NoAnswer(f"{shown(path)} holds no failure.")
    if result.case.options.module:
        raise BadInput(f"{shown(path)} is about a built module. To look into its model, give the model itself.")
    opened = OpenedCase(
        result.case, result.toolchain, given, stranger=None if given.trust or was_made_here(result) else path
    )
    opened = _with_its_edits(opened, result.dir.parent)
    if result.case.is_pytorch and (given.command or given.test) and result.run.mlir:
        return replace(opened, stored=result.case.on_file(result.run.mlir))
    return replace(opened, failure=result.failure, result=result, versions=result.run.versions)


def open_case(text: str | None, out: Path, given: Given) -> OpenedCase:
    if text is None:
        files = (word for word in given.command[1:] if os.path.isfile(word))
        named = (word for word in files if inner_name(Path(word)).suffix.lower() in SUFFIXES)
        text = next(named, None) or str(latest_failure(out))
    path = Path(text)
    folder = path.parent if path.name in (RESULT_FILE, MANIFEST) else path
    if path.name != MANIFEST and (result := load_result(folder)):
        return _open_result(result, folder, given)
    if (folder / MANIFEST).exists():
        return _open_bundle(folder, folder, given)
    if (folder / RESULT_FILE).exists():
        raise BadInput(f"{folder / RESULT_FILE} is damaged, or is not triage's. Run the model again.")
    if is_attachment(text):
        return _open_attachment(text, out, given)
    return OpenedCase(case_of(open_model(text)), _as_typed(given), given)


def names_one_case(text: str) -> bool:
    """Tell whether an argument is one case, and no glob or folder of models."""
    is_stored = any(Path(text, name).exists() for name in (RESULT_FILE, MANIFEST))
    return is_stored or expand(text) == [text]


def is_at_hand(case: Case) -> bool:
    return case.model.path is None or case.model.path.exists()

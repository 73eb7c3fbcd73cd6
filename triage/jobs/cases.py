"""A CASE argument: a file, a result folder, a bundle, or the latest failure."""

import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from triage.errors import BadInput, NoAnswer
from triage.failures import Failure
from triage.files import fingerprint, read_json, safe_name, shown
from triage.models import open_model
from triage.models.inputs import SUFFIXES
from triage.pipeline import Case, Export, Options
from triage.pipeline.user_test import with_command
from triage.programs.data import Data
from triage.reports.manifest import MANIFEST, read_manifest, unpack
from triage.reports.results import RESULT_FILE, Result, load_result
from triage.stages import TOOL_STAGES
from triage.toolchains import ToolchainSpec
from triage.toolchains.toolchain import home_of
from triage.toolchains.tools import MAIN_TOOL


@dataclass(frozen=True)
class Given:
    """What the user said about a case, beside naming it."""

    toolchain: ToolchainSpec = field(default_factory=ToolchainSpec)
    options: Options = field(default_factory=Options)
    inputs: Sequence[str] = ()
    expected: Sequence[str] = ()
    command: Sequence[str] = ()
    match: str | None = None
    test: Path | None = None
    trust: bool = False

    def applied_to(self, case: Case) -> Case:
        """Options that are not at their defaults replace the case's own."""
        export = {
            f.name: v
            for f in fields(Export)
            if (v := getattr(self.options.export, f.name)) != getattr(Export(), f.name)
        }
        rest = {
            f.name: v for f in fields(Options) if (v := getattr(self.options, f.name)) != getattr(Options(), f.name)
        }
        case = case.with_options(**(rest | {"export": replace(case.options.export, **export)}))
        inputs, expected = (tuple(map(Data.parse, texts)) for texts in (self.inputs, self.expected))
        case = replace(case, inputs=inputs or case.inputs, expected=expected or case.expected)
        if (self.command or self.test) and (case.format == "pytorch" or case.model.path is None):
            raise BadInput("A command or --test needs an ONNX or MLIR file. A PyTorch script is run as it is.")
        return with_command(case, self.command, self.match, self.test)


@dataclass(frozen=True)
class Opened:
    case: Case
    toolchain: ToolchainSpec
    """The stored one, with the user's choices on top."""
    failure: Failure | None = None
    result: Result | None = None
    versions: dict[str, str] = field(default_factory=dict)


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


def open_case(text: str | None, out: Path, given: Given) -> Opened:
    if text is None:
        named = (word for word in given.command[1:] if Path(word).suffix in SUFFIXES and os.path.isfile(word))
        text = next(named, None) or str(latest_failure(out))
    path = Path(text)
    if path.name in (RESULT_FILE, MANIFEST):
        path = path.parent
    if (path / RESULT_FILE).exists():
        if (result := load_result(path)) is None:
            raise BadInput(f"{path / RESULT_FILE} is damaged. Run the model again.")
        if result.failure is None:
            raise NoAnswer(f"{shown(path)} holds no failure.")
        spec = result.toolchain.overridden_by(given.toolchain)
        if result.case.format == "pytorch" and (given.command or given.test) and (program := result.run.mlir):
            return Opened(given.applied_to(result.case.on_file(program)), spec)
        return Opened(given.applied_to(result.case), spec, result.failure, result, result.run.versions)
    if (path.is_file() and path.suffix == ".zip") or (path / MANIFEST).exists():
        folder = _unpacked(path, out) if path.is_file() else path.absolute()
        manifest, case = read_manifest(folder, path, given.trust)
        return Opened(
            given.applied_to(case),
            manifest.toolchain.overridden_by(given.toolchain),
            manifest.failure,
            None,
            manifest.versions,
        )
    if path.suffix == ".zip":
        raise BadInput(f"{text} does not exist.")
    return Opened(given.applied_to(Case(open_model(text))), _as_typed(given))


def smallest_case(opened: Opened, given: Given) -> Case:
    """The repro if there is one, else the case itself."""
    repro = opened.result.repro if opened.result else None
    if repro and repro.path.exists() and not given.command:
        return given.applied_to(repro.case)
    return whole_case(opened)


def whole_case(opened: Opened) -> Case:
    """The original, as far along the pipeline as it can be had without depending on the compiler's version."""
    case, result = opened.case, opened.result
    if result and case.format == "pytorch" and result.failure and result.failure.stage != "model-run":
        program = result.run.onnx or result.run.mlir
        if program and program.exists():
            return case.on_file(program, result.run.inputs, result.run.expected)
    return case


def is_at_hand(case: Case) -> bool:
    return case.model.path is None or case.model.path.exists()

"""The zip that goes with an issue."""

import hashlib
import io
import json
import os
import shlex
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path

from triage.examiner import FLAKY_REPEATS, Examiner
from triage.failures import Failure
from triage.oracles.refused_inputs import as_the_modules_fault
from triage.pipeline.stages.model_run import by_progress
from triage.programs.mlir.constants import with_ones
from triage.pytorch.progress import ExportProgress
from triage.reducers.repro import Repro
from triage.reports import script
from triage.reports.markdown import printable
from triage.reports.privacy import Scrubber, each_text, without_values
from triage.results.manifest import MANIFEST, Manifest
from triage.results.result import Result
from triage.scripts import COMPILER_PACKAGES, own_builds, pins, released
from triage.stages import stage_named
from triage.system import processes
from triage.system.archives import unpack
from triage.system.documents import as_json
from triage.system.errors import ToolMissing
from triage.system.files import FORMAT, human_size, scratch_folder
from triage.system.processes import Command, Exit, Limits
from triage.system.processes.ssh import ConnectionLost
from triage.toolchains import Toolchain, ToolchainSpec
from triage.toolchains.runtimes import RUNS
from triage.trials.exports import export_tools, plain_environment
from triage.trials.module_runner import Runner
from triage.trials.own_command import named_tool_dirs
from triage.trials.records import Run, StageRecord
from triage.trials.trial import failures_of
from triage.verdicts import Verdict

ATTACHMENT_LIMIT = 25_000_000
_READ_UP_TO = 200 << 20
_IR_UP_TO = 2 << 20
_LOG_UP_TO = 200_000
_TEXT = (".mlir", ".onnxtxt", ".py")


@dataclass
class Bundle:
    files: dict[str, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_repro: bool = False

    def text(self, name: str) -> str:
        return self.files.get(name, b"").decode(errors="replace")

    def zipped(self) -> bytes:
        """Zip the files with sorted names and a fixed date, so that equal files give equal bytes."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in sorted(self.files.items()):
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100755 if name in script.EXECUTABLE else 0o100644) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()


def _log(result: Result, scrubber: Scrubber) -> str:
    assert result.failure
    run = result.repro.run if result.repro else result.run
    path = run.log((run.failure or result.failure).stage)
    text = printable(path.read_text("utf-8", "replace")) if path.exists() else result.failure.excerpt
    # What precedes a traceback is progress, with times and process ids in it.
    start = text.find("\nTraceback (most recent call last)")
    text = text[start + 1 :]
    # Only whole lines go before scrubbing: half a secret would not be recognised.
    if len(text) > _LOG_UP_TO:
        head, tail = text[: _LOG_UP_TO // 2].rpartition("\n")[0], text[-_LOG_UP_TO // 2 :].partition("\n")[2]
        text = f"{head}\n[triage left out the middle]\n{tail}"
    return "\n".join(line[:2000] for line in scrubber.log(text).splitlines()).strip() + "\n"


def _requirements_of_the_export(result: Result, versions: Mapping[str, str]) -> tuple[list[str], ToolchainSpec]:
    # The export environment has an onnx and a numpy of its own.
    own = {name.removeprefix("export-"): text for name, text in versions.items() if name.startswith("export-")}
    lines, route = pins({**versions, **own}, ("torch", "onnx", "onnxscript", "numpy")), result.case.route
    spec = ToolchainSpec(torch=released(versions).get("torch"), requirements=tuple(lines[1:]))
    if route != "onnx":
        lines += pins(versions, (*COMPILER_PACKAGES, "iree-turbine") if route == "turbine" else COMPILER_PACKAGES)
    return lines, spec


def _requirements(result: Result) -> tuple[list[str], ToolchainSpec]:
    """Return the lines of the bundle's requirements.txt, and the same tools as triage would install them."""
    repro = result.repro
    versions = result.run.versions | (repro.run.versions if repro else {})
    if result.failure and result.failure.stage == "model-run":
        return _requirements_of_the_export(result, versions)
    public, from_onnx = released(versions), repro is None or repro.case.is_onnx
    lines = pins(versions, (*COMPILER_PACKAGES, "onnx", "numpy") if from_onnx else COMPILER_PACKAGES)
    if repro and repro.failure.is_slow:
        lines += [f"onnxruntime=={version('onnxruntime')}"] if from_onnx else [f"torch=={public.get('torch')}", "numpy"]
    if repro and any(form.suffix == ".py" for form in repro.forms):
        lines += [f"# For repro.py: {pin}" for pin in pins(versions, ("torch", "iree-turbine"))]
    return [*lines, *own_builds(versions)], ToolchainSpec(iree=public.get("iree"), torch_mlir=public.get("torch-mlir"))


def _lit_test(result: Result, repro: Repro, mlir: str) -> str | None:
    """A test that fails now and passes once the failure is gone."""
    assert result.failure
    if repro.failure.stage not in ("torch-mlir", "iree-compile") or repro.case.test or result.failure.owner == "user":
        return None
    found = result.diagnosis
    if found.torch_mlir_version and found.torch_mlir_pipeline:
        head = [
            f"// RUN: torch-mlir-opt {shlex.quote(found.torch_mlir_pipeline)} %s | FileCheck %s",
            "",
            "// CHECK-LABEL: func.func",
        ]
    elif flag := repro.run.lowering_flag:
        lower, flags = (shlex.quote(flag), shlex.join(repro.run.compile_flags).replace("%", "%%"))
        head = [f"// RUN: torch-mlir-opt {lower} %s | iree-compile {flags} - -o /dev/null", ""]
    else:
        head = [f"// RUN: iree-compile {shlex.join(repro.run.compile_flags).replace('%', '%%')} %s -o /dev/null", ""]
    return "\n".join([*head, mlir])


def _repro_files(repro: Repro) -> dict[str, Path]:
    paths = [repro.path, *repro.path.parent.glob(f"{repro.path.name}.data"), *repro.forms]
    paths += [repro.variant] if repro.variant and repro.variant.exists() else []
    return {path.name: path for path in paths} | script.needed_files(repro)


def _add_compiler_ir(bundle: Bundle, result: Result, scrubber: Scrubber) -> None:
    """Add the IR before the failing pass, and the dispatch. They may be of the whole model, and go in unchanged or not
    at all.
    """
    found, is_wrong = result.diagnosis, result.failure is not None and result.failure.is_wrong_numbers
    for path in (found.ir_before if bundle.has_repro else None, found.dispatch):
        if path and path.exists() and path.stat().st_size <= _IR_UP_TO:
            blank = with_ones(text := path.read_text("utf-8", "replace"))
            if blank == text or is_wrong:
                bundle.files[path.name] = scrubber.program(blank).encode()


def _add_repro(bundle: Bundle, result: Result, repro: Repro, scrubber: Scrubber) -> str | None:
    """Add the repro and its scripts to a bundle. Returns why it was left out, if it was."""
    paths = _repro_files(repro)
    paths |= {form.name: form} if (form := result.diagnosis.faster_form) and form.exists() else {}
    if repro.held is None and (repro.has_weights or repro.run.inputs):
        return "it may hold the model's weights or data. `triage reduce` replaces those"
    if repro.held and not repro.complete:
        return f"the reduction stopped while it still held {repro.held}"
    if (size := sum(path.stat().st_size for path in paths.values())) > _READ_UP_TO:
        return f"it has {human_size(size)}, more than GitHub accepts"
    files = {}
    for name, path in paths.items():
        data = path.read_bytes()
        if name.endswith(_TEXT) or name == script.TEST_SCRIPT:
            first, newline, rest = data.decode(errors="replace").partition("\n")
            data = (
                (first if first.startswith("#!") else scrubber.program(first)) + newline + scrubber.program(rest)
            ).encode()
        elif not scrubber.is_clean(data):
            return f"{name} holds a private name, path or token that the failure needs"
        files[name] = data
    for name, text in script.texts(repro).items():
        files[name] = scrubber.program(text).replace("#!sh", "#!/bin/sh").encode()
    if "repro.mlir" in files and (test := _lit_test(result, repro, files["repro.mlir"].decode())):
        files["regression-test.mlir"] = scrubber.program(test).encode()
    if (size := len(Bundle(bundle.files | files).zipped())) > ATTACHMENT_LIMIT:
        return f"the zip would have {human_size(size)}, more than GitHub accepts"
    bundle.files |= files
    return None


def _manifest(bundle: Bundle, result: Result, spec: ToolchainSpec, scrubber: Scrubber) -> bytes:
    assert result.failure
    case, failure, repro = None, result.failure, result.repro
    if repro and bundle.has_repro:
        torch = repro.case.model.torch and replace(repro.case.model.torch, source=repro.path.name, cwd="")
        test = repro.case.test
        case = replace(
            repro.case.with_options(memory=None, parameters=script.named_archives(repro)).without_its_place(),
            model=replace(repro.case.model, path=Path(repro.path.name), torch=torch),
            inputs=script.named_data(repro, "input"),
            expected=script.named_data(repro, "expected"),
            test=test and replace(test, script=test.script and Path(script.TEST_SCRIPT)),
        )
        failure = replace(
            repro.failure,
            owner=failure.owner,
            evidence=failure.evidence,
            owner_verified=failure.owner_verified,
            reason=failure.reason,
        )
    else:
        failure = replace(failure, message=without_values(failure.message)).with_details(error=None)
    failure = replace(failure, reason=each_text(failure.reason, without_values))
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in sorted(bundle.files.items())}
    manifest = Manifest(
        result.name, replace(failure, excerpt="", command=None), case, spec, result.run.versions, hashes
    )
    document = each_text(as_json(manifest, Path("/nowhere")), scrubber.log)
    return (json.dumps({"format": FORMAT, **document}, indent=2) + "\n").encode()


def assemble(result: Result, scrubber: Scrubber) -> Bundle:
    requirements, spec = _requirements(result)
    bundle = Bundle(
        {
            "failure.log": _log(result, scrubber).encode(),
            "requirements.txt": "".join(f"{p}\n" for p in requirements).encode(),
        }
    )
    if result.repro:
        why = _add_repro(bundle, result, result.repro, scrubber)
        bundle.has_repro = why is None
        bundle.notes += [f"The repro is not in the zip: {why}."] if why else []
    if not bundle.has_repro:
        bundle.files["failure.log"] = without_values(bundle.text("failure.log")).encode()
    _add_compiler_ir(bundle, result, scrubber)
    bundle.files[MANIFEST] = _manifest(bundle, result, spec, scrubber)
    return bundle


def _failures_of_the_script(repro: Repro, ended: Exit, log: Path, limits: Limits) -> tuple[Failure, ...]:
    """Read how repro.sh ended as the stage that it stands for would have."""
    failure, test = repro.failure, repro.case.test
    # repro.sh itself applies the time limit and the user's own test, and says what it saw by its status.
    if failure.is_timeout:
        return (failure,) if ended.code == 124 else ()
    if test and (test.match or test.script):
        return (failure,) if ended.code == 1 else ()
    failures = () if ended.ok else failures_of(stage_named(failure.stage).name, "repro.sh", ended, log, limits)
    if failure.kind == "runtime-error":
        return tuple(map(as_the_modules_fault, failures))
    if repro.case.is_pytorch:
        return tuple(by_progress(each, ExportProgress(), log.read_text("utf-8", "replace")) for each in failures)
    return failures


def _lend_the_runtime(repro: Repro, toolchain: Toolchain, folder: Path) -> None:
    """Put another architecture's runtime where the script would download it to."""
    if emulation := repro.run.stages["inference"].emulation:
        with suppress(ToolMissing, ConnectionLost):
            (folder / emulation.tools).parent.mkdir(parents=True, exist_ok=True)
            (folder / emulation.tools).symlink_to(Runner(repro.trial(toolchain)).place.path_of(RUNS).parent)


def replays(archive: Path, repro: Repro, toolchain: Toolchain) -> bool:
    """Unpack the zip in an empty folder, and see its repro.sh show the failure with the public tools."""
    case, failure, stage = repro.case, repro.failure, stage_named(repro.failure.stage).name
    tools = export_tools(case, toolchain) if case.is_pytorch else toolchain.iree
    own = (
        [Path(case.test.command[0]).parent]
        if case.test and case.test.command and os.sep in case.test.command[0]
        else []
    )
    folders = [
        *own,
        *([] if case.has_own_command else tools.public_dirs),
        *([] if case.is_pytorch and not failure.is_slow else named_tool_dirs(toolchain)),
    ]
    path = [*map(str, folders), os.environ.get("PATH", ""), *map(str, Toolchain().iree.public_dirs)]
    env = plain_environment(case, toolchain) if case.is_pytorch else tools.env
    limits = Limits(2 * case.options.timeout + 60)
    examiner = Examiner(failure, repeats=FLAKY_REPEATS if repro.flaky else 1)

    def attempt() -> Verdict:
        with scratch_folder() as name:
            folder, run = name / "bundle", Run(name)
            unpack(archive, folder)
            for executable in folder.glob(script.TEST_SCRIPT):
                executable.chmod(0o755)
            _lend_the_runtime(repro, toolchain, folder)
            if (folder / script.TIMING_SCRIPT).exists():
                # A release's own Python has no onnxruntime, as it would where the requirements are installed.
                text = (folder / "repro.sh").read_text("utf-8")
                (folder / "repro.sh").write_text(
                    text.replace("\npython ", f"\n{shlex.quote(sys.executable)} "), "utf-8"
                )
            command = Command(("sh", "repro.sh"), folder, {**env, "PATH": os.pathsep.join(path)})
            ended = processes.run(command, run.log(stage), limits)
            failures = _failures_of_the_script(repro, ended, run.log(stage), limits)
            run.stages[stage] = StageRecord.of(command, ended.seconds, failures)
            return examiner.judge(case, run)

    return examiner.insist(attempt, patience=2).same

"""The files of a fix: the changed model, its module, its caller, and scripts that need only the public tools."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from triage import scripts
from triage.case import Case
from triage.handover import caller, device_check
from triage.handover.contract import Contract, Handed, NoCaller, contract_for
from triage.handover.readme import RUNTIME_REQUIREMENTS, readme_for
from triage.handover.recipe import Recipe
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir import step_functions
from triage.programs.mlir.ir_dumps import DUMPED
from triage.programs.onnx import files as onnx_files
from triage.pytorch import exporting
from triage.pytorch.exporting import lines as export_lines
from triage.remedies.bench import Attempt
from triage.results.fix import FOLDER, RECIPE, Fix
from triage.scripts import COMPILER_PACKAGES, Script, own_builds, pins
from triage.system.documents import as_json
from triage.system.files import FORMAT, read_json, write_json, write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import activity

_FILES = (
    *("model.onnx", "model.onnx.data", "model.mlir", "model.vmfb"),
    *("build.sh", "run.sh", "requirements.txt", "export-changes.txt", "input.[0-9]*", "expected.[0-9]*"),
    *("exporting/*.py", "exporting/job.json", "step_functions.py", RECIPE, "README.md", RUNTIME_REQUIREMENTS),
    *caller.FILES,
    f"{device_check.FOLDER}/**/*",
)
_REWRITTEN = "# The exported ONNX was rewritten. For new weights, run triage fix MODEL --like with this folder.\n"
_RUNTIME_PACKAGES = ("iree-base-runtime", "iree-runtime")
_KEEP_UP_TO = 1 << 20


def files_of(fix: Fix) -> list[Path]:
    """List those of a fix's files that are there now."""
    found = (path for name in _FILES for path in (fix.dir / FOLDER).glob(name) if path.is_file())
    return sorted({*found, *filter(None, [fix.model])})


def copy_program(source: Path, target: Path) -> Path:
    if source.suffix.lower() == ".onnx":
        onnx_files.save(onnx_files.load(source), target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    return target


def _write_script(path: Path, script: Script) -> Path:
    write_text(path, script.as_sh())
    path.chmod(0o755)
    return path


def _write_run_script(attempt: Attempt, folder: Path) -> None:
    run = attempt.run
    stored = tensors.store(folder, "input", map(tensors.load_argument, run.inputs))
    inputs = [
        own if tensors.is_a_plain_number(own) else Data(new.text, new.file and Path(new.file.name))
        for own, new in zip(run.inputs, stored, strict=True)
    ]
    tensors.store(folder, "expected", (tensors.load(data) for data in run.expected if data.text != "(ignored)"))
    commands = scripts.running(run, "model.vmfb", inputs)
    purpose = "Runs the module on input.*, and writes actual.*. The original model gives expected.*."
    _write_script(folder / "run.sh", Script(commands, purpose))


def _note_the_upper_ends(fix: Fix, contract: Contract) -> None:
    """Narrow the fix's sizes to those that its caller takes."""
    highs = {name: limit["high"] for name, limit in contract["sizes"].items()}
    if generation := contract["generation"]:
        highs |= dict.fromkeys(("tokens", "all_tokens", "past"), generation["most_tokens"])
    for name, (low, high) in fix.valid_sizes.items():
        fix.valid_sizes[name] = (low, min(filter(None, (high, highs.get(name))), default=None))


def _write_caller(fix: Fix, handed: Handed, folder: Path) -> Contract | None:
    """Write caller.py, and make the final comparison through it. None, with a note, if there can be none."""
    try:
        with activity("finding the limits of the inputs"):
            contract = contract_for(handed, fix.valid_sizes)
        path = caller.write_caller(handed, contract, folder)
        if fix.runs and fix.ran_on == "local" and not handed.attempt.case.options.runtime:
            with activity("comparing through the caller"):
                caller.require_right(handed, path)
        else:
            fix.notes.append("caller.py was not tried, since the module did not run here with IREE's own runtime.")
    except NoCaller as why:
        for file in (file for pattern in caller.FILES for file in folder.glob(pattern)):
            file.unlink()
        fix.notes.append(f"There is no caller.py, since {why}.")
        return None
    if not fix.runs:
        tensors.store(folder, "input", map(tensors.load_argument, handed.oracle.samples[0].inputs))
    fix.caller = path
    _note_the_upper_ends(fix, contract)
    return contract


def _write_exporting(
    job: Mapping[str, Any], folder: Path, shapes: Sequence[Sequence[int]], rewrites: Sequence[str]
) -> None:
    """Write a copy of triage's own export, with the job that has the fix's changes.

    `shapes` are of the inputs given. `rewrites` are the changes that were made after the export.
    """
    (folder / "exporting").mkdir(exist_ok=True)
    for file in Path(exporting.__file__).parent.glob("*.py"):
        shutil.copyfile(file, folder / "exporting" / file.name)
    kept = {name: value for name, value in job.items() if name not in ("importer_paths", "search", "most_bytes")}
    kept |= {
        "rewrites": list(rewrites),
        "input_files": [],
        "input_shapes": [*shapes, *job["input_shapes"][len(shapes) :]],
    }
    source = os.path.relpath(source, folder) if os.path.isabs(source := job["model"]["source"]) else source
    write_json(folder / "exporting/job.json", kept | {"model": job["model"] | {"cwd": "", "source": source}})


def export_changes(original: Case, changed: Case, is_rewritten: bool) -> str:
    """Write the lines of Python that a user's own export script needs for a fix."""
    before, after, parts = original.options.export, changed.options.export, []
    if changed.route != "onnx" or after.forms or after.changes:
        if is_rewritten:
            return f"# The export's changes are in exporting/job.json.\n{_REWRITTEN}"
        is_changed = after != before
        return "# `python -m exporting` here exports with these changes. It takes another model too.\n" * is_changed
    if after.symbolics:
        parts.append("# Before the export:\n" + export_lines.symbolic_lines(after.symbolics))
    if after.decompose:
        lines = "program = torch.export.export(model, args)\n" + export_lines.decomposition_lines(after.decompose)
        parts.append(f"# Export this program in place of the model:\n{lines}")
    settings = []
    if after.exporter and after.exporter != before.exporter:
        settings.append(f"dynamo={after.exporter == 'dynamo'}")
    if after.opset and after.opset != before.opset:
        settings.append(f"opset_version={after.opset}")
    if settings or after.decompose or original.route != "onnx":
        arguments = ", ".join(["program" if after.decompose else "model", "args", '"model.onnx"', *settings])
        parts.append(f"# Keep your other arguments:\ntorch.onnx.export({arguments})\n")
    if is_rewritten:
        parts.append(_REWRITTEN)
    return "".join(parts)


def write_build_files(
    fix: Fix, original: Case, changed: Case, attempt: Attempt, exported: Path, recipe: Recipe
) -> None:
    """Write the module and what builds it, and fill in the fix's paths and flags. All its earlier files are removed.

    `changed` has the options after the changes, and `exported` its export.
    """
    folder, run = fix.dir / FOLDER, attempt.run
    folder.mkdir(exist_ok=True)
    with OwnFiles(fix.dir).writing(*(f"{FOLDER}/{name}" for name in _FILES)) as kept:
        fix.notes += kept
        rewrites = [change.text for change in attempt.changes if change.rewrites]
        if original.is_pytorch:
            fix.export_lines = export_changes(original, changed, bool(rewrites)) or None
        if fix.export_lines:
            write_text(folder / "export-changes.txt", fix.export_lines)
        if run.stages["model-run"].failures or not (program := run.onnx or run.mlir):
            return
        is_theirs = program == original.model.path
        fix.model = program if is_theirs else copy_program(program, folder / f"model{program.suffix.lower()}")
        fix.import_flags, fix.compile_flags = scripts.import_flags(run), run.compile_flags
        # A compilation that fails removes its output, which must not be the module that works.
        source, functions = str(program) if is_theirs else fix.model.name, attempt.case.options.functions
        commands = list(scripts.building(run, source, "new.vmfb", functions=functions))
        if functions:
            shutil.copyfile(step_functions.__file__, folder / "step_functions.py")
        commands += [["mv", "new.vmfb", "model.vmfb"]] * bool(run.stages["iree-compile"].argv)
        fix.script = _write_script(folder / "build.sh", Script(commands, "Builds model.vmfb."))
        needed = [*pins(run.versions, (*COMPILER_PACKAGES, "onnx")), *own_builds(run.versions)]
        write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in needed))
        if run.stages["iree-compile"].status == "passed" and run.failure is None:
            fix.module = Path(shutil.copyfile(run.folder / "model.vmfb", folder / "model.vmfb"))
            fix.recipe = folder / RECIPE
            write_json(fix.recipe, {"format": FORMAT, **as_json(recipe)})
        if attempt.compared:
            _write_run_script(attempt, folder)
        if original.is_pytorch:
            given = [tensors.shape_of(data) for data in original.inputs]
            _write_exporting(read_json(exported / "export.json"), folder, given, rewrites)


def write_for_shipping(fix: Fix, handed: Handed | None, is_for_a_device: bool) -> None:
    """Write the caller, the README and a device's check beside a module. `handed` is None without a reference."""
    folder, contract = fix.dir / FOLDER, None
    names = (*caller.FILES, "README.md", RUNTIME_REQUIREMENTS, f"{device_check.FOLDER}/**/*")
    with OwnFiles(fix.dir).writing(*(f"{FOLDER}/{name}" for name in (*names, *["input.[0-9]*"] * (not fix.runs)))):
        if handed and is_for_a_device:
            fix.check = device_check.write_check(handed.attempt, handed.oracle, folder / device_check.FOLDER)
        if handed:
            contract = _write_caller(fix, handed, folder)
        runtime = pins(fix.versions, _RUNTIME_PACKAGES) or ["# The runtime of your own build of IREE."]
        write_text(folder / RUNTIME_REQUIREMENTS, "".join(f"{line}\n" for line in ("numpy", *runtime)))
        write_text(folder / "README.md", readme_for(fix, contract))


def remove_what_is_not_shipped(fix: Fix, keep_artifacts: bool) -> None:
    """Remove the modules that a fix has replaced, and the large files of its stages, which a later run makes again."""
    bugs = [folder for folder in (fix.dir / FOLDER / "bugs").glob("*") if folder.is_dir()]
    for own in map(OwnFiles, (fix.dir, *bugs)):
        if fix.changes:
            own.remove("model.vmfb", "*/model.vmfb" if own.folder != fix.dir else "confirmed/model.vmfb")
        if not keep_artifacts:
            large = ("model.*", "data/samples/**/*", "data/actual.*", "reference/**/*", f"{DUMPED}/*")
            had_weights = (own.folder / "model.onnx.data").exists()
            own.remove(*large, larger_than=_KEEP_UP_TO)
            if had_weights and not (own.folder / "model.onnx.data").exists():
                own.remove("model.onnx")

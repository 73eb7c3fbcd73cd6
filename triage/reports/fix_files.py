"""The files of a fix: the changed model, its module, and scripts that need only the public tools."""

import shutil
from pathlib import Path

import numpy as np

from triage import scripts
from triage.case import Case
from triage.oracles.oracle import Oracle
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.pytorch.exporting import lines as export_lines
from triage.pytorch.progress import ExportProgress, Interface
from triage.remedies.bench import Attempt
from triage.reports import caller, device_check
from triage.results.fix import FOLDER, Fix
from triage.samples.compare import as_typed, compare
from triage.scripts import COMPILER_PACKAGES, Script, own_builds, pins
from triage.system import processes
from triage.system.files import read_json, scratch_folder, write_text
from triage.system.own_files import OwnFiles
from triage.system.processes import CallFailed, Python
from triage.trials.module_runner import ModuleCall
from triage.trials.modules import public_functions

_FILES = (
    *("model.onnx", "model.onnx.data", "model.mlir", "model.vmfb"),
    *("build.sh", "run.sh", "requirements.txt", "export-changes.txt", "input.[0-9]*", "expected.[0-9]*"),
    *caller.FILES,
    f"{device_check.FOLDER}/**/*",
)
_REWRITTEN = "# The exported ONNX was rewritten. After a new export, run triage fix on that.\n"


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
    inputs = tensors.store(folder, "input", map(tensors.load, run.inputs))
    tensors.store(folder, "expected", (tensors.load(data) for data in run.expected if data.text != "(ignored)"))
    commands = scripts.running(run, "model.vmfb", [Data(d.text, Path(d.file.name)) for d in inputs if d.file])
    purpose = "Runs the module on input.*, and writes actual.*. The original model gives expected.*."
    _write_script(folder / "run.sh", Script(commands, purpose))


def _why_the_caller_is_wrong(attempt: Attempt, interface: Interface, path: Path) -> str | None:
    """Try the caller on the first sample, where it must give the compared module's results in the original's types."""
    run, tools = attempt.run, attempt.toolchain.iree
    task = caller.call_for(interface, list(map(tensors.in_a_file, run.inputs)))
    python = Python(tools.python, env=tools.env)
    with scratch_folder() as folder:
        try:
            processes.call(python, "pytorch.in_iree.try_caller", (str(path), task), attempt.limits, cwd=folder)
        except CallFailed as failed:
            return str(failed)[:200]
        given = list(map(tensors.load, tensors.stored(folder, "actual")))
    of_the_module = tensors.stored(run.folder / "data", "actual")
    for array, (index, name) in zip(given, caller.shown_outputs(interface), strict=True):
        wanted = as_typed(tensors.load(of_the_module[index]), tensors.load(run.expected[index]))
        if array.dtype != wanted.dtype or compare(array, wanted):
            return f"its {name} is not the module's"
    return None


def _write_caller(fix: Fix, attempt: Attempt, exported: Path, folder: Path) -> Path | None:
    """Write caller.py. None if a rewrite has changed the inputs, NumPy lacks a type of theirs, or it does not work."""
    run, interface = attempt.run, ExportProgress.read(exported).interface
    if not interface or len(interface["inputs"]) != len(run.inputs) or any(d.text for d in run.inputs + run.expected):
        return None
    if interface["carried"] and not interface["generation"]:
        first = zip(interface["inputs"], tensors.stored(exported / "data", "input"), strict=True)
        state = {each["name"]: tensors.load(data) for each, data in first if each["name"] in interface["carried"]}
        np.savez(folder / "state.npz", allow_pickle=False, **state)
    function = attempt.case.options.function or run.function or public_functions(run.mlir or folder)[0]
    device, path = ModuleCall.recorded_in(run).devices[0], folder / "caller.py"
    write_text(path, caller.caller_for(interface, function, device, [tensors.dtype_in(d).name for d in run.expected]))
    if run.ran_on != "local":
        fix.notes.append("caller.py was not tried, since the module is for another machine.")
    elif why := _why_the_caller_is_wrong(attempt, interface, path):
        path.unlink()
        fix.notes.append(f"There is no caller.py, since it did not work when it was tried: {why}.")
    return path if path.exists() else None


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
    fix: Fix, original: Case, changed: Case, attempt: Attempt, exported: Path, for_a_device: Oracle | None = None
) -> None:
    """Write a fix's files, and fill in its paths and flags.

    `changed` has the options after the changes, and `exported` its export. `for_a_device` has the samples on which a
    device that was not reached is to compare the module.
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
        commands = list(scripts.building(run, str(program) if is_theirs else fix.model.name, "new.vmfb"))
        commands += [["mv", "new.vmfb", "model.vmfb"]] * bool(run.stages["iree-compile"].argv)
        fix.script = _write_script(folder / "build.sh", Script(commands, "Builds model.vmfb."))
        needed = [*pins(run.versions, (*COMPILER_PACKAGES, "onnx")), *own_builds(run.versions)]
        write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in needed))
        if run.stages["iree-compile"].status == "passed" and run.failure is None:
            fix.module = Path(shutil.copyfile(run.folder / "model.vmfb", folder / "model.vmfb"))
        if fix.module and for_a_device:
            fix.check = device_check.write_check(attempt, for_a_device, folder / device_check.FOLDER)
        if attempt.compared:
            _write_run_script(attempt, folder)
        if original.is_pytorch:
            given = [tensors.shape_of(data) for data in original.inputs]
            caller.write_exporting(read_json(exported / "export.json"), folder, given, rewrites)
            fix.caller = _write_caller(fix, attempt, exported, folder) if attempt.compared else None

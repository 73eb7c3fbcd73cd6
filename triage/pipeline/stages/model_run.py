"""The model-run stage: load a PyTorch model, run it, and export it."""

import re
from dataclasses import replace

from triage.case import Case
from triage.failures import Failure
from triage.failures.failure import without_op
from triage.pipeline import identity
from triage.pytorch.progress import PROGRESS_FILE, ExportProgress
from triage.system.errors import BadInput
from triage.system.files import write_json
from triage.system.processes import Command
from triage.toolchains import ToolchainSpec
from triage.trials.exports import export_job, export_tools, plain_environment, torch_python
from triage.trials.records import TRACED, StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("onnx", "mlir")

_IMPORTERS = re.compile(r'^ *File ".*/(fx_importer|turbine)[./]', re.MULTILINE)


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.is_pytorch


def depends(case: Case) -> Depends:
    options = case.options
    return Depends(
        projects=("torch", "iree", "torch-mlir") if case.route != "onnx" else ("torch",),
        # A repro is a new file each time that it is written, so only its content may count.
        settings=(
            options.export,
            case.route,
            options.input_shapes,
            options.search,
            [data.text for data in case.inputs],
            None if case.is_plain_script else case.model.torch,
        ),
        files=[data.file for data in case.inputs if data.file],
    )


def writes(case: Case) -> tuple[str, ...]:
    program = ("model.onnx", "model.onnx.data") if case.route == "onnx" else ("model.mlir",)
    data = (
        "data/input.*",
        "data/expected.*",
        "data/moves.*",
        "data/from-pytorch",
        "data/samples/*/*",
        "data/calls/*/*",
    )
    return (*program, "export.json", PROGRESS_FILE, *data)


def _of_the_importer(failure: Failure, reached: ExportProgress, log: str) -> Failure:
    """Turn a failure of the export into one of the FX importer.

    The op stays out of the signature, since the log of a plain script does not name it. So do the model's names.
    """
    signature = "import-error" + re.sub(r" '.*'$", "", without_op(failure.signature).removeprefix(failure.kind))
    failure = replace(failure, kind="import-error", op=reached.op or failure.op, signature=signature, advice="")
    if _IMPORTERS.findall(log)[-1] == "turbine":
        return failure.blamed_on("iree", "torch.export made the program, and then iree-turbine failed", verified=False)
    return failure.blamed_on("torch-mlir", "torch.export made the program, and then its importer failed", verified=True)


def by_progress(failure: Failure, reached: ExportProgress, log: str) -> Failure:
    """How far the worker got tells a failure of the model from one of the export, where the text does not."""
    if reached.problem:
        raise BadInput(f"{reached.problem}.")
    if reached.exporter:
        failure = failure.with_details(exporter=reached.exporter)
    if reached.opset:
        failure = failure.with_details(opset=reached.opset)
    may_import = reached.phase in (None, "import") and failure.traits.is_cacheable and not failure.is_crash
    if may_import and _IMPORTERS.search(log):
        return _of_the_importer(failure, reached, log)
    if branch := reached.branch:
        why = "torch.export cannot follow Python that depends on a tensor's values"
        return replace(failure.blamed_on("user", why, verified=True), advice=branch)
    # A script may export while it loads.
    unsure = ["unknown", "model-error"] if reached.phase == "load" else ["unknown", "model-error", "export-error"]
    kind, owner, why = "model-error", "user", "it fails before any export"
    if reached.phase == "export":
        kind, owner, why = "export-error", "pytorch", "the model ran, and then the export failed"
    if reached.phase is None or failure.kind not in unsure or failure.kind == kind:
        return failure
    failure = replace(failure, kind=kind, signature=kind + failure.signature.removeprefix(failure.kind), advice="")
    return failure.blamed_on(owner, why, verified=False)


def perform(trial: Trial) -> StageRecord:
    case, run, source, export = trial.case, trial.run, trial.case.model.torch, trial.case.options.export
    assert source
    tools = export_tools(case, trial.toolchain)
    if case.route != "onnx":
        run.mlir = run.folder / "model.mlir"
    else:
        run.onnx = run.folder / "model.onnx"
    write_json(run.folder / "export.json", export_job(case, trial.toolchain))
    command = torch_python(case, trial.toolchain).command("pytorch.export", "export.json", cwd=run.folder)
    if source.plain and trial.shortcuts.public:
        command = Command((tools.python, source.source), run.folder, plain_environment(case, trial.toolchain))
    record = trial.execute("model-run", "export", command, tools)

    notes = []
    if source.always_random or (export.random_weights and source.form == "hub"):
        notes.append("The weights are random.")
    reached = ExportProgress.read(run.folder)
    notes += reached.notes
    notes += [f"{TRACED}: {text}." for text in reached.traced_away]
    log = run.log("model-run").read_text("utf-8", "replace") if record.failures else ""
    read = set(reached.depends) - {source.source, *map(str, case.files)}
    return replace(
        record,
        failures=tuple(by_progress(failure, reached, log) for failure in record.failures),
        notes=tuple(notes),
        files={name: identity.of_read(name) for name in sorted(read)} | reached.revisions,
    )

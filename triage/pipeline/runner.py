"""The stage runner. Everything that triage learns about a case, it learns here."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from triage.errors import BadInput
from triage.files import digest, fingerprint, shown
from triage.pipeline import stages, user_test
from triage.pipeline.case import Case
from triage.pipeline.execute import Shortcuts, execute, limits_of, with_other_crash_sites
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.stages import Job, Step
from triage.progress import activity
from triage.stages import STAGES
from triage.toolchains import Toolchain, Tools

__all__ = ["Shortcuts", "run_stages"]

_STEPS: dict[str, Callable[[Job], Step | None]] = {
    "model-run": stages.model_run,
    "onnx-import": stages.onnx_import,
    "torch-mlir": stages.torch_mlir,
    "iree-compile": stages.iree_compile,
}
_QUICK_SECONDS = 15.0
# These say more about the moment than about the case.
_WORTH_RETRYING = ("environment", "timeout", "out-of-memory", "unknown")


def _still_holds(record: StageRecord | None, key: str, folder: Path) -> bool:
    return (
        record is not None
        and record.key == key
        and record.status != "notrun"
        and not any(failure.kind in _WORTH_RETRYING for failure in record.failures)
        and all(fingerprint(folder / name) == known for name, known in record.files.items())
    )


def _note_versions(run: Run, tools: Tools) -> None:
    prefix = "export-" if tools.project == "torch" else ""
    shared = ("onnx", "numpy")
    run.versions |= {prefix * (name in shared) + name: version for name, version in tools.packages.items()}
    run.versions |= tools.describe()


def _run_step(job: Job, stage: str, step: Step, previous: Mapping[str, StageRecord] | None) -> StageRecord:
    run, key = job.run, ""
    if previous is not None:
        key = digest(step.command.argv[1:], step.settings, step.tools.identity(), list(map(fingerprint, step.reads)))
        if _still_holds(previous.get(stage), key, run.folder):
            return replace(previous[stage], reused=True)
    for stale in step.writes:
        stale.unlink(missing_ok=True)
    step.before()
    with activity(stage):
        limits = limits_of(job.case.options)
        ended, failures = execute(stage, step.tool, step.command, run.log(stage), limits, job.shortcuts)
        if previous is not None and stage != "model-run" and ended.seconds < _QUICK_SECONDS:
            failures = with_other_crash_sites(failures, stage, step.tool, step.command, limits)
    watched = [] if previous is None else [run.log(stage), *step.writes, *step.also_read()]
    return StageRecord(
        "failed" if failures else "passed",
        step.command.argv,
        (step.command.pasteable(),),
        ended.seconds,
        tuple(map(step.refine, failures)),
        step.notes,
        key,
        {job.local(path): fingerprint(path) for path in watched},
    )


def _run_inference(job: Job, previous: Mapping[str, StageRecord] | None, earlier: Run | None) -> StageRecord:
    from triage.pipeline.inference import infer

    case, run, key = job.case, job.run, ""
    _note_versions(run, job.toolchain.iree)
    if previous is not None:
        given = [data.file for data in case.inputs + case.expected if data.file]
        files = [run.folder / "model.vmfb", *given, *filter(None, [case.model.test_data, run.onnx])]
        settings = (
            replace(case.options, timeout=0, memory=None),
            case.inputs,
            case.expected,
            run.stages["model-run"].key,
        )
        key = digest(settings, job.toolchain.iree.identity(), list(map(fingerprint, files)))
        if earlier and _still_holds(previous.get("inference"), key, run.folder):
            run.inputs, run.expected = earlier.inputs, earlier.expected
            return replace(previous["inference"], reused=True)

    def run_case(other: Case, toolchain: Toolchain, folder: Path) -> Run:
        return run_stages(other, toolchain, folder, shortcuts=Shortcuts(warm=True))

    with activity("inference"):
        record = infer(job, run_case)
    data = [] if previous is None else [data.file for data in run.inputs + run.expected if data.file]
    return replace(record, key=key, files={job.local(path): fingerprint(path) for path in data})


def _readable(job: Job) -> None:
    """Start from a copy if an editor or a paste left something in the text that MLIR refuses."""
    from triage.pipeline.pasted import cleaned

    run = job.run
    assert run.mlir
    if found := cleaned(run.mlir, run.folder / "input.cleaned.mlir"):
        run.mlir = run.folder / "input.cleaned.mlir"
        run.stages["onnx-import"] = StageRecord(notes=(f"A copy of the input was used, without its {found}.",))


def run_stages(
    case: Case,
    toolchain: Toolchain,
    folder: Path,
    *,
    first: str = STAGES[0],
    last: str = STAGES[-1],
    shortcuts: Shortcuts | None = None,
    earlier: Run | None = None,
    on_stage: Callable[[Run], None] | None = None,
) -> Run:
    """Run the stages from `first` to `last` in `folder`, up to the first that fails.

    With `earlier`, the last run in that folder or an empty one, stages whose inputs, options and tools are
    unchanged are reused. The stages before `first` are taken from it as they are.
    """
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    run = Run(folder)
    job = Job(case, toolchain, run, shortcuts or Shortcuts())
    if case.format != "pytorch":
        run.onnx, run.mlir = (case.path, None) if case.format == "onnx" else (None, case.path)
    if case.has_own_command:
        stage, run.stages[stage] = user_test.run_user_test(job)
        return run
    if run.mlir:
        _readable(job)
    previous = earlier.stages if earlier else None
    for stage in STAGES[: STAGES.index(last) + 1]:
        if stage == "inference":
            record = _run_inference(job, previous, earlier)
        elif (step := _STEPS[stage](job)) is None:
            continue
        elif STAGES.index(stage) < STAGES.index(first):
            record = _taken_over(stage, step, run, earlier, first)
        else:
            _note_versions(run, step.tools)
            record = _run_step(job, stage, step, previous)
        run.stages[stage] = record
        if on_stage:
            on_stage(run)
        if record.failures:
            break
    shutil.rmtree(folder / "data/feeds", ignore_errors=True)
    return run


def _taken_over(stage: str, step: Step, run: Run, earlier: Run | None, first: str) -> StageRecord:
    record = earlier.stages[stage] if earlier else StageRecord()
    if record.status != "passed" or not all(path.exists() for path in step.writes):
        raise BadInput(f"--runfrom {first} needs what {stage} writes, and {shown(run.folder)} does not have it.")
    assert earlier
    run.versions = earlier.versions | run.versions
    run.compile_flags = earlier.compile_flags
    return replace(record, reused=True)

"""The stage runner. Everything that triage learns about a case, it learns here."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from triage.case import Case
from triage.oracles.oracle import Oracle
from triage.pipeline import identity
from triage.pipeline.stages import StageModule, stages_of
from triage.stages import STAGES
from triage.system import environment
from triage.system.errors import BadInput
from triage.system.files import shown
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.mlir_as_given import CLEANED, prepared
from triage.trials.records import Run, StageRecord
from triage.trials.trial import Shortcuts, Trial


@dataclass(frozen=True)
class Reuse:
    """Makes a run's folder one that stays: its stages can be reused, and the user's files in it are safe."""

    earlier: Run
    """The last run in that folder, or an empty one."""
    first: str = STAGES[0]
    """The stages before this one are taken from `earlier` as they are."""
    fresh: bool = False
    """No other stage is reused."""
    on_stage: Callable[[Run], None] = lambda run: None


def _written(run: Run, case: Case, stage: StageModule) -> list[Path]:
    return sorted({path for pattern in stage.writes(case) for path in run.folder.glob(pattern) if path.is_file()})


def _reuse(trial: Trial, name: str, stage: StageModule, earlier: Run) -> StageRecord:
    for given in stage.GIVES:
        setattr(trial.run, given, getattr(earlier, given))
    record = earlier.stages[name]
    return record.reused_in(trial.run.folder, record.versions or earlier.versions)


def _run_or_reuse(trial: Trial, name: str, stage: StageModule, kept: Reuse, upstream: list[Path]) -> StageRecord:
    case, folder, record = trial.case, trial.run.folder, kept.earlier.stages[name]
    if STAGES.index(name) < STAGES.index(kept.first) and not case.has_own_command:
        outputs = [folder / file for file in record.files if file.startswith("model.")]
        if record.status != "passed" or not all(path.exists() for path in outputs):
            raise BadInput(f"--runfrom {kept.first} needs what {name} writes, and {shown(folder)} does not have it.")
        return _reuse(trial, name, stage, kept.earlier)
    key = identity.of_stage(case, trial.toolchain, stage.depends(case), upstream)
    # A user's command can read anything, so the run that shows its failure is always a new one.
    may_reuse = record.is_cacheable and not kept.fresh and not case.has_own_command
    if may_reuse and record.key == key and identity.unchanged(record.files, folder):
        return _reuse(trial, name, stage, kept.earlier)
    # Inference is many commands, each with a limit of its own.
    end = math.inf if name == "inference" else time.monotonic() + case.options.timeout
    with OwnFiles(folder).writing(f"{name}.log", *stage.writes(case)), activity(name, end):
        record = stage.perform(trial)
    if record.failures and (log := trial.run.log(name)).exists():
        is_the_users = name == "model-run" or case.has_own_command
        record = replace(record, settings=environment.shown_in(log.read_text("utf-8", "replace"), is_the_users))
    outputs = [trial.run.log(name), *_written(trial.run, case, stage)]
    return replace(
        record, key=key, files=record.files | {trial.local(path): identity.of_file(path) for path in outputs}
    )


def _start(case: Case, folder: Path) -> Run:
    """The run before its first stage. MLIR that cannot be compiled as it is starts from a copy that can."""
    run = Run(folder)
    if case.is_onnx:
        run.onnx = case.path
    elif case.is_mlir:
        run.mlir = case.path
    if run.mlir and (found := prepared(case)):
        run.mlir = folder / CLEANED
        with OwnFiles(folder).writing(CLEANED):
            run.mlir.write_text(found.text, "utf-8")
        run.stages["onnx-import"] = StageRecord(notes=(found.note,))
    return run


def run_stages(
    case: Case,
    toolchain: Toolchain,
    folder: Path,
    *,
    last: str = STAGES[-1],
    shortcuts: Shortcuts | None = None,
    kept: Reuse | None = None,
) -> Trial:
    """Run the stages up to `last` in `folder`, and stop at the first that fails."""
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    run = _start(case, folder)
    trial = Trial(case, toolchain, run, shortcuts=shortcuts or Shortcuts())
    upstream = [run.mlir] if run.mlir and run.mlir != case.path else []
    for name, stage in stages_of(case, toolchain.spec, last):
        record = _run_or_reuse(trial, name, stage, kept, upstream) if kept else stage.perform(trial)
        run.stages[name] = record
        run.versions |= record.versions
        if kept:
            upstream += _written(run, case, stage)
            kept.on_stage(run)
        if record.failures:
            break
    return trial


def run_again(compiled: Trial, folder: Path, oracle: Oracle | None = None) -> Trial:
    """Put a compiled module through the inference stage in another folder, on its case's data or the oracle's."""
    from triage.pipeline.stages import inference

    folder.mkdir(parents=True)
    (folder / "model.vmfb").symlink_to((compiled.run.folder / "model.vmfb").resolve())
    run = replace(compiled.run, folder=folder, stages=dict(compiled.run.stages))
    trial = Trial(compiled.case, compiled.toolchain, run, shortcuts=Shortcuts(warm=True))
    if inference.applies(trial.case, trial.toolchain.spec):
        run.stages["inference"] = record = inference.perform(trial, oracle)
        run.versions = run.versions | record.versions
    return trial

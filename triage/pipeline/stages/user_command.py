"""The user's own command or script, which runs in place of all the stages."""

import glob
import re
import shutil
from dataclasses import replace
from pathlib import Path

from triage.case import Case, limits_of
from triage.failures import classify_file, failure_of
from triage.system import processes
from triage.system.processes import Command
from triage.toolchains import ToolchainSpec
from triage.trials.own_command import PLACEHOLDER, resolve, search_path, stage_of
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial, full_disk

GIVES = ()
SKIP_STATUS = 125


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.has_own_command


def depends(case: Case) -> Depends:
    assert case.test
    return Depends(projects=("iree", "torch-mlir"), words=case.test.command or (str(case.test.script),))


def _program_files(case: Case) -> list[Path]:
    """The program and its external data, relative to its folder."""
    files = [case.path]
    if case.is_onnx:
        from triage.programs.onnx.files import external_files

        files += external_files(case.path)
    return [file.relative_to(case.path.parent) for file in files]


def writes(case: Case) -> tuple[str, ...]:
    return tuple(glob.escape(str(file)) for file in _program_files(case))


def _run_script(trial: Trial, stage: str, command: Command) -> StageRecord:
    """Run the user's test script, whose exit status 0 means that the failure is there."""
    log = trial.run.log(stage)
    ended = processes.run(command, log, limits_of(trial.case.options))
    shown = classify_file(log, stage)
    if ended.ok:
        silent = failure_of(stage, "unknown", "the test script", f"{Path(command.argv[0]).name} exits with 0")
        return StageRecord.of(command, ended.seconds, (shown[0] if shown else silent,))
    stopped = ended.limit or ended.signal == "SIGKILL" or full_disk(trial.run.folder)
    if ended.code == SKIP_STATUS or stopped or not all(failure.traits.is_cacheable for failure in shown):
        return StageRecord.of(command, ended.seconds, (), undecided=True, notes=("The test script cannot tell.",))
    return StageRecord.of(command, ended.seconds, ())


def perform(trial: Trial) -> StageRecord:
    case, folder, test = trial.case, trial.run.folder, trial.case.test
    assert test
    stage = stage_of(test)
    # Scripts for other reducers expect the file in their folder. A copy, so that no tool can change the input.
    for file in _program_files(case) if case.path.parent != folder else ():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(trial.run.mlir or case.path.parent / file, folder / file)
    tool, *args = test.command or (str(test.script), PLACEHOLDER)
    program = str(folder / case.path.name) if test.script else case.path.name
    argv = (resolve(tool, trial.toolchain), *(arg.replace(PLACEHOLDER, program) for arg in args))
    command = Command(argv, folder, {"PATH": search_path(trial.toolchain)})
    record = _run_script(trial, stage, command) if test.script else trial.execute(stage, Path(tool).name, command)
    output = trial.run.log(stage).read_text("utf-8", "replace")
    if not record.failures and test.match and (found := re.search(test.match, output)):
        failure = failure_of(stage, "unknown", f"matches {test.match}", found[0][:1000])
        record = replace(record, status="failed", failures=(failure,))
    return replace(record, env={}, commands=(replace(command, env={}).pasteable(),))

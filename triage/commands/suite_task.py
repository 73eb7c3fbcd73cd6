"""One model of a suite, as a unit of work that can run anywhere and never takes the suite down."""

import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from triage.case import Case
from triage.commands.run import run_in, task_of
from triage.commands.settings import Settings
from triage.failures import KINDS, failure_of
from triage.failures.cause import essence
from triage.oracles.oracle import TooLargeToRun
from triage.pipeline import identity
from triage.pipeline.stages import stages_of
from triage.programs.mlir.ir_dumps import DUMPED
from triage.results.fix import forget_fix
from triage.results.folders import folder_for, set_aside
from triage.results.result import NOT_RUN, Result, load_result, was_made_here
from triage.stages import STAGES
from triage.system.errors import BadInput, ToolMissing
from triage.system.files import write_text
from triage.system.own_files import OwnFiles, seal_of
from triage.system.progress import shown_on
from triage.toolchains import Toolchain, ToolchainSpec
from triage.trials.records import Run, StageRecord
from triage.trials.trial import Shortcuts

_KEEP_UP_TO = 64 << 10
_ERROR_LOG = "triage-error.log"


@dataclass(frozen=True)
class Task:
    case: Case
    toolchain: ToolchainSpec
    settings: Settings
    work: Literal["name the cause", "analyse", "fix"] = "name the cause"
    """What follows a failing run. To analyse is to diagnose, reduce and bundle it, as the example of its cause."""
    drafted: frozenset[object] = frozenset()
    """The causes for which another model's fix drafts the issue."""


def not_run(case: Case, spec: ToolchainSpec, folder: Path, kind: str, message: str) -> Result:
    """The result of a model that could not be put through the stages."""
    stage = stages_of(case, spec, STAGES[-1])[0][0]
    failure = failure_of(stage, kind, essence(message), message, owner=KINDS[kind].owner or "unknown")
    if earlier := load_result(folder):
        set_aside(earlier)
    run = Run(folder, {stage: StageRecord("failed", failures=(failure,))})
    result = Result(case.name, case, spec, run, failure, done={"stages": NOT_RUN}, seal=seal_of(folder))
    result.save()
    return result


def reusable(earlier: Result | None, task: Task) -> Result | None:
    """The earlier result, if it is finished and would still hold were the task's identity the same."""
    if earlier is None or task.settings.fresh or task.work == "analyse" or task.settings.first != STAGES[0]:
        return None
    if task.work == "fix":
        from triage.commands.fix import finished_fix

        finished = finished_fix(earlier, task.settings) is not None
    else:
        finished = earlier.failure is None or earlier.is_done("cause")
    return earlier if finished and earlier.run.is_cacheable and was_made_here(earlier) else None


def is_unchanged(earlier: Result, task: Task, toolchain: Toolchain) -> bool:
    return earlier.is_done("stages", task_of(task.case, toolchain, task.settings)) and identity.unchanged(
        earlier.run.read
    )


def _work(task: Task, toolchain: Toolchain, shortcuts: Shortcuts, folder: Path, earlier: Result | None) -> Result:
    if (done := reusable(earlier, task)) and is_unchanged(done, task, toolchain):
        return done
    settings = replace(task.settings, jobs=1, fresh=task.settings.fresh and task.work != "analyse")
    result = run_in(folder, earlier, task.case, toolchain, settings, shortcuts)
    if task.work == "fix":
        from triage.commands.fix import fix_after

        fix_after(result, toolchain, settings, dict.fromkeys(task.drafted))
        return result
    if result.failure is None:
        if not settings.keep_artifacts:
            OwnFiles(folder).remove("model.*", "data/**/*", "reference/**/*", larger_than=_KEEP_UP_TO)
            OwnFiles(folder).remove(f"{DUMPED}/*")
        return result
    from triage.commands.analysis import analyse, name_the_cause

    if task.work == "analyse":
        analyse(result, toolchain, settings)
    elif not result.is_done("cause"):
        name_the_cause(result, toolchain, settings)
    return result


def perform(task: Task, toolchain: Toolchain, shortcuts: Shortcuts) -> Result:
    """Do a task in its model's folder. If the work cannot be done, the result says why."""
    case = task.case
    with shown_on(None), folder_for(case, task.settings.out) as (folder, earlier):
        try:
            return _work(task, toolchain, shortcuts, folder, earlier)
        except ToolMissing as error:
            if not case.is_pytorch:
                raise
            return not_run(case, toolchain.spec, folder, "environment", str(error))
        except TooLargeToRun as error:
            return not_run(case, toolchain.spec, folder, "environment", str(error))
        except BadInput as error:
            return not_run(case, toolchain.spec, folder, "invalid-model", str(error))
        except OSError:
            raise
        except Exception as error:
            with OwnFiles(folder).writing(_ERROR_LOG):
                write_text(folder / _ERROR_LOG, traceback.format_exc())
            message = f"triage itself failed; see {_ERROR_LOG}: {error!r}"
            if (stored := load_result(folder)) and stored.failure and stored.is_done("stages"):
                if task.work == "fix":
                    forget_fix(folder)
                stored.notes.append(message)
                stored.save()
                return stored
            return not_run(case, toolchain.spec, folder, "unknown", message)

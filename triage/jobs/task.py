"""One model of a suite, as a unit of work that can run anywhere and never takes the suite down."""

import shutil
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace

from triage.errors import BadInput, NoAnswer, ToolMissing
from triage.failures import Failure
from triage.failures.failure import signature_of
from triage.failures.wording import essence
from triage.files import fingerprint, write_text
from triage.jobs.one_model import analyse, folder_for, reduce_in, run_in, task_of
from triage.jobs.settings import Settings
from triage.pipeline import Case, Run, Shortcuts, StageRecord
from triage.progress import shown_on
from triage.reports.results import Result
from triage.toolchains import Toolchain, ToolchainSpec

_KEEP_UP_TO = 64 << 10
_FIRST_STAGE = {"pytorch": "model-run", "onnx": "onnx-import", "mlir": "iree-compile"}
_OF_A_MOMENT = ("environment", "unknown")


@dataclass(frozen=True)
class Task:
    case: Case
    toolchain: ToolchainSpec
    settings: Settings
    analyse: bool = False
    """Also diagnose, reduce and bundle it, as the example of its cause."""


def not_run(case: Case, spec: ToolchainSpec, run: Run, kind: str, message: str, owner: str = "user") -> Result:
    """The result of a model that could not be put through the stages."""
    stage = _FIRST_STAGE[case.format]
    failure = Failure(stage, kind, None, signature_of(kind, essence(message), None), message, owner)
    run.stages[stage] = StageRecord("failed", failures=(failure,))
    result = Result(case.name, case, spec, run, failure, task="not run")
    result.save()
    return result


def is_done(earlier: Result | None, task: Task, key: str) -> bool:
    """Whether a killed or earlier run has finished this task."""
    if earlier is None or earlier.task != key or task.settings.fresh or task.analyse:
        return False
    return earlier.failure is None or (earlier.failure.kind not in _OF_A_MOMENT and bool(earlier.analysed))


def _name_the_culprit(result: Result, toolchain: Toolchain, settings: Settings) -> None:
    """Enough diagnosis to group the failure."""
    from triage.diagnosis.diagnose import Diagnoser

    diagnoser = Diagnoser(result.case, toolchain, result.run, settings.diagnosis_time)
    diagnoser.find_culprits()
    result.failure, result.analysed = diagnoser.failure, "culprits"
    vague = result.failure.kind == "numerics" or result.failure.hides_its_cause
    if vague and result.failure.op is None and settings.reduce and "agrees_with" not in result.failure.details:
        with suppress(NoAnswer):
            reduce_in(result, toolchain, settings)
    result.save()


def _drop_artifacts(result: Result) -> None:
    for path in [*result.dir.glob("model.*"), *result.dir.glob("data/*")]:
        if path.stat().st_size > _KEEP_UP_TO:
            path.unlink()
    shutil.rmtree(result.dir / "reference", ignore_errors=True)


def perform(task: Task, toolchain: Toolchain, shortcuts: Shortcuts) -> Result:
    case, settings = task.case, replace(task.settings, jobs=1)
    with shown_on(None), folder_for(case, settings.out) as (folder, earlier):
        try:
            # A PyTorch model's key does not cover the files that it imports, which only its stages' records do.
            if earlier and case.format != "pytorch" and is_done(earlier, task, task_of(case, toolchain, settings)):
                return earlier
            if earlier and _still_passes(earlier, task, toolchain):
                return earlier
            result = run_in(
                folder,
                earlier,
                case,
                toolchain,
                replace(settings, fresh=settings.fresh and not task.analyse),
                shortcuts,
            )
            if result.failure and task.analyse:
                analyse(result, toolchain, settings)
            elif result.failure and not result.analysed:
                _name_the_culprit(result, toolchain, settings)
            elif not result.failure and not settings.keep_artifacts:
                _drop_artifacts(result)
            return result
        except ToolMissing as error:
            if case.format != "pytorch":
                raise
            return not_run(case, toolchain.spec, Run(folder), "environment", str(error))
        except BadInput as error:
            return not_run(case, toolchain.spec, Run(folder), "invalid-model", str(error))
        except OSError:
            raise
        except Exception as error:
            write_text(folder / "triage-error.log", traceback.format_exc())
            if task.analyse and earlier:
                earlier.notes.append(f"triage itself failed while analysing this; see triage-error.log: {error!r}")
                earlier.save()
                return earlier
            return not_run(case, toolchain.spec, Run(folder), "unknown", f"triage itself failed: {error!r}", "unknown")


def _still_passes(earlier: Result, task: Task, toolchain: Toolchain) -> bool:
    """A passing PyTorch model whose large artifacts were removed need not be exported again."""
    if earlier.failure or not is_done(earlier, task, task_of(task.case, toolchain, task.settings)):
        return False
    imported = {name: known for name, known in earlier.run.stages["model-run"].files.items() if name.startswith("/")}
    tools = toolchain.iree.describe() | toolchain.torch.describe()
    return tools.items() <= earlier.run.versions.items() and all(
        fingerprint(earlier.dir / n) == k for n, k in imported.items()
    )

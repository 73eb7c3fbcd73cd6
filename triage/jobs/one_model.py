"""One model from the command to the issue: run, diagnose, reduce, explain, report."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.findings import Diagnosis
from triage.diagnosis.inquiry import Inquiry
from triage.errors import BadInput, NoAnswer
from triage.files import digest, write_text
from triage.jobs.folders import folder_for, set_aside
from triage.jobs.settings import Settings
from triage.jobs.trust import was_made_here
from triage.own_files import OwnFiles, seal_of
from triage.pipeline import Budget, Case, Examiner, Kept, Run, Shortcuts, identity, run_stages
from triage.pipeline.examiner import STUDY_SECONDS
from triage.reports.results import Result
from triage.toolchains import Toolchain


def task_of(case: Case, toolchain: Toolchain, settings: Settings) -> str:
    return digest(identity.of_case(case, toolchain, settings.last), settings.first)


def _write_commands(run: Run) -> None:
    text = "".join(f"# {stage}\n{command}\n" for stage, record in run.stages.items() for command in record.commands)
    with OwnFiles(run.folder).writing("commands.log"):
        write_text(run.folder / "commands.log", text)


def _note_other_crash_sites(case: Case, toolchain: Toolchain, run: Run) -> None:
    """So that a crash that moves from run to run is one failure, to a suite and to every later question."""
    failure = run.failure
    if not (failure and failure.kind == "crash" and failure.stage and run.mlir and run.compile_input):
        return
    record = run.stages[failure.stage]
    if not record.reused and record.seconds < STUDY_SECONDS and failure.stage != "inference":
        examiner = Examiner(failure)
        compiled = case.on_file(run.mlir).with_options(backend=None, compile_flags=run.compile_flags)
        examiner.learn(examiner.study(compiled, toolchain, fails=True))
        run.stages[failure.stage] = replace(record, failures=(examiner.failure or failure, *record.failures[1:]))


def _still_applies(earlier: Result, case: Case, run: Run) -> bool:
    """Whether what was found out about the earlier failure holds for this run's."""

    def inputs(run: Run) -> object:
        return [record.key for record in run.stages.values()], run.read

    same_failure = earlier.failure and run.failure and earlier.failure.is_repeated_by(run.failure)
    return bool(same_failure) and earlier.case == case and inputs(earlier.run) == inputs(run)


def run_in(
    folder: Path,
    earlier: Result | None,
    case: Case,
    toolchain: Toolchain,
    settings: Settings,
    shortcuts: Shortcuts | None = None,
) -> Result:
    """Run the stages. What was found out about an unchanged failure is kept."""
    if case.format == "onnx":
        from triage.programs import onnx_files

        # A damaged file or missing weights get one plain message, before an earlier result is touched.
        onnx_files.load(case.path)
    fresh = settings.fresh or (earlier is not None and not was_made_here(earlier))
    result = Result(case.name, case, toolchain.spec, Run(folder), seal=seal_of(folder))
    if earlier is None:
        result.save()

    def on_stage(run: Run) -> None:
        _write_commands(run)
        # A result with a repro or a report stays until the end, when it is known whether it still holds.
        only_reused = all(record.reused for record in run.stages.values() if record.status != "notrun")
        if earlier is None or not (earlier.repro or earlier.report or only_reused):
            result.run = run
            result.save()

    task = task_of(case, toolchain, settings)
    kept = Kept(earlier.run if earlier else Run(folder), first=settings.first, fresh=fresh, on_stage=on_stage)
    run = run_stages(case, toolchain, folder, last=settings.last, shortcuts=shortcuts, kept=kept)
    OwnFiles(folder).remove(*(run.log(stage).name for stage, record in run.stages.items() if not record.argv))
    _note_other_crash_sites(case, toolchain, run)
    result.run, result.failure = run, run.failure
    if earlier and not fresh and _still_applies(earlier, case, run):
        result = replace(earlier, case=case, run=run, toolchain=toolchain.spec, seal=result.seal)
    elif earlier:
        set_aside(earlier)
    if fresh:
        (folder / "reduce.journal").unlink(missing_ok=True)
    result.task = task
    result.save()
    return result


def reduce_in(result: Result, toolchain: Toolchain, settings: Settings, repeats: int = 1) -> None:
    from triage.reducers.reduce import reduce_case
    from triage.reports.write import withdraw_report

    assert result.failure
    result.notes += withdraw_report(result)
    result.repro = None
    result.save()
    examiner = Examiner(result.failure, repeats=repeats)
    repro = reduce_case(result.case, toolchain, result.run, examiner, jobs=settings.jobs, max_time=settings.max_time)
    result.repro = repro
    if len(repro.failure.signatures) > 1:
        result.failure = result.failure.also_seen_as(repro.failure.signatures)
    result.failure = replace(result.failure, op=result.failure.op or repro.failure.op)
    result.diagnosis.module = repro.details.get("module") or result.diagnosis.module
    result.diagnosis.source = repro.details.get("source") or result.diagnosis.source
    result.save()


def _diagnose(result: Result, toolchain: Toolchain, settings: Settings, seconds: float, *, on_repro: bool) -> float:
    """Run one of the two tables of experiments. Returns the seconds that are left."""
    if settings.diagnosis_time <= 0:
        return seconds
    from triage.diagnosis.diagnose import ON_THE_REPRO, ON_THE_WHOLE_MODEL, diagnose

    assert result.failure
    budget = Budget(seconds)
    inquiry = Inquiry(
        case=result.case,
        run=result.run,
        toolchain=toolchain,
        last=settings.last,
        failure=result.failure,
        found=result.diagnosis,
        examiner=Examiner(None),
        repro=(result.repro.case, result.repro.run) if result.repro else None,
    )
    inquiry = diagnose(inquiry, ON_THE_REPRO if on_repro else ON_THE_WHOLE_MODEL, budget)
    result.failure, result.diagnosis = inquiry.failure, inquiry.found
    return budget.left


def _is_reducible(result: Result, settings: Settings) -> bool:
    failure = result.failure
    return bool(settings.reduce and failure and failure.traits.reducible and "agrees_with" not in failure.details)


def name_the_culprit(result: Result, toolchain: Toolchain, settings: Settings) -> None:
    """Enough diagnosis to group the failure with others."""
    _diagnose(result, toolchain, settings, settings.diagnosis_time, on_repro=False)
    assert result.failure
    vague = result.failure.kind == "numerics" or result.failure.hides_its_cause
    if vague and result.failure.op is None and _is_reducible(result, settings):
        with suppress(NoAnswer):
            reduce_in(result, toolchain, settings)
    result.analysed = "culprits"
    result.save()


def _is_analysed(result: Result, settings: Settings) -> bool:
    repro, report = result.repro, result.report
    if not (report and report.zip.exists() and report.issue.exists()):
        return False
    if repro and not (repro.path.exists() and repro.complete):
        return False
    return result.analysed == digest(settings.reduce, settings.diagnosis_time) or bool(repro and not settings.reduce)


def analyse(result: Result, toolchain: Toolchain, settings: Settings) -> None:
    """Everything that follows a failing run, unless it is done already."""
    if result.failure is None or result.failure.kind == "environment" or _is_analysed(result, settings):
        return
    from triage.reports.write import write_report

    result.failure, result.diagnosis, result.notes = result.run.failure, Diagnosis(), []
    seconds = _diagnose(result, toolchain, settings, settings.diagnosis_time, on_repro=False)
    if _is_reducible(result, settings):
        try:
            reduce_in(result, toolchain, settings)
        except (NoAnswer, BadInput) as why:
            result.notes.append(str(why))
    _diagnose(result, toolchain, settings, seconds, on_repro=True)
    result.report = write_report(result, toolchain)
    result.analysed = digest(settings.reduce, settings.diagnosis_time)
    result.save()


def triage_model(case: Case, toolchain: Toolchain, settings: Settings) -> Result:
    with folder_for(case, settings.out) as (folder, earlier):
        result = run_in(folder, earlier, case, toolchain, settings)
        analyse(result, toolchain, settings)
        return result

"""One model: its folder, its stages, and the analysis of its failure."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.findings import Diagnosis
from triage.errors import BadInput, NoAnswer
from triage.files import digest, fingerprint, locked, shown, write_text
from triage.jobs.settings import Settings
from triage.models.inputs import origin_of
from triage.pipeline import Case, Run, Shortcuts, run_stages
from triage.reports.results import RESULT_FILE, Result, load_result
from triage.toolchains import Toolchain

_ANALYSIS = ("repro", "confirmed", "before-pass.mlir", "dispatch.mlir")
_NOTHING_TO_REDUCE = ("environment", "version-mismatch", "out-of-memory")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    with locked(folder.parent / ".locks" / folder.name, f"Waiting for another run that is using {shown(folder)}"):
        yield


@contextmanager
def folder_for(case: Case, out: Path) -> Iterator[tuple[Path, Result | None]]:
    """The case's own folder, locked, and the result in it. Another input's folder of that name is left alone."""
    origin = origin_of(case.model)
    for name in (case.name, f"{case.name}-{digest(origin)[:6]}"):
        folder = out.absolute() / name
        with holding(folder):
            earlier = load_result(folder)
            if earlier:
                free = origin_of(earlier.case.model) == origin
            else:
                free = (folder / RESULT_FILE).exists() or not any(folder.glob("[!.]*"))
            if free or name != case.name:
                yield folder, earlier
                return


def _commands_log(run: Run) -> str:
    return "".join(f"# {stage}\n{command}\n" for stage, record in run.stages.items() for command in record.commands)


def _set_aside(result: Result) -> None:
    """What was made for another failure goes to `earlier/`, with the result that describes it."""
    if result.repro or result.report:
        shutil.rmtree(target := result.dir / "earlier", ignore_errors=True)
        target.mkdir()
        shutil.copyfile(result.dir / RESULT_FILE, target / RESULT_FILE)
        for path in [*(result.dir / name for name in _ANALYSIS), *result.dir.glob("*-repro.zip")]:
            if path.exists():
                path.rename(target / path.name)


def _only_reused(run: Run) -> bool:
    return all(record.reused for record in run.stages.values() if record.status != "notrun")


def _failing_run(run: Run) -> str:
    return digest([(r.key, r.argv, r.status) for r in run.stages.values()], run.failure and run.failure.signature)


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
    result = Result(case.name, case, toolchain.spec, Run(folder))
    if earlier is None:
        result.save()

    def on_stage(run: Run) -> None:
        write_text(folder / "commands.log", _commands_log(run))
        # A result with a repro or a report stays until the end, when it is known whether it still holds.
        if earlier is None or not (earlier.repro or earlier.report or _only_reused(run)):
            result.run = run
            result.save()

    reusable = earlier.run if earlier and (not settings.fresh or settings.first != "model-run") else Run(folder)
    run = run_stages(
        case,
        toolchain,
        folder,
        first=settings.first,
        last=settings.last,
        shortcuts=shortcuts,
        earlier=reusable,
        on_stage=on_stage,
    )
    write_text(folder / "commands.log", _commands_log(run))
    for stage, record in run.stages.items():
        if not record.argv:
            run.log(stage).unlink(missing_ok=True)
    result.run, result.failure = run, run.failure
    same_input = (
        earlier
        and earlier.case == case
        and (not case.has_own_command or earlier.task == task_of(case, toolchain, settings))
    )
    if earlier and same_input and run.failure and not settings.fresh and _failing_run(run) == _failing_run(earlier.run):
        result = replace(earlier, run=run, toolchain=toolchain.spec)
    elif earlier:
        _set_aside(earlier)
    if settings.fresh:
        (folder / "reduce.journal").unlink(missing_ok=True)
    result.task = task_of(case, toolchain, settings)
    result.save()
    return result


def task_of(case: Case, toolchain: Toolchain | None, settings: Settings) -> str:
    """Equal for runs whose stages must end alike."""
    needed = (
        []
        if toolchain is None or settings.last == "model-run" or case.format == "pytorch"
        else [toolchain.iree, toolchain.torch_mlir]
    )
    tools = [each.identity() for each in needed if each]
    return digest(
        case, toolchain and toolchain.spec, tools, settings.first, settings.last, list(map(fingerprint, case.files))
    )


def reduce_in(result: Result, toolchain: Toolchain, settings: Settings, flaky: bool = False) -> None:
    from triage.reducers.reduce import reduce_case
    from triage.reports.write import withdraw_report

    assert result.failure
    result.notes += withdraw_report(result)
    result.repro = None
    result.save()
    repro = reduce_case(
        result.case, toolchain, result.run, result.failure, result.dir, settings.jobs, settings.max_time, flaky
    )
    result.repro = repro
    if len(repro.failure.signatures) > 1:
        result.failure = result.failure.also_seen_as(repro.failure.signatures)
    if result.failure.op is None and repro.failure.op:
        result.failure = replace(result.failure, op=repro.failure.op)
    result.diagnosis.module = repro.details.get("module") or result.diagnosis.module
    result.diagnosis.source = repro.details.get("source") or result.diagnosis.source
    result.save()


def analyse(result: Result, toolchain: Toolchain, settings: Settings) -> None:
    """Diagnose, reduce and bundle the failure, unless that is done."""
    from triage.diagnosis.diagnose import Diagnoser
    from triage.reports.write import write_report

    wanted = digest(settings.reduce, settings.diagnosis_time)
    intact = (
        result.report
        and result.report.zip.exists()
        and result.report.issue.exists()
        and (not result.repro or (result.repro.path.exists() and result.repro.complete))
    )
    if result.failure is None or (intact and (result.analysed == wanted or (result.repro and not settings.reduce))):
        return
    if result.failure.kind == "environment":
        return
    diagnoser = Diagnoser(result.case, toolchain, result.run, settings.diagnosis_time)
    result.diagnosis, result.notes = Diagnosis(), []
    diagnoser.find_culprits()
    result.failure, result.diagnosis = diagnoser.failure, diagnoser.found
    if (
        settings.reduce
        and result.failure.kind not in _NOTHING_TO_REDUCE
        and "agrees_with" not in result.failure.details
    ):
        try:
            reduce_in(result, toolchain, settings)
        except (NoAnswer, BadInput) as why:
            result.notes.append(str(why))
    diagnoser.failure = result.failure
    diagnoser.explain((result.repro.case, result.repro.run) if result.repro else None, settings.last)
    result.failure = diagnoser.failure
    result.report = write_report(result, toolchain)
    result.analysed = wanted
    result.save()


def triage_model(case: Case, toolchain: Toolchain, settings: Settings) -> Result:
    with folder_for(case, settings.out) as (folder, earlier):
        result = run_in(folder, earlier, case, toolchain, settings)
        analyse(result, toolchain, settings)
        return result

"""One model's run, in its result folder."""

import errno
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from triage.case import Case, limits_of
from triage.commands.settings import Settings
from triage.examiner import STUDY_SECONDS, Examiner
from triage.pipeline import identity
from triage.pipeline.runner import Reuse, run_stages
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.results.folders import folder_for, set_aside, set_the_fix_aside
from triage.results.result import Result, was_made_here
from triage.system.files import digest, shown, write_text
from triage.system.own_files import OwnFiles, seal_of
from triage.system.progress import announce
from triage.toolchains import Toolchain, cpus, targets
from triage.trials.footprint import why_it_is_bloated
from triage.trials.own_command import versions_of_command
from triage.trials.records import Run
from triage.trials.trial import DISK_FULL, Shortcuts, Trial

_STUDY_UP_TO = 1 << 20


def task_of(case: Case, toolchain: Toolchain, settings: Settings) -> str:
    return digest(identity.of_case(case, toolchain, settings.last), settings.first)


def _write_commands(run: Run) -> None:
    text = "".join(f"# {stage}\n{command}\n" for stage, record in run.stages.items() for command in record.commands)
    with OwnFiles(run.folder).writing("commands.log"):
        write_text(run.folder / "commands.log", text)


def _note_other_crash_sites(case: Case, toolchain: Toolchain, run: Run) -> None:
    """Collect the sites of a crash that moves from run to run, so that it is one failure from then on."""
    failure = run.failure
    if not (failure and failure.is_crash and failure.stage and run.mlir and run.compile_input):
        return
    record = run.stages[failure.stage]
    # A large model is left to its reduction, which studies the repro.
    is_cheap = record.seconds < STUDY_SECONDS and run.mlir.stat().st_size < _STUDY_UP_TO
    if not record.reused and is_cheap and failure.stage != "inference":
        examiner = Examiner(failure)
        compiled = case.on_file(run.mlir).with_options(backend=None, compile_flags=run.compile_flags)
        examiner.learn(examiner.study(compiled, toolchain, fails=True))
        run.stages[failure.stage] = replace(record, failures=(examiner.failure or failure, *record.failures[1:]))


def target_of(case: Case, toolchain: Toolchain, run: Run) -> str | None:
    options = case.options
    remark = None
    if options.target == cpus.HOST or f"{cpus.CPU}={cpus.HOST}" in options.compile_flags:
        remark = cpus.HOST
    elif not (options.target or targets.names_a_target(options.compile_flags)):
        remark = "the default"
    if remark and options.is_over_ssh and options.is_for_a_cpu:
        remark = "with the features of the other machine"
    return targets.describe(toolchain.iree, run.compile_flags, remark) if run.compile_flags else None


def require_a_known_target(case: Case, toolchain: Toolchain) -> None:
    """Refuse the name of a CPU that the compiler does not know, before anything is exported or built."""
    if case.options.target and case.options.is_for_a_cpu and not case.has_own_command:
        cpus.require_known(toolchain.iree, case.options.target)


def _has_planned_too_much(case: Case, run: Run) -> bool:
    """Tell whether a module or its reference has run out of memory, and the compiler's plan for a call shows why."""
    failure, limit = run.failure, limits_of(case.options).memory
    is_out_of_memory = failure is not None and (failure.stage, failure.kind) == ("inference", "out-of-memory")
    is_out_of_memory = is_out_of_memory or run.stages["inference"].undecided
    return is_out_of_memory and not case.options.is_over_ssh and (run.peak_bytes or 0) > (limit or 0)


def _note_a_bloated_module(trial: Trial) -> None:
    record = trial.run.stages["iree-compile"]
    is_asked = trial.case.options.max_module_size is None and not (record.reused or trial.run.failure)
    if is_asked and (note := why_it_is_bloated(trial)):
        trial.run.stages["iree-compile"] = replace(record, notes=(*record.notes, note))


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
    require_a_known_target(case, toolchain)
    if case.is_onnx:
        from triage.programs.onnx import files as onnx_files
        from triage.samples.onnx.signature import require_fitting_ranges, require_fitting_shapes

        # A damaged file or missing weights get one plain message, before an earlier result is touched.
        model = onnx_files.load(case.path)
        if settings.last == "inference" and not (case.inputs or case.model.test_data or case.has_own_command):
            require_fitting_shapes(model, case.options.input_shapes)
        require_fitting_ranges(model, case.options.search.sizes, case.options.input_shapes)
    fresh = settings.fresh or (earlier is not None and not was_made_here(earlier))
    result = Result(
        case.name, case, toolchain.spec, Run(folder), seal=seal_of(folder), program=earlier.program if earlier else ""
    )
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
    kept = Reuse(earlier.run if earlier else Run(folder), first=settings.first, fresh=fresh, on_stage=on_stage)
    run = run_stages(case, toolchain, folder, last=settings.last, shortcuts=shortcuts, kept=kept).run
    if _has_planned_too_much(case, run):
        result.case = case = case.with_options(max_peak_memory=limits_of(case.options).memory)
        kept = replace(kept, earlier=run, fresh=False)
        run = run_stages(case, toolchain, folder, last=settings.last, shortcuts=shortcuts, kept=kept).run
    _note_a_bloated_module(Trial(case, toolchain, run))
    idle = (stage for stage, record in run.stages.items() if not (record.argv or record.failures))
    OwnFiles(folder).remove(*(run.log(stage).name for stage in idle))
    target = target_of(case, toolchain, run)
    result.run, result.failure, result.target = run, run.failure, target
    if run.failure:
        announce(result)
    _note_other_crash_sites(case, toolchain, run)
    run.versions |= versions_of_command(case, toolchain)
    result.failure = run.failure
    if earlier and not fresh and _still_applies(earlier, case, run):
        result = replace(earlier, case=case, run=run, toolchain=toolchain.spec, seal=result.seal, target=target)
    elif earlier:
        set_aside(earlier)
    result.program = digest(identity.of_program(case), run.read)
    if earlier and earlier.program not in ("", result.program):
        set_the_fix_aside(folder)
    if fresh:
        for journal in ("reduce.journal", "fix.journal"):
            (folder / journal).unlink(missing_ok=True)
    result.mark_done("stages", task)
    result.date = datetime.now(UTC).date().isoformat()
    result.save()
    if run.failure and run.failure.signature == DISK_FULL:
        # As if it had been triage's own turn to write.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), shown(run.log(run.failure.stage)))
    return result


def _blame_the_given_module(result: Result) -> None:
    """Nothing says how a given module was built, or from which weights, so its failure is nobody's bug yet."""
    if (failure := result.failure) and failure.stage == "inference" and failure.kind != "environment":
        advice = "The module does not do what the model does. Build it again with `triage fix`, which finds out why."
        failure = failure.blamed_on("user", "the module may be of another model, or for other sizes", verified=False)
        result.failure = replace(failure, advice=advice)
        result.save()


def triage_model(case: Case, toolchain: Toolchain, settings: Settings) -> Result:
    # The model's own folder may hold the very module, and a repro that still applies.
    own = settings.out.absolute() / f"{case.name}-module" if case.options.module else None
    with folder_for(case, settings.out, own) as (folder, earlier):
        result = run_in(folder, earlier, case, toolchain, settings, shortcuts_for(case, toolchain))
        if result.failure and case.options.module:
            _blame_the_given_module(result)
        elif result.failure:
            from triage.commands.analysis import analyse

            analyse(result, toolchain, settings)
        return result

"""Compile a trial's program into a module."""

import re
from dataclasses import replace
from pathlib import Path

from triage.case import Case
from triage.programs import tensors
from triage.programs.mlir.dispatches import DUMPED, dump_flags
from triage.programs.mlir.files import head_of
from triage.toolchains import targets
from triage.toolchains.flags import respelt
from triage.trials.records import StageRecord
from triage.trials.trial import Trial

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


def has_f64_data(case: Case) -> bool:
    return any("f64" in data.text or tensors.dtype_in(data) == "float64" for data in case.inputs + case.expected)


def _passes_f64(case: Case, source: Path) -> bool:
    """Whether f64 data will cross the module's boundary, which IREE would narrow to f32."""
    if not case.is_mlir:
        return bool(re.search(rb"func\.func [^\n]*f64", head_of(source)))
    return case.options.backend is not None and has_f64_data(case)


def compile_module(trial: Trial) -> StageRecord:
    """Compile the trial's program into model.vmfb in its folder, and note the flags in its run."""
    run, tools, options = trial.run, trial.toolchain.iree, trial.case.options
    run.compile_input = source = run.compile_input or run.mlir
    assert source
    chosen = targets.compile_flags(tools, options.backend, options.compile_flags, options.target)
    if not any("demote-f64" in flag for flag in chosen) and _passes_f64(trial.case, source):
        chosen.append(KEEP_F64)
    run.compile_flags = tuple(chosen)
    compiler, phase = trial.compiler(), trial.shortcuts.phase
    if phase and not any(flag.startswith("--compile-to") for flag in chosen):
        compiler = replace(compiler, flags=[*chosen, f"--compile-to={phase}"])

    def compiled(*more: str) -> StageRecord:
        command = compiler.command(trial.local(source), *more, target="model.vmfb", public=trial.shortcuts.public)
        return trial.execute("iree-compile", "iree-compile", command, tools)

    dumps = options.max_slowdown or trial.shortcuts.dumps
    record = compiled(*dump_flags(Path(DUMPED))) if dumps else compiled()
    if dumps and record.failures and record.failures[0].traits.lasts:
        record = compiled()  # a diagnostic would point into the dump, and so name no op
    module = run.folder / "model.vmfb"
    run.module_bytes = module.stat().st_size if module.is_file() and not record.failures else None
    spelt = ((flag, respelt(tools, flag)) for flag in options.compile_flags)
    renamed = (
        f"This IREE spells {old.partition('=')[0]} as {new.partition('=')[0]}." for old, new in spelt if old != new
    )
    return replace(record, notes=tuple(renamed))

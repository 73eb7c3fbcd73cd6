"""The inference stage: run the module, and compare it with the reference."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triage.errors import BadInput
from triage.failures import Failure, classify_file
from triage.pipeline.case import Case
from triage.pipeline.compare import Mismatch, compare
from triage.pipeline.compiler_files import EXECUTABLE_MODE
from triage.pipeline.job import Depends, Job
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.run_data import CannotRun, settle_data, settle_parameters, unasked_reference
from triage.processes import Command
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir_files import head_of
from triage.toolchains import ToolchainSpec, targets
from triage.workers import tensor_files

GIVES = ("inputs", "expected", "parameters")

_PUBLIC_FUNCTION = re.compile(rb'^\s*(?:func|util)\.func (?:public )?@("[^"\\]*"|[\w$.]+)', re.MULTILINE)
_RESULT = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n((?:\d+x)*[\w<>]+)=)?", re.MULTILINE)


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return EXECUTABLE_MODE not in case.options.compile_flags


def depends(case: Case) -> Depends:
    options, data = case.options, case.inputs + case.expected
    return Depends(
        projects=("iree",),
        settings=(
            [
                options.backend,
                options.function,
                options.input_shapes,
                options.tolerance,
                options.evaluator,
                options.reference_flags,
                options.finds_reference,
                options.makes_up_inputs,
                [archive.scope for archive in options.parameters],
            ],
            [[each.text for each in given] for given in (case.inputs, case.expected)],
        ),
        files=[
            *(each.file for each in data if each.file),
            *filter(None, [case.model.test_data]),
            *(archive.file for archive in options.parameters),
        ],
        # The compile flags choose the device, and a reference compilation may use them too.
        words=(*options.run_flags, *options.compile_flags, *(options.reference_flags or ())),
        reference_iree=options.reference_iree,
    )


def writes(case: Case) -> tuple[str, ...]:
    # An export writes the inputs itself, and the expected outputs where it can.
    made_up = () if case.format == "pytorch" else ("data/input.*", "data/expected.*")
    return (*made_up, "data/reference/*", "data/actual.*", "data/signless.*", "data/splats.*", "reference/**/*")


def module_arguments(case: Case, run: Run) -> list[str]:
    """iree-run-module's flags, without the data."""
    own = case.options.run_flags
    chosen = any(flag.startswith("--device=") for flag in own)
    device = [] if chosen else [f"--device={name}" for name in targets.devices_for(run.compile_flags)]
    public = _PUBLIC_FUNCTION.search(head_of(run.mlir)) if run.mlir else None
    function = case.options.function or (public and public[1].strip(b'"').decode(errors="replace"))
    return [*device, *([f"--function={function}"] if function else []), *own]


def module_command(job: Job) -> Command:
    """For a run whose inputs and parameters are settled."""
    run = job.run
    args = ["--module=model.vmfb", *module_arguments(job.case, run)]
    args += [archive.flag(job.local(archive.file)) for archive in run.parameters]
    args += [f"--input={data.argument(run.folder)}" for data in run.inputs]
    return job.command(job.toolchain.iree, "iree-run-module", *args)


def _signless(expected: Sequence[Data], types: Sequence[str], folder: Path) -> Iterator[Data]:
    """iree-run-module never takes a .npy of signed integers to equal a signless result, so those become raw files."""
    for index, (data, kind) in enumerate(zip(expected, types, strict=False)):
        element = kind.rpartition("x")[2]
        array = tensors.load(data) if data.file and not data.text else None
        if array is not None and array.dtype.kind in "iu" and element == f"i{array.itemsize * 8}":
            kind = "x".join([*map(str, array.shape), element])
            (path := folder / f"signless.{index}.{kind}.bin").write_bytes(array.tobytes())
            data = Data(kind, path)
        yield data


def _outputs(types: Sequence[str], folder: Path) -> list[Path]:
    """A file for each result that a run printed, of the form that its type needs."""
    paths = []
    for index, kind in enumerate(types):
        raw = kind.rpartition("x")[2] in tensor_files.RAW_TYPES.values()
        paths.append(folder / (f"actual.{index}.{kind}.bin" if raw else f"actual.{index}.npy"))
    return paths


def _first_mismatch(job: Job, actual: Sequence[Path], notes: list[str]) -> tuple[str, Mismatch] | None:
    run = job.run
    if len(actual) != len(run.expected):
        return "", Mismatch(f"expected {len(run.expected)} list elements but {len(actual)} provided")
    found = {}
    for index, (path, expected) in enumerate(zip(actual, run.expected, strict=True)):
        if expected.text != "(ignored)":
            try:
                array = tensors.load(Data.stored(path))
            except BadInput as error:
                raise CannotRun(str(error).rstrip(".")) from None
            found[index] = compare(array, tensors.load(expected), job.case.options.tolerance)
    wrong = {index: mismatch for index, mismatch in found.items() if mismatch}
    if wrong and run.onnx:
        from triage.pipeline.reference import random_outputs

        for index in sorted(random_outputs(run.onnx) & set(wrong)):
            if wrong[index].in_values:
                notes.append(f"Output {index} depends on a random op, so only its shape was compared.")
                del wrong[index]
    worst = max(wrong, key=lambda index: wrong[index].is_gross, default=None)
    return None if worst is None else (f"result[{worst}]: ", wrong[worst])


def _run_module(job: Job) -> tuple[StageRecord, list[Path]]:
    """Run the module so that its results are in files."""
    run, folder, tools = job.run, job.run.folder / "data", job.toolchain.iree
    folder.mkdir(exist_ok=True)
    base = module_command(job)

    def attempt(*more: str) -> StageRecord:
        return job.execute("inference", "iree-run-module", Command((*base.argv, *more), run.folder), tools)

    def writing(paths: list[Path]) -> tuple[StageRecord, list[Path]]:
        return attempt(*(f"--output=@{job.local(path)}" for path in paths)), paths

    # Where the expected outputs are all .npy, one run will do. Otherwise a first run tells the results' types.
    if run.expected and not any(data.text for data in run.expected) and not job.shortcuts.public:
        record, actual = writing([folder / f"actual.{index}.npy" for index in range(len(run.expected))])
        if not record.failures or record.failures[0].kind not in ("runtime-error", "bad-input"):
            return record, actual
    record = attempt("--output_max_element_count=8")
    if record.failures:
        return record, []
    types = _RESULT.findall(run.log("inference").read_text("utf-8", "replace"))
    if job.shortcuts.public:
        run.expected = (*_signless(run.expected, types, folder), *run.expected[len(types) :])
    if not all(types):
        return replace(record, notes=("The module ran, but was not compared: a result is not a tensor.",)), []
    return writing(_outputs(types, folder))


def _as_a_failure(job: Job, place: str, mismatch: Mismatch, source: str) -> Failure:
    with (log := job.run.log("inference")).open("a", encoding="utf-8") as stream:
        stream.write(f"[FAILED] {place}{mismatch.text}\n")
    failure = next(failure for failure in classify_file(log, "inference") if failure.kind == "numerics")
    return failure.with_details(**mismatch.details).with_details(reference=source)


def _compared(job: Job, record: StageRecord, actual: Sequence[Path], source: str | None) -> StageRecord:
    unasked = None if source else unasked_reference(job, record.seconds)
    if not (source := unasked.name if unasked else source):
        return replace(record, notes=("The module ran, but there is no reference to compare it with.",))
    notes: list[str] = []
    try:
        found = _first_mismatch(job, actual, notes)
    except CannotRun as why:
        return replace(record, notes=(f"The module ran, but was not compared. {why}.",))
    record = replace(record, compared_with=source, notes=tuple(notes))
    if found is None:
        return record
    if unasked and not found[1].is_gross and job.case.options.tolerance is None:
        return replace(record, notes=(f"It differs by up to {found[1].error:.3g}, which may be rounding.",))
    failure = _as_a_failure(job, *found, source)
    if unasked:
        failure = failure.with_details(reference_flags=list(unasked.flags or ()))
        record = replace(record, notes=("Two compilations disagree. That yours is the wrong one is a guess.",))
    return replace(record, status="mismatch", failures=(failure,))


def perform(job: Job) -> StageRecord:
    try:
        source = settle_data(job)
    except CannotRun as why:
        return StageRecord(notes=(f"The module was compiled but not run: {why}.",), undecided=why.by_machine)
    made_up = settle_parameters(job)
    record, actual = _run_module(job)
    if not (record.failures or record.notes):
        record = _compared(job, record, actual, source)
    return replace(record, notes=(*made_up, *record.notes))

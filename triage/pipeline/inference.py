"""The inference stage: run the module, and compare it with the reference."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triage.errors import BadInput
from triage.failures import classify_file
from triage.pipeline.case import Case
from triage.pipeline.compare import Mismatch, compare
from triage.pipeline.execute import execute, limits_of
from triage.pipeline.records import Run, StageRecord
from triage.pipeline.stages import Job, head_of
from triage.processes import Command
from triage.programs import tensors
from triage.programs.data import Data
from triage.toolchains import Toolchain, flags
from triage.workers import tensor_files

RunCase = Callable[[Case, Toolchain, Path], Run]

_PUBLIC_FUNCTION = re.compile(rb'^\s*(?:func|util)\.func (?:public )?@("[^"\\]*"|[\w$.]+)', re.MULTILINE)
_RESULT = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n((?:\d+x)*[\w<>]+)=)?", re.MULTILINE)


class _CannotRun(Exception):
    pass


def module_arguments(case: Case, run: Run) -> list[str]:
    """iree-run-module's flags, without the data."""
    own = case.options.run_flags
    device = (
        [] if any(flag.startswith("--device=") for flag in own) else [f"--device={flags.device_for(run.compile_flags)}"]
    )
    public = _PUBLIC_FUNCTION.search(head_of(run.mlir)) if run.mlir else None
    function = case.options.function or (public and public[1].strip(b'"').decode(errors="replace"))
    return [*device, *([f"--function={function}"] if function else []), *own]


def _data(job: Job, run_case: RunCase) -> str | None:
    """Settle the run's inputs and expected outputs. Returns what the latter come from."""
    case, run, folder = job.case, job.run, job.run.folder / "data"
    run.inputs, run.expected, source = case.inputs, case.expected, "the given outputs"
    if case.format == "pytorch":
        run.inputs = tensors.stored(folder, "input")
        if not case.expected and (folder / "from-pytorch").exists():
            run.expected, source = tensors.stored(folder, "expected"), "PyTorch"
    if run.onnx is None and not run.inputs and not run.expected and case.options.function is None:
        if not case.options.compares_compilations:
            raise _CannotRun("MLIR brings no inputs and no reference. Give --input and --expected-output")
        run.inputs = _example_inputs(job)
    if run.onnx is not None:
        from triage.pipeline import reference

        try:
            if case.model.test_data and not run.inputs:
                inputs, outputs = reference.test_data(run.onnx, case.model.test_data)
                run.inputs = tensors.store(folder, "input", inputs)
                run.expected = run.expected or tensors.store(folder, "expected", outputs)
            elif not run.inputs:
                run.inputs = tensors.store(
                    folder, "input", reference.example_inputs(run.onnx, case.options.input_shapes)
                )
            if not run.expected and not case.options.compares_compilations:
                try:
                    run.expected, source = reference.outputs_of(run.onnx, run.inputs, folder, case.options)
                except reference.NoReference:
                    # Given inputs are worth running anyway. Made-up ones may be what the reference refused.
                    if not case.inputs:
                        raise
        except reference.NoReference as error:
            raise _CannotRun(f"there is no reference ({error})") from None
    if case.options.compares_compilations and not case.expected:
        run.expected, source = _other_compilation(job, run_case), "the reference compilation"
    return source if run.expected else None


def _example_inputs(job: Job) -> tuple[Data, ...]:
    from triage.pipeline.mlir_tool import example_inputs

    assert job.run.mlir
    arrays = example_inputs(job.run.mlir, job.case, job.toolchain)
    if arrays is None:
        raise _CannotRun("no inputs can be made up for this function. Give --input")
    return tensors.store(job.run.folder / "data", "input", arrays)


def reference_setup(case: Case, toolchain: Toolchain) -> tuple[Case, Toolchain]:
    """The case and toolchain that the user named as the reference."""
    options = case.options
    chosen = options.compile_flags if options.reference_flags is None else options.reference_flags
    case = case.with_options(compile_flags=chosen, reference_iree=None, reference_flags=None)
    return case, toolchain.variant("iree", options.reference_iree) if options.reference_iree else toolchain


def _other_compilation(job: Job, run_case: RunCase) -> tuple[Data, ...]:
    assert job.run.mlir
    case, toolchain = reference_setup(job.case.on_file(job.run.mlir, job.run.inputs), job.toolchain)
    other = run_case(case.with_options(function=case.options.function or ""), toolchain, job.run.folder / "reference")
    if other.failure:
        raise _CannotRun(f"the reference compilation fails too ({other.failure.message[:200]})")
    return tensors.stored(other.folder / "data", "actual")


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
        if not kind:
            raise _CannotRun("a result is not a tensor")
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
            found[index] = compare(tensors.load(Data.stored(path)), tensors.load(expected), job.case.options.tolerance)
    wrong = {index: mismatch for index, mismatch in found.items() if mismatch}
    if wrong and run.onnx:
        from triage.pipeline.reference import random_outputs

        for index in sorted(random_outputs(run.onnx) & set(wrong)):
            if not wrong[index].text.startswith("metadata"):
                notes.append(f"Output {index} depends on a random op, so only its shape was compared.")
                del wrong[index]
    worst = max(wrong, key=lambda index: wrong[index].is_gross, default=None)
    return None if worst is None else (f"result[{worst}]: ", wrong[worst])


def infer(job: Job, run_case: RunCase) -> StageRecord:
    run, folder = job.run, job.run.folder / "data"
    try:
        source = _data(job, run_case)
    except _CannotRun as why:
        return StageRecord(notes=(f"The module was compiled but not run: {why}.",))
    folder.mkdir(exist_ok=True)
    tensor_files.clear(folder, "actual")
    log, limits = run.log("inference"), limits_of(job.case.options)
    args = ["--module=model.vmfb", *module_arguments(job.case, run)]
    args += [f"--input={data.argument(run.folder)}" for data in run.inputs]
    base = job.command(job.toolchain.iree, "iree-run-module", *args)

    def attempt(*more: str) -> StageRecord:
        command = Command((*base.argv, *more), run.folder)
        ended, failures = execute("inference", "iree-run-module", command, log, limits, job.shortcuts)
        return StageRecord(
            "failed" if failures else "passed", command.argv, (command.pasteable(),), ended.seconds, failures
        )

    def writing(paths: Sequence[Path]) -> StageRecord:
        return attempt(*(f"--output=@{job.local(path)}" for path in paths))

    # Where the expected outputs are all .npy, one run will do. Otherwise a first run tells the results' types.
    actual = [folder / f"actual.{index}.npy" for index in range(len(run.expected))]
    all_npy = actual and not any(data.text for data in run.expected)
    record = writing(actual) if all_npy and not job.shortcuts.public else None
    if record is None or (record.failures and record.failures[0].kind in ("runtime-error", "bad-input")):
        record = attempt("--output_max_element_count=8")
        if record.failures:
            return record
        types = _RESULT.findall(log.read_text("utf-8", "replace"))
        if job.shortcuts.public:
            run.expected = (*_signless(run.expected, types, folder), *run.expected[len(types) :])
        try:
            actual = _outputs(types, folder)
        except _CannotRun as why:
            return replace(record, notes=(f"The module ran, but was not compared: {why}.",))
        record = writing(actual)
    if record.failures:
        return record
    if source is None:
        return replace(record, notes=("The module ran, but there is no reference to compare it with.",))

    notes = [f"Compared with {source}."]
    try:
        found = _first_mismatch(job, actual, notes)
    except BadInput as error:
        if any(str(path) in str(error) for path in actual):
            return replace(record, notes=(f"The module ran, but was not compared. {error}",))
        raise
    if found is None:
        return replace(record, notes=tuple(notes))
    place, mismatch = found
    with log.open("a", encoding="utf-8") as stream:
        stream.write(f"[FAILED] {place}{mismatch.text}\n")
    failure = next(failure for failure in classify_file(log, "inference") if failure.kind == "numerics")
    largest = mismatch.error if math.isfinite(mismatch.error) else None
    details = failure.details | {"reference": source, "gross": mismatch.is_gross, "error": largest}
    return replace(record, status="mismatch", failures=(replace(failure, details=details),), notes=tuple(notes))

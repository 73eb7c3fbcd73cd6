"""The inference stage: run the module, and compare it with the reference."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from triage.errors import BadInput
from triage.failures import classify_file
from triage.pipeline.case import Case
from triage.pipeline.compare import Mismatch, compare
from triage.pipeline.execute import Shortcuts
from triage.pipeline.job import Depends, Job
from triage.pipeline.records import Run, StageRecord
from triage.processes import Command
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir_files import head_of
from triage.toolchains import Toolchain, ToolchainSpec, flags
from triage.workers import tensor_files

GIVES = ("inputs", "expected")

GIVEN, PYTORCH, OTHER_COMPILATION = "the given outputs", "PyTorch", "the reference compilation"
"""Where expected outputs may come from, beside ONNX's two implementations."""

_PUBLIC_FUNCTION = re.compile(rb'^\s*(?:func|util)\.func (?:public )?@("[^"\\]*"|[\w$.]+)', re.MULTILINE)
_RESULT = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n((?:\d+x)*[\w<>]+)=)?", re.MULTILINE)


class _CannotRun(Exception):
    def __init__(self, why: str, by_machine: bool = False) -> None:
        super().__init__(why)
        self.by_machine = by_machine


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return True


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
            ],
            [[each.text for each in given] for given in (case.inputs, case.expected)],
        ),
        files=[*(each.file for each in data if each.file), *filter(None, [case.model.test_data])],
        # The compile flags choose the device, and a reference compilation may use them too.
        words=(*options.run_flags, *options.compile_flags, *(options.reference_flags or ())),
        reference_iree=options.reference_iree,
    )


def writes(case: Case) -> tuple[str, ...]:
    # An export writes the inputs itself, and the expected outputs where it can.
    made_up = () if case.format == "pytorch" else ("data/input.*", "data/expected.*")
    return (*made_up, "data/reference/*", "data/actual.*", "data/signless.*", "reference/**/*")


def module_arguments(case: Case, run: Run) -> list[str]:
    """iree-run-module's flags, without the data."""
    own = case.options.run_flags
    device = (
        [] if any(flag.startswith("--device=") for flag in own) else [f"--device={flags.device_for(run.compile_flags)}"]
    )
    public = _PUBLIC_FUNCTION.search(head_of(run.mlir)) if run.mlir else None
    function = case.options.function or (public and public[1].strip(b'"').decode(errors="replace"))
    return [*device, *([f"--function={function}"] if function else []), *own]


def _onnx_data(job: Job, model: Path) -> str | None:
    """Fill in what the case does not give. Returns the reference's name, if it computed the expected outputs."""
    from triage.pipeline import reference

    case, run, folder = job.case, job.run, job.run.folder / "data"
    try:
        if case.model.test_data and not run.inputs:
            inputs, outputs = reference.test_data(model, case.model.test_data)
            run.inputs = tensors.store(folder, "input", inputs)
            run.expected = run.expected or tensors.store(folder, "expected", outputs)
        elif not run.inputs:
            run.inputs = tensors.store(folder, "input", reference.example_inputs(model, case.options.input_shapes))
        if run.expected or case.options.compares_compilations:
            return None
        place = folder / "reference" if case.format == "pytorch" else folder
        run.expected, source = reference.outputs_of(model, run.inputs, place, case.options)
        return source
    except reference.NoReference as error:
        stopped = isinstance(error, reference.ReferenceStopped)
        # Given inputs are worth running anyway. Made-up ones may be what the reference refused.
        if stopped or not case.inputs:
            raise _CannotRun(f"there is no reference ({error})", by_machine=stopped) from None
        return None


def _data(job: Job) -> str | None:
    """Settle the run's inputs and expected outputs. Returns what the latter come from."""
    case, run, folder = job.case, job.run, job.run.folder / "data"
    run.inputs, run.expected, source = case.inputs, case.expected, GIVEN
    if case.format == "pytorch":
        run.inputs = tensors.stored(folder, "input")
        if not case.expected and (folder / "from-pytorch").exists():
            run.expected, source = tensors.stored(folder, "expected"), PYTORCH
    if run.onnx:
        # A model that was converted to another opset is held to the outputs of the user's own.
        source = _onnx_data(job, case.path if case.format == "onnx" else run.onnx) or source
    elif not run.inputs and not run.expected and case.options.function is None:
        if not case.options.compares_compilations:
            raise _CannotRun("MLIR brings no inputs and no reference. Give --input and --expected-output")
        run.inputs = _example_inputs(job)
    if case.options.compares_compilations and not case.expected:
        run.expected, source = _other_compilation(job), OTHER_COMPILATION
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


def _other_compilation(job: Job) -> tuple[Data, ...]:
    from triage.pipeline.runner import run_stages

    assert job.run.mlir
    case, toolchain = reference_setup(job.case.on_file(job.run.mlir, job.run.inputs), job.toolchain)
    case = case.with_options(function=case.options.function or "")
    other = run_stages(case, toolchain, job.run.folder / "reference", shortcuts=Shortcuts(warm=True))
    if other.failure:
        why = f"the reference compilation fails too ({other.failure.message[:200]})"
        raise _CannotRun(why, by_machine=not other.failure.traits.lasts)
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
                raise _CannotRun(str(error).rstrip(".")) from None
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
    args = ["--module=model.vmfb", *module_arguments(job.case, run)]
    args += [f"--input={data.argument(run.folder)}" for data in run.inputs]
    base = job.command(tools, "iree-run-module", *args)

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


def perform(job: Job) -> StageRecord:
    try:
        source = _data(job)
    except _CannotRun as why:
        return StageRecord(notes=(f"The module was compiled but not run: {why}.",), undecided=why.by_machine)
    record, actual = _run_module(job)
    if record.failures or record.notes:
        return record
    if source is None:
        return replace(record, notes=("The module ran, but there is no reference to compare it with.",))
    notes: list[str] = []
    try:
        found = _first_mismatch(job, actual, notes)
    except _CannotRun as why:
        return replace(record, notes=(f"The module ran, but was not compared. {why}.",))
    record = replace(record, compared_with=source, notes=tuple(notes))
    if found is None:
        return record
    (place, mismatch), log = found, job.run.log("inference")
    with log.open("a", encoding="utf-8") as stream:
        stream.write(f"[FAILED] {place}{mismatch.text}\n")
    failure = next(failure for failure in classify_file(log, "inference") if failure.kind == "numerics")
    largest = mismatch.error if math.isfinite(mismatch.error) else None
    failure = failure.with_details(reference=source, gross=mismatch.is_gross, error=largest)
    return replace(record, status="mismatch", failures=(failure,))

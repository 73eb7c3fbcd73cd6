"""The inference stage: run the module on each sample, up to the first on which it is wrong."""

import re
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from triage.case import OWN_EVALUATION, Case
from triage.failures import Failure, classify_file
from triage.failures.failure import Details
from triage.failures.reason import Reason
from triage.pipeline.compiler_files import EXECUTABLE_MODE
from triage.pipeline.job import Depends, Job
from triage.pipeline.later_calls import held_over_calls
from triage.pipeline.module_calls import Call, as_iree_compares, call, elsewhere, function_of, public_functions
from triage.pipeline.oracles.choice import oracle_for
from triage.pipeline.oracles.of_mlir import unasked_seconds
from triage.pipeline.oracles.oracle import CannotRun, Oracle
from triage.pipeline.parameters import settle_parameters
from triage.pipeline.records import StageRecord
from triage.pipeline.refused_inputs import whose_refusal
from triage.pipeline.stages.onnx_import import require_a_faithful_conversion
from triage.pipeline.timing import timed
from triage.programs import tensor_files, tensors
from triage.programs.data import Data
from triage.programs.tensors import UnreadableTensor
from triage.samples.compare import Mismatch
from triage.samples.doubts import doubt_about
from triage.samples.review import Ruling
from triage.samples.sample import GIVEN, Agreement, Compared, Sample, remarks_on, spelt, why_nothing_was_compared
from triage.system.files import scratch_folder
from triage.system.processes import thread_pool
from triage.toolchains import ToolchainSpec, targets

GIVES = ("inputs", "expected", "parameters", "function")

_GIVES_NO_MODULE = re.compile(r"--compile-to=(?!end)|--output-format=(?!vm-bytecode)|--compile-mode=(?!std)")
_FOR_ANOTHER_MACHINE = re.compile(r"target-triple|target-cpu(?:-features)?=(?!host|generic)|static|link-embedded")
_GUESSES = (
    "Two compilations disagree. That yours is the wrong one is a guess.",
    "Another compilation is wrong too, so only triage's own evaluation speaks against it. That is a guess.",
)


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
                options.is_a_probe,
                options.search,
                options.max_slowdown,
                [archive.scope for archive in options.parameters],
            ],
            [[each.text for each in given] for given in (case.inputs, case.expected)],
        ),
        files=[
            *(each.file for each in data if each.file),
            *case.model.test_sets,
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


class _Trial(NamedTuple):
    sample: Sample
    called: Call
    ruling: Ruling


def _placed(job: Job, sample: Sample) -> Sample:
    """Make it the run's own. What was made for it moves to the run's folder, in place of another sample's files."""
    folder = job.run.folder / ("data/reference" if job.case.format == "pytorch" else "data")
    own = {data.file for data in (*job.case.inputs, *job.case.expected)}

    def placed(stem: str, items: Sequence[Data]) -> Iterator[Data]:
        for index, data in enumerate(items):
            if data.file and not tensors.is_plain(data):
                folder.mkdir(parents=True, exist_ok=True)
                data = replace(data, file=tensor_files.save(folder, stem, index, tensors.load(data)))
            elif data.file and data.file not in own and not data.file.is_relative_to(job.run.folder):
                folder.mkdir(parents=True, exist_ok=True)
                for stale in folder.glob(f"{stem}.{index}.*"):
                    stale.unlink()
                name = f"{stem}.{index}.{data.text + '.bin' if data.text else 'npy'}"
                data = replace(data, file=Path(shutil.copyfile(data.file, folder / name)))
            yield data

    job.run.inputs, job.run.expected = tuple(placed("input", sample.inputs)), tuple(placed("expected", sample.expected))
    return replace(sample, inputs=job.run.inputs, expected=job.run.expected)


def _call_here(job: Job, sample: Sample) -> Call:
    sample, run = _placed(job, sample), job.run
    called = call(job, sample.inputs, sample.expected)
    if failures := called.record.failures:
        record = replace(called.record, failures=(whose_refusal(job, sample, failures[0]), *failures[1:]))
        called = called._replace(record=record)
    if job.shortcuts.public:
        run.expected = tuple(as_iree_compares(run.expected, called.types, run.folder / "data"))
    return called


def _later_calls(job: Job, samples: Sequence[Sample], scratch: Path) -> Iterator[Call]:
    """A module on the default device computes on one thread, so two calls run at a time."""
    is_serial = any(flag.startswith("--device") for flag in job.case.options.run_flags)
    with thread_pool(1 if is_serial or targets.devices_for(job.run.compile_flags) != ["local-sync"] else 2) as pool:
        yield from pool.map(lambda sample: call(elsewhere(job, scratch), sample.inputs, sample.expected), samples)


def _trials(job: Job, oracle: Oracle, first: Call, scratch: Path) -> Generator[_Trial, None, None]:
    """A ruling can cost a load of the whole model, so those on small differences are asked for together."""
    waiting: list[tuple[Sample, Call]] = []

    def ruled() -> Iterator[_Trial]:
        rulings = oracle.rulings([(sample, called.outputs) for sample, called in waiting], oracle.tolerance)
        for (sample, called), ruling in zip(waiting, rulings, strict=False):
            is_slight = ruling.mismatch and not ruling.mismatch.is_gross and not oracle.tolerance.fixed
            if oracle.unasked and ruling.mismatch and is_slight and ruling.mismatch.relative <= oracle.rounding:
                ruling = Ruling(
                    "rounding", note=f"It differs by up to {ruling.mismatch.error:.3g}, which may be rounding."
                )
            yield _Trial(sample, called, ruling)
        del waiting[: len(rulings)]

    for sample, called in zip(
        oracle.samples, chain([first], _later_calls(job, oracle.samples[1:], scratch)), strict=True
    ):
        if called.outputs is None and not (sample.is_made_up and called.record.failures):
            yield _Trial(sample, called, Ruling("wrong" if called.record.failures else "unknown"))
            continue
        doubt = doubt_about(sample, called.outputs, oracle.tolerance, oracle.random)
        if (mismatch := Mismatch("") if doubt.actual is None else doubt.mismatch()) is None:
            yield _Trial(sample, called, Ruling("equal"))
            continue
        waiting.append((sample, called))
        while waiting and mismatch.is_gross:
            yield from ruled()
    while waiting:
        yield from ruled()


def _wrong_numbers(job: Job, oracle: Oracle, sample: Sample, mismatch: Mismatch) -> Failure:
    with (log := job.run.log("inference")).open("a", encoding="utf-8") as stream:
        stream.write(f"[FAILED] {mismatch}\n")
    failure = next(failure for failure in classify_file(log, "inference") if failure.kind == "numerics")
    details = Details(gross=mismatch.is_gross, share=mismatch.share, within_a_step=mismatch.within_a_step)
    details |= Details(error=mismatch.error if mismatch.error < float("inf") else None, reference=sample.source or "")
    details |= Details() if mismatch.is_gross else Details(relative=mismatch.relative)
    details |= (
        Details(reference_flags=list(oracle.unasked))
        if oracle.unasked and sample.source != OWN_EVALUATION
        else Details()
    )
    if sample.source == GIVEN and "list elements" in mismatch.text:
        advice = "Give one --expected-output for each result of the function."
        return replace(
            failure.blamed_on("user", "the function has another number of results", verified=True), advice=advice
        )
    return failure.with_details(**details)


def _at_an_edge(failure: Failure, wrong: Sample, right: Sample) -> Failure:
    """The first reason is where the search found it. A reduction makes that more exact."""
    condition = f"for {wrong.words}"
    change = f"for inputs of {spelt(right.shapes)}" if wrong.label.kind == "sizes" else f"for {right.words}"
    text = f"The model fails {condition}, and passes {change}."
    reason = Reason(
        "sizes" if wrong.label.kind == "sizes" else "values", None, text, condition=condition, change=change
    )
    message = f"{failure.message}; only at an edge, {condition}"
    return replace(failure, message=message, reason=reason).with_details(edge=condition)


def _notes(oracle: Oracle, counted: Sequence[_Trial]) -> Iterator[str]:
    for index in sorted(oracle.random):
        yield f"Output {index} depends on a random op, so only its shape was compared."
    yield from {trial.ruling.note[:9]: trial.ruling.note for trial in counted if trial.ruling.note}.values()


def _why_no_pass(oracle: Oracle, trials: Sequence[_Trial], right: Sequence[_Trial]) -> str | None:
    """Why these trials, of which none is wrong, are not enough for a pass. Completes "It was not compared ..."."""
    unknown = [trial for trial in trials if trial.ruling.outcome == "unknown"]
    # Nearly any module is right on zeros.
    if any(trial.sample.label.values != "zeros" for trial in right):
        unknown = [trial for trial in unknown if not trial.sample.is_made_up]
    for sample, _, ruling in unknown[:1]:
        return f"on {sample.words}: {ruling.note or 'a result is no tensor or number'}"
    if oracle.is_cut_short:
        return f"beyond your data: {oracle.no_reference}"
    why = why_nothing_was_compared([trial.sample for trial in right])
    return why and f"in full: {why}"


def _held_to(job: Job, oracle: Oracle, first: Call, scratch: Path) -> StageRecord:
    trials: list[_Trial] = []
    with closing(_trials(job, oracle, first, scratch)) as each:
        for trial in each:
            trials.append(trial)
            if trial.ruling.outcome == "wrong":
                break
    sample, called, ruling = trials[-1]
    is_wrong = ruling.outcome == "wrong"
    right = [trial for trial in trials if trial.ruling.outcome in ("equal", "rounding")]
    right.sort(key=lambda trial: oracle.samples.index(trial.sample))
    counted = [*right, trials[-1]] if ruling.mismatch else right
    seconds = sum(trial.called.record.seconds for trial in trials)
    record = replace(first.record, status="passed", failures=()) if not is_wrong else called.record
    if is_wrong and called is not first:
        # Its log and its command are the ones to keep. A flaky failure that does not come again still stands.
        again = _call_here(job, sample).record
        record = again if again.failures else replace(again, status=record.status, failures=record.failures)
    notes = list(_notes(oracle, counted))
    if ruling.mismatch:
        require_a_faithful_conversion(job, oracle, sample, scratch)
        record = replace(record, status="mismatch", failures=(_wrong_numbers(job, oracle, sample, ruling.mismatch),))
        notes += [_GUESSES[sample.source == OWN_EVALUATION]] if oracle.unasked else []
    elif not is_wrong and job.case.options.search.is_on:
        notes += remarks_on([trial.sample for trial in right])
    usual = [trial.sample for trial in right if not trial.sample.is_an_edge]
    if is_wrong and sample.is_an_edge and usual:
        record = replace(record, failures=(_at_an_edge(record.failures[0], sample, usual[-1]), *record.failures[1:]))
    record = replace(record, seconds=seconds, notes=tuple(notes))
    if not is_wrong and (why := _why_no_pass(oracle, trials, right)):
        record = record if first.outputs is not None else replace(record, status="notrun")
        return record.uncompared(f"The module was not compared {why}.", by_machine=oracle.is_cut_short)
    if not counted:
        return record
    source = " and ".join(dict.fromkeys(trial.ruling.source or trial.sample.source or "" for trial in counted))
    compared = tuple(Compared(trial.sample.shapes, trial.sample.label.values) for trial in counted)
    agreement = Agreement(source, oracle.independent or source == OWN_EVALUATION, compared)
    return replace(record, compared_with=counted[0].sample.source, agreement=agreement)


def _is_unasked(case: Case) -> bool:
    """MLIR is run even where the user only meant to compile it."""
    options = case.options
    asked = (case.inputs, case.expected, options.function, options.input_shapes, options.compares_compilations)
    return case.format == "mlir" and not any(asked) and not options.run_flags


def _may_be_no_bug(job: Job, oracle: Oracle, failure: Failure) -> bool:
    """For MLIR that fails to run on the first inputs that were made up for it."""
    flags = " ".join(job.run.compile_flags)
    is_elsewhere = _FOR_ANOTHER_MACHINE.search(flags) or not re.search("llvm-cpu|vmvx", flags)
    has_run_elsewhere = oracle.samples[0].source is not None
    return bool(is_elsewhere) or failure.kind in ("environment", "timeout") or not has_run_elsewhere


def _infer(job: Job, scratch: Path) -> StageRecord:
    if _is_unasked(job.case):
        if flag := next(filter(_GIVES_NO_MODULE.match, job.run.compile_flags), None):
            return StageRecord(notes=(f"The module was compiled but not run: {flag} gives no module.",))
        job = replace(job, case=job.case.with_options(timeout=unasked_seconds(job)))
    oracle = job.oracle or oracle_for(job, scratch)
    sample = oracle.samples[0]
    first = _call_here(job, sample)
    record = first.record
    if record.failures and _is_unasked(job.case) and _may_be_no_bug(job, oracle, record.failures[0]):
        raise CannotRun(f"on made-up inputs it says {record.failures[0].message[:200]!r}. Give --input to be sure")
    if record.failures and not (sample.is_made_up and sample.source and sample.expected):
        return record
    if first.outputs is None and not record.failures:
        return record.uncompared("The module ran, but was not compared: a result is no tensor or number.")
    if not sample.expected:
        why = f" ({oracle.no_reference})" if oracle.no_reference else ""
        return record.uncompared(f"The module ran, but there is no reference to compare it with{why}.")
    try:
        held = _held_to(job, oracle, first, scratch)
        has_passed = held.agreement and not held.failures
        return held_over_calls(job, oracle, held, scratch) if oracle.later and has_passed else held
    except (CannotRun, UnreadableTensor) as error:
        if record.failures:
            return record
        by_machine = not isinstance(error, CannotRun) or error.by_machine
        return record.uncompared(f"The module was not compared: {str(error).rstrip('.')}.", by_machine)


def _which_function(job: Job) -> tuple[str, ...]:
    names = public_functions(job.run.mlir) if job.run.mlir and not job.case.options.function else []
    if len(names) < 2:
        return ()
    return (f"Of its {len(names)} public functions, @{function_of(job)} was run. --function names another.",)


def perform(job: Job) -> StageRecord:
    made_up = settle_parameters(job)
    with scratch_folder() as scratch:
        try:
            record = _infer(job, scratch)
        except CannotRun as why:
            return why.record
    if job.case.options.max_slowdown and record.status == "passed" and not record.undecided:
        record = timed(job, record, job.case.options.max_slowdown)
    return replace(record, notes=(*made_up, *_which_function(job), *record.notes))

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
from triage.failures.failure import Details, Reason
from triage.oracles.choice import oracle_for
from triage.oracles.later_calls import held_over_calls
from triage.oracles.of_mlir import seconds_for_extra_work
from triage.oracles.oracle import CannotRun, Oracle
from triage.oracles.refused_inputs import whose_refusal
from triage.pipeline.stages.onnx_import import require_a_faithful_conversion
from triage.programs import tensor_files, tensors
from triage.programs.data import Data
from triage.programs.tensors import UnreadableTensor
from triage.samples.compare import Mismatch
from triage.samples.review import Ruling, at_first_sight, beside_an_automatic_reference, comparison_of
from triage.samples.sample import GIVEN, Agreement, Compared, Sample, remarks_on, spelt, why_nothing_was_compared
from triage.samples.search import Search
from triage.speed.timing import timed
from triage.system.files import scratch_folder
from triage.system.processes import thread_pool
from triage.system.progress import tell_how_far
from triage.toolchains import ToolchainSpec, targets
from triage.toolchains.runtimes import own_build
from triage.trials.mlir_as_given import EXECUTABLE_MODE
from triage.trials.modules import (
    Called,
    as_iree_compares,
    call,
    call_on_all,
    function_of,
    in_scratch_folder,
    public_functions,
)
from triage.trials.parameters import settle_parameters
from triage.trials.peak_memory import held_to_its_memory
from triage.trials.records import StageRecord
from triage.trials.trial import Depends, Trial

GIVES = ("inputs", "expected", "parameters", "function", "peak_bytes")

_GIVES_NO_MODULE = re.compile(r"--compile-to=(?!end)|--output-format=(?!vm-bytecode)|--compile-mode=(?!std)")
_FOR_ANOTHER_LOADER = re.compile(r"static|link-embedded")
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
                options.max_peak_memory,
                options.on,
                [archive.scope for archive in options.parameters],
            ],
            [[each.text for each in given] for given in (case.inputs, case.expected)],
        ),
        files=[
            *(each.file for each in data if each.file),
            *case.model.test_sets,
            *(own_build(options.runtime).files if options.runtime else ()),
            *(archive.file for archive in options.parameters),
        ],
        # The compile flags choose the device, and a reference compilation may use them too.
        words=(*options.run_flags, *options.compile_flags, *(options.reference_flags or ())),
        reference_iree=options.reference_iree,
    )


def writes(case: Case) -> tuple[str, ...]:
    # An export writes the inputs itself, and the expected outputs where it can.
    made_up = () if case.is_pytorch else ("data/input.*", "data/expected.*")
    return (*made_up, "data/reference/*", "data/actual.*", "data/signless.*", "data/splats.*", "reference/**/*")


class _Checked(NamedTuple):
    sample: Sample
    called: Called
    ruling: Ruling


def _placed(trial: Trial, sample: Sample) -> Sample:
    """Make it the run's own. What was made for it moves to the run's folder, in place of another sample's files."""
    folder = trial.run.folder / ("data/reference" if trial.case.is_pytorch else "data")
    own = {data.file for data in (*trial.case.inputs, *trial.case.expected)}

    def placed(stem: str, items: Sequence[Data]) -> Iterator[Data]:
        for index, data in enumerate(items):
            if data.file and not tensors.is_plain(data):
                folder.mkdir(parents=True, exist_ok=True)
                data = replace(data, file=tensor_files.save(folder, stem, index, tensors.load(data)))
            elif data.file and data.file not in own and not data.file.is_relative_to(trial.run.folder):
                folder.mkdir(parents=True, exist_ok=True)
                for stale in folder.glob(f"{stem}.{index}.*"):
                    stale.unlink()
                name = f"{stem}.{index}.{data.text + '.bin' if data.text else 'npy'}"
                data = replace(data, file=Path(shutil.copyfile(data.file, folder / name)))
            yield data

    trial.run.inputs, trial.run.expected = (
        tuple(placed("input", sample.inputs)),
        tuple(placed("expected", sample.expected)),
    )
    return replace(sample, inputs=trial.run.inputs, expected=trial.run.expected)


def _call_here(trial: Trial, sample: Sample) -> Called:
    sample, run = _placed(trial, sample), trial.run
    called = call(trial, sample.inputs, sample.expected)
    if failures := called.record.failures:
        record = replace(called.record, failures=(whose_refusal(trial, sample, failures[0]), *failures[1:]))
        called = called._replace(record=record)
    if trial.shortcuts.public:
        run.expected = tuple(as_iree_compares(run.expected, called.types, run.folder / "data"))
    return called


def _later_calls(trial: Trial, samples: Sequence[Sample], scratch: Path) -> Iterator[Called]:
    """Call the module on each sample. On the default device it computes on one thread, so two run at a time."""
    if trial.case.options.is_over_ssh:
        yield from call_on_all(trial, samples, scratch)
        return
    is_serial = any(flag.startswith("--device") for flag in trial.case.options.run_flags)
    with thread_pool(1 if is_serial or targets.devices_for(trial.run.compile_flags) != ["local-sync"] else 2) as pool:
        yield from pool.map(
            lambda sample: call(in_scratch_folder(trial, scratch), sample.inputs, sample.expected), samples
        )


def _may_be_its_inputs(record: StageRecord) -> bool:
    """Tell whether a call has failed in a way that inputs with an undefined result could excuse."""
    return bool(record.failures) and record.failures[0].kind != "environment"


def _checks(trial: Trial, oracle: Oracle, first: Called, scratch: Path) -> Generator[_Checked, None, None]:
    """Run and check each sample.

    A ruling can cost a load of the whole model, so those on small differences are asked for together.
    """
    waiting: list[tuple[Sample, Called]] = []

    def ruled() -> Iterator[_Checked]:
        rulings = oracle.rulings([(sample, called.outputs) for sample, called in waiting])
        for (sample, called), ruling in zip(waiting, rulings, strict=False):
            if oracle.automatic_reference_flags:
                ruling = beside_an_automatic_reference(ruling, oracle.tolerance, oracle.rounding)
            yield _Checked(sample, called, ruling)
        del waiting[: len(rulings)]

    for sample, called in zip(
        oracle.samples, chain([first], _later_calls(trial, oracle.samples[1:], scratch)), strict=True
    ):
        if called.outputs is None and not (sample.is_made_up and _may_be_its_inputs(called.record)):
            yield _Checked(sample, called, Ruling("wrong" if called.record.failures else "unknown"))
            continue
        comparison = comparison_of(sample, called.outputs, oracle.tolerance, oracle.random)
        if ruling := at_first_sight(comparison):
            yield _Checked(sample, called, ruling)
            continue
        mismatch = comparison.mismatch() if comparison.actual is not None else None
        waiting.append((sample, called))
        while waiting and (mismatch is None or mismatch.is_gross):
            yield from ruled()
    while waiting:
        yield from ruled()


def _wrong_numbers(trial: Trial, oracle: Oracle, sample: Sample, mismatch: Mismatch) -> Failure:
    with (log := trial.run.log("inference")).open("a", encoding="utf-8") as stream:
        stream.write(f"[FAILED] {mismatch}\n")
    failure = next(failure for failure in classify_file(log, "inference") if failure.is_wrong_numbers)
    details = Details(gross=mismatch.is_gross, share=mismatch.share, within_a_step=mismatch.within_a_step)
    details |= Details(error=mismatch.error if mismatch.error < float("inf") else None, reference=sample.source or "")
    details |= Details() if mismatch.is_gross else Details(relative=mismatch.relative)
    details |= (
        Details(reference_flags=list(oracle.automatic_reference_flags))
        if oracle.automatic_reference_flags and sample.source != OWN_EVALUATION
        else Details()
    )
    if sample.source == GIVEN and "list elements" in mismatch.text:
        advice = "Give one --expected-output for each result of the function."
        return replace(
            failure.blamed_on("user", "the function has another number of results", verified=True), advice=advice
        )
    return failure.with_details(**details)


def _at_an_edge(failure: Failure, wrong: Sample, right: Sample) -> Failure:
    """Give a failure its first reason: the edge at which the search found it. A reduction makes that more exact."""
    condition = f"for {wrong.words}"
    change = f"for inputs of {spelt(right.shapes)}" if wrong.label.kind == "sizes" else f"for {right.words}"
    text = f"The model fails {condition}, and passes {change}."
    reason = Reason(
        "sizes" if wrong.label.kind == "sizes" else "values", None, text, condition=condition, change=change
    )
    message = f"{failure.message}; only at an edge, {condition}"
    return replace(failure, message=message, reason=reason).with_details(edge=condition)


def _notes(oracle: Oracle, counted: Sequence[_Checked]) -> Iterator[str]:
    has_values = any(check.sample.label.is_repeatable for check in counted)
    how = (
        "its values were compared only for inputs that turn the noise off"
        if has_values
        else "only its shape was compared"
    )
    for index in sorted(oracle.random):
        yield f"Output {index} depends on a random op, so {how}."
    yield from {check.ruling.note[:9]: check.ruling.note for check in counted if check.ruling.note}.values()


def _why_no_pass(oracle: Oracle, checks: Sequence[_Checked], right: Sequence[_Checked], search: Search) -> str | None:
    """Why these checks, of which none is wrong, are not enough for a pass. Completes "It was not compared ..."."""
    unknown = [check for check in checks if check.ruling.outcome == "unknown"]
    # Nearly any module is right on zeros.
    if any(check.sample.label.values != "zeros" for check in right):
        unknown = [check for check in unknown if not check.sample.is_made_up or check.sample.label.is_needed]
    for sample, _, ruling in unknown[:1]:
        return f"on {sample.words}: {ruling.note or 'a result is no tensor or number'}"
    if oracle.is_cut_short:
        return f"beyond your data: {oracle.no_reference}"
    if search.sizes and not any(check.sample.label.is_needed for check in right):
        return f"at the ends of --sizes: {oracle.no_reference or 'no inputs can be made up for it'}"
    why = why_nothing_was_compared([check.sample for check in right])
    return why and f"in full: {why}"


def _held_to(trial: Trial, oracle: Oracle, first: Called, scratch: Path) -> StageRecord:
    checks: list[_Checked] = []
    with closing(_checks(trial, oracle, first, scratch)) as each:
        for check in each:
            checks.append(check)
            if check.ruling.outcome == "wrong":
                break
            if left := len(oracle.samples) - len(checks):
                seconds = left * first.record.seconds
                tell_how_far(
                    f"{len(checks)} of {len(oracle.samples)} samples compared, about {seconds:.0f} s left for the rest"
                )
    sample, called, ruling = checks[-1]
    is_wrong = ruling.outcome == "wrong"
    right = [check for check in checks if check.ruling.outcome in ("equal", "rounding")]
    right.sort(key=lambda check: oracle.samples.index(check.sample))
    counted = [*right, checks[-1]] if ruling.mismatch else right
    seconds = sum(check.called.record.seconds for check in checks)
    record = replace(first.record, status="passed", failures=()) if not is_wrong else called.record
    if is_wrong and called.record.failures and not _may_be_its_inputs(record):
        trial.run.log("inference").write_text(f"{record.failures[0].excerpt}\n", "utf-8")
        return record
    if is_wrong and called is not first:
        # Its log and its command are the ones to keep. A flaky failure that does not come again still stands.
        again = _call_here(trial, sample).record
        record = again if again.failures else replace(again, status=record.status, failures=record.failures)
        if again.failures and not _may_be_its_inputs(again):
            return again
    notes = list(_notes(oracle, counted))
    if ruling.mismatch:
        require_a_faithful_conversion(trial, oracle, sample, scratch)
        record = replace(record, status="mismatch", failures=(_wrong_numbers(trial, oracle, sample, ruling.mismatch),))
        notes += [_GUESSES[sample.source == OWN_EVALUATION]] if oracle.automatic_reference_flags else []
    elif not is_wrong and trial.case.options.search.is_on:
        notes += remarks_on([check.sample for check in right])
    usual = [check.sample for check in right if not check.sample.is_an_edge]
    if is_wrong and sample.is_an_edge and usual:
        record = replace(record, failures=(_at_an_edge(record.failures[0], sample, usual[-1]), *record.failures[1:]))
    record = replace(record, seconds=seconds, notes=tuple(notes))
    if not is_wrong and (why := _why_no_pass(oracle, checks, right, trial.case.options.search)):
        record = record if first.outputs is not None else replace(record, status="notrun")
        return record.uncompared(f"The module was not compared {why}.", by_machine=oracle.is_cut_short)
    if not counted:
        return record
    source = " and ".join(dict.fromkeys(check.ruling.source or check.sample.source or "" for check in counted))
    compared = tuple(Compared(check.sample.shapes, check.sample.label.values) for check in counted)
    label = next((check.sample.label for check in counted if check.sample.label.ranges), sample.label)
    is_independent = oracle.independent or source == OWN_EVALUATION
    agreement = Agreement(source, is_independent, compared, label.names, label.ranges)
    return replace(record, compared_with=counted[0].sample.source, agreement=agreement)


def _only_meant_to_compile(case: Case) -> bool:
    """Tell whether the user gave nothing to run MLIR with. It is run all the same."""
    options = case.options
    asked = (case.inputs, case.expected, options.function, options.input_shapes, options.compares_compilations)
    return case.is_mlir and not any(asked) and not options.run_flags


def _may_be_no_bug(trial: Trial, oracle: Oracle, failure: Failure) -> bool:
    """Tell whether MLIR that fails to run on its first made-up inputs may be healthy."""
    flags = " ".join(trial.run.compile_flags)
    is_elsewhere = _FOR_ANOTHER_LOADER.search(flags) or not re.search("llvm-cpu|vmvx", flags)
    has_run_elsewhere = oracle.samples[0].source is not None
    return bool(is_elsewhere) or failure.kind in ("environment", "timeout") or not has_run_elsewhere


def _infer(trial: Trial, oracle: Oracle | None, scratch: Path) -> StageRecord:
    if _only_meant_to_compile(trial.case):
        if flag := next(filter(_GIVES_NO_MODULE.match, trial.run.compile_flags), None):
            return StageRecord(notes=(f"The module was compiled but not run: {flag} gives no module.",))
        trial = replace(trial, case=trial.case.with_options(timeout=seconds_for_extra_work(trial)))
    oracle = oracle or oracle_for(trial, scratch)
    sample = oracle.samples[0]
    first = _call_here(trial, sample)
    record = first.record
    if record.failures and _only_meant_to_compile(trial.case) and _may_be_no_bug(trial, oracle, record.failures[0]):
        raise CannotRun(f"on made-up inputs it says {record.failures[0].message[:200]!r}. Give --input to be sure")
    if record.failures and not (sample.is_made_up and sample.source and sample.expected and _may_be_its_inputs(record)):
        return record
    if first.outputs is None and not record.failures:
        return record.uncompared("The module ran, but was not compared: a result is no tensor or number.")
    if not sample.expected:
        why = f" ({oracle.no_reference})" if oracle.no_reference else ""
        return record.uncompared(f"The module ran, but there is no reference to compare it with{why}.")
    try:
        held = _held_to(trial, oracle, first, scratch)
        has_passed = held.agreement and not held.failures
        held = held_to_its_memory(trial, held, oracle.samples) if has_passed else held
        has_passed = has_passed and not held.failures
        return held_over_calls(trial, oracle, held, scratch) if oracle.later and has_passed else held
    except (CannotRun, UnreadableTensor) as error:
        if record.failures:
            return record
        by_machine = not isinstance(error, CannotRun) or error.by_machine
        return record.uncompared(f"The module was not compared: {str(error).rstrip('.')}.", by_machine)


def _which_function(trial: Trial) -> tuple[str, ...]:
    names = public_functions(trial.run.mlir) if trial.run.mlir and not trial.case.options.function else []
    if len(names) < 2:
        return ()
    return (f"Of its {len(names)} public functions, @{function_of(trial)} was run. --function names another.",)


def perform(trial: Trial, oracle: Oracle | None = None) -> StageRecord:
    """Run the module and compare it. `oracle` is that of the model which the case was changed from, if it was."""
    made_up = settle_parameters(trial)
    with scratch_folder() as scratch:
        try:
            record = _infer(trial, oracle, scratch)
        except CannotRun as why:
            return why.record
    if trial.case.options.max_slowdown and record.status == "passed" and not record.undecided:
        record = timed(trial, record, trial.case.options.max_slowdown)
    return replace(record, notes=(*made_up, *_which_function(trial), *record.notes))

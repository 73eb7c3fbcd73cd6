"""What an MLIR program is held to: ONNX's references if it is imported ONNX, or else another compilation."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from triage.case import OWN_EVALUATION, Case
from triage.oracles import compiled as compiled_oracle
from triage.oracles.compiled import Promoted, of_this_release
from triage.oracles.of_onnx import of_onnx
from triage.oracles.oracle import CannotRun, Oracle, Reference, given_samples, tolerance_of
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.files import head_of, is_imported_onnx
from triage.programs.tensor_files import Array
from triage.samples import indices
from triage.samples.compare import Tolerance, precision_of
from triage.samples.mlir import signature as mlir_signature
from triage.samples.mlir.arithmetic import Undefined, Unsupported
from triage.samples.mlir.evaluation import evaluate
from triage.samples.mlir.signature import outside
from triage.samples.review import comparison_of
from triage.samples.sample import OTHER_COMPILATION, Sample
from triage.samples.search import Refused, TooLarge
from triage.samples.signature import Signature
from triage.system.errors import BadInput
from triage.system.files import new_folder, scratch_folder
from triage.trials.mlir_tool import EntryFunction, read_entry
from triage.trials.trial import Trial

_EXTRA_WORK_SECONDS = 20.0
"""What nobody asked for gets this long for each command, and five times what the compilation took."""
_AS_ONNX_UP_TO = 64 << 20
_EVALUATE_UP_TO = 4 << 20
_NARROW = re.compile(rb"f16|f8E")


def seconds_for_extra_work(trial: Trial) -> float:
    return min(trial.case.options.timeout, _EXTRA_WORK_SECONDS + 5 * trial.run.seconds)


def _as_onnx(trial: Trial, entry: EntryFunction, scratch: Path) -> Oracle | None:
    from triage.programs.mlir.to_onnx import to_onnx
    from triage.programs.onnx import files as onnx_files
    from triage.programs.onnx import graphs as onnx_graphs

    model = to_onnx(entry.function, entry.module.resources, with_weights=True)
    if model is None or onnx_graphs.why_invalid(model):
        return None
    with suppress(BadInput, CannotRun):
        onnx_files.save(model, path := scratch / "imported.onnx")
        if (oracle := of_onnx(trial.case, path, scratch)).samples[0].expected:
            return oracle
    return None


def _signature(case: Case, entry: EntryFunction | None) -> tuple[Signature | None, list[bool]]:
    """Read the function's signature, and which of its arguments are plain numbers.

    None if no inputs can be made up, or none like the user's.
    """
    if entry is None:
        return None, []
    args, shapes = entry.function.blocks[0].args, case.options.input_shapes
    numbers = [mlir_signature.is_a_number(arg.type) for arg in args]
    if not case.inputs:
        if len(shapes) > len(args):
            raise BadInput(f"--input-shape was given {len(shapes)} times, but the function has {len(args)} inputs.")
        return mlir_signature.signature_of(entry.module.root, entry.function, shapes), numbers
    if len(case.inputs) == len(args) and not any(numbers):
        with suppress(BadInput):
            arrays = list(map(tensors.load, case.inputs))
            found = mlir_signature.signature_of(entry.module.root, entry.function, [each.shape for each in arrays])
            return found and found.with_examples(arrays), numbers
    return None, numbers


def _tolerance(trial: Trial, samples: Sequence[Sample]) -> Tolerance:
    assert trial.run.mlir
    return tolerance_of(
        trial.case, mlir_signature.floor_of(trial.run.mlir, any(map(tensors.holds_floats, samples[0].inputs)))
    )


class OwnEvaluation(Reference):
    """The program as triage works it out itself."""

    def __init__(self, trial: Trial, scratch: Path) -> None:
        self.trial, self.scratch, self.promoted = trial, scratch, Promoted(trial, scratch)

    @cached_property
    def entry(self) -> EntryFunction | None:
        trial = self.trial
        assert trial.run.mlir
        is_small = trial.run.mlir.stat().st_size < _EVALUATE_UP_TO
        return (
            read_entry(trial.run.mlir, trial.case, trial.toolchain, self.scratch, generalized=True)
            if is_small
            else None
        )

    def summed_widely(self, sample: Sample) -> list[Array] | None:
        """Work out the outputs with wide sums, or else have another compilation give them."""
        with suppress(BadInput, Unsupported, Undefined):
            if self.entry:
                return evaluate(*self.entry, list(map(tensors.load, sample.inputs)), sums_widely=True)
        return self.promoted.outputs(sample)

    def wide_sums(self, sample: Sample) -> list[Array] | None:
        """Return the outputs with wide sums, unless they are the same as with the written ones.

        Where nothing is summed, the evaluation would only be a second reference, which may not excuse a module.
        """
        wide = self.summed_widely(sample)
        with suppress(Undefined):
            if wide and (own := self.of(sample)):
                is_alike = all(
                    a.tobytes() == tensors.load(b).tobytes() for a, b in zip(wide, own.expected, strict=True)
                )
                return None if is_alike else wide
        return wide

    def of(self, sample: Sample) -> Sample | None:
        """Give a sample the outputs that triage works out, if it can. Raises Undefined."""
        with suppress(BadInput, Unsupported):
            if self.entry:
                outputs = evaluate(*self.entry, list(map(tensors.load, sample.inputs)))
                expected = tensors.store(new_folder(self.scratch), "expected", outputs)
                return replace(sample, expected=expected, source=OWN_EVALUATION)
        return None

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        def defined(sample: Sample) -> Sample | None:
            with suppress(Undefined):
                return self.of(sample)
            return None

        return list(map(defined, samples))

    def checked(self, oracle: Oracle) -> Oracle:
        """Drop the undefined samples from another compilation's oracle.

        Where it is plainly wrong, it is overruled.

        Where the two agree on a program of float32, far less than a gross difference counts.
        """
        samples, tolerance, found, why = oracle.samples, oracle.tolerance, list[Sample](), ""
        is_confirmed = bool(self.trial.run.mlir) and not _NARROW.search(head_of(self.trial.run.mlir or Path()))
        for sample in samples:
            try:
                own = self.of(sample)
            except Undefined as error:
                why = why or str(error)
                continue
            mismatch = own and comparison_of(own, sample.expected, tolerance, ()).mismatch()
            is_confirmed = is_confirmed and own is not None and mismatch is None
            found.append(own if own and mismatch and mismatch.in_values and mismatch.is_gross else sample)
        if not found or (not samples[0].is_made_up and found[0].is_made_up):
            return replace(oracle, samples=[replace(samples[0], expected=(), source=None)], no_reference=why)
        return replace(oracle, samples=found, rounding=precision_of("float32") if is_confirmed else oracle.rounding)


def evaluation_gives(trial: Trial, outputs: Sequence[Data]) -> bool:
    """Whether triage's own evaluation gives these outputs for the run's inputs."""
    with scratch_folder() as scratch, suppress(BadInput):
        sample = Sample.given(trial.run.inputs, outputs, None)
        (own,) = OwnEvaluation(trial, scratch).expect([sample])
        return bool(own and not comparison_of(sample, own.expected, _tolerance(trial, [sample]), ()).mismatch())
    return False


def _by_the_module_itself(trial: Trial, samples: Sequence[Sample], scratch: Path) -> Oracle:
    judge = compiled_oracle.CompiledReference(trial, None, scratch, is_the_suspect=True)
    return Oracle(samples, _tolerance(trial, samples), judge)


def _by_evaluation(trial: Trial, scratch: Path) -> Oracle:
    evaluation = OwnEvaluation(trial, scratch)
    if not (samples := list(filter(None, evaluation.expect([Sample.given(trial.case.inputs, (), None)])))):
        raise CannotRun(f"{OWN_EVALUATION} has no result for it")
    judge = compiled_oracle.CompiledReference(trial, None, scratch, is_the_suspect=True, wide_sums=evaluation.wide_sums)
    return Oracle(samples, _tolerance(trial, samples), judge, recomputes=evaluation)


def _out_of_range(entry: EntryFunction | None, given: Sequence[Sample]) -> list[indices.Outside]:
    with suppress(BadInput):
        return outside(entry.function, list(map(tensors.load, given[0].inputs))) if entry and given else []
    return []


def _clamped(module: Trial, sample: Sample, found: Sequence[indices.Outside], source: str, scratch: Path) -> Sample:
    """Give a sample whose indices are out of range its expected outputs.

    IREE does not clamp, so the reference gets the indices as the op is meant to take them.
    """
    arrays = indices.inside(found, list(map(tensors.load, sample.inputs)))
    inputs = tensors.store(new_folder(scratch), "input", arrays)
    return replace(sample, expected=compiled_oracle.outputs_of(module, inputs, scratch), source=source)


def _by_a_compilation(evaluation: OwnEvaluation, module: Trial, samples: Sequence[Sample]) -> Oracle:
    trial, scratch = evaluation.trial, evaluation.scratch
    other = compiled_oracle.CompiledReference(module, samples[0].source, scratch, wide_sums=evaluation.wide_sums)
    return Oracle(samples, _tolerance(trial, samples), judge=other, recomputes=other, independent=False)


def of_mlir(trial: Trial, scratch: Path) -> Oracle:
    case, options, mlir = trial.case, trial.case.options, trial.run.mlir
    assert mlir
    if options.evaluator == OWN_EVALUATION and not case.expected:
        return _by_evaluation(trial, scratch)
    has_own_inputs = any(flag.startswith(("--input", "--flagfile")) for flag in options.run_flags)
    given = given_samples(case) or ([Sample.given((), (), None)] if has_own_inputs else [])
    compares = options.finds_reference or options.compares_compilations
    chooses_the_reference = options.finds_reference and not (
        options.compares_compilations or has_own_inputs or trial.run.parameters
    )
    may_be_onnx = chooses_the_reference and is_imported_onnx(mlir) and mlir.stat().st_size < _AS_ONNX_UP_TO
    searches = options.search.is_on and compares and not case.expected and not has_own_inputs
    may_index = compares and not case.expected and any(tensors.dtype_in(data).kind in "iu" for data in case.inputs)
    is_read = may_be_onnx or searches or may_index or not given
    entry = read_entry(mlir, case, trial.toolchain, scratch) if is_read else None
    if may_be_onnx and entry and (oracle := _as_onnx(trial, entry, scratch)):
        return oracle
    if case.expected:
        # IREE is no judge of further inputs for a program on which the user knows better.
        return _by_the_module_itself(trial, given, scratch)
    strays, evaluation = _out_of_range(entry, given), OwnEvaluation(trial, scratch)
    if not all(each.rule == indices.CLAMPED and each.is_only_an_index for each in strays):
        # Any compilation would read or write stray memory.
        return Oracle(given, Tolerance(), no_reference=str(strays[0]))
    signature, numbers = _signature(case, entry)
    if signature is None and not given:
        if not options.function:
            raise CannotRun("no inputs can be made up for its function. Give --input")
        given = [Sample.given((), (), None)]

    def samples(module: Trial | None, source: str | None) -> list[Sample]:
        if module and source and strays:
            return [_clamped(module, given[0], strays, source, scratch)]
        found = compiled_oracle.recomputed(module, given, source, scratch) if module and source else list(given)
        try:
            if signature and (not given or (module and signature.inputs)):
                found += compiled_oracle.searched(trial, module, signature, numbers, source, scratch)
        except Refused as why:
            if not found:
                raise CannotRun(str(why)) from why
        return found

    if options.compares_compilations:
        module = compiled_oracle.compiled_as_the_reference(trial, case)
        return _by_a_compilation(evaluation, module, samples(module, OTHER_COMPILATION))
    hurried = case.with_options(timeout=seconds_for_extra_work(trial))
    for reference in of_this_release(trial.toolchain, trial.run.compile_flags) if compares else ():
        try:
            module = compiled_oracle.compiled_as_the_reference(trial, reference.named_in(hurried))
            oracle = _by_a_compilation(evaluation, module, samples(module, reference.name))
        except CannotRun as why:
            if isinstance(why.__cause__, TooLarge):
                raise
            continue
        return replace(
            evaluation.checked(oracle) if chooses_the_reference else oracle, automatic_reference_flags=reference.flags
        )
    return Oracle(samples(None, None), Tolerance())

"""What an ONNX model is held to: the user's data, and the samples that its references accept."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.case import Case, Options
from triage.oracles.oracle import CannotRun, Oracle, Reference, Results, TooLargeToRun, given_samples, tolerance_of
from triage.programs import tensors
from triage.programs.data import Data
from triage.samples.compare import FLOOR_NEAR_ONE, LOW_FLOOR, Tolerance
from triage.samples.review import Ruling
from triage.samples.sample import GIVEN, Sample
from triage.system.files import digest, fingerprint, new_folder


def _as_a_question(sample: Sample, outputs: Sequence[Data] | None) -> object:
    given = [(each.text, each.file and fingerprint(each.file)) for each in sample.inputs + sample.expected]
    results = [(array.shape, hashlib.sha256(array.tobytes()).hexdigest()) for array in map(tensors.load, outputs or ())]
    return sample.label, sample.source, given, outputs and results


@dataclass(frozen=True)
class OnnxReference(Reference):
    """onnxruntime and onnx.reference, on one model."""

    model: Path
    options: Options
    scratch: Path | None = None
    """Where the outputs for other inputs go."""
    _ruled: dict[str, Ruling] = field(default_factory=dict, compare=False, repr=False)

    def rulings(self, results: Results, tolerance: Tolerance, random: Collection[int]) -> list[Ruling]:
        """Rule on each result once. The modules of one search often give the very same outputs."""
        keys = [digest(_as_a_question(*each), tolerance, sorted(random)) for each in results]
        found: list[Ruling] = []
        for number, key in enumerate(keys):
            if key not in self._ruled:
                new = [later for later in range(number, len(keys)) if keys[later] not in self._ruled]
                rulings = self._asked([results[each] for each in new], tolerance, random)
                self._ruled.update(zip((keys[each] for each in new), rulings, strict=False))
            found.append(self._ruled[key])
            if found[-1].outcome == "wrong":
                break
        return found

    def _asked(self, results: Results, tolerance: Tolerance, random: Collection[int]) -> list[Ruling]:
        from triage.oracles import reference

        try:
            return reference.rulings_on(self.model, results, tolerance, random, self.options)
        except reference.ReferenceStopped as why:
            raise CannotRun(str(why), by_machine=True) from None
        except reference.NoReference:
            return super().rulings(results, replace(tolerance, floor=FLOOR_NEAR_ONE), random)

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        from triage.oracles import reference

        assert self.scratch
        try:
            found = reference.all_outputs(self.model, samples, new_folder(self.scratch), self.options)
        except reference.NoReference as why:
            raise CannotRun(str(why)) from None
        return [
            replace(each, expected=outputs, source=self.options.evaluator) if outputs else None
            for each, outputs in zip(samples, found, strict=True)
        ]


def by_onnx(case: Case, model: Path, samples: Sequence[Sample]) -> Oracle:
    """Return an oracle in which ONNX's references rule on these samples, from that model."""
    from triage.oracles import reference

    judge = OnnxReference(model, case.options)
    return Oracle(samples, tolerance_of(case, LOW_FLOOR), judge, random=reference.random_outputs(model))


def of_onnx(case: Case, model: Path, scratch: Path) -> Oracle:
    """Return the oracle of an ONNX model. Its files are in `scratch`. Raises CannotRun."""
    return replace(_with_its_samples(case, model, scratch), recomputes=OnnxReference(model, case.options, scratch))


def _with_its_samples(case: Case, model: Path, scratch: Path) -> Oracle:
    from triage.oracles import reference

    given = given_samples(case)
    try:
        if case.model.test_data and not case.inputs:
            given = list(reference.test_data(model, case.model.test_sets, scratch))
            given = [replace(given[0], expected=case.expected, source=GIVEN)] if case.expected else given
        elif case.expected and not case.inputs:
            inputs = tensors.store(scratch, "input", reference.example_inputs(model, case.options.input_shapes))
            given = [Sample.given(inputs, case.expected, GIVEN, "made-up inputs")]
        search = case.options.search
        if given and all(each.expected for each in given) and not (search.is_on or search.sizes):
            return by_onnx(case, model, given)
        return by_onnx(case, model, reference.samples_of(model, given, scratch / "samples", case.options))
    except reference.InputsTooLarge as why:
        raise TooLargeToRun(why) from None
    except reference.NoReference as why:
        stopped = isinstance(why, reference.ReferenceStopped)
        if case.options.compares_compilations and not given and not stopped:
            with suppress(reference.NoReference):
                inputs = tensors.store(scratch, "input", reference.example_inputs(model, case.options.input_shapes))
                given = [Sample.given(inputs, (), None, "made-up inputs")]
        # Given inputs are worth running anyway. Made-up ones may be what the reference refused.
        if not given or (stopped and not given[0].expected):
            hint = "" if stopped or given else ". If it needs certain inputs, give them with --input"
            raise CannotRun(f"there is no reference ({why}){hint}", by_machine=stopped) from None
        oracle = by_onnx(case, model, [each for each in given if each.expected] or given[:1])
        return replace(oracle, no_reference=str(why), is_cut_short=stopped)

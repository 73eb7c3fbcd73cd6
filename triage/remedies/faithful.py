"""Whether a changed ONNX model still computes what the original does, judged by the reference alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.case import Case, Options
from triage.oracles import reference
from triage.oracles.of_onnx import by_onnx
from triage.oracles.oracle import Oracle
from triage.programs.data import Data
from triage.samples.review import comparison_of
from triage.samples.sample import Sample
from triage.system.files import new_folder, scratch_folder


def _outputs(model: Path, samples: Sequence[Sample], folder: Path, options: Options) -> list[tuple[Data, ...] | None]:
    with suppress(reference.NoReference):
        return reference.all_outputs(model, samples, new_folder(folder), options)
    return [None] * len(samples)


def _wrong(oracle: Oracle, outputs: Sequence[tuple[Data, ...] | None]) -> Sample | None:
    """The first sample for which these are not the expected outputs."""
    results = [
        (sample, found) for sample, found in zip(oracle.samples, outputs, strict=True) if found and sample.expected
    ]
    doubtful = [each for each in results if comparison_of(*each, oracle.tolerance, oracle.random).mismatch()]
    rulings = oracle.rulings(doubtful) if doubtful else []
    return next((each[0] for each, ruling in zip(doubtful, rulings, strict=False) if ruling.outcome == "wrong"), None)


def how_it_differs(changed: Path, source: Path | None, oracle: Oracle, options: Options) -> str | None:
    """Say how a changed model differs from the original.

    If the reference cannot run `source` either, it cannot tell.
    """
    with scratch_folder() as folder:
        outputs = _outputs(changed, oracle.samples, folder, options)
        refused = [sample for sample, found in zip(oracle.samples, outputs, strict=True) if found is None]
        if source and refused and any(_outputs(source, refused, folder, options)):
            return "the reference cannot run the changed model"
        wrong = _wrong(oracle, outputs)
        if wrong and not wrong.is_made_up:
            # The given outputs may be of an op that onnxruntime gets wrong.
            given = [sample for sample in oracle.samples if not sample.is_made_up]
            if all(again := _outputs(changed, given, folder, replace(options, evaluator="onnx.reference"))):
                wrong = _wrong(oracle, [*again, *outputs[len(given) :]])
    return f"in the reference, it gives other outputs than the original for {wrong.words}" if wrong else None


def extreme_that_differs(changed: Path, source: Path, oracle: Oracle, case: Case) -> str | None:
    """A few words on the values, if infinities or a type's limits tell the two apart."""
    search = case.options.search
    if not (search.is_on and search.bounds is None and oracle.samples):
        return None
    with scratch_folder() as folder, suppress(reference.NoReference):
        samples = reference.extremes_of(source, oracle.samples[0], folder, case.options)
        wrong = _wrong(by_onnx(case, source, samples), _outputs(changed, samples, folder, case.options))
        return wrong.words if wrong else None
    return None

"""The questions that ONNX's references answer in a process of their own, within the user's limits.

Each function takes the model's file and the reference to ask first. It raises Refused if there is no answer.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.tensor_files import Array
from triage.samples import limits as input_limits
from triage.samples import search
from triage.samples.compare import FLOOR_NEAR_ONE, Tolerance
from triage.samples.onnx import randomness
from triage.samples.onnx.references import EVALUATORS, References
from triage.samples.review import Ruling, comparison_of, review
from triage.samples.sample import Sample, read_all, spelt
from triage.samples.search import Refused, Search

_MARK = "trying"


def _loaded(references: References, inputs: Sequence[Data]) -> list[Array]:
    return references.as_declared(list(map(tensors.load, inputs)))


def _stored_outputs(references: References, inputs: Sequence[Data], into: Path) -> tuple[tuple[Data, ...], str | None]:
    return tensors.store(
        into, "expected", references.outputs(_loaded(references, inputs), is_given=True)
    ), references.name


def values(model: Path, first: str, inputs: Sequence[Data], into: Path) -> dict[str, Data]:
    references = References(model, first)
    found = references.values(_loaded(references, inputs))
    return dict(zip(found, tensors.store(into, "value", found.values()), strict=True))


def samples(
    model: Path,
    first: str,
    given: Sequence[Sample],
    shapes: Sequence[Sequence[int]],
    wanted: Search,
    into: Path,
    most_bytes: int,
) -> list[Sample]:
    """The given ones, each with expected outputs if it can have any, and then the made-up ones."""
    references = References(model, first)
    found, signature, calls = [], references.signature.with_shapes(shapes), 0

    def evaluate(inputs: list[Array]) -> list[Array]:
        # Made-up inputs can crash the reference. Its caller then starts it again, and these marks say on which.
        nonlocal calls
        if (mark := into / f"{_MARK}.{(calls := calls + 1)}").exists():
            raise Refused("the reference crashed")
        mark.touch()
        try:
            return references.outputs(inputs)
        finally:
            mark.unlink()

    into.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(given):
        if not sample.expected:
            expected, source = _stored_outputs(references, sample.inputs, into / f"given.{number}")
            sample = replace(sample, expected=expected, source=source)
        if references.has_random_ops and references.repeats(
            _loaded(references, sample.inputs), list(map(tensors.load, sample.expected))
        ):
            sample = replace(sample, label=replace(sample.label, is_repeatable=True))
        found.append(sample)
    if given and not (wanted.sizes or (wanted.is_on and signature.inputs)):
        return found
    try:
        if given:
            references.outputs(examples := _loaded(references, given[0].inputs), is_given=True)
            signature = references.signature.with_examples(examples)
        if references.has_random_ops:
            signature = randomness.without_noise(signature, evaluate, wanted)
        for number, draw in enumerate(search.made_up(signature, evaluate, wanted, most_bytes)):
            label = replace(draw.label, is_repeatable=references.repeats(draw.inputs, draw.outputs))
            search.save(into / str(number), draw._replace(label=label))
            found.append(Sample.read(into / str(number), references.name))
    except Refused:
        if not given:
            raise
    return found


def extremes(model: Path, first: str, inputs: Sequence[Data], into: Path) -> list[Sample]:
    """Make samples of extreme values, with the shapes and settings of these inputs."""
    references = References(model, first)
    references.outputs(examples := _loaded(references, inputs), is_given=True)
    for number, draw in enumerate(search.extremes(references.signature.with_examples(examples), references.outputs)):
        search.save(into / str(number), draw)
    return read_all(into, references.name)


def rulings(
    model: Path,
    first: str,
    results: Sequence[tuple[Sample, Sequence[Data] | None]],
    tolerance: Tolerance,
    random: set[int],
) -> list[Ruling]:
    """Rule on a module's outputs for each sample, up to the first that is wrong."""
    references = References(model, first)
    found: list[Ruling] = []
    tolerance = tolerance if references.is_measurable else replace(tolerance, floor=FLOOR_NEAR_ONE)
    for sample, actual in results:
        try:
            inputs = _loaded(references, sample.inputs)
        except Refused:
            inputs = []
        second_opinion = references.second_opinion(inputs, sample.is_made_up, sample.source in EVALUATORS)
        found.append(review(comparison_of(sample, actual, tolerance, random), second_opinion))
        if found[-1].outcome == "wrong":
            break
    return found


def stale_output(model: Path, first: str) -> str | None:
    """A sentence on an output whose declared size holds only for some of the sizes that the inputs take."""
    references = References(model, first)
    found: list[str] = []

    def evaluate(inputs: list[Array]) -> list[Array]:
        outputs = references.whatever_is_declared(inputs)
        for value, array in zip(references.model.graph.output, outputs, strict=True):
            dims = onnx_graphs.dims_of(value) or ()
            if any(dim not in (None, size) for dim, size in zip(dims, array.shape, strict=False)):
                declared, given = "x".join(str(dim or "?") for dim in dims), spelt([each.shape for each in inputs])
                found.append(
                    f"an output is declared as {declared}, but is {spelt([array.shape])} for inputs of {given}"
                )
        return outputs

    draws = search.made_up(references.signature, evaluate, Search())
    return next((found[0] for _ in draws if found), None)


def all_outputs(model: Path, first: str, samples: Sequence[Sample], into: Path) -> list[tuple[Data, ...] | None]:
    """Store the outputs for each sample. None for each that the reference refuses."""
    references = References(model, first)
    found: list[tuple[Data, ...] | None] = []
    for number, sample in enumerate(samples):
        try:
            found.append(_stored_outputs(references, sample.inputs, into / str(number))[0])
        except Refused:
            found.append(None)
    return found


def outputs(model: Path, first: str, inputs: Sequence[Data], into: Path) -> tuple[tuple[Data, ...], str | None]:
    """Store the outputs for the user's inputs, and return them with the name of the reference that gave them."""
    return _stored_outputs(References(model, first), inputs, into)


def limits(
    model: Path,
    first: str,
    samples: Sequence[Sample],
    original: Path,
    dims: Sequence[Sequence[int | str]],
    valid: dict[str, input_limits.Ends],
    held: Sequence[str],
) -> input_limits.InputLimits:
    """Find the sizes and values that both a model and its original take. A rewrite may have made it take more.

    `dims` has better names for its dynamic dimensions, if there are any.
    """
    references = References(model, first)
    inputs = list(references.signature.inputs)
    for number, named in enumerate(dims):
        pairs = zip(inputs[number].dims, named, strict=True)
        inputs[number] = replace(inputs[number], dims=tuple(own if isinstance(own, int) else new for own, new in pairs))
    compared = [_loaded(references, sample.inputs) for sample in samples]
    signature = replace(references.signature, inputs=tuple(inputs))
    both = [references] if original == model else [References(original, first), references]
    return input_limits.find(
        signature, lambda arrays: [each.outputs(arrays) for each in both][-1], compared, valid, held
    )

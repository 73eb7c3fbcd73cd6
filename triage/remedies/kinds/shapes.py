"""Remedies that let the compiler know more: another opset, shapes, and constants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from triage.failures.failure import NO_LOWERING
from triage.programs import SMALL_FLOATS, SMALL_INTEGERS, tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.remedies.kinds.replacements import suspects
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import Rewrite
from triage.samples.sample import GIVEN, Sample, spelt
from triage.samples.signature import Shape

_FOLD = Rewrite("folding", {})
_USUAL_OPSETS = (17, 21)
"""Nearly all lowerings are registered by 17, and a few only by 21."""
_ABOUT_SHAPES = (
    None,
    "no-lowering",
    "dynamic-shape",
    "operand-not-constant",
    "unknown-shape",
    "declared-shape",
    "size",
    "rank",
)


def may_help(situation: Situation) -> bool:
    """Whether more knowledge of shapes and values could be all that the failing op needs."""
    return situation.reason in _ABOUT_SHAPES or not situation.failure.hides_its_cause


def another_opset(situation: Situation) -> Iterator[Remedy]:
    now, reason = onnx_graphs.opset_of(situation.model), situation.failure.reason
    needed = reason.opset if reason else None
    if needed:
        # Other ops of the model need a newer opset too, so a usual one is tried before the least that this op needs.
        versions = [*[version for version in _USUAL_OPSETS if version >= needed][:1], needed]
    else:
        versions = [version for version in _USUAL_OPSETS[:1] if reason is None and version > now]
    for version in dict.fromkeys(versions):
        yield Remedy(f"opset {version}, by ONNX's version converter", [Rewrite("opset", {"version": version})])


def may_lack_a_shape(situation: Situation) -> bool:
    """Whether the failure may come from a value that the importer has left without a type or a rank."""
    is_unexplained = situation.reason in (NO_LOWERING, None)
    return situation.reason == "unknown-shape" or (is_unexplained and situation.failure.stage != "inference")


def files_to_declare_from(all_samples: Sequence[Sample]) -> tuple[list[list[str]], list[Sample]]:
    """Choose the samples from which shapes are declared. Returns their files, and the samples."""
    samples = list({each.shapes: each for each in all_samples if all(data.file for data in each.inputs)}.values())
    # Sizes that depend on the values show only on other values.
    samples += [each for each in all_samples[:4] if each not in samples and each.is_made_up]
    return [[str(data.file) for data in sample.inputs] for sample in samples], samples


def _declared(situation: Situation, with_sizes: bool) -> Iterator[tuple[list[Rewrite], list[Sample]]]:
    files, samples = files_to_declare_from(situation.samples())
    if files:
        yield [Rewrite("declared_shapes", {"samples": files, "with_sizes": with_sizes})], samples


def declared_ranks(situation: Situation) -> Iterator[Remedy]:
    for rewrites, _ in _declared(situation, with_sizes=False):
        text = "the missing types and ranks declared, as the reference computes them"
        yield Remedy(text, rewrites, fits_the_repro=False)


def true_output_ranks(situation: Situation) -> Iterator[Remedy]:
    """Propose the ranks that the reference computes, for outputs that are declared with others."""
    for sample in (sample for sample in situation.samples()[:4] if sample.source not in (None, GIVEN)):
        pairs = zip(situation.model.graph.output, map(tensors.shape_of, sample.expected), strict=False)
        if ranks := {
            value.name: len(shape) for value, shape in pairs if onnx_graphs.has_another_rank(value, len(shape))
        }:
            text = "the outputs declared with the ranks that they have"
            yield Remedy(text, [Rewrite("output_ranks", {"ranks": ranks})], fits_the_repro=False)
        return


def declared_sizes(situation: Situation) -> Iterator[Remedy]:
    for rewrites, samples in _declared(situation, with_sizes=True):
        tried = " and of ".join(list(dict.fromkeys(spelt(sample.shapes) for sample in samples))[:4])
        limit = f"The declared sizes are those that were seen for inputs of {tried}. Other inputs may have others."
        text = "the missing types and shapes declared, as the reference computes them"
        yield Remedy(text, rewrites, limit=limit, fits_the_repro=False)


def folding(situation: Situation) -> Iterator[Remedy]:
    if onnx_graphs.count_ops(situation.model) > 1:
        yield Remedy("constant folding", [_FOLD], fits_the_repro=False)


def with_static_shapes(shapes: tuple[Shape, ...]) -> Remedy:
    return Remedy(
        "static input shapes",
        [Rewrite("static_shapes", {"shapes": shapes}), _FOLD],
        limit=f"It is only for inputs of {spelt(shapes)}.",
        gives_up="only at fixed sizes",
        fixes_sizes=True,
        covers=lambda other: other.shapes == shapes,
        made_for=lambda sample: with_static_shapes(sample.shapes),
        fits_the_repro=False,
    )


def static_shapes(situation: Situation) -> Iterator[Remedy]:
    inputs = onnx_graphs.real_inputs(situation.model.graph)
    if not any(None in (onnx_graphs.dims_of(value) or ()) for value in inputs):
        return
    for first in situation.samples()[:1]:
        change = with_static_shapes(first.shapes)
        if first.is_made_up and len(situation.case.options.input_shapes) < len(inputs):
            own = "The reference accepts these sizes; give your own with --input-shape."
            change = replace(change, limit=f"{change.limit} {own}")
        yield change


def _inputs_that_steer(situation: Situation) -> set[str]:
    """The model's inputs that the failing ops' later operands, or the conditions of its Ifs, follow from."""
    graph, ops = situation.model.graph, {node.op_type for node in suspects(situation)}
    nodes = list(onnx_files.all_nodes(graph.node))
    makers = {name: node for node in nodes for name in node.output}
    queue = [name for node in nodes if node.op_type in ops for name in node.input[len(node.input) > 1 :]]
    queue += [node.input[0] for node in nodes if node.op_type in ("If", "Loop")]
    seen = set(queue)
    for name in queue:
        if name in makers and makers[name].op_type not in ("Shape", "Size"):
            new = set(onnx_graphs.reads(makers[name])) - seen
            seen |= new
            queue += new
    return seen


def with_constant_inputs(values: Mapping[str, Any], names: Sequence[str]) -> Remedy:
    """Make the change that fixes some inputs at these values. `names` are those of all inputs."""

    def covers(sample: Sample) -> bool:
        given = dict(zip(names, sample.inputs, strict=False))
        return all(name in given and tensors.load(given[name]).tolist() == value for name, value in values.items())

    listed = ", ".join(f"{name} = {value}" for name, value in values.items())
    return Remedy(
        f"{', '.join(values)} made constant",
        [Rewrite("constant_inputs", {"values": values}), _FOLD],
        limit=f"It is only for {listed}. The module still takes {'these' if len(values) > 1 else 'that'}, unread.",
        gives_up=f"only for fixed values of {', '.join(values)}",
        covers=covers,
        fits_the_repro=False,
    )


def constant_inputs(situation: Situation) -> Iterator[Remedy]:
    """Propose constants for inputs that steer, at values that the user gave.

    One input is always left to compute with.
    """
    if not (given := [sample for sample in situation.samples()[:1] if not sample.is_made_up]):
        return
    names = [value.name for value in onnx_graphs.real_inputs(situation.model.graph)]
    arrays, steering = dict(zip(names, map(tensors.load, given[0].inputs), strict=False)), _inputs_that_steer(situation)
    small = {name: a for name, a in arrays.items() if name in steering and a.ndim < 2 and a.dtype.kind in "iubf"}
    integers = {name: a for name, a in small.items() if a.dtype.kind != "f" and a.size <= SMALL_INTEGERS}
    floats = {name: a for name, a in small.items() if a.dtype.kind == "f" and a.size <= SMALL_FLOATS}
    for chosen in [integers, integers | floats] if floats else [integers]:
        if chosen and len(chosen) < len(arrays):
            yield with_constant_inputs({name: array.tolist() for name, array in chosen.items()}, names)

"""Get rid of the user's weights, and fold values into the small constants that carry shapes and axes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, helper, numpy_helper

from triage.programs import SMALL_INTEGERS, tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import reads
from triage.programs.tensor_files import Array
from triage.reducers.engine import Pass
from triage.reducers.language import OWN_UP_TO, Origin, Own, PlainValues
from triage.reducers.onnx.program import OnnxProgram, constants, is_small, refill, sweep

_FILL_UP_TO = 8 << 20
_FEED_UP_TO = 64 << 20


def _array(tensor: TensorProto) -> Array | None:
    with suppress(ValueError, TypeError):
        return None if tensor.data_type == TensorProto.STRING else onnx_files.to_array(tensor)
    return None


def _as_numbers(array: Array) -> frozenset[complex]:
    return frozenset(np.unique(array.astype(complex)).tolist())


def plain_values(model: ModelProto) -> PlainValues:
    """Collect, for each element type in which the model has weights, the values of its other constants."""
    stored = [(tensor, may_be_trained(tensor, {})) for tensor in onnx_files.all_tensors(model)]
    found = {tensor.data_type: frozenset[complex]({1}) for tensor, is_trained in stored if is_trained}
    for tensor, is_trained in stored:
        if not is_trained and tensor.data_type in found:
            found[tensor.data_type] |= _as_numbers(onnx_files.to_array(tensor))
    return found


def _is_trained(array: Array, element: int, plain: PlainValues) -> bool:
    """A weight that was cut down to a few values looks like any small constant, but the model had no such one."""
    is_sizes = element == TensorProto.INT64 and array.ndim < 2
    is_new = element in plain and not is_sizes and array.size <= SMALL_INTEGERS and _as_numbers(array) - plain[element]
    return bool(is_new) or tensors.may_be_trained(array)


def may_be_trained(tensor: TensorProto, plain: PlainValues) -> bool:
    array = None if onnx_files.on_disk(tensor) else _array(tensor)
    return array is None or _is_trained(array, tensor.data_type, plain)


def origins_in(program: OnnxProgram, of_inputs: Mapping[Hashable, Origin]) -> dict[Hashable, Origin]:
    """Follow the weights and the data to each value that is computed from them. A shape tells nothing of them."""
    graph, origins = program.graph, dict(of_inputs)
    origins |= {tensor.name: "weights" for tensor in graph.initializer if may_be_trained(tensor, {})}
    for node in (node for node in graph.node if node.op_type not in ("Shape", "Size")):
        alone = ModelProto(functions=program.model.functions if node.domain else ())
        alone.graph.node.append(node)
        found = {origins.get(name) for name in reads(node)}
        holds_weights = any(may_be_trained(tensor, {}) for tensor in onnx_files.all_tensors(alone))
        if "weights" in found or holds_weights or any(_lists(alone)):
            origins |= dict.fromkeys(node.output, "weights")
        elif "data" in found:
            origins |= dict.fromkeys(node.output, "data")
    return origins


def _lists(model: ModelProto) -> Iterator[AttributeProto]:
    """Yield the attributes in which the ops of classical machine learning have their weights."""
    nodes = onnx_files.all_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)])
    return (a for node in nodes for a in node.attribute if tensors.may_be_trained(np.array(a.floats, np.float32)))


def own_values(program: OnnxProgram) -> dict[Hashable, Own]:
    model, found = program.model, program.feeds.own(program.inputs) if program.feeds else {}
    is_light, plain = onnx_files.weight_bytes(model) <= OWN_UP_TO, program.hints.plain_values
    for index, tensor in enumerate(onnx_files.all_tensors(model)):
        array = _array(tensor) if is_light else None
        if may_be_trained(tensor, plain) if array is None else _is_trained(array, tensor.data_type, plain):
            found["tensor", index] = Own("weights", tensor.dims, array, is_constant=True)
    for index, attribute in enumerate(_lists(model)):
        found["list", index] = Own("weights", [len(attribute.floats)], np.array(attribute.floats, np.float32), True)
    for index, sparse in enumerate(model.graph.sparse_initializer):
        found["sparse", index] = Own("weights", sparse.values.dims)
    return found


def with_values(program: OnnxProgram, arrays: Mapping[Hashable, Array]) -> OnnxProgram:
    model = program.copy()
    for index, attribute in enumerate(list(_lists(model))):
        attribute.floats[:] = arrays["list", index].tolist()
    for index, tensor in enumerate(onnx_files.all_tensors(model)):
        if ("tensor", index) in arrays:
            tensor.CopyFrom(numpy_helper.from_array(arrays["tensor", index], tensor.name))
    fed = {name: arrays[name] for name in program.inputs if name in arrays}
    return program.with_model(model, feeds=program.feeds and program.feeds.with_values(fed, {}))


def is_weight(tensor: TensorProto) -> bool:
    if onnx_files.on_disk(tensor):
        return True
    if is_small(tensor.dims, tensor.data_type) or tensor.data_type == TensorProto.STRING:
        return False
    try:
        array = onnx_files.to_array(tensor)
    except (ValueError, TypeError):
        return False
    return bool((array != array.flat[0]).any())


def _large(program: OnnxProgram) -> list[str]:
    found = {n: t for n, t in constants(program.graph).items() if not is_small(t.dims, t.data_type)}
    return sorted(found, key=lambda name: -onnx_files.elements(found[name]))


def to_inputs(program: OnnxProgram, names: Sequence[str]) -> OnnxProgram:
    model, gone, feeds = program.copy(), set(names), program.feeds
    graph = model.graph
    refill(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in gone])
    refill(graph.node, [node for node in graph.node if not gone.intersection(node.output)])
    refill(graph.value_info, [value for value in graph.value_info if value.name not in gone])
    refill(graph.input, [*(v for v in graph.input if v.name not in gone), *(program.types[name] for name in names)])
    if feeds:
        stored = constants(program.graph)
        arrays: dict[Hashable, tensors.Array] = {name: onnx_files.to_array(stored[name]) for name in names}
        trained = (name for name in names if may_be_trained(stored[name], program.hints.plain_values))
        feeds = feeds.with_values(arrays, dict.fromkeys(trained, "weights"))
    return program.with_model(model, feeds=feeds)


def _large_to_inputs(program: OnnxProgram) -> list[str]:
    # Data has to be loaded to be fed, so a program that runs is cut down first.
    return [] if program.feeds and onnx_files.weight_bytes(program.model) > _FEED_UP_TO else _large(program)


def _small(program: OnnxProgram) -> list[str]:
    return [name for name in constants(program.graph) if name in program.known and not program.hints.keep_known]


def _fillable(program: OnnxProgram) -> list[int]:
    listed = enumerate(onnx_files.all_tensors(program.model))
    return [index for index, tensor in listed if is_weight(tensor) and onnx_files.elements(tensor) <= _FILL_UP_TO]


def _fill(program: OnnxProgram, sites: Sequence[int]) -> OnnxProgram:
    """Put ones in the place of weights that must stay constants, in subgraphs too."""
    model, chosen = program.copy(), set(sites)
    for index, tensor in enumerate(onnx_files.all_tensors(model)):
        if index in chosen:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(np.ones(tuple(tensor.dims), dtype), tensor.name))
    return program.with_model(model)


def weight_bytes(program: OnnxProgram) -> int:
    stored = [tensor for tensor in onnx_files.all_tensors(program.model) if is_weight(tensor)]
    places = [(onnx_files.on_disk(tensor), tensor) for tensor in stored]
    return sum(place[2] if place else onnx_files.to_array(tensor).nbytes for place, tensor in places)


WEIGHTS_TO_INPUTS = Pass("weights to inputs", _large_to_inputs, to_inputs)
CONSTANTS_TO_INPUTS = Pass("constants to inputs", _small, to_inputs, changes_meaning=True)
WEIGHTS_TO_ONES = Pass("weights to ones", _fillable, _fill)


def _evaluated(program: OnnxProgram) -> dict[str, Array]:
    from onnx.reference import ReferenceEvaluator

    opsets = {opset.domain: opset.version for opset in program.model.opset_import}
    values = {n: onnx_files.to_array(t) for n, t in constants(program.graph).items() if n in program.known}
    for node in program.graph.node:
        if not program.known.issuperset(node.output) or node.output[0] in values:
            continue
        feeds = {name: values[name] for name in node.input if name in values}
        if node.op_type in ("Shape", "Size") and program.is_static(node.input[0]):
            feeds = {node.input[0]: np.broadcast_to(0, [size or 0 for size in program.dims(node.input[0]) or ()])}
        if set(feeds) == set(reads(node)):
            try:
                results = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
            except Exception:
                continue  # an op that the evaluator lacks or rejects stays as it is
            values |= {name: v for name, v in zip(node.output, results, strict=False) if isinstance(v, np.ndarray)}
    return values


def _sites(program: OnnxProgram) -> list[tuple[str, Array]]:
    outputs = {value.name for value in program.graph.output}
    nodes = [n for n in program.graph.node if n.op_type != "Constant" and len(n.output) == 1]
    names = [node.output[0] for node in nodes if node.output[0] not in outputs]
    values = _evaluated(program) if program.known.intersection(names) else {}
    for name in names if program.feeds else ():
        dims, element = (
            program.dims(name),
            program.types[name].type.tensor_type.elem_type if name in program.types else 0,
        )
        if (
            program.feeds
            and name not in program.feeds.origins  # a constant would no longer be known as the user's
            and dims is not None
            and is_small(dims, element)
            and (seen := program.feeds.get(name)) is not None
        ):
            values.setdefault(name, seen)
    return [(name, values[name]) for name in names if name in values and values[name].nbytes <= onnx_files.LARGE]


def _fold(program: OnnxProgram, sites: Sequence[tuple[str, Array]]) -> OnnxProgram:
    model, folded = program.copy(), dict(sites)
    graph = model.graph
    for node in graph.node:
        if node.output and (name := node.output[0]) in folded:
            node.CopyFrom(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(folded[name])))
    refill(graph.value_info, [value for value in graph.value_info if value.name not in folded])
    sweep(graph)
    return program.with_model(model)


FOLD = Pass("fold constants", _sites, _fold)

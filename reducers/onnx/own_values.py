"""Which of an ONNX model's values are the user's own."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, numpy_helper

from triage.programs import SMALL_INTEGERS, tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import reads
from triage.programs.tensor_files import Array
from triage.reducers.language import OWN_UP_TO, Origin, Own, PlainValues
from triage.reducers.onnx.program import OnnxProgram


def _array(tensor: TensorProto) -> Array | None:
    with suppress(ValueError, TypeError):
        return None if tensor.data_type == TensorProto.STRING else onnx_files.to_array(tensor)
    return None


def _as_numbers(array: Array) -> frozenset[complex]:
    return frozenset(np.unique(array.astype(complex)).tolist())


def plain_values(model: ModelProto) -> PlainValues:
    """For each element type in which the model has weights, the values of its other constants."""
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
    """Follows the weights and the data to each value that is computed from them. A shape tells nothing of them."""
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
    """The ops of classical machine learning have their weights as attributes."""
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

"""Get rid of weights, while the small constants that carry shapes stay."""

from collections.abc import Hashable, Sequence

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.reducers.engine import Pass
from triage.reducers.onnx.own_values import may_be_trained
from triage.reducers.onnx.program import OnnxProgram, constants, is_small, refill

_FILL_UP_TO = 8 << 20
_FEED_UP_TO = 64 << 20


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
    """Ones in place of weights that must stay constants, in subgraphs too."""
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

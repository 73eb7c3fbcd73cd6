"""Shrink dimensions and rank consistently through the graph, and fix dynamic dimensions."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, numpy_helper

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.tensor_files import Array
from triage.reducers.engine import Pass
from triage.reducers.language import cropped, smaller_sizes
from triage.reducers.onnx.program import OnnxProgram, constants, refill
from triage.samples.onnx.signature import signature_of
from triage.samples.signature import Role

_LOAD_UP_TO = 64 << 20
_FEW_OPS = 8
"""A program of so few ops is loaded whatever its size, since nothing else can cut its tables down."""


def _dims(value: ValueInfoProto) -> Any:
    return value.type.tensor_type.shape.dim


def _carries_sizes(array: Array) -> bool:
    return array.dtype == np.int64 and array.ndim <= 1 and array.size <= 16


def _reshaped(
    program: OnnxProgram,
    declared: Callable[[ValueInfoProto], None],
    data: Callable[[Array], Array],
    sizes: Callable[[Array], Array],
) -> OnnxProgram | None:
    """Change the inputs, their data, the weights and the constants that hold sizes. Inference does the rest."""
    if onnx_files.weight_bytes(program.model) > _LOAD_UP_TO and onnx_graphs.count_ops(program.model) > _FEW_OPS:
        return None
    model = program.copy()
    for graph in onnx_files.all_graphs(model):
        for value in (*graph.input, *graph.output):
            declared(value)
        for tensor in constants(graph).values():
            array = onnx_files.to_array(tensor)
            changed = sizes(array) if _carries_sizes(array) else data(array)
            if changed.shape != array.shape or _carries_sizes(array):
                tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed, order="C"), tensor.name))
        del graph.value_info[:]
    _infer_outputs(model)
    arrays = {name: sizes(a) if _carries_sizes(a) else data(a) for name, a in program.inputs.items()}
    return program.with_model(model, feeds=program.feeds.only(arrays) if program.feeds else None)


def _infer_outputs(model: ModelProto) -> None:
    """Take the outputs' shapes from inference, where it knows at least as much as they said."""
    probe = onnx_files.copied(model)
    for value in probe.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for value, found in zip(model.graph.output, onnx_graphs.inferred(probe).graph.output, strict=True):
        dims = onnx_graphs.dims_of(found)
        if dims is not None and len(dims) != len(_dims(value)):
            value.CopyFrom(found)
        elif dims is not None:
            for dim, size in zip(_dims(value), dims, strict=True):
                if size is not None and dim.HasField("dim_value"):
                    dim.dim_value = size


def _mappings(program: OnnxProgram) -> list[tuple[dict[int, int], bool]]:
    sizes = {dim.dim_value for value in program.graph.input for dim in _dims(value)}
    sizes |= {size for t in constants(program.graph).values() if t.data_type != t.INT64 for size in t.dims}
    sizes |= {size for array in program.inputs.values() for size in array.shape}
    return [(mapping, inside) for mapping in smaller_sizes(sizes) for inside in (True, False)]


def _products(program: OnnxProgram, mapping: dict[int, int]) -> dict[int, int]:
    """What becomes of each size that joins neighbouring dimensions of an input, as a Reshape's target may."""
    found = {}
    for dims in (onnx_graphs.dims_of(value) or () for value in program.graph.input):
        for first, last in combinations(range(len(dims)), 2):
            if all(joined := [size or 0 for size in dims[first : last + 1]]):
                found[math.prod(joined)] = math.prod(mapping.get(size, size) for size in joined)
    own = {size for value in program.graph.input for size in onnx_graphs.dims_of(value) or ()}
    return {old: new for old, new in found.items() if old not in own}


def _shrink(program: OnnxProgram, sites: Sequence[tuple[dict[int, int], bool]]) -> OnnxProgram | None:
    mapping, inside_constants = sites[0]
    products = _products(program, mapping) if any(node.op_type == "Reshape" for node in program.graph.node) else {}
    in_constants = products | (mapping if inside_constants else {})

    def declared(value: ValueInfoProto) -> None:
        is_sizes = (
            value.type.tensor_type.elem_type == TensorProto.INT64
            and len(_dims(value)) == 1
            and _dims(value)[0].dim_value <= 16
        )
        for dim in _dims(value) if not is_sizes else ():
            if dim.HasField("dim_value"):
                dim.dim_value = (products | mapping).get(dim.dim_value, dim.dim_value)

    def sizes(array: Array) -> Array:
        mapped = [in_constants.get(size, size) for size in array.ravel().tolist()]
        return np.array(mapped, array.dtype).reshape(array.shape)

    return _reshaped(_with_indices_inside(program, mapping), declared, lambda array: cropped(array, mapping), sizes)


def _with_indices_inside(program: OnnxProgram, mapping: dict[int, int]) -> OnnxProgram:
    """The program with each index among its inputs wrapped into what will be left of its table."""
    if program.feeds is None:
        return program
    wrapped: dict[Hashable, Array] = {}
    for each in signature_of(program.model).inputs:
        rows = [mapping[axis] for axis in each.axes if isinstance(axis, int) and axis in mapping]
        if each.role is Role.INDEX and rows:
            wrapped[each.name] = np.fmod(program.inputs[each.name], min(rows))
    return replace(program, feeds=program.feeds.with_values(wrapped, {})) if wrapped else program


def _rank(program: OnnxProgram) -> int:
    return max((len(_dims(value)) for value in (*program.graph.input, *program.graph.output)), default=0)


def _axes(program: OnnxProgram) -> range:
    """List the axes that may be dropped.

    A vector of sizes keeps two elements: compilers fold a single one by other patterns, with other bugs.
    """
    if any(node.op_type == "Reshape" and node.input[1] in program.known for node in program.graph.node):
        return range(0)  # its target would then join other dimensions, which is another program
    rank = _rank(program)
    has_sizes = any(
        value.type.tensor_type.elem_type == TensorProto.INT64 and onnx_graphs.dims_of(value) == (rank,)
        for value in program.types.values()
    )
    return range(rank if rank > 1 + has_sizes else 0)


def _drop_axis(program: OnnxProgram, sites: Sequence[int]) -> OnnxProgram | None:
    axis, rank = sites[0], _rank(program)

    def declared(value: ValueInfoProto) -> None:
        dims = _dims(value)
        if len(dims) == rank:
            refill(dims, [dim for index, dim in enumerate(dims) if index != axis])
        elif value.type.tensor_type.elem_type == TensorProto.INT64 and len(dims) == 1 and dims[0].dim_value == rank:
            dims[0].dim_value -= 1

    def data(array: Array) -> Array:
        return np.asarray(array.take(0, axis)) if array.ndim == rank and array.size else array

    return _reshaped(program, declared, data, lambda a: np.delete(a, axis) if a.shape == (rank,) else a)


def dynamic_inputs(program: OnnxProgram) -> list[str]:
    return [value.name for value in program.graph.input if None in (onnx_graphs.dims_of(value) or ())]


def fix_dimensions(program: OnnxProgram, names: Sequence[str]) -> OnnxProgram:
    model = program.copy()
    for value in model.graph.input:
        actual = program.inputs.get(value.name)
        for axis, dim in enumerate(_dims(value) if value.name in names else ()):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_value = 2 if actual is None else actual.shape[axis]
    del model.graph.value_info[:]
    return program.with_model(model)


SHRINK_DIMENSIONS = Pass("shrink dimensions", _mappings, _shrink, together=False, changes_meaning=True)
DROP_AXES = Pass("lower the rank", _axes, _drop_axis, together=False, changes_meaning=True)
FIX_DIMENSIONS = Pass("fix dynamic dimensions", dynamic_inputs, fix_dimensions, changes_meaning=True)

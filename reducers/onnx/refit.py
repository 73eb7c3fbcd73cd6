"""What the variants of an ONNX op share: finding its nodes and schema, and making an edited model valid again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper
from onnx.defs import OpSchema

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import dims_of, op_name, opset_of
from triage.programs.tensor_files import Array
from triage.reducers.onnx.program import OnnxProgram, constants, refill

_MOST_SUSPECTS = 3


def nodes_of(model: ModelProto, op_type: str) -> list[NodeProto]:
    return [node for node in onnx_files.all_nodes(model.graph.node) if node.op_type == op_type]


def suspects(program: OnnxProgram) -> list[NodeProto]:
    """One node of each op that may be at fault: the failing one and what its bodies hold, or else the last few."""
    nodes = [node for node in onnx_files.all_nodes(program.graph.node) if node.op_type != "Constant"]
    blamed = onnx_files.all_nodes(node for node in nodes if op_name(node) == program.hints.op)
    found = [node for node in blamed if node.op_type != "Constant"] or nodes[::-1]
    return list({node.op_type: node for node in found}.values())[:_MOST_SUSPECTS]


def schema_of(model: ModelProto, node: NodeProto) -> OpSchema | None:
    with suppress(onnx.defs.SchemaError):
        return onnx.defs.get_schema(node.op_type, opset_of(model, node.domain), node.domain)
    return None


def formal_name(formals: Sequence[OpSchema.FormalParameter], index: int, noun: str) -> str:
    return str(formals[min(index, len(formals) - 1)].name) if formals else f"{noun} {index}"


def declared(model: ModelProto) -> Iterator[ValueInfoProto]:
    """Each value whose type the model states, in subgraphs too."""
    for graph in onnx_files.all_graphs(model):
        yield from (*graph.input, *graph.value_info, *graph.output)


def set_constant(model: ModelProto, name: str, array: Array) -> None:
    """Give a value of the main graph these elements, in place of whatever made it."""
    graph = model.graph
    refill(graph.node, [node for node in graph.node if name not in node.output])
    for values in (graph.input, graph.value_info, graph.initializer):
        refill(values, [value for value in values if value.name != name])
    graph.initializer.append(numpy_helper.from_array(array, name))


def resize_vector(model: ModelProto, program: OnnxProgram, name: str, keep: Sequence[int]) -> None:
    """Make a one-dimensional operand of those of its elements that `keep` lists."""
    if name in (stored := constants(program.graph)):
        set_constant(model, name, onnx_files.to_array(stored[name])[np.array(keep, int)])
    for value in model.graph.input:
        if value.name == name:
            value.type.tensor_type.shape.dim[0].dim_value = len(keep)


def if_valid(program: OnnxProgram, model: ModelProto) -> OnnxProgram | None:
    """The edited program, if the checker has nothing new against it."""
    complaint = onnx_graphs.complaint_about(model)
    if model == program.model or (complaint and complaint != onnx_graphs.complaint_about(program.model)):
        return None
    return program.with_model(model)


def refitted(program: OnnxProgram, model: ModelProto, same_sizes: bool = True) -> OnnxProgram | None:
    """An edited model with its results' types inferred again, or None if it is not valid.

    With `same_sizes`, a dimension that inference cannot tell stays as it was declared.
    """
    blank = onnx_files.copied(model)
    del blank.graph.value_info[:]
    for value in blank.graph.output:
        value.ClearField("type")
    graph = onnx_graphs.inferred(blank).graph
    found = {value.name: value for value in (*graph.value_info, *graph.output)}
    for value in (*model.graph.value_info, *model.graph.output):
        new, old_dims = found.get(value.name, ValueInfoProto()), dims_of(value)
        element = new.type.tensor_type.elem_type or value.type.tensor_type.elem_type
        if (dims := dims_of(new)) is not None:
            if same_sizes and old_dims is not None and len(old_dims) == len(dims):
                dims = tuple(old if size is None else size for size, old in zip(dims, old_dims, strict=True))
            value.type.CopyFrom(helper.make_tensor_type_proto(element, dims))
        elif value.type.HasField("tensor_type"):
            value.type.tensor_type.elem_type = element
    return if_valid(program, model)

"""An ONNX model under reduction, and the edits that passes share."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from triage.programs import SMALL_FLOATS, SMALL_INTEGERS, tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import dims_of, reads
from triage.programs.tensor_files import Array
from triage.reducers.language import Feeds, Hints
from triage.samples.values import example


def is_small(dims: Iterable[int | None], element: int) -> bool:
    sizes = list(dims)
    floats = element != TensorProto.STRING and tensors.is_float(helper.tensor_dtype_to_np_dtype(element))
    return None not in sizes and np.prod([size or 0 for size in sizes]).item() <= (
        SMALL_FLOATS if floats else SMALL_INTEGERS
    )


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    """Collect a graph's initializers and the values of its Constant nodes."""
    nodes = (node for node in graph.node if node.op_type == "Constant")
    found = {node.output[0]: a.t for node in nodes for a in node.attribute if a.name == "value"}
    return {tensor.name: tensor for tensor in graph.initializer} | found


@dataclass(frozen=True)
class OnnxProgram:
    model: ModelProto
    hints: Hints = field(default_factory=Hints)
    feeds: Feeds | None = None
    """None if the failure comes before the module runs."""

    @property
    def graph(self) -> GraphProto:
        return self.model.graph

    @cached_property
    def types(self) -> dict[str, ValueInfoProto]:
        graph = onnx_graphs.inferred(self.model).graph
        stored = {n: helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in constants(graph).items()}
        return {value.name: value for value in (*graph.value_info, *graph.output, *graph.input)} | stored

    @cached_property
    def producers(self) -> dict[str, int]:
        return {name: index for index, node in enumerate(self.graph.node) for name in node.output if name}

    @cached_property
    def known(self) -> set[str]:
        """The small values that the compiler can work out: constants, static shapes, and what follows from them."""

        def small(name: str) -> bool:
            dims = self.dims(name)
            return dims is None or is_small(
                [1 if d is None else d for d in dims], self.types[name].type.tensor_type.elem_type
            )

        known = {tensor.name for tensor in self.graph.initializer if small(tensor.name)}
        for node in self.graph.node:
            from_shape = node.op_type in ("Shape", "Size") and self.is_static(node.input[0])
            if from_shape or (known.issuperset(reads(node)) and not onnx_graphs.random_values([node])):
                known.update(name for name in node.output if name and small(name))
        return known

    def dims(self, name: str) -> onnx_graphs.Dims | None:
        return dims_of(self.types[name]) if name in self.types else None

    def is_static(self, name: str) -> bool:
        return (dims := self.dims(name)) is not None and None not in dims

    def can_cross_boundary(self, name: str) -> bool:
        """Whether the value's type is complete enough for an input or an output."""
        kind = self.types[name].type.WhichOneof("value") if name in self.types else None
        return self.dims(name) is not None or (kind not in (None, "tensor_type") and self.feeds is None)

    @cached_property
    def inputs(self) -> dict[Any, Array]:
        """The data to run it on."""
        arrays = {}
        for value in onnx_graphs.real_inputs(self.graph) if self.feeds else ():
            assert self.feeds
            if (array := self.feeds.get(value.name)) is None:
                dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or TensorProto.FLOAT)
                array = example(value.name, [1 if d is None else d for d in dims_of(value) or ()], dtype)
            arrays[value.name] = array
        return arrays

    def copy(self) -> ModelProto:
        return onnx_files.copied(self.model)

    def with_model(self, model: ModelProto, **changes: Any) -> "OnnxProgram":
        return replace(self, model=model, **changes)


def refill(repeated: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a repeated field, even by some of its own items."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del repeated[:]
    repeated.extend(copies)


def sweep(graph: GraphProto, only: Collection[str] | None = None) -> None:
    """Remove what no output needs. With `only`, a node goes only if it makes one of those values."""
    needed = {value.name for value in graph.output}
    kept = []
    for node in reversed(graph.node):
        removable = only is None or node.op_type == "Constant" or any(name in only for name in node.output)
        if needed.intersection(node.output) or not removable:
            kept.append(node)
            needed.update(reads(node))
    made = {name for node in kept for name in node.output} - {value.name for value in graph.output}
    refill(graph.node, reversed(kept))
    refill(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])
    refill(graph.input, [value for value in graph.input if value.name in needed])
    refill(graph.value_info, [value for value in graph.value_info if value.name in made])


def rename(graph: GraphProto, names: Mapping[str, str], definitions: bool = True) -> None:
    """Rename values, in subgraphs too. Without `definitions`, only where nodes and subgraphs use them."""
    for node in graph.node:
        _rename_node(node, names, definitions)
    if definitions:
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, value.name)


def _rename_node(node: NodeProto, names: Mapping[str, str], definitions: bool) -> None:
    node.input[:] = [names.get(name, name) for name in node.input]
    if definitions:
        node.output[:] = [names.get(name, name) for name in node.output]
    for graph in onnx_files.subgraphs(node):
        rename(graph, names, definitions)

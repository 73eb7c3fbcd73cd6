"""Variants of an ONNX program in its element types."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import TensorProto, TypeProto, helper, numpy_helper

from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import SUMMING
from triage.reducers.onnx.program import OnnxProgram, refill
from triage.reducers.onnx.refit import declared, if_valid, refitted, suspects
from triage.reducers.reasons.contrast import Variation

TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
"""Their values are element types."""

_T = TensorProto
_COMMON = (_T.FLOAT, _T.INT64, _T.BOOL)
_NAMES = {_T.FLOAT: "float32", _T.DOUBLE: "float64"}
_CONTAINERS = {"sequence_type": "sequence", "optional_type": "optional"}


def _name(element: int) -> str:
    return _NAMES.get(element) or str(_T.DataType.Name(element)).lower()  # type: ignore[call-overload]


def _nearest(element: int) -> list[int]:
    """List other element types, the most alike first. The checker turns down those that the op does not take."""
    name = _name(element)
    if name.startswith("uint"):
        others = [_T.UINT8, _T.INT32, _T.INT64, _T.FLOAT]
    elif name.startswith("int"):
        others = (
            [_T.INT8, _T.INT32, _T.INT64, _T.FLOAT]
            if name in ("int2", "int4", "int16")
            else [_T.INT64, _T.INT32, _T.FLOAT]
        )
    else:
        others = [_T.FLOAT, _T.FLOAT16, _T.INT8 if name.startswith("float") else _T.INT64]
    return [other for other in others if other != element]


def _tensor_in(type_: TypeProto) -> TypeProto:
    while (kind := type_.WhichOneof("value")) in _CONTAINERS:
        type_ = getattr(type_, kind).elem_type
    return type_


def _retyped(program: OnnxProgram, old: int, new: int) -> OnnxProgram | None:
    model = program.copy()
    for value in declared(model):
        if (tensor_type := _tensor_in(value.type).tensor_type).elem_type == old:
            tensor_type.elem_type = new
    for tensor in (tensor for tensor in onnx_files.all_tensors(model) if tensor.data_type == old):
        values = np.ones(tuple(tensor.dims)) if old == _T.STRING else onnx_files.to_array(tensor).real
        with np.errstate(all="ignore"):
            values = values.astype(helper.tensor_dtype_to_np_dtype(new))
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for node in onnx_files.all_nodes(model.graph.node):
        for attribute in node.attribute:
            if attribute.name in TYPE_ATTRIBUTES and attribute.i == old:
                attribute.i = new
    return refitted(program, model)


def _unwrapped(program: OnnxProgram, kind: str) -> OnnxProgram | None:
    model = program.copy()
    for value in declared(model):
        if value.type.HasField(kind):
            value.type.CopyFrom(TypeProto.FromString(getattr(value.type, kind).elem_type.SerializeToString()))
            # The tensors of a sequence need not state a shape, but an input must.
            if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
                value.type.tensor_type.shape.dim.add(dim_value=2)
    return refitted(program, model)


def element_types(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    names = [name for node in suspects(program) for name in (*node.input, *node.output)]
    types = [program.types[name].type for name in names if name in program.types]
    elements = dict.fromkeys(filter(None, (_tensor_in(type_).tensor_type.elem_type for type_ in types)))
    for old in sorted(elements, key=lambda element: element in _COMMON):
        for new in _nearest(old):
            edit = partial(_retyped, old=old, new=new)
            before, after = f"on {_name(old)}", f"on {_name(new)}"
            yield Variation("element-type", _name(old), before, after, edit, simplifies=old not in _COMMON)
    for kind, word in _CONTAINERS.items():
        if any(type_.WhichOneof("value") == kind for type_ in types):
            yield Variation(
                "element-type",
                word,
                f"on a value of {word} type",
                f"on what that {word} holds",
                partial(_unwrapped, kind=kind),
            )


def _summing_in_float32(program: OnnxProgram, op_type: str, element: int) -> OnnxProgram | None:
    """The program with casts around each node of this op that works on the narrow type."""

    def is_narrow(name: str) -> bool:
        return name in program.types and program.types[name].type.tensor_type.elem_type == element

    model, nodes = program.copy(), []
    for node in model.graph.node:
        before, after = [], []
        for index, name in enumerate(node.input if node.op_type == op_type else ()):
            if is_narrow(name):
                node.input[index] = f"{node.output[0]}_operand_{index}"
                before.append(helper.make_node("Cast", [name], [node.input[index]], to=TensorProto.FLOAT))
        for index, name in enumerate(node.output if before else ()):
            if is_narrow(name):
                node.output[index] = f"{name}_wide"
                after.append(helper.make_node("Cast", [node.output[index]], [name], to=element))
        nodes += [*before, node, *after]
    refill(model.graph.node, nodes)
    return if_valid(program, model)


def accumulators(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    """An op that sums narrow floats, with the same operands and results but its sum in float32."""
    for node in (node for node in suspects(program) if node.op_type in SUMMING and node.input[0] in program.types):
        element = program.types[node.input[0]].type.tensor_type.elem_type
        if element in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
            name = helper.tensor_dtype_to_np_dtype(element).name
            edit = partial(_summing_in_float32, op_type=node.op_type, element=element)
            yield Variation("precision", name, f"when it sums in {name}", "when it sums in float32", edit)

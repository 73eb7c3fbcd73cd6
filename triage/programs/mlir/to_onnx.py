"""The ONNX model that a function of `torch.operator "onnx.*"` ops stands for.

MLIR's verifier knows nothing about those ops. This lets the ONNX checker and onnxruntime judge them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, ValueInfoProto, helper, numpy_helper

from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.constants import number_of, values_of
from triage.programs.mlir.cuts import returned
from triage.programs.mlir.ir import Blob, Op, Shaped, Value
from triage.programs.mlir.parser import split_list
from triage.programs.tensors import dtype_of

_PREFIX = "torch.onnx."


class _Inexpressible(Exception):
    pass


def _shaped(text: str) -> tuple[Shaped, np.dtype[Any]]:
    shape = Shaped.of(text)
    if shape is None or (dtype := dtype_of(shape.element)) is None:
        raise _Inexpressible
    return shape, dtype


def _name(value: Value) -> str:
    return "" if value.type == "!torch.none" else f"v{value.id}"


def _info(value: Value) -> ValueInfoProto:
    shape, dtype = _shaped(value.type)
    return helper.make_tensor_value_info(_name(value), helper.np_dtype_to_tensor_dtype(dtype), shape.dims)


def _tensor(text: str, resources: Mapping[str, str | Blob], with_weights: bool) -> TensorProto:
    literal, _, type_ = text.rpartition(" : ")
    shape, dtype = _shaped(type_)
    dims = [size or 0 for size in shape.dims]
    if found := mlir_files.RESOURCE.fullmatch(literal):
        blob = resources.get(found[1])
        if blob is None or (isinstance(blob, Blob) and not with_weights):
            external = TensorProto(dims=dims, data_type=helper.np_dtype_to_tensor_dtype(dtype))
            external.data_location = TensorProto.EXTERNAL
            external.external_data.add(key="location", value="#")
            return external
    return numpy_helper.from_array(values_of(literal, dims, dtype, resources))


def _attribute(text: str, resources: Mapping[str, str | Blob], with_weights: bool) -> Any:
    if text.startswith("["):
        return [_attribute(item, resources, with_weights) for item in split_list(text)]
    if text.startswith("dense"):
        return _tensor(text, resources, with_weights)
    if text.startswith('"'):
        return text[1:-1]
    number, _, element = text.partition(" : ")
    if (dtype := dtype_of(element)) is None:
        raise _Inexpressible
    return (float if dtype.kind == "f" else int)(number_of(number, dtype))


def to_onnx(function: Op, resources: Mapping[str, str | Blob], with_weights: bool = False) -> ModelProto | None:
    """Turn a function of ONNX ops into a model.

    None if it has other ops, regions, or types that are no ranked tensors.
    """
    opset = function.get("torch.onnx_meta.opset_version")
    ops = [op for op in function.blocks[0].ops[:-1] if op.name != "torch.constant.none"]
    if (
        opset is None
        or len(function.blocks) > 1
        or not all(op.label.startswith("onnx.") and not op.regions for op in ops)
    ):
        return None
    try:
        nodes = []
        for op in ops:
            node = helper.make_node(op.label[5:], list(map(_name, op.operands)), list(map(_name, op.results)))
            for key, text in op.attributes:
                if key.startswith(_PREFIX):
                    node.attribute.append(
                        helper.make_attribute(key[len(_PREFIX) :], _attribute(text, resources, with_weights))
                    )
            nodes.append(node)
        outputs = returned(function)
        inner = [_info(value) for op in ops for value in op.results if _name(value) and value not in outputs]
        inputs = list(map(_info, function.blocks[0].args))
        graph = helper.make_graph(nodes, function.symbol or "main", inputs, list(map(_info, outputs)), value_info=inner)
        opsets = [helper.make_opsetid("", int(opset.split()[0]))]
        needed = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return helper.make_model(graph, opset_imports=opsets, ir_version=max(needed, 7))
    except (_Inexpressible, ValueError, TypeError, SyntaxError, IndexError):
        return None

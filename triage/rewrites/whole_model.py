"""Rewrites that let the compiler know more of a whole model: another opset, constants, and shapes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common
from onnx_ir.traversal import RecursiveGraphIterator
from onnxscript import optimizer, version_converter

from triage.programs import tensor_files
from triage.rewrites.evaluation import KnownValues, dims_of, make_constant
from triage.samples.onnx.session import session_for

_MOST_ROUNDS = 8


def convert_opset(model: ir.Model, version: int) -> bool:
    """Take a model to another opset, by ONNX's version converter."""
    if model.opset_imports.get("", version) == version:
        return False
    # Its conversion of GroupNormalization to opset 21 forgets this attribute.
    nodes = (node for node in RecursiveGraphIterator(model.graph) if node.op_type == "GroupNormalization")
    epsilons = {node.outputs[0].name: node.attributes.get("epsilon") for node in nodes}
    # onnxscript converts from opset 18 upward itself, and hands the rest to onnx without the weights.
    version_converter.convert_version(model, version, fallback=True)
    if model.opset_imports[""] != version:
        raise ValueError(f"ONNX's version converter cannot take this model to opset {version}")
    for node in RecursiveGraphIterator(model.graph):
        if node.op_type == "GroupNormalization" and (epsilon := epsilons.get(node.outputs[0].name)):
            node.attributes["epsilon"] = epsilon
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    return True


def _by_default(node: ir.Node) -> bool | None:
    # Shapes and paddings often start as a ConstantOfShape. A large result is still left alone.
    return True if node.op_type == "ConstantOfShape" else None


def _fold_splits(model: ir.Model, should_fold: Callable[[ir.Node], bool | None]) -> bool:
    """The optimizer passes over each op that has several results, and a shape is often taken apart by a Split."""
    known, changed = KnownValues(model.opset_imports.get("", 1)), False
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.op_type == "Split" and should_fold(node) is not False:
            for value in node.outputs:
                if value.uses() and (array := known(value)) is not None:
                    make_constant(value, array, before=node)
                    changed = True
    return changed


def fold(model: ir.Model, should_fold: Callable[[ir.Node], bool | None] = _by_default) -> bool:
    changed = False
    for _ in range(_MOST_ROUNDS):
        common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
        folded = optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=should_fold).modified
        if not (_fold_splits(model, should_fold) or folded):
            break
        common.RemoveUnusedNodesPass()(model)
        common.NameFixPass()(model)
        changed = True
    return changed


def folding(model: ir.Model) -> bool:
    """Fold constants with onnxscript's optimizer. An If whose condition becomes constant gives way to its branch."""
    inlined = bool(model.functions) and common.InlinePass()(model).modified
    # The importer takes an input that has a stored default for a constant too.
    common.RemoveInitializersFromInputsPass()(model)
    model.ir_version = max(model.ir_version, 4)
    return fold(model) or inlined


def real_inputs(model: ir.Model) -> list[ir.Value]:
    return [value for value in model.graph.inputs if not value.is_initializer()]


def static_shapes(model: ir.Model, shapes: Sequence[Sequence[int]]) -> bool:
    changed = False
    for value, shape in zip(real_inputs(model), shapes, strict=True):
        changed |= dims_of(value) != tuple(shape)
        value.shape = ir.Shape(shape)
    # Inference keeps a declared -1 or name, even where it now knows the size.
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        for value in node.outputs:
            if (dims := dims_of(value)) is not None:
                value.shape = ir.Shape(dims)
    return changed


def output_ranks(model: ir.Model, ranks: Mapping[str, int]) -> bool:
    """Declare some outputs with a rank, and with no sizes."""
    chosen = [value for value in model.graph.outputs if value.name in ranks]
    for value in chosen:
        value.shape = ir.Shape([None] * ranks[str(value.name)])
    return bool(chosen)


def _lacks_a_shape(value: ir.Value) -> bool:
    return bool(value.name) and value.shape is None and (value.type is None or isinstance(value.type, ir.TensorType))


def declared_shapes(model: ir.Model, samples: Sequence[Sequence[str]], with_sizes: bool) -> bool:
    """Declare the types and shapes that inference leaves out, as onnxruntime computes them.

    Each sample is the files of one set of inputs. `with_sizes` declares the sizes that all of them agree on.
    """
    common.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    values = [value for node in model.graph for value in node.outputs if _lacks_a_shape(value)]
    if not values:
        return False
    probe = ir.to_proto(model)
    listed = {output.name for output in probe.graph.output}
    probe.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values if value.name not in listed)
    stored = [each.const_value for each in model.graph.initializers.values()]
    folder = next((Path(each.base_dir) for each in stored if isinstance(each, ir.ExternalTensor)), Path())
    session, names = session_for(probe, folder), [value.name for value in real_inputs(model)]
    runs = []
    for files in samples:
        feeds = {name: tensor_files.load(Path(file)) for name, file in zip(names, files, strict=True)}
        runs.append(session.run([value.name for value in values], feeds))
    for value, arrays in zip(values, zip(*runs, strict=True), strict=True):
        if all(isinstance(array, np.ndarray) and array.ndim == arrays[0].ndim for array in arrays):
            sizes = zip(*(array.shape for array in arrays), strict=True)
            value.dtype = ir.DataType.from_numpy(arrays[0].dtype)
            value.shape = ir.Shape([seen[0] if with_sizes and len(set(seen)) == 1 else None for seen in sizes])
    return any(value.shape is not None for value in values)


def constant_inputs(model: ir.Model, values: Mapping[str, Any]) -> bool:
    """Put constants in the place of some inputs. The inputs stay, unread, so that the model is called as before."""
    chosen = [value for value in model.graph.inputs if value.name in values and value.uses()]
    for value in chosen:
        assert value.name and value.dtype
        make_constant(value, np.array(values[value.name], value.dtype.numpy()), before=model.graph[0])
    return bool(chosen)

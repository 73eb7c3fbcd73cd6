"""An ONNX model's signature. What the ops do with an input says which of its values are valid."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from triage.programs import SMALL_FLOATS, SMALL_INTEGERS
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.tensor_files import Array, is_float
from triage.samples.ranges import BadRange, SizeRange, by_dimension
from triage.samples.signature import Input, Role, Signature, role_by_name
from triage.system.errors import BadInput

_ALL = range(9)
_LATER = range(1, 9)
SETTINGS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("ConstantOfShape", "Range", "MelWeightMatrix", "NonMaxSuppression"), _ALL),
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow"), _ALL),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Slice", "Split", "Squeeze", "Unsqueeze", "Resize"), _LATER),
    **dict.fromkeys(("Upsample", "TopK", "CumSum", "Trilu", "DFT", "Dropout", "Col2Im", "CenterCropPad"), _LATER),
    **dict.fromkeys(("AffineGrid", "MaxUnpool", "RoiAlign", "MaxRoiPool", "ReverseSequence"), _LATER),
    **dict.fromkeys(("SplitToSequence", "SequenceAt", "SequenceErase"), _LATER),
    **dict.fromkeys((f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")), _LATER),
    **dict.fromkeys(("ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"), _LATER),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "OneHot"), (1,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), (1, 4, 6)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    "Pad": (1, 3),
    "STFT": (1, 3),
    "Loop": (0, 1),
    "SequenceInsert": (2,),
    "Attention": (6,),
    "TensorScatter": (2,),
}
"""The operands that say what an op computes."""

_MOVING = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice"}
_MOVING |= {"Gather", "Split", "Concat"}
BROADCASTING = (
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Mean", "Where", "PRelu", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"),
)
_NO_NAME = re.compile(r"\[\d+\]$|^unk__|DynamicDimension")
"""triage's own stand-ins for a name, and those of exporters."""
_BITS_BY_NAME = re.compile("type|segment", re.IGNORECASE)

Dims = tuple[int | str, ...]
Rule = Callable[[Input], Input]


def _dims(value: ValueInfoProto) -> Dims:
    """Read a value's dimensions. PaddlePaddle writes an unknown size as -1 or as "?"."""
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or f"{value.name}[{axis}]"
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    )  # fmt: skip


def _attribute(node: NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def _as_a_setting(each: Input) -> Input:
    """A large input that reaches a setting is data all the same, as the text of a speech model is."""
    count = math.prod(dim if isinstance(dim, int) else 1 for dim in each.dims)
    is_dynamic = len(each.dims) > 1 and isinstance(each.dims[-1], str)
    if each.role in (Role.MASK, Role.LENGTH):
        return each
    if is_dynamic or count > (SMALL_FLOATS if is_float(each.dtype) else SMALL_INTEGERS):
        if is_float(each.dtype):
            return each.within(-8, 8)
        return each if each.role is Role.INDEX else each.within(0, 99)
    return replace(each, role=Role.SETTING)


def _as_an_index(axes: Dims, counts_back: bool) -> Rule:
    def rule(each: Input) -> Input:
        if each.role not in (Role.DATA, Role.INDEX) or each.dtype.kind == "b":
            return each
        each = replace(each, role=Role.INDEX, axes=(*each.axes, *axes), is_whole=is_float(each.dtype))
        return each if counts_back and axes else each.within(0, math.inf)

    return rule


def _as_an_exponent(each: Input) -> Input:
    return replace(each, is_whole=is_float(each.dtype)).within(0, 5)


class _Uses:
    def __init__(self, model: ModelProto) -> None:
        graphs = onnx_files.all_graphs(onnx_graphs.inferred(model))
        self.nodes = [node for graph in graphs for node in graph.node]
        self.makers = {name: node for node in self.nodes for name in node.output}
        values = (value for graph in graphs for value in (*graph.value_info, *graph.input))
        self.dims: dict[str, Dims] = {value.name: _dims(value) for value in values}
        self.dims |= {tensor.name: tuple(tensor.dims) for graph in graphs for tensor in graph.initializer}
        self.inputs = {value.name for value in model.graph.input}

    def sources(self, names: Sequence[str], only_moved: bool) -> set[str]:
        """The inputs that these values follow from, or with `only_moved` those whose very elements they hold."""
        queue = [name for name in names if name]
        seen = set(queue)
        for name in queue:
            node = self.makers.get(name)
            if node is None or node.op_type in ("Shape", "Size") or (only_moved and node.op_type not in _MOVING):
                continue
            read = onnx_graphs.reads(node)
            new = [each for each in (read[:1] if only_moved and node.op_type != "Concat" else read) if each not in seen]
            seen.update(new)
            queue += new
        return seen & self.inputs

    def _indexed(self, node: NodeProto) -> tuple[int, Dims, bool] | None:
        """Which operand holds indices, into which axes, and whether they may count from the end."""
        op, dims = node.op_type, self.dims.get(node.input[0], ()) if node.input else ()
        if op in ("Gather", "GatherElements", "ScatterElements", "Scatter"):
            return 1, dims[_attribute(node, "axis", 0) :][:1], True
        if op in ("GatherND", "ScatterND"):
            depth = self.dims.get(node.input[1], ())[-1:]
            count = depth[0] if depth and isinstance(depth[0], int) else len(dims)
            return 1, dims[_attribute(node, "batch_dims", 0) :][:count], True
        if op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"):
            return 1, dims[1:2], False
        return {"OneHot": (0, (), False), "RotaryEmbedding": (3, (), False)}.get(op)

    def rules(self) -> Iterator[tuple[set[str], Rule]]:
        """Each with the inputs that it is for. Later ones override earlier ones."""
        computed, settings = [], []
        for node in self.nodes:
            op, operands = node.op_type, list(node.input)
            if indexed := self._indexed(node):
                indices = operands[indexed[0] : indexed[0] + 1]
                yield self.sources(indices, True), _as_an_index(*indexed[1:])
                computed += [name for name in indices if not self.sources([name], True)]
            elif op in ("Div", "Mod", "Reciprocal"):
                yield self.sources(operands[-1:], True), lambda each: replace(each, is_divisor=True)
            elif op == "Pow":
                yield self.sources(operands[1:], True), _as_an_exponent
            elif op == "BitShift":
                yield self.sources(operands[1:], True), lambda each: each.within(0, 8 * each.dtype.itemsize - 1)
            elif op in ("QuantizeLinear", "DequantizeLinear"):
                # The zero point of a float type must be zero.
                yield self.sources(operands[2:], True), lambda each: each.within(0, 0) if is_float(each.dtype) else each
            elif op == "BatchNormalization":
                yield self.sources(operands[4:], True), lambda each: each.within(0, math.inf)
            settings += [operands[index] for index in SETTINGS.get(op, ()) if index < len(operands)]
        unbounded = _as_an_index((), counts_back=False)
        yield self.sources(computed, False), lambda each: each if is_float(each.dtype) or each.axes else unbounded(each)
        yield self.sources(settings, False), _as_a_setting

    def table_lengths(self, model: ModelProto) -> tuple[int, ...]:
        """List the lengths of the stored tables that a Slice or a Gather reads at positions which it works out."""
        stored = {tensor.name for tensor in model.graph.initializer}
        stored |= {node.output[0] for node in self.nodes if node.op_type == "Constant"}
        found: set[int | str] = set()
        for node in self.nodes:
            if node.op_type not in ("Slice", "Gather") or node.input[0] not in stored or stored >= {*node.input}:
                continue
            dims = self.dims.get(node.input[0], ())
            if node.op_type == "Slice":
                found.update(dims)
            elif not self.sources(node.input[1:], only_moved=True):
                # Some models keep the first two positions for padding.
                rows = dims[_attribute(node, "axis", 0) :][:1]
                found.update(size - kept for size in rows if isinstance(size, int) for kept in (0, 2))
        return tuple(sorted(size for size in found if isinstance(size, int) and size > 1))

    def switch(self, each: Input, model: ModelProto) -> Input:
        """A scalar that the model compares with a constant, such as a sample rate, gets that value."""
        constants = {n.output[0]: a.t for n in self.nodes if n.op_type == "Constant" for a in n.attribute}
        constants |= {tensor.name: tensor for tensor in model.graph.initializer}
        compared = (name for n in self.nodes if n.op_type == "Equal" and each.name in n.input for name in n.input)
        tensor = next((constants[name] for name in compared if name in constants), None)
        if tensor is None or not tensor.data_type:
            return each
        value = onnx_files.to_array(tensor).ravel()[0]
        return replace(each, role=Role.SETTING, example=np.asarray(value, each.dtype))


def signature_of(model: ModelProto) -> Signature:
    """Work out the signature of a model whose inputs are all tensors."""
    inputs, uses = {}, _Uses(model)
    for value in onnx_graphs.real_inputs(model.graph):
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        each = Input(value.name, dtype, _dims(value), role_by_name(value.name, dtype))
        if dtype.kind in "iu":
            each = each.within(0, 1) if _BITS_BY_NAME.search(value.name) else each
            each = each if each.dims else uses.switch(each, model)
        inputs[value.name] = each
    for names, rule in uses.rules():
        inputs |= {name: rule(inputs[name]) for name in names if name in inputs}
    # Where two inputs meet in one op, a broadcast between them is meant.
    pairs = (node.input for node in uses.nodes if node.op_type in BROADCASTING and len(uses.inputs & {*node.input}) > 1)
    meeting = {name for operands in pairs for name in operands}
    dims = (str(dim) for each in inputs.values() if each.name not in meeting for dim in each.dims)
    unnamed = set(filter(_NO_NAME.search, dims))
    declared = tuple(size for value in model.graph.output for size in onnx_graphs.dims_of(value) or () if size)
    return Signature(
        tuple(inputs.values()), unnamed=unnamed, table_lengths=uses.table_lengths(model), output_sizes=declared
    )


def declared_signature(model: ModelProto) -> Signature:
    """Read only the names and dimensions of a model's inputs, which takes no look at its ops."""
    declared = onnx_graphs.real_inputs(model.graph)
    return Signature(tuple(Input(value.name, np.dtype(bool), _dims(value)) for value in declared))


def require_fitting_ranges(model: ModelProto, stated: Sequence[SizeRange], shapes: Sequence[Sequence[int]]) -> None:
    """Raise BadInput if --sizes names no dynamic dimension of the model, or leaves out the size of --input-shape."""
    signature = declared_signature(model)
    try:
        found = by_dimension(signature, stated)
    except BadRange as why:
        raise BadInput(f"{why}.") from None
    for name, size in signature.with_shapes(shapes).known.items():
        if name in found and not found[name].holds(size):
            raise BadInput(f"--input-shape has {name} = {size}, but --sizes asks only for {found[name]}.")


def require_fitting_shapes(model: ModelProto, shapes: Sequence[Sequence[int]]) -> None:
    """Raise BadInput if the shapes of --input-shape contradict the ranks or fixed sizes of the model's inputs."""
    declared = onnx_graphs.real_inputs(model.graph)
    if len(shapes) > len(declared):
        raise BadInput(f"--input-shape was given {len(shapes)} times, but the model has {len(declared)} inputs.")
    for value, shape in zip(declared, shapes, strict=False):
        dims = onnx_graphs.dims_of(value)
        if dims and (len(dims) != len(shape) or any(a not in (None, b) for a, b in zip(dims, shape, strict=True))):
            own = "x".join("?" if size is None else str(size) for size in dims)
            raise BadInput(f"--input-shape {'x'.join(map(str, shape))} does not fit {value.name}, which is {own}.")


OTHER_RANK = -1


def misfits(model: ModelProto, inputs: Sequence[Array], outputs: Sequence[Array]) -> set[int | str]:
    """The declared dimensions of the outputs that these outputs do not have, and OTHER_RANK if one has another rank."""
    pairs = zip(onnx_graphs.real_inputs(model.graph), inputs, strict=False)
    named = {dim: size for value, array in pairs for dim, size in zip(_dims(value), array.shape, strict=False)}
    found: set[int | str] = set()
    for value, array in zip(model.graph.output, outputs, strict=True):
        if onnx_graphs.has_another_rank(value, array.ndim):
            found.add(OTHER_RANK)
        elif onnx_graphs.dims_of(value) is not None:
            sizes = zip(_dims(value), array.shape, strict=False)
            found |= {dim for dim, size in sizes if size != (dim if isinstance(dim, int) else named.get(dim, size))}
    return found


def may_have_ranks(model: ModelProto, outputs: Sequence[Array]) -> bool:
    """Tell whether ONNX's inference allows the ranks of these outputs, whatever the model declares."""
    bare = onnx_files.copied(model)
    del bare.graph.value_info[:]
    for value in bare.graph.output:
        value.type.tensor_type.ClearField("shape")
    pairs = zip(onnx_graphs.inferred(bare).graph.output, outputs, strict=True)
    return not any(onnx_graphs.has_another_rank(value, array.ndim) for value, array in pairs)

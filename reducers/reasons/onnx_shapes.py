"""Variants of an ONNX program in its shapes: unknown ones, dynamic ones, the rank and the sizes."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from triage.case import Options
from triage.oracles import reference
from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import dims_of
from triage.programs.tensor_files import Array
from triage.reducers.onnx import shapes
from triage.reducers.onnx.program import OnnxProgram, constants, refill
from triage.reducers.onnx.refit import declared, if_valid, nodes_of, refitted, resize_vector, set_constant, suspects
from triage.reducers.reasons.contrast import Variation, size_changes
from triage.system.errors import BadInput
from triage.system.files import scratch_folder

# Sizes for dynamic dimensions. An op with a window or a kernel refuses small ones.
_TRIAL_SIZES = ((2, 3), (64, 96), (1, 1), (1024, 1536))
_TRIAL_UP_TO = 1 << 24
_RANKS = (4, 3, 2, 5, 1, 6)


def is_shapeless(program: OnnxProgram, name: str) -> bool:
    kind = program.types[name].type.WhichOneof("value") if name in program.types else None
    return kind in (None, "tensor_type") and program.dims(name) is None


def _results_with(model: ModelProto, size: int) -> list[Array] | None:
    """The reference's outputs, with this size for each dynamic dimension of the inputs."""
    sizes = [[size if d is None else d for d in dims_of(value) or ()] for value in onnx_graphs.real_inputs(model.graph)]
    if any(np.prod(each, dtype=float) > _TRIAL_UP_TO for each in sizes):
        return None
    with scratch_folder() as name:
        onnx_files.save(model, path := name / "model.onnx")
        try:
            arrays = reference.example_inputs(path, sizes, any_outputs=True)
            outputs, _ = reference.outputs_of(path, tensors.store(path.parent, "input", arrays), path.parent, Options())
        except (reference.NoReference, BadInput):
            return None
        return list(map(tensors.load, outputs))


def with_result_types(program: OnnxProgram) -> OnnxProgram | None:
    """Declare what inference cannot tell, as the reference computes it. A size that differs in two runs is dynamic."""
    names = [name for name in program.producers if is_shapeless(program, name)]
    probe = program.copy()
    refill(probe.graph.output, [ValueInfoProto(name=name) for name in names])
    for sizes in _TRIAL_SIZES if names else ():
        if (one := _results_with(probe, sizes[0])) and (other := _results_with(probe, sizes[1])):
            break
    else:
        return None
    model, used = program.copy(), {name for node in program.graph.node for name in onnx_graphs.reads(node)}
    for values in (model.graph.value_info, model.graph.output):
        refill(values, [value for value in values if value.name not in names])
    for name, a, b in zip(names, one, other, strict=True):
        dims = [x if x == y else None for x, y in zip(a.shape, b.shape, strict=False)]
        value = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), dims)
        (model.graph.value_info if name in used else model.graph.output).append(value)
    return program.with_model(model)


def _with_a_rank(name: str, rank: int, program: OnnxProgram) -> OnnxProgram | None:
    """Make a value an input of this rank, for a cut that the reference cannot run."""
    if name not in program.producers or name not in program.types:
        return None
    model, needed, nodes = program.copy(), set[str](), []
    read = {each for node in program.graph.node for each in onnx_graphs.reads(node)}
    for node in reversed(model.graph.node):
        if name not in node.output and any(each in needed or each not in read for each in node.output):
            nodes.append(node)
            needed.update(onnx_graphs.reads(node))
    refill(model.graph.node, nodes[::-1])
    made = {each for node in model.graph.node for each in node.output}
    for values in (model.graph.value_info, model.graph.output):
        refill(values, [value for value in values if value.name in made])
    element = program.types[name].type.tensor_type.elem_type
    model.graph.input.append(helper.make_tensor_value_info(name, element, [None] * rank))
    return refitted(program, model)


def unknown_shapes(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    for node in suspects(program):
        for side, names in (("its result", node.output), ("an operand", node.input)):
            if unknown := [name for name in names if name in program.producers and is_shapeless(program, name)]:
                has_type = unknown[0] in program.types and program.types[unknown[0]].type.tensor_type.elem_type
                lacks = "shape" if has_type else "type"
                before, after = f"when {side} has no {lacks}", f"once that {lacks} is declared"
                yield Variation("unknown-shape", None, before, after, with_result_types)
                break
        for name in [name for name in node.input if name in program.producers and is_shapeless(program, name)][:1]:
            before = "when an operand has no known rank, which the importer takes for a scalar"
            for rank in _RANKS:
                yield Variation(
                    "unknown-shape", None, before, "once that rank is declared", partial(_with_a_rank, name, rank)
                )
        if any(name in program.producers and is_shapeless(program, name) for name in (*node.input, *node.output)):
            return


def _undeclared(program: OnnxProgram) -> OnnxProgram | None:
    """Declare only those sizes that follow from the inputs'."""
    model = program.copy()
    for value in (*model.graph.value_info, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    loose = program.with_model(onnx_graphs.inferred(model))
    return loose if any(loose.dims(name) != program.dims(name) for name in program.producers) else None


def stale_shapes(evidence: Callable[[], str | None], program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    """Vary declared sizes that do not hold for all inputs.

    `evidence` is from the whole model. In a cut, any size may seem to be declared for no reason.
    """
    if shapes.dynamic_inputs(program) and _undeclared(program) and (seen := evidence()):
        before = f"when the model declares a fixed size for what follows a dynamic one ({seen})"
        yield Variation("declared-shape", None, before, "once that size is declared dynamic", _undeclared)


def _static(program: OnnxProgram) -> OnnxProgram | None:
    fixed = shapes.fix_dimensions(program, shapes.dynamic_inputs(program))
    return refitted(program, fixed.model) if shapes.dynamic_inputs(program) else None


def static_shapes(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    yield Variation("dynamic-shape", None, "with dynamic dimensions", "with static input shapes", _static)


def _positions(length: int, axis: int, step: int) -> list[int]:
    """List which of `length` things stay if the one at `axis` is dropped (step -1) or repeated (step 1)."""
    return [*range(axis), *([axis, axis] if step > 0 else []), *range(axis + 1, length)]


def _per_dimension(length: int, rank: int, axis: int, step: int) -> list[int] | None:
    """The same for a list with one or two entries for each dimension, or for each but the batch and the channels."""
    for count, at in ((rank, axis), (rank - 2, axis - 2)):
        if count > 0 and at >= 0 and length in (count, 2 * count):
            return [start + index for start in range(0, length, count) for index in _positions(count, at, step)]
    return None


def _with_rank(program: OnnxProgram, rank: int, axis: int, step: int, coordinates: bool) -> OnnxProgram | None:
    """One dimension less or more in each operand of this rank, and in the lists that describe them."""
    model = program.copy()
    for value in declared(model):
        if (dims := dims_of(value)) is None:
            continue
        if len(dims) == rank:
            sizes = [dims[index] for index in _positions(rank, axis, step)] if dims else [2]
        elif len(dims) == rank - 1 >= axis >= 2:
            # A companion without the channels, as a loss's targets are.
            sizes = [dims[index] for index in _positions(rank - 1, axis - 1, step)]
        else:
            continue
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))
    for name, tensor in constants(program.graph).items():
        if len(tensor.dims) == rank > 1:
            array = onnx_files.to_array(tensor)
            kept = [array.shape[index] for index in _positions(rank, axis, step)]
            set_constant(model, name, np.resize(array, kept))
    for name in (*constants(program.graph), *(value.name for value in program.graph.input)) if rank > 1 else ():
        dims = program.dims(name) or ()
        if len(dims) == 1 and (keep := _per_dimension(dims[0] or 0, rank, axis, step)):
            resize_vector(model, program, name, keep)
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if keep := _per_dimension(len(attribute.ints), rank, axis, step):
            attribute.ints[:] = [attribute.ints[index] for index in keep]
    # The last dimension of a later operand may hold one coordinate for each spatial dimension.
    later = {name for node in model.graph.node for name in node.input[1:]} if coordinates else ()
    for value in (value for value in model.graph.input if value.name in later):
        if len(dims := dims_of(value) or ()) == rank + step > 2 and dims[-1] == rank - 2:
            value.type.tensor_type.shape.dim[-1].dim_value += step
    return refitted(program, model, same_sizes=False)


def _stepped(program: OnnxProgram, rank: int, target: int) -> OnnxProgram | None:
    step, changed = 1 if target > rank else -1, program
    for now in range(rank, target, step):
        # A spatial dimension, then the first, then the last.
        axes = [axis for axis in dict.fromkeys([2, 0, now - 1]) if 0 <= axis < max(now, 1)]
        tries = (_with_rank(changed, now, axis, step, coordinates) for axis in axes for coordinates in (True, False))
        if (found := next(filter(None, tries), None)) is None:
            return None
        changed = found
    return changed


def _with_scalars(program: OnnxProgram, op_type: str, rank: int) -> OnnxProgram | None:
    """The op's later operands of this rank as scalars."""
    model = program.copy()
    names = {
        name for node in nodes_of(model, op_type) for name in node.input[1:] if len(program.dims(name) or ()) == rank
    }
    for value in (value for value in model.graph.input if value.name in names):
        del value.type.tensor_type.shape.dim[:]
    for name, tensor in constants(program.graph).items():
        if name in names and onnx_files.elements(tensor):
            set_constant(model, name, np.asarray(onnx_files.to_array(tensor).flat[0]))
    return refitted(program, model)


def ranks(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    for node in suspects(program)[:1]:
        found = [len(dims) for name in node.input if (dims := program.dims(name)) is not None]
        rank = max(found, default=0)
        for target in dict.fromkeys([rank - 1, rank + 1, min(rank, 4), min(rank, 2)]) if found else ():
            if 0 < target != rank:
                edit = partial(_stepped, rank=rank, target=target)
                yield Variation("rank", None, f"on tensors of rank {rank}", f"at rank {target}", edit, simplifies=False)
        if later := max(found[1:], default=0):
            edit = partial(_with_scalars, op_type=node.op_type, rank=later)
            before, after = f"with later operands of rank {later}", "with scalars in their place"
            yield Variation("rank", None, before, after, edit, simplifies=False)


def _resized(program: OnnxProgram, sizes: Mapping[int, int]) -> OnnxProgram | None:
    model = program.copy()
    for dim in (dim for value in declared(model) for dim in value.type.tensor_type.shape.dim):
        if dim.HasField("dim_value"):
            dim.dim_value = sizes.get(dim.dim_value, dim.dim_value)
    for name, tensor in constants(program.graph).items():
        if tensor.data_type != tensor.INT64 and any(size in sizes for size in tensor.dims):
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            set_constant(model, name, np.ones([sizes.get(size, size) for size in tensor.dims], dtype))
    return if_valid(program, onnx_files.copied(model)) or refitted(program, model, same_sizes=False)


def sizes(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    found = {size for value in program.graph.input for size in dims_of(value) or () if size is not None}
    return size_changes(found, lambda other, old: _resized(other, {old: 2}))

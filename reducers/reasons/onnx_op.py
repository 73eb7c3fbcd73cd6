"""Variants of an ONNX op in its opset, operands and attributes. They come from the op's schema."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper
from onnx.defs import OpSchema

from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import opset_of
from triage.programs.tensor_files import Array
from triage.reducers.onnx.program import OnnxProgram, constants, refill, sweep
from triage.reducers.onnx.refit import (
    formal_name,
    if_valid,
    nodes_of,
    refitted,
    resize_vector,
    schema_of,
    set_constant,
    suspects,
)
from triage.reducers.reasons.contrast import Variation
from triage.reducers.reasons.onnx_types import TYPE_ATTRIBUTES

_OPTIONAL = OpSchema.FormalParameterOption.Optional
_CONSTANT_UP_TO = 4096
_MOST_VALUES = 5
# Some lowerings are registered from an opset in which the op itself did not change.
_RECENT_OPSET = 21


def _at_opset(program: OnnxProgram, version: int) -> OnnxProgram | None:
    """The same nodes if they are still valid, and otherwise converted ones."""
    model = program.copy()
    for entry in model.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = version
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", version)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, needed)
    if same := if_valid(program, model):
        return same
    with suppress(RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        converted = onnx.version_converter.convert_version(program.model, version)
        converted.ir_version = model.ir_version
        return if_valid(program, converted)
    return None


def opsets(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    now = opset_of(program.model)
    ops = {node.op_type for node in suspects(program) if node.domain in ("", "ai.onnx")}
    history = onnx.defs.get_all_schemas_with_history() if ops else ()
    later = sorted({s.since_version for s in history if s.name in ops and not s.domain and s.since_version > now})

    def change(version: int, **more: Any) -> Variation[OnnxProgram]:
        edit = partial(_at_opset, version=version)
        return Variation("opset", str(now), f"at opset {now}", f"at opset {version}", edit, opset=version, **more)

    targets = [max([_RECENT_OPSET, *later]), *later[:1]] if ops else []
    for version in (version for version in dict.fromkeys(targets) if version > now):
        yield change(version, nearer=list(map(change, range(now + 1, version))))


def _plausible(program: OnnxProgram, node: NodeProto, dims: tuple[int, ...]) -> Iterator[Array]:
    """Yield values that an operand may have: axes, a shape, scales, padding, or just a number."""
    count, empty = math.prod(dims), ()
    source, result = ([size or 1 for size in program.dims(name) or empty] for name in (node.input[0], node.output[0]))
    # The compiler simplifies an op whose weights are all alike, which would pass for the effect of a constant.
    vectors: list[Any] = [np.arange(count) % 3 + 1] if len(dims) > 1 else []
    vectors += [np.ones(count), result, np.full(count, 2)]
    if len(source) == len(result):
        grown = np.subtract(result, source)
        changed = np.flatnonzero(grown)
        vectors += [
            np.divide(result, source),
            changed,
            np.take(result, changed),
            np.append(grown - grown // 2, grown // 2),
        ]
    vectors += [np.arange(count) + start for start in range(max(len(source), len(result)))]
    vectors += [np.full(count, size) for size in dict.fromkeys(result)] + [np.zeros(count)]
    return (np.reshape(vector, dims) for vector in vectors if len(vector) == count)


def _made_constant(program: OnnxProgram, op_type: str, index: int) -> OnnxProgram | None:
    """Make an operand constant, preferably with values under which the result keeps its declared shape."""
    node = next((node for node in program.graph.node if node.op_type == op_type and node.input[index:]), None)
    if node is None or (name := node.input[index]) in constants(program.graph) or not program.is_static(name):
        return None
    dtype = helper.tensor_dtype_to_np_dtype(program.types[name].type.tensor_type.elem_type)
    dims = tuple(size or 0 for size in program.dims(name) or ())
    if dtype.kind == "O" or math.prod(dims) > _CONSTANT_UP_TO:
        return None
    models = []
    schema, rank = schema_of(program.model, node), len(program.dims(node.input[0]) or ())
    names_axes = formal_name(schema.inputs if schema else (), index, "operand") in ("axis", "axes")
    for values in _plausible(program, node, dims):
        # The checker does not hold every op's axes to its rank.
        if (
            names_axes
            and rank
            and values.size
            and (
                values.max() >= max(rank, len(program.dims(node.output[0]) or ()))
                or len(set(values.flat)) < values.size
            )
        ):
            continue
        models.append(model := program.copy())
        set_constant(model, name, values.astype(dtype))
        sweep(model.graph, only=())
        if valid := if_valid(program, model):
            return valid
    return next(filter(None, (refitted(program, model, same_sizes=False) for model in models)), None)


def _is_data(program: OnnxProgram, node: NodeProto, schema: OpSchema | None) -> bool:
    """Whether the first operand is what the op works on. As a constant, it would let the compiler fold the op away."""
    if schema and schema.inputs and set(schema.inputs[0].types) <= {"tensor(int64)", "tensor(int32)"}:
        return False
    return len(node.input) < 2 or any(program.dims(name) != () for name in node.input if name)


def always_constant(model: onnx.ModelProto) -> frozenset[tuple[str, int]]:
    """The operands that are stored in the model wherever their op occurs, by op type and position."""
    stored = {name for graph in onnx_files.all_graphs(model) for name in constants(graph)}
    nodes = onnx_files.all_nodes(model.graph.node)
    uses = {(node.op_type, index, name in stored) for node in nodes for index, name in enumerate(node.input) if name}
    return frozenset((op_type, index) for op_type, index, _ in uses if (op_type, index, False) not in uses)


def constant_operands(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    for node in suspects(program):
        schema, first = schema_of(program.model, node), 0
        if node.input and _is_data(program, node, schema):
            first = 1

        def is_float(index: int, node: NodeProto = node) -> bool:
            value = program.types.get(node.input[index])
            element = value.type.tensor_type.elem_type if value else 0
            return bool(element) and tensors.is_float(helper.tensor_dtype_to_np_dtype(element))

        stored = {at for op_type, at in program.hints.constant_operands if op_type == node.op_type}
        given = [at for at in range(first, len(node.input)) if node.input[at] and at not in stored]
        for index in sorted(given, key=is_float):
            name = formal_name(schema.inputs if schema else (), index, "operand")
            yield Variation(
                "operand-not-constant",
                name,
                f"when `{name}` is known only at run time",
                f"with a constant `{name}`",
                partial(_made_constant, op_type=node.op_type, index=index),
            )


def _with_attribute(program: OnnxProgram, op_type: str, name: str, value: Any) -> OnnxProgram | None:
    """Set an attribute of each node of an op, or with None, drop it."""
    model = program.copy()
    for node in nodes_of(model, op_type):
        refill(node.attribute, [attribute for attribute in node.attribute if attribute.name != name])
        if value is not None:
            node.attribute.append(helper.make_attribute(name, value))
    if name != "axes" or value is not None:
        return refitted(program, model)
    # `axes` says which dimensions the other operands speak of. Without it they speak of all.
    models = [_for_all_axes(program, model, op_type, neutral) for neutral in (1, 0, None)]
    return next(filter(None, (if_valid(program, each) for each in models)), None) or refitted(program, models[0])


def _for_all_axes(program: OnnxProgram, edited: onnx.ModelProto, op_type: str, neutral: int | None) -> onnx.ModelProto:
    """Each axis that was not listed gets the `neutral` value, or with None its own size."""
    model, stored = onnx_files.copied(edited), constants(program.graph)
    for node in nodes_of(program.model, op_type):
        axes = next((list(attribute.ints) for attribute in node.attribute if attribute.name == "axes"), [])
        sizes = [size or 1 for size in program.dims(node.input[0]) or ()]
        for operand, times in product(node.input[1:], (1, 2)):
            if not axes or program.dims(operand) != (times * len(axes),) or max(map(abs, axes)) > len(sizes):
                continue
            if operand in stored and max(axes) < len(sizes):
                old = onnx_files.to_array(stored[operand])
                new = np.full((times, len(sizes)), sizes if neutral is None else neutral, old.dtype)
                new[:, axes] = old.reshape(times, -1)
                set_constant(model, operand, new.ravel())
            else:
                resize_vector(model, program, operand, [0] * (times * len(sizes)))
    return model


def _other_values(formal: OpSchema.Attribute, now: Any) -> list[Any]:
    """A schema lists an attribute's choices only in its description."""
    if formal.type == OpSchema.AttrType.STRING:
        quoted = re.findall(r"""["'`]([A-Za-z]\w+)["'`]|\b([A-Z][A-Z_]{2,})\b""", formal.description)
        listed = re.search(r"(?:modes?|apply): ([\w (),]+)", formal.description)
        words = [a or b for a, b in quoted] + (re.findall(r"\b(?!default|and|or)[a-z]+", listed[1]) if listed else [])
        return [word for word in dict.fromkeys(words) if word.encode() != now and word != formal.name]
    if formal.type == OpSchema.AttrType.INT:
        return [value for value in (0, 1) if value != now]
    return [[1] * len(now)] if formal.type == OpSchema.AttrType.INTS and formal.required and now else []


def _spelt(value: Any) -> str:
    if isinstance(value, bytes):
        return f'"{value.decode()}"'
    return f'"{value}"' if isinstance(value, str) else str(value)


def attributes(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    """Vary each attribute: first to its default, and then to other values."""
    others = []
    for node in suspects(program):
        schema = schema_of(program.model, node)
        formals = schema.attributes if schema else {}
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute if not each.HasField("g")}
        for name in (name for name in dict.fromkeys([*given, *sorted(formals)]) if name not in TYPE_ATTRIBUTES):
            formal = formals.get(name)
            default = helper.get_attribute_value(formal.default_value) if formal and formal.default_value.type else None
            now = given.get(name, default)
            is_short = isinstance(now, bytes | int | list) and len(_spelt(now)) < 40
            if is_short:
                before = f"with `{name}` = {_spelt(now)}"
            else:
                before = f"with `{name}`" if name in given else f"without `{name}`"
            edit = partial(_with_attribute, op_type=node.op_type, name=name)
            if name in given and not (formal and formal.required):
                yield Variation("attribute", name, before, f"without `{name}`", partial(edit, value=None))
            values = (
                [value for value in _other_values(formal, now) if _spelt(value) != _spelt(default)] if formal else []
            )
            for value in values[:_MOST_VALUES]:
                after = f"with `{name}` = {_spelt(value)}"
                others.append(Variation("attribute", name, before, after, partial(edit, value=value), simplifies=False))
    yield from others


def _without_optional(program: OnnxProgram, op_type: str, side: str, index: int) -> OnnxProgram | None:
    model, gone = program.copy(), set()
    for names in (getattr(node, side) for node in nodes_of(model, op_type)):
        if names[index:]:
            gone.add(names[index])
            names[index] = ""
        while names and not names[-1]:
            names.pop()
    if side == "output":
        refill(model.graph.output, [value for value in model.graph.output if value.name not in gone])
    sweep(model.graph, only=())
    return refitted(program, model) if model.graph.output or not program.graph.output else None


def optional_values(program: OnnxProgram) -> Iterator[Variation[OnnxProgram]]:
    for node in suspects(program):
        if (schema := schema_of(program.model, node)) is None:
            continue
        for side, noun, formals in (("input", "operand", schema.inputs), ("output", "result", schema.outputs)):
            for index, (name, formal) in enumerate(zip(getattr(node, side), formals, strict=False)):
                if name and formal.option == _OPTIONAL:
                    edit = partial(_without_optional, op_type=node.op_type, side=side, index=index)
                    before = f"with the optional {noun} `{formal.name}`"
                    yield Variation(f"optional-{noun}", formal.name, before, f"without `{formal.name}`", edit)

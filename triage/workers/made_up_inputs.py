"""Make up several sets of inputs that an ONNX model accepts, and that give it something to compute.

Usage: made_up_inputs MODEL FOLDER SHAPES

SHAPES is JSON: those of the first inputs, if the user gave any. Writes FOLDER/N/input.* and FOLDER/N/expected.*.
Sets 0 and 1 have the same shapes. Set 2 has others, if the model is seen to accept any. The last line printed names
the implementation, or says why there are no sets.
"""

import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from . import tensor_files
from .reference import EVALUATORS, Evaluator
from .tensor_files import Array

Shapes = list[list[int]]
_ROWS = (16, 32, 64, 128, 8)
_PIXELS = (224, 320, 256, 128, 96, 64, 48, 32)
_SIGNAL = (16000, 4096, 1024, 576, 512, 256, 128, 64, 16)
_LAST_RESORT = (4, 2, 1)
_MOST_ELEMENTS = 1 << 24
_MADE_OF_ONES = re.compile("mask", re.IGNORECASE)
_MADE_OF_BITS = re.compile("type|segment", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    dims: tuple[int | str, ...]
    """A dynamic dimension has its name, or an empty one."""
    switch: Array | None
    """A constant that the model compares this input with, such as a sample rate."""

    def is_batch(self, axis: int) -> bool:
        name = str(self.dims[axis]).lower()
        return "batch" in name or (axis == 0 and len(self.dims) > 1 and not re.search("seq|len|time|frame", name))


def _inputs_of(graph: onnx.GraphProto) -> Iterator[Input]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants = {n.output[0]: a.t for n in graph.node if n.op_type == "Constant" for a in n.attribute} | stored
    for value in (value for value in graph.input if value.name not in stored):
        type_ = value.type.tensor_type
        dims = tuple(
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param for d in type_.shape.dim
        )
        compared = (n.input for n in graph.node if n.op_type == "Equal" and value.name in n.input and not dims)
        others = [constants[name] for pair in compared for name in pair if name in constants]
        switch = onnx.numpy_helper.to_array(others[0]).ravel()[0] if others and others[0].data_type else None
        yield Input(value.name, onnx.helper.tensor_dtype_to_np_dtype(type_.elem_type), dims, switch)


def _usual_sizes(main: Input) -> tuple[int, ...]:
    """Sizes at which a model with this input does its real work, the likeliest first."""
    if len(main.dims) > 3:
        return _PIXELS
    row = math.prod(size for size in main.dims if isinstance(size, int))
    return _ROWS if main.dtype.kind in "iub" or row > 2 else _SIGNAL


def _shapes_to_try(inputs: Sequence[Input], given: Shapes, batch: int) -> Iterator[Shapes]:
    places = [(i, axis) for i, each in enumerate(inputs) for axis, d in enumerate(each.dims) if isinstance(d, str)]
    free = [(i, axis) for i, axis in places if i >= len(given) and not inputs[i].is_batch(axis)]
    named = {inputs[i].dims[axis]: given[i][axis] for i, axis in places if i < len(given) and given[i][axis:]}
    batch = next(
        (given[i][axis] for i, axis in places if given[i:] and given[i][axis:] and inputs[i].is_batch(axis)), batch
    )

    def shapes(sizes: dict[tuple[int, int], int]) -> Shapes:
        def size(index: int, axis: int, dim: int | str) -> int:
            if isinstance(dim, int):
                return dim
            return named[dim] if dim not in ("", "?") and dim in named else sizes.get((index, axis), batch)

        made = [[size(i, axis, dim) for axis, dim in enumerate(each.dims)] for i, each in enumerate(inputs)]
        return [*given, *made[len(given) :]]

    if not free:
        yield shapes({})
        return
    main, usual = free[0][0], _usual_sizes(inputs[free[0][0]])
    for size in (*usual, *_LAST_RESORT):
        # What is dynamic in the other inputs is the batch, as in a state, or the length, as in a mask.
        yield shapes({place: size for place in free if place[0] == main})
        yield shapes(dict.fromkeys(free, size))
        if size == usual[-1]:
            # A line of text has a fixed height and any width.
            yield from (shapes(dict.fromkeys(free, usual[1]) | {free[0]: height}) for height in usual)


def _values(each: Input, shape: list[int], longest: int, caution: int, random: np.random.Generator) -> Array:
    """With more caution, the values are less varied and more often valid."""
    if each.dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape)).astype(bool)
    if each.dtype.kind not in "iu":
        is_setting = math.prod(shape) < 4
        signs = 1 if caution or is_setting else random.choice([-1, 1], shape)
        return np.asarray(random.uniform(0.5 if is_setting else 0.1, 1.0, shape) * signs).astype(each.dtype)
    if each.switch is not None:
        return np.full(shape, each.switch, each.dtype)
    if caution == 2 or _MADE_OF_ONES.search(each.name):
        return np.ones(shape, each.dtype)
    if "length" in each.name.lower():
        return np.full(shape, longest).astype(each.dtype)
    low, high = (0, 2) if caution or _MADE_OF_BITS.search(each.name) else (1, 100)
    return np.asarray(random.integers(low, high, shape)).astype(each.dtype)


class _Maker:
    def __init__(self, inputs: Sequence[Input], evaluate: Evaluator) -> None:
        self.inputs, self.evaluate = inputs, evaluate
        self.random = np.random.default_rng(0)
        self.problem = "its inputs are too large"

    def accepted(self, shapes: Shapes) -> tuple[list[Array], list[Array]] | None:
        """Inputs of these shapes with their outputs, which are finite if any inputs make them so."""
        found, longest = None, shapes[0][-1] if shapes and shapes[0] else 1
        for caution in range(3) if sum(map(math.prod, shapes)) <= _MOST_ELEMENTS else ():
            pairs = zip(self.inputs, shapes, strict=True)
            arrays = [_values(each, shape, longest, caution, self.random) for each, shape in pairs]
            try:
                outputs = self.evaluate({each.name: array for each, array in zip(self.inputs, arrays, strict=True)})
            except Exception as error:
                self.problem = " ".join(str(error).split())[:300]
                continue
            found = found or (arrays, outputs)
            if all(np.size(each) and np.isfinite(np.asarray(each, complex)).all() for each in outputs):
                return arrays, outputs
        return found


def _sets(maker: _Maker, given: Shapes) -> Iterator[tuple[list[Array], list[Array]] | None]:
    def distinct(*batches: int) -> Iterator[Shapes]:
        every = (shapes for batch in batches for shapes in _shapes_to_try(maker.inputs, given, batch))
        return iter({str(shapes): shapes for shapes in every}.values())

    tried = []
    for shapes in distinct(1):
        tried.append(shapes)
        if first := maker.accepted(shapes):
            break
    else:
        return
    yield first
    if not maker.inputs:
        return
    yield maker.accepted(shapes)
    # Another batch and other sizes at once, if the model takes that.
    others = [each for each in distinct(2, 1) if each not in tried]
    others.sort(key=lambda each: each[0][1:] == shapes[0][1:])
    yield next(filter(None, map(maker.accepted, others)), None) or maker.accepted(shapes)


def main(path: str, into: str, shapes: str) -> None:
    model, problems = onnx.load(path, load_external_data=False), []
    for name, evaluator in EVALUATORS.items():
        try:
            maker = _Maker(list(_inputs_of(model.graph)), evaluator(model, Path(path).parent))
        except Exception as error:
            problems.append(f"{name}: {' '.join(str(error).split())[:200]}")
            continue
        sets = list(filter(None, _sets(maker, json.loads(shapes))))
        if not sets:
            sys.exit(f"{name} accepts none of the inputs that were tried: {maker.problem}")
        for number, both in enumerate(sets):
            for stem, arrays in zip(("input", "expected"), both, strict=True):
                for index, array in enumerate(arrays):
                    tensor_files.save(Path(into, str(number)), stem, index, array)
        print(name)
        return
    sys.exit("; ".join(problems))

"""The operands for which ONNX does not say what an op gives, so that two correct implementations may differ."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from triage.programs.tensor_files import Array, is_float
from triage.samples.compare import widened
from triage.samples.values import limits_of

Rule = Callable[[NodeProto, list[Array], Array], bool]
"""Given a node, its operands and its first result."""


def _is_integer(array: Array) -> bool:
    return not is_float(array.dtype) and array.dtype.kind != "b"


def _does_not_fit(values: Array, result: Array) -> bool:
    low, high = limits_of(result.dtype)
    return not ((values > low - 1) & (values < high + 1)).all()


def _cast(node: NodeProto, operands: list[Array], result: Array) -> bool:
    return is_float(operands[0].dtype) and _is_integer(result) and _does_not_fit(widened(operands[0]), result)


def _division(node: NodeProto, operands: list[Array], result: Array) -> bool:
    dividend, divisor = operands
    return _is_integer(result) and bool(
        (divisor == 0).any() or ((widened(divisor) == -1) & (dividend == limits_of(result.dtype)[0])).any()
    )


def _power(node: NodeProto, operands: list[Array], result: Array) -> bool:
    """Tell whether a power is undefined. References compute a power of integers in floats."""
    exact = np.power(*map(widened, operands))
    return _is_integer(result) and (
        _does_not_fit(exact, result) or bool((np.abs(exact) > 2**53).any() or (exact % 1).any())
    )


def _shift(node: NodeProto, operands: list[Array], result: Array) -> bool:
    return bool((operands[1] >= 8 * result.itemsize).any())


def _scatter(node: NodeProto, operands: list[Array], result: Array) -> bool:
    attributes = {each.name: each for each in node.attribute}
    if "reduction" in attributes and attributes["reduction"].s != b"none":
        return False
    data, indices = operands[:2]
    if node.op_type == "ScatterND":
        places = indices.reshape(-1, indices.shape[-1]) % data.shape[: indices.shape[-1]]
        return len(np.unique(places, axis=0)) < len(places)
    axis = attributes["axis"].i if "axis" in attributes else 0
    return not np.diff(np.sort(indices % data.shape[axis], axis), axis=axis).all()


def _no_range(node: NodeProto, operands: list[Array], result: Array) -> bool:
    return not operands[0].any()


def _suppression(node: NodeProto, operands: list[Array], result: Array) -> bool:
    boxes, scores = operands[:2]
    is_centred = any(each.name == "center_point_box" and each.i for each in node.attribute)
    sides = boxes[..., 2:] if is_centred else np.abs(boxes[..., 2:] - boxes[..., :2])
    return not ((sides > 0).all() and np.diff(np.sort(scores)).all())


_RULES: dict[str, tuple[Rule, str]] = {
    **dict.fromkeys(("Cast", "CastLike"), (_cast, "gets a value that its type cannot hold")),
    **dict.fromkeys(("Div", "Mod"), (_division, "divides by zero or overflows")),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), (_scatter, "writes twice to one place")),
    "NonMaxSuppression": (_suppression, "gets equal scores or an empty box"),
    "Pow": (_power, "has a result that its type cannot hold"),
    "BitShift": (_shift, "shifts by the type's whole width"),
    "DynamicQuantizeLinear": (_no_range, "divides by a range of zero"),
}


def _leaves_the_numbers(operands: list[Array], result: Array) -> bool:
    """What follows a NaN or an overflow depends on how ops are fused, and on how each takes a maximum."""
    if not is_float(result.dtype) or np.isfinite(result := widened(result)).all():
        return False
    return bool(np.isnan(result).any()) or (bool(operands) and all(np.isfinite(widened(a)).all() for a in operands))


def why_undefined(
    nodes: Sequence[NodeProto], values: Mapping[str, Array], is_made_up: bool, read_outside: Sequence[str] = ()
) -> str:
    """Say why a result of one graph's nodes is undefined, given their values.

    The user's own data may well be meant to give NaN or infinity.
    """
    read = {*read_outside, *(name for node in nodes for name in node.input)}
    with np.errstate(all="ignore"):
        for node in nodes:
            names = [name for name in node.input if name]
            if node.output[0] not in values or not all(name in values for name in names):
                continue
            operands, result = [values[name] for name in names], values[node.output[0]]
            if node.op_type in _RULES and _RULES[node.op_type][0](node, operands, result):
                return f"{node.op_type} {_RULES[node.op_type][1]}"
            if is_made_up and node.output[0] in read and _leaves_the_numbers(operands, result):
                return f"{node.op_type} overflows or gives NaN"
    return ""

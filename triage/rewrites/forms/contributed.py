"""onnxruntime's own ops of the domain com.microsoft, which its optimizer and its quantizer write, as standard ones."""

import math
from typing import Any

import onnx_ir as ir

from triage.rewrites.sites import Declined, OpBuilder, Site

_FLOAT = ir.DataType.FLOAT
_MASKED = -10000.0
"""What Attention adds to the score of a masked position, unless the node names another value."""


def _activated(op: OpBuilder, x: Any, name: str | None, parameters: list[float]) -> ir.Value:
    if name == "Clip":
        x = op.Min(op.Max(x, parameters[0]), parameters[1])
    elif name in ("LeakyRelu", "HardSigmoid"):
        x = getattr(op, name)(x, **dict(zip(("alpha", "beta"), parameters, strict=False)))
    elif name in ("Relu", "Tanh", "Sigmoid"):
        x = getattr(op, name)(x)
    elif name:
        raise Declined
    result: ir.Value = x
    return result


def _own_attributes(at: Site) -> dict[str, Any]:
    return {name: value for name, value in at.attributes.items() if not name.startswith("activation")}


def fused_conv(at: Site) -> ir.Value:
    x = at.op.Conv(*at.node.inputs[:3], **_own_attributes(at))
    x = at.op.Add(x, at.operand(3)) if at.has(3) else x
    return _activated(at.op, x, at.attribute("activation"), list(at.attribute("activation_params", ())))


def fused_gemm(at: Site) -> ir.Value:
    parameters = [at.attribute(name) for name in ("activation_alpha", "activation_beta") if name in at.attributes]
    x = at.op.Gemm(*at.node.inputs, **_own_attributes(at))
    return _activated(at.op, x, at.attribute("activation"), parameters)


def bias_gelu(at: Site) -> ir.Value:
    op, x = at.op, at.op.Add(at.operand(0), at.operand(1))
    result: ir.Value = op.Mul(op.Mul(x, 0.5), op.Add(op.Erf(op.Mul(x, math.sqrt(0.5))), 1.0))
    return result


def _normalized(at: Site, x: Any, scale: int) -> Any:
    """Normalize the last axis. The operands from `scale` on are its scale and its bias."""
    op = at.op
    centred = op.Sub(x, at.reduce("ReduceMean", x, [-1], keep=True))
    variance = at.reduce("ReduceMean", op.Mul(centred, centred), [-1], keep=True)
    y = op.Mul(op.Div(centred, op.Sqrt(op.Add(variance, at.attribute("epsilon", 1e-12)))), at.operand(scale))
    return op.Add(y, at.operand(scale + 1)) if at.has(scale + 1) else y


def skip_layer_normalization(at: Site) -> list[ir.Value]:
    """Add a skip connection and normalize. The statistics among its results are only for training."""
    if at.dtype(0) != _FLOAT or any(each.uses() or each.is_graph_output() for each in at.node.outputs[1:3]):
        raise Declined
    total = at.op.Add(at.operand(0), at.operand(1))
    total = at.op.Add(total, at.operand(4)) if at.has(4) else total
    y = _normalized(at, total, scale=2)
    return [y, at.op.Identity(y), at.op.Identity(y), total]


def embed_layer_normalization(at: Site) -> list[ir.Value]:
    """Add the embeddings of words, positions and segments, and normalize. The second result counts each mask."""
    op = at.op
    if at.dtype(2) != _FLOAT:
        raise Declined
    positions = at.operand(8) if at.has(8) else op.Range(op.constant(0, "int64"), at.size(0, 1), 1)
    total = op.Add(op.Gather(at.operand(2), at.operand(0)), op.Gather(at.operand(3), positions))
    total = op.Add(total, op.Gather(at.operand(4), at.operand(1))) if at.has(1) else total
    mask = at.operand(7) if at.has(7) else op.Mul(at.operand(0), 0)
    return [_normalized(at, total, scale=5), at.reduce("ReduceSum", mask, [1]), total]


def _is_unmasked(at: Site) -> Any:
    """Read Attention's mask, which is each row's length or a row of ones and zeros, as one for the scores."""
    op, mask = at.op, at.operand(3)
    if len(at.dims(3)) == 2:
        return op.Unsqueeze(op.Greater(mask, 0), [1, 2])
    if len(at.dims(3)) != 1:
        raise Declined
    positions = op.Range(op.constant(0, "int64"), at.size(0, 1), 1)
    return op.Less(positions, op.Unsqueeze(op.Cast(mask, to=ir.DataType.INT64), [1, 2, 3]))


def attention(at: Site) -> ir.Value:
    """Write an encoder's self-attention, which has no cache."""
    op, heads = at.op, at.attribute("num_heads")
    is_plain = not (at.has(4) or at.attribute("unidirectional", 0) or at.attribute("do_rotary", 0))
    if not (at.node.domain and is_plain and len(at.node.outputs) == 1):
        raise Declined
    widths = at.attribute("qkv_hidden_sizes", [at.static_size(1, 1) // 3] * 3)
    packed = op.MatMul(at.operand(0), at.operand(1))
    packed = op.Add(packed, at.operand(2)) if at.has(2) else packed

    def by_head(number: int, order: list[int]) -> Any:
        part = op.Slice(packed, [sum(widths[:number])], [sum(widths[: number + 1])], [2])
        return op.Transpose(op.Reshape(part, [0, 0, heads, widths[number] // heads]), perm=order)

    scale = at.attribute("scale", 0.0) or (widths[0] // heads) ** -0.5
    scores = op.Mul(op.MatMul(by_head(0, [0, 2, 1, 3]), by_head(1, [0, 2, 3, 1])), scale)
    if at.has(3):
        scores = op.Where(_is_unmasked(at), scores, op.Add(scores, at.attribute("mask_filter_value", _MASKED)))
    scores = op.Add(scores, at.operand(5)) if at.has(5) else scores
    mixed = op.MatMul(op.Softmax(scores, axis=-1), by_head(2, [0, 2, 1, 3]))
    result: ir.Value = op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, widths[2]])
    return result


def _whole_numbers(at: Site, index: int, zero: int) -> Any:
    """Take a quantized operand as floats, less its zero point."""
    values = at.op.Cast(at.operand(index), to=_FLOAT)
    return at.op.Sub(values, at.op.Cast(at.operand(zero), to=_FLOAT)) if at.has(zero) else values


def matmul_integer_to_float(at: Site) -> ir.Value:
    op = at.op
    y = op.Mul(op.MatMul(_whole_numbers(at, 0, zero=4), _whole_numbers(at, 1, zero=5)), op.Mul(*at.node.inputs[2:4]))
    result: ir.Value = op.Add(y, at.operand(6)) if at.has(6) else y
    return result


def in_256_steps(op: OpBuilder, x: Any) -> Any:
    """Round floats as DynamicQuantizeLinear does, and scale them back."""
    low, high = op.Min(op.ReduceMin(x, keepdims=0), 0.0), op.Max(op.ReduceMax(x, keepdims=0), 0.0)
    step = op.Where(op.Equal(low, high), 1.0, op.Div(op.Sub(high, low), 255.0))
    zero = op.Round(op.Neg(op.Div(low, step)))
    steps = op.Min(op.Max(op.Add(op.Round(op.Div(x, step)), zero), 0.0), 255.0)
    return op.Mul(op.Sub(steps, zero), step)


def dynamic_quantize_matmul(at: Site) -> ir.Value:
    op = at.op
    y = op.Mul(op.MatMul(in_256_steps(op, at.operand(0)), _whole_numbers(at, 1, zero=3)), at.operand(2))
    result: ir.Value = op.Add(y, at.operand(4)) if at.has(4) else y
    return result

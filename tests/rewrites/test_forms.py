"""Each equivalent form gives what onnxruntime gives for the op itself: over the op's whole family, at the edges of its
values, and when IREE compiles it."""

import re
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from ml_dtypes import finfo
from onnx import TensorProto as T
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tests.support import builders
from tests.support.running import run
from triage import api
from triage.remedies.kinds.forms import FORMS
from triage.rewrites import worker as rewrite_onnx

SAMPLES = 30
MICROSOFT = "com.microsoft"
FED = {"GridSample": (0, 1), "Pow": (0, 1), "Mod": (0, 1), "Loop": (3,)}
"""The operands that are data, where that is not the first alone."""
ON_DYNAMIC_SIZES = (
    "elementwise.explicit_broadcast",
    "indexing.reshape_in_two_steps",
    "indexing.reshape_through_a_vector",
    "recurrent.cell_as_loop",
)


@dataclass
class Example:
    operands: list
    """Arrays, or None for one that is left out."""
    attributes: dict = field(default_factory=dict)
    fed: tuple = (0,)
    """The operands that are inputs. The others are constants."""
    opset: int = 19
    dynamic: tuple = ()
    """Axes of the first operand."""
    results: int = 1
    domain: str = ""


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def floats(self, *shape, scale=1.0):
        return np.asarray(self.random.uniform(-scale, scale, shape), np.float32)

    def scales(self, *shape):
        return np.asarray(self.random.uniform(0.01, 0.1, shape), np.float32)

    def integers(self, dtype, *shape):
        return np.asarray(self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape), dtype)

    def some(self, things):
        return tuple(thing for thing in things if self.one(False, True))


def pad(draw):
    shape = draw.numbers(3, 6, draw.number(1, 4))
    axes = draw.one(None, [int(axis) - len(shape) for axis in draw.random.permutation(len(shape))[:2]])
    pads = np.array(draw.numbers(0, 2, 2 * len(axes or shape)))
    operands = [draw.floats(*shape), pads, None, axes and np.array(axes)]
    mode = {"mode": draw.one("reflect", "edge", "wrap")}
    return Example(operands, mode, fed=draw.one((0,), (0, 1)), dynamic=draw.some(range(len(shape))))


def conv(draw, integers=False):
    count, groups = draw.number(1, 3), draw.number(1, 2)
    kernel, dilations = draw.numbers(1, 3, count), draw.numbers(1, 2, count)
    sizes = [(k - 1) * d + draw.number(1, 4) for k, d in zip(kernel, dilations, strict=True)]
    shapes = [2, 2 * groups, *sizes], [groups, 2, *kernel]
    operands = [draw.integers(np.uint8, *shape) if integers else draw.floats(*shape) for shape in shapes]
    operands.append(draw.integers(np.uint8) if integers else draw.floats(groups))
    strides, pads = [draw.number(2, 3), *draw.numbers(1, 3, count - 1)], draw.numbers(0, 1, 2 * count)
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "group": groups}
    return Example(operands, attributes, dynamic=draw.some([0, 2]))


def conv_for_products(draw, depthwise=False):
    """Some kernels are large enough to be gathered."""
    count, channels = draw.number(1, 3), draw.number(2, 3)
    kernel = draw.one(
        draw.numbers(1, 3, count), [1] * count, [3] * count if depthwise else [(50, 8, 4)[count - 1]] * count
    )
    dilations = draw.numbers(1, 2, count)
    padding = draw.one({"pads": draw.numbers(0, 2, 2 * count)}, {}, {"auto_pad": draw.one("SAME_UPPER", "SAME_LOWER")})
    dilations = [1] * count if "auto_pad" in padding else dilations
    sizes = [(k - 1) * d + draw.number(1, 5) for k, d in zip(kernel, dilations, strict=True)]
    outputs = channels if depthwise else 4
    weights = draw.floats(outputs, 1 if depthwise else channels, *kernel)
    operands = [draw.floats(draw.number(1, 2), channels, *sizes), weights, *draw.some([draw.floats(outputs)])]
    strides = [
        min(stride, k) if "auto_pad" in padding else stride
        for stride, k in zip(draw.numbers(1, 3, count), kernel, strict=True)
    ]
    attributes = {"strides": strides, "dilations": dilations, "group": channels if depthwise else 1} | padding
    return Example(
        operands, attributes, draw.one((0,), (0, 1)), dynamic=draw.some([0] if "auto_pad" in padding else [0, 2])
    )


def upsampling(draw):
    kernel = draw.numbers(1, 3, count := draw.number(1, 3))
    operands = [draw.floats(2, 3, *draw.numbers(1, 4, count)), draw.floats(3, 2, *kernel), *draw.some([draw.floats(2)])]
    return Example(operands, {"strides": kernel}, dynamic=draw.some([0, 2]))


def conv_transpose(draw):
    count, groups = draw.number(1, 3), draw.number(1, 3)
    kernel, strides, sizes = draw.numbers(3, 4, count), draw.numbers(1, 3, count), draw.numbers(2, 4, count)
    operands = [draw.floats(2, 2 * groups, *sizes), draw.floats(2 * groups, 3, *kernel), draw.floats(3 * groups)]
    attributes = {"strides": strides, "group": groups, "dilations": draw.numbers(1, 2, count)}
    attributes["output_padding"] = [draw.number(0, stride - 1) for stride in strides]
    shape = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    padding = draw.one(
        {"pads": draw.numbers(0, 1, 2 * count)},
        {"auto_pad": draw.one("SAME_UPPER", "SAME_LOWER", "VALID")},
        {"output_shape": shape},
    )
    dynamic = draw.some([0] if "output_shape" in padding else [0, 2])
    return Example(operands, attributes | padding, fed=draw.one((0,), (0, 1, 2)), dynamic=dynamic)


def resize(draw):
    shape, mode = [1, 2, *draw.numbers(3, 7, 2)], draw.one("nearest", "linear", "cubic")
    coordinates = draw.one("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates, "axes": [2, 3]}
    if mode == "nearest":
        attributes["nearest_mode"] = draw.one("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    elif coordinates == "half_pixel":
        attributes["antialias"] = draw.one(0, 1)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": draw.one(-0.5, -0.75), "exclude_outside": draw.one(0, 1)}
    scales = np.array([draw.one(0.8, 1.5, 2, 2.7) for _ in range(2)], np.float32)
    last = draw.one([scales], [None, np.array(draw.numbers(2, 11, 2))])
    return Example([draw.floats(*shape), None, *last], attributes, dynamic=draw.some([0]))


def grid_sample(draw):
    count = draw.number(2, 3)
    mode = draw.one("linear", "nearest", *["cubic"] * (count == 2))
    padding = draw.one("zeros", "border", "reflection")
    operands = [draw.floats(2, 2, *draw.numbers(2, 5, count)), draw.floats(2, *draw.numbers(1, 3, count), count)]
    # Outside the image, onnxruntime's cubic border is not the one that the op defines.
    operands[1] *= 0.4 if (mode, padding) == ("cubic", "border") else 1.8
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": draw.one(0, 1)}
    return Example(operands, attributes, fed=(0, 1), opset=20, dynamic=draw.some([0, 2, 3]))


def pool(draw, **more):
    count = draw.number(1, 3)
    attributes = {"kernel_shape": draw.numbers(2, 3, count), "strides": draw.numbers(1, 2, count), **more}
    explicit = {"pads": draw.numbers(0, 1, 2 * count), "dilations": draw.numbers(1, 2, count)}
    explicit["ceil_mode"] = draw.one(0, 1)
    attributes |= draw.one(explicit, {"auto_pad": draw.one("SAME_UPPER", "SAME_LOWER", "VALID")})
    return Example([draw.floats(2, 2, *draw.numbers(5, 8, count))], attributes, opset=22, dynamic=draw.some([0, 1]))


def col2im(draw):
    count = draw.number(1, 3)
    image, block = np.array(draw.numbers(5, 7, count)), np.array(draw.numbers(1, 3, count))
    strides, dilations, pads = draw.numbers(1, 2, count), draw.numbers(1, 2, count), draw.numbers(0, 1, 2 * count)
    blocks = (image + pads[:count] + pads[count:] - dilations * (block - 1) - 1) // strides + 1
    attributes = {"strides": strides, "dilations": dilations, "pads": pads}
    return Example([draw.floats(2, 2 * block.prod(), blocks.prod()), image, block], attributes, dynamic=draw.some([0]))


def compress(draw):
    shape = draw.numbers(2, 4, draw.number(1, 3))
    axis = draw.one({}, {"axis": draw.number(-len(shape), len(shape) - 1)})
    return Example([draw.floats(*shape), draw.floats(2) > 0], axis, fed=(0, 1), dynamic=draw.some([0]))


def dft(draw):
    shape, opset = [2, *draw.numbers(2, 8, draw.number(1, 3)), draw.number(1, 2)], draw.one(17, 20)
    axis, length = draw.number(1, len(shape) - 2), draw.one(None, np.array(draw.number(2, 10)))
    attributes = draw.one({}, {"inverse": 1}, {"onesided": int(shape[-1] == 1)})
    if opset == 17:
        return Example([draw.floats(*shape), length], attributes | {"axis": axis}, opset=17, dynamic=draw.some([0]))
    return Example([draw.floats(*shape), length, np.array(axis - len(shape))], attributes, opset=20)


def stft(draw):
    length, last = draw.one(4, 6, 8, 9), draw.one([], [1])
    window = draw.one([draw.floats(length)], [None, np.array(length)])
    operands = [draw.floats(2, draw.number(12, 30), *last), np.array(draw.number(1, 5)), *window]
    return Example(operands, {"onesided": draw.one(0, 1)}, dynamic=draw.some([0, 1]))


def _quantization(draw):
    """The data's shape, the parameters' shape, and the attributes."""
    shape = draw.numbers(2, 7, draw.number(1, 3))
    axis, block = draw.number(-len(shape), len(shape) - 1), draw.number(2, 3)
    blocked = list(shape)
    blocked[axis] = -(-shape[axis] // block)
    each = draw.one(([], {}), ([shape[axis]], {"axis": axis}), (blocked, {"axis": axis, "block_size": block}))
    return shape, *each, draw.one(np.int8, np.uint8, np.int16, np.uint16)


def quantize(draw):
    shape, each, attributes, dtype = _quantization(draw)
    operands = [draw.floats(*shape, scale=9), draw.scales(*each), draw.one(None, draw.integers(dtype, *each))]
    return Example(operands, attributes, fed=draw.one((0,), (0, 1, 2)), opset=21, dynamic=draw.some([0]))


def dequantize(draw):
    shape, each, attributes, dtype = _quantization(draw)
    operands = [draw.integers(dtype, *shape), draw.scales(*each), draw.one(None, draw.integers(dtype, *each))]
    return Example(operands, attributes, fed=draw.one((0,), (0, 1, 2)), opset=21, dynamic=draw.some([0]))


def quantized_matmul(draw):
    dtype, (rows, depth, columns) = draw.one(np.int8, np.uint8), draw.numbers(2, 5, 3)
    each = draw.one([], [1], [columns])
    a = [draw.integers(dtype, *draw.one([], [2]), rows, depth), draw.scales(), draw.integers(dtype)]
    b = [draw.integers(dtype, depth, columns), draw.scales(*each), draw.integers(dtype, *each)]
    return Example([*a, *b, np.asarray(draw.scales() * 9), draw.integers(dtype)], fed=(0, 3), opset=21)


def mod(draw):
    dtype = draw.one(np.int8, np.int32, np.int64)
    dividend, divisor = draw.random.integers(-99, 99, (3, 4)), draw.random.choice([-7, -2, 1, 3, 8], draw.one(1, 4))
    return Example([dividend.astype(dtype), divisor.astype(dtype)], fed=draw.one((0,), (0, 1)))


def cast(draw):
    to = draw.one(T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ)
    values = draw.floats(40, scale=draw.one(1, 300, 60000)).astype(draw.one(np.float32, np.float16))
    values[:2] = np.array([0.98, -0.9]) * float(finfo(helper.tensor_dtype_to_np_dtype(to)).smallest_normal)
    return Example([values], {"to": to, "saturate": draw.one(0, 1)})


def cast_to_unsigned(draw):
    return Example([np.abs(draw.floats(40, scale=255))], {"to": T.UINT8})


def cast_like(draw, cast=cast):
    example = cast(draw)
    like = np.zeros(1, helper.tensor_dtype_to_np_dtype(example.attributes.pop("to")))
    return Example([*example.operands, like], example.attributes)


def layer_normalization(draw):
    shape = draw.numbers(3, 6, draw.number(2, 3))
    axis = draw.number(1 - len(shape), len(shape) - 1)
    operands = [draw.floats(*shape), draw.floats(*shape[axis:]), draw.one(None, draw.floats(*shape[axis:]))]
    return Example(operands, {"axis": axis, "epsilon": draw.one(1e-5, 0.1)}, results=draw.number(1, 3))


def group_normalization(draw):
    groups, opset = draw.number(1, 3), draw.one(18, 21)
    scales = [draw.floats(groups if opset < 21 else 2 * groups) for _ in range(2)]
    return Example([draw.floats(2, 2 * groups, *draw.numbers(2, 4, 2)), *scales], {"num_groups": groups}, opset=opset)


def log_sum_exp(draw):
    axes = draw.one(None, np.array([-1]), np.array([0, 2]))
    return Example([draw.floats(2, 3, 4, scale=draw.one(1, 300)), axes], {"keepdims": draw.one(0, 1)})


def unary(draw):
    return Example([draw.floats(3, 8, scale=draw.one(1, 20, 300))], dynamic=draw.some([0]))


def power(draw):
    exponents = draw.random.integers(-3, 5, 4).astype(draw.one(np.int32, np.int64, np.float32))
    return Example([draw.floats(3, 4, scale=3), draw.one(exponents, draw.floats(4))], fed=(0, 1))


def broadcasting(draw, op):
    arrays = [draw.floats(*shape, scale=3) for shape in ((draw.one(1, 3), draw.one(1, 4)), draw.one((3, 4), (4,)))]
    if op in ("Pow", "PRelu"):
        arrays[0] = np.abs(draw.floats(3, 4)) if op == "Pow" else draw.floats(3, 4)
    arrays = [array > 0 for array in arrays] if op in ("And", "Or", "Xor") else arrays
    arrays = [arrays[0] > 0, arrays[1], draw.floats(4)] if op == "Where" else arrays
    return Example(arrays, {"fmod": 1} if op == "Mod" else {}, fed=(0, 1), dynamic=(0, 1))


def reshape(draw):
    leading, tail = draw.numbers(1, 3, draw.number(1, 2)), draw.numbers(2, 4, draw.number(2, 3))
    target = draw.one([-1, np.prod(tail)], [0, -1], [-1], [-1, tail[-1]])
    return Example([draw.floats(*leading, *tail), np.array(target)], dynamic=tuple(range(len(leading))))


def cell(draw, gates):
    """RNN, GRU or LSTM, by the number of its gates."""
    (length, batch, width, hidden), direction = draw.numbers(1, 4, 4), draw.one("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    operands = [draw.floats(length, batch, width), *(draw.floats(ways, gates * hidden, n) for n in (width, hidden))]
    operands += [draw.one(None, draw.floats(ways, 2 * gates * hidden))]
    operands += [draw.one(None, np.int32(draw.numbers(1, length, batch)))]
    operands += [draw.one(None, draw.floats(ways, batch, hidden)) for _ in range(1 + (gates == 4))]
    attributes = {"hidden_size": hidden, "direction": direction} | draw.one({}, {"clip": 0.7})
    attributes |= {"linear_before_reset": draw.one(0, 1)} if gates == 3 else {}
    return Example(operands, attributes, dynamic=draw.some([0, 1]), results=draw.number(1, 2 + (gates == 4)))


def quantized_lstm(draw):
    """With one sequence, since onnxruntime quantizes the states of a batch in parts."""
    length, width, hidden = draw.numbers(2, 5, 3)
    ways, dtype = draw.number(1, 2), draw.one(np.int8, np.uint8)
    # Where a CPU adds two products in 16 bits, onnxruntime saturates on larger weights.
    weights = [draw.integers(dtype, ways, n, 4 * hidden) // 2 for n in (width, hidden)]
    each = draw.one([], [4 * hidden])
    parameters = [draw.scales(ways, *each) / 5, np.full((ways, *each), 0 if dtype == np.int8 else 64, dtype)] * 2
    operands = [draw.floats(length, 1, width), *weights, draw.floats(ways, 8 * hidden), *[None] * 4, *parameters]
    attributes = {"hidden_size": hidden, "direction": ("forward", "bidirectional")[ways - 1]}
    return Example(operands, attributes, dynamic=draw.some([0]), results=draw.number(1, 3), domain=MICROSOFT)


def scan(draw):
    body = "b (float[3] a, float[3] e) => (float[3] c, float[3] o) { p = Mul(a, e) c = Add(p, e) o = Tanh(c) }"
    axis, length = draw.one(0, 1, -1), draw.number(1, 5)
    attributes = {"body": onnx.parser.parse_graph(body), "num_scan_inputs": 1, "scan_input_axes": [axis]}
    attributes |= {f"scan_{side}_directions": [draw.one(0, 1)] for side in ("input", "output")}
    attributes["scan_output_axes"] = [draw.one(0, 1, -1)]
    return Example([draw.floats(3), draw.floats(*((3, length) if axis else (length, 3)))], attributes, results=2)


def branches(draw):
    graph = "b () => (float[3] o) {{ k = Constant<value = float[3] {{1, 2, 3}}>() o = {}(k) }}"
    attributes = {
        f"{side}_branch": onnx.parser.parse_graph(graph.format(op)) for side, op in (("then", "Neg"), ("else", "Exp"))
    }
    return Example([np.full([1] * draw.number(2, 3), draw.one(True, False))], attributes)


LOOP_BODY = """b (int64 i, bool c, int32 k, float[3] a, int32 n)
    => (bool d, int32 l, float[3] e, int32 m, float[3] o) {{
    one = Constant<value = int32 {{1}}>()
    l = Add(k, one)
    m = Identity(n)
    f = Cast<to = 1>(k)
    e = Add(a, f)
    o = Tanh(e)
    {}
}}"""


def loop(draw):
    """A count of turns, or a condition as TensorFlow's converter writes it, or both."""
    less = "p = Cast<to = 1>(l) q = Cast<to = 1>(n) d = Less(p, q)"
    most, condition = draw.one((draw.number(1, 4), "d = Identity(c)"), (None, less), (draw.number(1, 4), less))
    operands = [most and np.array(most), np.array(True), np.array(draw.number(0, 2), np.int32), draw.floats(3)]
    body = onnx.parser.parse_graph(LOOP_BODY.format(condition))
    operands.append(np.array(draw.number(0, 6), np.int32))
    return Example(operands, {"body": body}, fed=draw.one((3,), (3, 4)), results=4)


def non_zero(draw):
    values = draw.floats(*draw.numbers(1, 4, draw.number(1, 3)))
    return Example([draw.one(values > 0, np.maximum(values, 0), values > 99)], {}, dynamic=draw.some([0]))


def reverse_sequence(draw):
    shape, time_axis = draw.numbers(1, 4, draw.number(2, 4)), draw.one(0, 1)
    lengths = np.array(draw.numbers(1, shape[time_axis], shape[1 - time_axis]))
    attributes = {"time_axis": time_axis, "batch_axis": 1 - time_axis}
    return Example([draw.floats(*shape), lengths], attributes, fed=draw.one((0,), (0, 1)), dynamic=draw.some([0, 1]))


def fused_conv(draw):
    example = conv(draw)
    name, parameters = draw.one(("Relu", []), ("Clip", [0.0, 0.6]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.1]))
    example.attributes |= {"activation": name} | ({"activation_params": parameters} if parameters else {})
    return replace(example, domain=MICROSOFT)


def fused_gemm(draw):
    activation = draw.one({"activation": "Relu"}, {"activation": "LeakyRelu", "activation_alpha": 0.2})
    operands = [draw.floats(2, 3), draw.floats(4, 3), draw.floats(4)]
    return Example(operands, {"transB": 1, "alpha": draw.one(1.0, 0.5)} | activation, domain=MICROSOFT)


def skip_layer_normalization(draw):
    operands = [draw.floats(2, 3, 4), draw.floats(2, 3, 4), *(draw.floats(4) for _ in range(draw.number(1, 3)))]
    return Example(operands, {"epsilon": draw.one(1e-12, 0.1)}, dynamic=draw.some([0, 1]), domain=MICROSOFT)


def embed_layer_normalization(draw):
    ids, segments = (np.int32(draw.random.integers(0, count, (2, 5))) for count in (9, 2))
    tables = [draw.floats(count, 4) for count in (9, 7, 2)]
    mask = draw.one(None, np.int32(np.arange(5) < np.array([[5], [3]])))
    operands = [ids, segments, *tables, draw.floats(4), draw.floats(4), mask]
    return Example(operands, dynamic=draw.some([0, 1]), results=2, domain=MICROSOFT)


def attention(draw):
    mask = draw.one(None, np.int32([5, 2]), np.int32(np.arange(5) < np.array([[4], [3]])))
    operands = [draw.floats(2, 5, 6), draw.floats(6, 24), draw.floats(24), mask]
    attributes = {"num_heads": draw.one(1, 2, 4)} | draw.one({}, {"scale": 0.2})
    return Example(operands, attributes, dynamic=draw.some([0, 1]), domain=MICROSOFT)


def quantized_product(draw, is_dynamic):
    dtype, each = draw.one(np.int8, np.uint8), draw.one([], [4])
    b, scale, zero = draw.integers(dtype, 5, 4) // 2, draw.scales(*each), draw.integers(dtype, *each) // 2
    if is_dynamic:
        operands = [draw.floats(2, 3, 5), b, scale, zero]
    else:
        operands = [draw.integers(np.uint8, 2, 3, 5), b, draw.scales(), scale, draw.integers(np.uint8), zero]
    return Example([*operands, *draw.some([draw.floats(4)])], domain=MICROSOFT)


FAMILIES = {
    "RNN": lambda draw: cell(draw, 1),
    "GRU": lambda draw: cell(draw, 3),
    "LSTM": lambda draw: cell(draw, 4),
    "If": branches,
    "Scan": scan,
    "Loop": loop,
    "NonZero": non_zero,
    "ReverseSequence": reverse_sequence,
    "DynamicQuantizeLSTM": quantized_lstm,
    "DynamicQuantizeMatMul": lambda draw: quantized_product(draw, is_dynamic=True),
    "MatMulIntegerToFloat": lambda draw: quantized_product(draw, is_dynamic=False),
    "FusedConv": fused_conv,
    "FusedGemm": fused_gemm,
    "BiasGelu": lambda draw: Example([draw.floats(3, 4, scale=4), draw.floats(4)], domain=MICROSOFT),
    "SkipLayerNormalization": skip_layer_normalization,
    "EmbedLayerNormalization": embed_layer_normalization,
    "Attention": attention,
    "Reshape": reshape,
    "LayerNormalization": layer_normalization,
    "GroupNormalization": group_normalization,
    "ReduceLogSumExp": log_sum_exp,
    "Softplus": unary,
    "Mish": unary,
    "Pow": power,
    "Pad": pad,
    "Conv": conv,
    "ConvInteger": lambda draw: conv(draw, integers=True),
    "ConvTranspose": conv_transpose,
    "Resize": resize,
    "GridSample": grid_sample,
    "MaxPool": pool,
    "AveragePool": lambda draw: pool(draw, count_include_pad=draw.one(0, 1)),
    "LpPool": lambda draw: pool(draw, p=draw.number(1, 3)),
    "Col2Im": col2im,
    "Compress": compress,
    "DFT": dft,
    "STFT": stft,
    "QuantizeLinear": quantize,
    "DequantizeLinear": dequantize,
    "QLinearMatMul": quantized_matmul,
    "Mod": mod,
    "Cast": cast,
    "CastLike": cast_like,
}


def model_of(op, example):
    """The op with each result cast to float32, which onnxruntime can hand back, and the inputs for it."""
    names = ["" if array is None else f"x{index}" for index, array in enumerate(example.operands)]
    arrays = {name: array for name, array in zip(names, example.operands, strict=True) if name}
    feeds = {name: array for name, array in arrays.items() if int(name[1:]) in example.fed}
    inputs = []
    for name, array in feeds.items():
        dims = [None if name == "x0" and axis in example.dynamic else size for axis, size in enumerate(array.shape)]
        inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), dims))
    results = [f"y{index}" for index in range(example.results)]
    nodes = [helper.make_node(op, names, results, name="chosen", domain=example.domain, **example.attributes)]
    nodes += [helper.make_node("Cast", [name], [f"{name}_float"], to=T.FLOAT) for name in results]
    outputs = [helper.make_tensor_value_info(f"{name}_float", T.FLOAT, None) for name in results]
    stored = [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in feeds]
    opsets = [helper.make_opsetid("", example.opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", inputs, outputs, stored)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def outputs_of(model, feeds):
    if model.graph.node[0].op_type == "Col2Im" and list(model.graph.initializer[0].dims) != [2]:
        # onnxruntime's own Col2Im differs from the op's definition, except on images of two dimensions.
        return ReferenceEvaluator(model).run(None, feeds)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


EACH_FORM = [(op, form.function) for form in FORMS for op in form.ops]


def example_of(op, form, seed):
    if form == "elementwise.cast_through_int64":
        return cast_to_unsigned(Draw(seed)) if op == "Cast" else cast_like(Draw(seed), cast_to_unsigned)
    if form.startswith("conv_products"):
        return conv_for_products(Draw(seed), depthwise="shifted" in form)
    if form == "indexing.reshape_through_a_vector":
        return Example([Draw(seed).floats(Draw(seed).number(1, 3), 12), np.array([-1, 4])], dynamic=(0, 1))
    if form == "conv.without_idle_strides":
        return Example([Draw(seed).floats(1, 2, 3 + seed % 2, 3), Draw(seed).floats(3, 2, 3, 3)], {"strides": [2, 2]})
    if form == "conv.transposed_as_matmul":
        return upsampling(Draw(seed))
    return broadcasting(Draw(seed), op) if form == "elementwise.explicit_broadcast" else FAMILIES[op](Draw(seed))


def in_its_form(original, op, form, example):
    model = ir.from_proto(onnx.ModelProto.FromString(original.SerializeToString()))
    chosen = model.graph.node("chosen")
    nodes = {"op": op, "attributes": {"to": repr(example.attributes["to"])} if op == "Cast" else {}}
    assert rewrite_onnx.apply(model, [("equivalent", {"nodes": nodes, "form": form})]), example
    assert chosen not in list(model.graph)
    return ir.to_proto(model)


def test_a_conv_with_several_results_keeps_its_stride_while_a_narrower_form_is_tried():
    original, _ = model_of("Conv", Example([Draw(0).floats(1, 2, 9), Draw(0).floats(3, 2, 3)], {"strides": [2]}))
    rewrite = ("equivalent", {"nodes": {"op": "Conv"}, "form": "conv.without_idle_strides"})
    assert not rewrite_onnx.apply(ir.from_proto(original), [rewrite])


def at_the_edges(x):
    """The first operand with one value far out at a time."""
    is_float = x.dtype.kind == "f"
    limits = np.finfo(x.dtype) if is_float else np.iinfo(x.dtype) if x.dtype.kind != "b" else None
    for value in (
        (np.inf, -np.inf, limits.max / 4, limits.min / 4) if is_float else (limits and (limits.max, limits.min)) or ()
    ):
        for place in {0, x.size // 2}:
            (changed := x.copy()).flat[place] = value
            yield changed


@pytest.mark.parametrize(("op", "form"), EACH_FORM)
def test_a_form_computes_what_its_op_does(op, form):
    for seed in range(4 if form == "elementwise.explicit_broadcast" else SAMPLES):
        example = example_of(op, form, seed)
        original, feeds = model_of(op, example)
        changed = in_its_form(original, op, form, example)
        for ours, theirs in zip(outputs_of(changed, feeds), outputs_of(original, feeds), strict=True):
            assert ours.shape == theirs.shape, (seed, example.attributes)
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, err_msg=f"{seed} {example.attributes}")


SPREADING = "int64|Normal|FT|recurrent|loops|DynamicQuantize|Attention"
"""A cast to an integer is not defined for extreme values, and each result of the others depends on a whole row."""


@pytest.mark.parametrize(("op", "form"), [each for each in EACH_FORM if not re.search(SPREADING, str(each))])
def test_an_extreme_value_spreads_no_further_in_a_form_than_in_its_op(op, form):
    for seed in range(2 if form == "elementwise.explicit_broadcast" else 6):
        example = example_of(op, form, seed)
        original, feeds = model_of(op, example)
        changed = in_its_form(original, op, form, example)
        for x in at_the_edges(feeds["x0"]):
            ((ours,), (theirs,)) = (outputs_of(model, feeds | {"x0": x}) for model in (changed, original))
            ordinary = np.abs(theirs) < 1e30
            np.testing.assert_allclose(
                ours[ordinary], theirs[ordinary], 1e-4, 1e-4, err_msg=f"{seed} {example.attributes}"
            )


@pytest.mark.parametrize("op", ["LayerNormalization", "GroupNormalization"])
def test_a_normalization_keeps_its_digits_far_from_zero(op):
    example = FAMILIES[op](Draw(1))
    original, feeds = model_of(op, example)
    changed = in_its_form(original, op, next(form for name, form in EACH_FORM if name == op), example)
    far = outputs_of(changed, {"x0": feeds["x0"] + 1000})[0]
    np.testing.assert_allclose(far, outputs_of(original, feeds)[0], atol=2e-3)


def test_pooling_in_float16_does_not_overflow():
    example = Example([np.full((1, 1, 3, 3), 255, np.float16)], {"kernel_shape": [3, 3], "p": 3})
    original, feeds = model_of("LpPool", example)
    (found,) = outputs_of(in_its_form(original, "LpPool", "windows.pool_as_gathers", example), feeds)
    np.testing.assert_allclose(found.item(), 255 * 9 ** (1 / 3), rtol=1e-3)


def with_a_prefix(model, prefix):
    """onnx.compose.add_prefix misses the names that a body reads from outside."""
    graph = ir.from_proto(model).graph
    for value in [*graph.inputs, *graph.initializers.values(), *(each for node in graph for each in node.outputs)]:
        value.name = f"{prefix}{value.name}"
    for node in graph:
        node.name = None
    return ir.to_proto(graph)


def side_by_side(models):
    """One model that computes them all, since most of a small compilation is its start."""
    graphs = [with_a_prefix(model, f"m{index}_") for index, model in enumerate(models)]
    parts = (
        [item for graph in graphs for item in getattr(graph, name)]
        for name in ("node", "input", "output", "initializer")
    )
    nodes, inputs, outputs, stored = parts
    graph = helper.make_graph(nodes, "g", inputs, outputs, stored, value_info=[v for g in graphs for v in g.value_info])
    return helper.make_model(graph, opset_imports=models[0].opset_import[:1], ir_version=10)


def can_be_compiled(op, example):
    """Some forms end in their own kind of op, which the tools get wrong in ways that are not the form's business."""
    if op == "Reshape":  # IREE cannot split static dimensions and join dynamic ones in one op
        return example.operands[1][-1] != example.operands[0].shape[-1]
    is_same = example.attributes.get("auto_pad", "").startswith("SAME")
    if is_same and any(example.attributes.get("output_padding", ())):
        return False  # ONNX's shape inference then declares a larger result than the op gives
    return "Conv" not in op or example.operands[0].ndim == 4  # IREE fails on many volumes


@pytest.mark.parametrize("seed", [0, pytest.param(3, marks=pytest.mark.whole)])
@pytest.mark.parametrize("module", sorted({form.partition(".")[0] for _, form in EACH_FORM}))
def test_iree_compiles_a_form_to_what_its_op_gives(module, seed):
    by_opset = {}
    for op, form in (each for each in EACH_FORM if each[1].startswith(f"{module}.")):
        examples = (example_of(op, form, other) for other in count(seed * 10))
        example = next(each for each in examples if can_be_compiled(op, each))
        example.attributes.pop("pads" if op == "ConvInteger" else "", None)  # IREE fails on uneven pads of integers
        example = example if form in ON_DYNAMIC_SIZES else replace(example, dynamic=(), fed=FED.get(op, (0,)))
        example = replace(example, dynamic=(0,)) if form == "recurrent.cell_as_loop" else example
        original, feeds = model_of(op, example)
        by_opset.setdefault(example.opset, []).append(
            (in_its_form(original, op, form, example), feeds, outputs_of(original, feeds))
        )
    for opset, rows in by_opset.items():
        models, feeds, outputs = zip(*rows, strict=True)
        (folder := Path(f"opset{opset}/test_data_set_0")).mkdir(parents=True)
        onnx.save(side_by_side(models), folder.parent / "model.onnx")
        for stem, arrays in (
            ("input", [a for each in feeds for a in each.values()]),
            ("output", [a for each in outputs for a in each]),
        ):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), folder / f"{stem}_{index}.pb")
        result = run(folder.parent)
        assert result.failure is None, result.failure.message
        assert result.run.agreement.samples[0].values == "your data"


def test_a_form_at_the_end_of_a_long_chain():
    graph = """g (float[1,1,4,4] x) => (float[1,1,1,2] y) {
        y = AveragePool<kernel_shape = [3,2], strides = [3,2]>(x) }"""
    model = ir.from_proto(builders.buried_onnx(graph, 1500))
    steps = [("equivalent", {"nodes": {"op": "AveragePool"}, "form": "windows.pool_as_gathers"})]
    assert rewrite_onnx.apply(model, steps)
    assert "AveragePool" not in {node.op_type for node in model.graph}


@pytest.mark.whole
def test_two_loops_with_a_dynamic_batch_each_start_from_their_own_state():
    graph = """g (float[n,b,4] x, float[1,12,4] w, float[1,12,4] r) => (float[n,1,b,4] y) {
        one = GRU<hidden_size = 4>(x, w, r)
        other = GRU<hidden_size = 4, direction = "reverse">(x, r, w)
        y = Sub(one, other) }"""
    fix = api.fix(builders.write_onnx("m.onnx", graph, 17), settings=api.Settings(reduce=False))
    assert (fix.runs, fix.changes, fix.gives_up) == (True, ["GRU as a Loop"], [])


@pytest.mark.whole
def test_a_cell_in_both_directions_starts_from_zeros_of_a_dynamic_batch_as_pytorch_exports_it():
    graph = """g (float[n,b,4] x, float[2,12,4] w, float[2,12,4] r) => (float[n,2,b,4] y)
        <int64[1] ways = {2}, int64[1] hidden = {4}> {
        batch = Shape<start = 1, end = 2>(x)
        sizes = Concat<axis = 0>(ways, batch, hidden)
        h = ConstantOfShape<value = float[1] {0}>(sizes)
        y = GRU<hidden_size = 4, direction = "bidirectional">(x, w, r, , , h) }"""
    fix = api.fix(builders.write_onnx("m.onnx", graph, 17), settings=api.Settings(reduce=False))
    assert (fix.runs, fix.changes, fix.gives_up) == (True, ["GRU as a Loop"], [])

"""The table of equivalent forms: which ops have one, and when each is tried."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from triage.rewrites import spelt
from triage.samples.onnx.signature import BROADCASTING


@dataclass(frozen=True)
class Form:
    ops: tuple[str, ...]
    function: str
    """In `rewrites/forms`."""
    text: str
    """Completes "Pad ...", as in "as a Gather"."""
    speeds_up: str | None = None
    """The variety of the op for which it may be faster. An empty one is the plain op."""
    is_for_speed: bool = False
    """It changes much of a model, so as a cure it comes after the op's other forms."""
    usually_for: tuple[Mapping[str, Any], ...] = ()
    """The nodes that fail so often that the form is among the usual remedies. Each is a `NodeChoice` without its op."""


def _with(name: str, *values: object) -> tuple[Mapping[str, Any], ...]:
    return tuple({"attributes": {name: spelt(value)}} for value in values)


_JOINING = ({"joins_dynamic_axes": True},)
_ANY: tuple[Mapping[str, Any], ...] = ({},)


def _as_standard_ops(op: str, function: str) -> Form:
    return Form((op,), f"contributed.{function}", "as standard ops", usually_for=_ANY)


FORMS = (
    Form(("Pad",), "indexing.pad_as_gather", "as a Gather", usually_for=_with("mode", b"reflect", b"wrap")),
    Form(("Reshape",), "indexing.reshape_in_two_steps", "in two steps", usually_for=_JOINING),
    Form(("Reshape",), "indexing.reshape_through_a_vector", "by way of a vector", usually_for=_JOINING),
    Form(("Conv",), "conv.without_idle_strides", "with stride 1"),
    Form(("Conv", "ConvInteger"), "conv.without_strides", "with stride 1"),
    Form(("Conv",), "conv_products.as_matmul", "as a MatMul", "", True),
    Form(("Conv",), "conv_products.as_matmul_with_channels_last", "as a MatMul, with the channels last", "", True),
    Form(("Conv",), "conv_products.as_shifted_products", "of single channels as shifted products", "depthwise", True),
    Form(("ConvTranspose",), "conv.transposed_as_matmul", "as a MatMul", "", True),
    Form(("ConvTranspose",), "conv.transposed_as_conv", "as a Conv", ""),
    Form(("Resize",), "sampling.resize_as_gathers", "as weighted Gathers", "", usually_for=_with("antialias", 1)),
    Form(("GridSample",), "sampling.grid_sample_as_gathers", "as weighted Gathers", "", usually_for=_ANY),
    Form(("MaxPool", "AveragePool", "LpPool"), "windows.pool_as_gathers", "as Gathers and reductions", ""),
    Form(("Col2Im",), "windows.col2im_as_gather", "as a Gather and a sum"),
    Form(("Compress",), "indexing.compress_as_gather", "as a Gather"),
    Form(("NonZero",), "indexing.non_zero_as_a_permutation", "as a permutation", usually_for=_ANY),
    Form(("DFT",), "fourier.dft_as_matmul", "as a MatMul", "", usually_for=_ANY),
    Form(("STFT",), "fourier.stft_as_conv", "as a Conv", "", usually_for=_ANY),
    Form(("QuantizeLinear",), "quantization.quantize", "as arithmetic"),
    Form(("DequantizeLinear",), "quantization.dequantize", "as arithmetic"),
    Form(("QLinearMatMul",), "quantization.matmul", "as arithmetic"),
    Form(("Mod",), "elementwise.mod_from_fmod", "by way of fmod"),
    Form(("Cast", "CastLike"), "elementwise.cast_through_float32", "by way of float32"),
    Form(("Cast", "CastLike"), "elementwise.cast_through_int64", "by way of int64"),
    Form(("LayerNormalization",), "stable.layer_normalization", "as arithmetic"),
    Form(("GroupNormalization",), "stable.group_normalization", "as arithmetic"),
    Form(("ReduceLogSumExp",), "stable.log_sum_exp", "with the maximum taken out", usually_for=_ANY),
    Form(("Softplus",), "stable.softplus", "in a form that does not overflow"),
    Form(("Mish",), "stable.mish", "in a form that does not overflow"),
    Form(("Pow",), "stable.power", "of the base's magnitude, with the sign put back"),
    Form(("GRU", "RNN"), "recurrent.cell_as_loop", "as a Loop", usually_for=_ANY),
    # The compiler ignores the lengths of an LSTM's sequences.
    Form(("LSTM",), "recurrent.cell_as_loop", "as a Loop", usually_for=({"has_operand": 4},)),
    Form(("Scan",), "loops.scan_as_loop", "as a Loop", usually_for=_ANY),
    Form(("Loop",), "loops.loop_as_counted", "with its turns counted first", usually_for=_ANY),
    Form(("If",), "indexing.if_with_a_scalar_condition", "with a scalar condition", usually_for=_ANY),
    Form(("ReverseSequence",), "indexing.reverse_sequence_as_gather", "as a Gather", usually_for=_ANY),
    # com.microsoft
    Form(("DynamicQuantizeLSTM",), "recurrent.cell_as_loop", "as a Loop", usually_for=_ANY),
    _as_standard_ops("DynamicQuantizeMatMul", "dynamic_quantize_matmul"),
    _as_standard_ops("MatMulIntegerToFloat", "matmul_integer_to_float"),
    _as_standard_ops("FusedConv", "fused_conv"),
    _as_standard_ops("FusedGemm", "fused_gemm"),
    _as_standard_ops("BiasGelu", "bias_gelu"),
    _as_standard_ops("EmbedLayerNormalization", "embed_layer_normalization"),
    _as_standard_ops("SkipLayerNormalization", "skip_layer_normalization"),
    _as_standard_ops("Attention", "attention"),
    Form(BROADCASTING, "elementwise.explicit_broadcast", "with an explicit broadcast"),
)

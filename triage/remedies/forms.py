"""The ops that have an equivalent form.

A new one is a row here, a function, and a family in `tests/rewrites/test_forms.py`.
"""

from dataclasses import dataclass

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
    """It is not tried as a cure, since it changes much of a model."""


FORMS = (
    Form(("Pad",), "pad.as_gather", "as a Gather"),
    Form(("Reshape",), "reshape.in_two_steps", "in two steps"),
    Form(("Conv", "ConvInteger"), "conv.without_strides", "with stride 1"),
    Form(("Conv",), "conv_products.as_matmul", "as a MatMul", "", True),
    Form(("Conv",), "conv_products.as_matmul_with_channels_last", "as a MatMul, with the channels last", "", True),
    Form(("Conv",), "conv_products.as_shifted_products", "of single channels as shifted products", "depthwise", True),
    Form(("ConvTranspose",), "conv_transpose.as_matmul", "as a MatMul", "", True),
    Form(("ConvTranspose",), "conv_transpose.as_conv", "as a Conv", ""),
    Form(("Resize",), "resize.as_gathers", "as weighted Gathers", ""),
    Form(("GridSample",), "grid_sample.as_gathers", "as weighted Gathers", ""),
    Form(("MaxPool", "AveragePool", "LpPool"), "windows.pool_as_gathers", "as Gathers and reductions", ""),
    Form(("Col2Im",), "windows.col2im_as_gather", "as a Gather and a sum"),
    Form(("Compress",), "compress.as_gather", "as a Gather"),
    Form(("DFT",), "fourier.dft_as_matmul", "as a MatMul", ""),
    Form(("STFT",), "fourier.stft_as_conv", "as a Conv", ""),
    Form(("QuantizeLinear",), "quantization.quantize", "as arithmetic"),
    Form(("DequantizeLinear",), "quantization.dequantize", "as arithmetic"),
    Form(("QLinearMatMul",), "quantization.matmul", "as arithmetic"),
    Form(("Mod",), "mod.from_fmod", "by way of fmod"),
    Form(("Cast", "CastLike"), "cast.through_float32", "by way of float32"),
    Form(("Cast", "CastLike"), "cast.through_int64", "by way of int64"),
    Form(("LayerNormalization",), "stable.layer_normalization", "as arithmetic"),
    Form(("GroupNormalization",), "stable.group_normalization", "as arithmetic"),
    Form(("ReduceLogSumExp",), "stable.log_sum_exp", "with the maximum taken out"),
    Form(("Softplus",), "stable.softplus", "in a form that does not overflow"),
    Form(("Mish",), "stable.mish", "in a form that does not overflow"),
    Form(("Pow",), "stable.power", "of the base's magnitude, with the sign put back"),
    Form(BROADCASTING, "broadcast.explicit", "with an explicit broadcast"),
)

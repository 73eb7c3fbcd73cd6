"""The changes that get an op through an export, as text. This file needs no torch.

The export runs these lines, and the user is shown the same.
"""

from collections.abc import Sequence

FORMS = {
    "cummax": "as comparisons in doubling steps",
    "cummin": "as comparisons in doubling steps",
    "histc": "as a count of comparisons",
    "searchsorted": "as a count of comparisons",
    "sort": "by counting the elements before each",
    "median": "by counting the elements before each",
    "_cdist_forward": "as a sum of differences",
    "constant_pad_nd": "as slices and a concatenation",
    "_embedding_bag": "as a masked sum of rows",
    "_embedding_bag_forward_only": "as a masked sum of rows",
    "abs": "of the real and imaginary parts",
    "mul": "of the real and imaginary parts",
    **{f"fft_{name}": "as a product with its matrix" for name in ("fft", "ifft", "rfft", "irfft", "fftn", "fft2")},
}

_SHIFT = """\
def {name}(g, x, count):
    wide, count = (g.op("Cast", each, to_i=7) for each in (x, count))  # int64
    factor = g.op("Pow", g.op("Constant", value_t=torch.tensor(2)), count)
    result = {result}
    return g.op("CastLike", result, x)
"""
_BITWISE = """\
def {name}(g, x, y):
    if x.type().scalarType() == "Bool":
        return g.op("{logical}", x, y)
{masks}    return g.op("Bitwise{logical}", x, g.op("CastLike", y, x))
"""
_LOW_BITS = """\
    mask = y.node().t("value") if y.node().kind() == "onnx::Constant" else torch.tensor(-1)
    if mask.dim() == 0 and 0 <= mask < 2**62 and mask & (mask + 1) == 0:  # the low bits, at any opset
        low = g.op("Mod", g.op("Cast", x, to_i=7), g.op("Constant", value_t=mask.long() + 1))
        return g.op("CastLike", low, x)
"""
_FLOOR_DIVISION = 'g.op("Div", g.op("Sub", wide, g.op("Mod", wide, factor)), factor)'
SYMBOLICS = {
    "bitwise_right_shift": _SHIFT.format(name="bitwise_right_shift", result=_FLOOR_DIVISION),
    "bitwise_left_shift": _SHIFT.format(name="bitwise_left_shift", result='g.op("Mul", wide, factor)'),
    **{
        f"bitwise_{op.lower()}": _BITWISE.format(
            name=f"bitwise_{op.lower()}", logical=op, masks=_LOW_BITS if op == "And" else ""
        )
        for op in ("And", "Or", "Xor")
    },
}
"""For the TorchScript exporter, by the name of the aten op."""
KNOWN_DECOMPOSITIONS = "{**torch._decomp.decomposition_table, **dict(torch._decomp.core_aten_decompositions().items())}"
SYMBOLICS_OPSET, BITWISE_OPSET = 15, 18
"""The first that has CastLike, and the first that has ONNX's own bitwise ops."""
A_USUAL_TEXT = "a text of a usual length"
"""The words of the call on which a text model is timed, since its example is only a sentence."""


def symbolic_lines(ops: Sequence[str]) -> str:
    register = 'torch.onnx.register_custom_op_symbolic("aten::{0}", {0}, {1})\n'
    return "".join(SYMBOLICS[op] + register.format(op, SYMBOLICS_OPSET) for op in ops)


def decomposition_lines(ops: Sequence[str]) -> str:
    """Write the lines that turn `program`, which torch.export.export gave, into one without these aten ops."""
    return (
        f"known = {KNOWN_DECOMPOSITIONS}\n"
        f"wanted = {[f'aten::{op}' for op in ops]!r}\n"
        "program = program.run_decompositions({op: known[op] for op in known if op.name().split('.')[0] in wanted})\n"
    )

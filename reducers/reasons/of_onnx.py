"""The kinds of variant of an ONNX program, in the order in which they are preferred as its reason."""

from triage.reducers.reasons import onnx_op as vary_op
from triage.reducers.reasons import onnx_shapes as vary_shapes
from triage.reducers.reasons import onnx_types as vary_types

VARIATIONS = (
    vary_shapes.unknown_shapes,
    vary_op.opsets,
    vary_shapes.static_shapes,
    vary_op.constant_operands,
    vary_op.attributes,
    vary_op.optional_values,
    vary_types.element_types,
    vary_shapes.ranks,
    vary_shapes.sizes,
)
KEEPING_THE_DATA = (vary_types.accumulators, vary_op.attributes, vary_shapes.static_shapes)
"""For a program that fails when it runs, whose inputs must still fit."""

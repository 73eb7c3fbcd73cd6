"""ONNX, MLIR and tensors as data: read without their weights, cut, and written back."""

SMALL_INTEGERS = 64
SMALL_FLOATS = 8
"""Up to so many elements a constant may be a shape, axes or scales rather than a weight."""

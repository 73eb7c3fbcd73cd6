"""Changes to an ONNX model that keep what it computes.

Each module has `rewrite(model, ...)`, which edits the model in place and returns whether anything changed.
"""

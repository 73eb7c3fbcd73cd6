"""Passes over ONNX models. `language.py` orders them."""

"""ONNX as data, with the weights left on disk."""

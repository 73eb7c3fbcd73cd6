"""An ONNX model's signature, its references and their noise."""

"""An MLIR function's signature, and the evaluation of simple ones."""

"""MLIR as data, in any dialect and version."""

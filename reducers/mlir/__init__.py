"""Passes over MLIR of any dialect. `language.py` orders them."""

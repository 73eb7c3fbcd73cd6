"""Run, classify, reduce, bisect and report failures on the way from PyTorch to IREE.

The Python API is `triage.api`.
"""

__version__ = "0.2.0"

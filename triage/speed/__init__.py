"""Timing: a module beside its reference, whether that is slow, and where the time goes."""

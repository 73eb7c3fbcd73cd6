"""The code that another Python runs: the one that has the user's torch, or IREE's runtime.

It imports, by relative names, only those parts of triage that need just NumPy. `exporting` imports none at all,
because a fix hands over a copy of it.
"""

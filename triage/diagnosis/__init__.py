"""Experiments on a failure: its pass, its owner, the other blockers, and ways around it."""

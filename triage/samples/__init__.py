"""The owner of the data: which inputs a program gets, what it should give, and how close counts as equal.

`signature`, `values` and `search` also run in a model's own Python, so they import only NumPy and each other.
"""

"""Equivalent forms of ops. Each function takes a `Site`, and returns the values that replace its results."""

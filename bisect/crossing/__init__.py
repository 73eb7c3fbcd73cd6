"""Bisect the compiler's pipeline: one release compiles up to a point, and its neighbour goes on from there."""

"""The rungs that need no build: released wheels, and those of IREE's CI."""

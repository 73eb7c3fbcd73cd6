"""The commits of a range that may be the cause."""

"""The dispatches of a compilation: the one that fails alone, and the first that is wrong."""

"""Many results as a few causes, and the files that show them."""

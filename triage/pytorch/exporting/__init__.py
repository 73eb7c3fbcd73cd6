"""Load a PyTorch model and export it, with the changes that a job names. It needs nothing outside this folder."""

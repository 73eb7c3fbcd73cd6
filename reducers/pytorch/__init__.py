"""Passes over a PyTorch model's recorded calls. `language.py` orders them."""

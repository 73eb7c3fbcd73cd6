"""Run a PyTorch model on inputs that are like its example inputs, but are not those.

Usage: other_examples JOB.json

Writes N/input.* and N/expected.* in the current folder, for each set that the model accepts.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

import torch

from .export import save
from .torch_models import Flat, load, tensors_in

_SETS = 2


def _like(tensor: Any) -> Any:
    """Its elements in another order, which keeps token ids and indices in range. Floats are scaled too."""
    shuffled = tensor.flatten()[torch.randperm(tensor.numel())].reshape(tensor.shape)
    return (
        (shuffled * (0.5 + torch.rand(tensor.shape) / 2)).to(tensor.dtype) if tensor.is_floating_point() else shuffled
    )


def main(job_file: str) -> None:
    loaded = load(json.loads(Path(job_file).read_text()))
    for number in range(_SETS):
        inputs = [_like(tensor) for tensor in tensors_in((loaded.args, loaded.kwargs))]
        with contextlib.suppress(Exception), torch.no_grad():
            save("expected", list(Flat(loaded)(*(tensor.clone() for tensor in inputs))), Path(str(number)))
            save("input", inputs, Path(str(number)))

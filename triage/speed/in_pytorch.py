"""Times a PyTorch model on its example inputs, in the Python that has the user's torch."""

from typing import Any

import torch

from ..pytorch.exporting.loading import load
from ..pytorch.exporting.state import Snapshot
from ..pytorch.files import given_inputs
from .turns import serve


def take_turns(job: dict[str, Any], requests: str, threads: int) -> None:
    """Time the model whenever the pipe `requests` asks for a turn."""
    loaded = load(job, given_inputs(job))
    torch.set_num_threads(threads)
    with torch.no_grad():
        snapshot, inputs = Snapshot(loaded.model), [each.detach().clone() for each in loaded.inputs]
        loaded.call(inputs)
        has_state = bool(snapshot.changes())

        def call() -> None:
            # A cache that grows, or runs over, would make each call another one.
            if has_state:
                snapshot.restore()
            loaded.call(inputs)

        serve(call, requests, threads)

"""Times a PyTorch model on its example inputs.

Usage: timing JOB.json REQUESTS THREADS
"""

import json
from pathlib import Path

import torch

from ..samples.turns import serve
from .exporting.loading import load
from .exporting.state import Snapshot
from .files import given_inputs


def main(job_file: str, requests: str, threads: str) -> None:
    job = json.loads(Path(job_file).read_text())
    loaded = load(job, given_inputs(job))
    torch.set_num_threads(int(threads))
    with torch.no_grad():
        snapshot, inputs = Snapshot(loaded.model), [each.detach().clone() for each in loaded.inputs]
        loaded.call(inputs)
        has_state = bool(snapshot.changes())

        def call() -> None:
            # A cache that grows, or runs over, would make each call another one.
            if has_state:
                snapshot.restore()
            loaded.call(inputs)

        serve(call, requests, int(threads))

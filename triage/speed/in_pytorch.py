"""Times a PyTorch model on its example inputs, in the Python that has the user's torch."""

from collections.abc import Sequence
from typing import Any

import torch

from ..pytorch.exporting.loading import load
from ..pytorch.exporting.state import Snapshot
from ..pytorch.files import given_inputs
from .turns import serve, tokens_to_time


def generate_in_turns(job: dict[str, Any], requests: str, threads: int) -> None:
    """Time a whole `generate` of one row whenever the pipe `requests` asks for a turn."""
    import transformers

    loaded = load(job, given_inputs(job))
    assert loaded.generation
    torch.set_num_threads(threads)
    count, model = tokens_to_time(loaded.generation["most_tokens"]), loaded.model.inner.model
    prompt = {}
    for name, example in zip(loaded.names, loaded.inputs, strict=True):
        if name in ("input_ids", "attention_mask", "decoder_input_ids"):
            prompt[name] = torch.ones(1, 1 if name == "decoder_input_ids" else count, dtype=example.dtype)
        elif name != "position_ids" and not name.startswith("past_"):
            prompt[name] = example[:1]
    settings = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False, "num_beams": 1, "use_cache": True}
    # Whisper's own `generate` would go on to further segments.
    serve(lambda: transformers.GenerationMixin.generate(model, **prompt, **settings), requests, threads)


def take_turns(job: dict[str, Any], requests: str, threads: int, shapes: Sequence[Sequence[int]]) -> None:
    """Time the model whenever the pipe `requests` asks for a turn: on its call of these shapes, or its example."""
    loaded = load(job, given_inputs(job))
    torch.set_num_threads(threads)
    with torch.no_grad():
        calls = (loaded.inputs, *(inputs for _, inputs in loaded.calls))
        chosen = next((inputs for inputs in calls if shapes and inputs[0].shape == tuple(shapes[0])), loaded.inputs)
        snapshot, inputs = Snapshot(loaded.model), [each.detach().clone() for each in chosen]
        loaded.call(inputs)
        has_state = bool(snapshot.changes())

        def call() -> None:
            # A cache that grows, or runs over, would make each call another one.
            if has_state:
                snapshot.restore()
            loaded.call(inputs)

        serve(call, requests, threads)

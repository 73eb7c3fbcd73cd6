"""A model that generates tokens, as one step that takes its cache and gives the next."""

import contextlib
from typing import Any

import torch
import transformers

from .containers import tensors_in
from .hub_inputs import Inputs, takes, text_config, token_ids
from .loaded import Axes, Loaded

_DECODE_STEPS = 2


class DecodeStep(torch.nn.Module):  # type: ignore[misc]
    """Prefill is a step with an empty cache. An encoder runs in each step."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.training = model, False
        self.has_encoder = bool(getattr(model.config, "is_encoder_decoder", False))
        self.argument = "cache" if takes(model, "cache") else "past_key_values"

    def forward(self, past: Inputs, **inputs: Any) -> dict[str, Any]:
        cache = own = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            own.update(past[f"key_{layer}"], past[f"value_{layer}"], layer)
        if self.has_encoder:
            cache = transformers.EncoderDecoderCache(own, transformers.DynamicCache())
        logits = self.model(**inputs, **{self.argument: cache}, use_cache=True).logits
        pairs = (((f"key_{n}", each.keys), (f"value_{n}", each.values)) for n, each in enumerate(own.layers))
        return {"logits": logits, "present": dict(item for pair in pairs for item in pair)}


class _Conversation:
    """The arguments of each step, as a caller makes them."""

    def __init__(self, step: DecodeStep, context: Inputs, ids: Any, mask: Any, empty: Inputs) -> None:
        self.step, self.context, self.ids, self.mask = step, context, ids, mask
        self.past = {name: each.new_zeros(len(ids), each.shape[1], 0, each.shape[3]) for name, each in empty.items()}

    def arguments(self) -> Inputs:
        if self.step.has_encoder:
            return self.context | {"decoder_input_ids": self.ids, "past": self.past}
        positions = (self.mask.cumsum(1) - 1).clamp(min=0)[:, -self.ids.shape[1] :].contiguous()
        more = {"position_ids": positions} if takes(self.step.model, "position_ids") else {}
        return {"input_ids": self.ids, "attention_mask": self.mask, **more, "past": self.past}

    def go_on(self, ids: Any = None) -> Any:
        """Take the next step, with these tokens or else the likeliest."""
        result = self.step(**self.arguments())
        self.past, self.ids = result["present"], result["logits"][:, -1:].argmax(-1) if ids is None else ids
        self.mask = torch.cat([self.mask, torch.ones_like(self.ids)], 1)
        return result["logits"]


def _empty_cache(step: DecodeStep, context: Inputs, ids: Any) -> Inputs | None:
    """Make an empty cache. None unless it holds only keys and values, and the model computes the same with it."""
    with contextlib.suppress(Exception):
        whole = _Conversation(step, context, ids, torch.ones_like(ids), {})
        expected = whole.go_on()[:, -1].float()
        parts = _Conversation(step, context, ids[:, :-1], torch.ones_like(ids[:, :-1]), whole.past)
        parts.go_on(ids[:, -1:])
        is_plain = all(each.dim() == 4 and each.shape[2] == ids.shape[1] for each in whole.past.values())
        if whole.past and is_plain and (parts.go_on()[:, -1] - expected).abs().max() <= 1e-3 * expected.abs().max():
            return whole.past
    return None


def _axes(loaded: Loaded, has_encoder: bool) -> Axes:
    lengths = {"input_ids": "tokens", "position_ids": "tokens", "attention_mask": "all_tokens"}
    if has_encoder:
        lengths = {"input_ids": "length", "attention_mask": "length", "decoder_input_ids": "tokens"}
    axes = {(index, 1): lengths[name] for index, name in enumerate(loaded.names) if name in lengths}
    axes |= {(index, 2): "past" for index, name in enumerate(loaded.names) if name.startswith("past_")}
    has_a_batch = len(loaded.inputs[0]) > 1
    return axes | {(index, 0): "batch" for index in range(len(loaded.names)) if has_a_batch}


def _padded_after_one_token(ids: Any, mask: Any) -> tuple[Any, Any]:
    """Pad a row on the left, but after its first token.

    Padding at the very left would attend to nothing. What it then gets is up to each implementation.
    """
    is_first = (mask.cumsum(1) == 1) & (mask != 0)
    order = (mask - 2 * is_first.long()).argsort(dim=1, stable=True)
    return ids.gather(1, order), mask.gather(1, order)


def _start(settings: Any) -> list[list[int]]:
    """List the choices for each of a decoder's first tokens. Whisper's say the language and the task."""
    first = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
    start = [] if first is None else [[first]]
    if languages := getattr(settings, "lang_to_id", None):
        start += [sorted(languages.values()), [settings.task_to_id["transcribe"]]]
    if (plain_text := getattr(settings, "no_timestamps_token_id", None)) is not None:
        start.append([plain_text])
    return start


def _for_a_caller(model: Any, has_encoder: bool) -> dict[str, Any]:
    """Read what a greedy search needs from the model's configuration."""
    settings, config = model.generation_config, text_config(model.config)
    ends = settings.eos_token_id
    if not isinstance(ends, list | tuple):
        ends = [] if ends is None else [ends]
    tables = (getattr(config, name, None) for name in ("max_target_positions", "max_position_embeddings"))
    return {
        "tokens": "decoder_input_ids" if has_encoder else "input_ids",
        "start": _start(settings) if has_encoder else [],
        "first": settings.forced_bos_token_id if has_encoder else None,
        "ends": list(ends),
        "padding": next((each for each in (settings.pad_token_id, *ends) if each is not None and each >= 0), 0),
        "never": list(settings.suppress_tokens or ()),
        "never_first": list(settings.begin_suppress_tokens or ()),
        "most_tokens": next(filter(None, tables), None),
    }


def as_steps(model: Any, inputs: Inputs) -> Loaded | None:
    """Wrap a generating model as one step with its cache. None if that cannot be passed as tensors."""
    step = DecodeStep(model)
    context = {name: each for name, each in inputs.items() if name != "decoder_input_ids" and step.has_encoder}
    if step.has_encoder:
        ids, mask = inputs["decoder_input_ids"], torch.ones_like(inputs["decoder_input_ids"])
    elif set(inputs) == {"input_ids", "attention_mask"}:
        ids, mask = _padded_after_one_token(inputs["input_ids"], inputs["attention_mask"])
    else:
        return None
    if (empty := _empty_cache(step, context, ids)) is None:
        return None
    calls, first_row = [], {name: each[:1] for name, each in context.items()}
    talks = {"": _Conversation(step, first_row, ids[:1], mask[:1], empty)}
    if len(ids) > 1:
        talks[" of a padded batch"] = _Conversation(step, context, ids, mask, empty)
    for words, talk in talks.items():
        for number in range(_DECODE_STEPS + 1):
            calls.append((f"{'decode steps' if number else 'prefill'}{words}", tensors_in(talk.arguments())))
            talk.go_on()
    one = _Conversation(step, first_row, ids[:1, -1:], mask[:1, -1:], empty)
    calls.append(("prefill of one token", tensors_in(one.arguments())))
    # The export is traced at sizes that are neither 0 nor 1.
    talk.go_on(token_ids(model.config, (len(ids), 3)))
    loaded = Loaded(step, (), talk.arguments(), calls=calls)
    loaded.axes, loaded.carried = _axes(loaded, step.has_encoder), [(place, place) for place in range(-len(empty), 0)]
    loaded.generation = _for_a_caller(model, step.has_encoder)
    if step.has_encoder:
        loaded.notes.append("The encoder runs again in each step.")
    return loaded

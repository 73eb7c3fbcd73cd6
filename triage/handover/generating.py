"""The part of caller.py that only a model with a cache gets, which is a copy of this text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triage.handover.calling import Caller


def _with_a_token_first(tokens: NDArray[Any], mask: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Move each row's first token before its padding. Padding that attends to nothing may give NaN."""
    order = np.argsort(~((mask.cumsum(1) == 1) & (mask != 0)), axis=1, kind="stable")
    return np.take_along_axis(tokens, order, 1), np.take_along_axis(mask, order, 1)


class GeneratingCaller(Caller):
    """A call is one step, which takes the cache of the call before. The first, the prefill, has an empty cache."""

    def reset(self) -> None:
        super().reset()
        self._encoded: tuple[list[NDArray[Any]], list[Any]] | None = None
        """The encoder's last inputs, and its results."""

    def _computed(self, arguments: Sequence[Any]) -> list[Any]:
        """Take a step with the best function for it. A separate encoder runs only when its inputs have changed."""
        ones, name = self.contract["functions"]["ones"], self.contract["function"]
        if own := [arguments[number] for number in self.contract["functions"]["encoder_inputs"]]:
            if self._encoded is None or not all(map(np.array_equal, own, self._encoded[0])):
                self._encoded = [array.copy() for array in own], self._results(self._function_named("encode"), own)
            name, arguments = "decode", [*arguments, *self._encoded[1]]
        if ones and all(arguments[number].shape[axis] == 1 for number, axis in ones):
            name = "decode_one"
        return self._results(self._function_named(name), arguments)

    def _require_room_for(self, tokens: int) -> None:
        if (most := self.contract["generation"]["most_tokens"]) and tokens > most:
            raise ValueError(f"That makes {tokens} tokens, and the model takes at most {most}")

    def arguments(self, named: Mapping[str, Any]) -> list[Any]:
        name = self.contract["generation"]["tokens"]
        if name not in named or named[name].ndim != 2:
            raise ValueError(f"The model needs {name}, of the shape [batch, tokens]")
        rows, count = named[name].shape
        cache = (each for each in self.contract["inputs"] if each["name"] in self.contract["carried"])
        state = self.state or {e["name"]: np.zeros((rows, e["dims"][1], 0, e["dims"][3]), e["dtype"]) for e in cache}
        total = next(iter(state.values())).shape[2] + count
        self._require_room_for(total)
        if name == "input_ids" and "attention_mask" in named and named["attention_mask"].shape[-1:] != (total,):
            raise ValueError(f"attention_mask must have the length {total}, for the cached tokens and the new ones")
        return super().arguments({**state, **named})

    def _next_logits(self, named: dict[str, Any], last: Any = -1) -> NDArray[np.float32]:
        """Take a step, and return the logits at each row's `last` position."""
        logits = np.asarray(self._step(named)[self.contract["outputs"][0]["number"]])
        return np.array(logits[np.arange(len(logits)), last], np.float32)

    def _start(self, context: dict[str, Any]) -> NDArray[np.int64]:
        """Make the decoder's first tokens. Where the model's config leaves a choice, as of a language, it chooses."""
        if not (context and (start := self.contract["generation"]["start"])):
            raise ValueError("The model needs the inputs of its encoder, and decoder_input_ids")
        tokens = np.zeros((len(next(iter(context.values()))), 0), np.int64)
        for choices in map(np.array, start):
            picked = np.zeros(len(tokens), np.int64)
            if len(choices) > 1:
                self.state = {}
                picked = self._next_logits(context | {"decoder_input_ids": tokens})[:, choices].argmax(1)
            tokens = np.concatenate([tokens, choices[picked, None]], 1)
        return tokens

    def _prompt(self, named: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Complete the inputs of the prefill. Also returns the position of each row's last token."""
        names = [each["name"] for each in self._own]
        if "attention_mask" in names and "input_ids" in named:
            named.setdefault("attention_mask", np.ones_like(named["input_ids"]))
        if "decoder_input_ids" in names:
            return (named if "decoder_input_ids" in named else named | {"decoder_input_ids": self._start(named)}), -1
        tokens, mask = named.get("input_ids"), named.get("attention_mask")
        if tokens is None or mask is None or tokens.ndim != 2 or tokens.shape != mask.shape or not tokens.size:
            raise ValueError("generate needs input_ids of the shape [batch, tokens], and a mask only of that shape")
        if "position_ids" not in names:
            if not mask[:, -1].all():
                raise ValueError("This model must be padded on the left")
            return named, -1
        tokens, mask = _with_a_token_first(tokens, mask)
        inputs = {"input_ids": tokens, "attention_mask": mask, "position_ids": np.maximum(mask.cumsum(1) - 1, 0)}
        return inputs, mask.shape[1] - 1 - mask[:, ::-1].argmax(1)

    def _followed_by(self, named: dict[str, Any], tokens: NDArray[np.int64]) -> dict[str, Any]:
        """Make the inputs of the next step."""
        if "decoder_input_ids" in named:
            return named | {"decoder_input_ids": tokens}
        mask = np.concatenate([named["attention_mask"], np.ones_like(tokens)], 1)
        positions = {"position_ids": mask.sum(1, keepdims=True) - 1} if "position_ids" in named else {}
        return {"input_ids": tokens, "attention_mask": mask, **positions}

    def _likeliest(self, logits: NDArray[np.float32], is_first: bool) -> NDArray[np.int64]:
        settings = self.contract["generation"]
        if np.isnan(logits).any():
            raise ValueError("The logits are NaN. Padding can cause that, so try each row alone")
        if is_first and settings["first"] is not None:
            return np.full(len(logits), settings["first"], np.int64)
        never = settings["never"] + settings["never_first"] * is_first
        logits[:, [token for token in never if token < logits.shape[1]]] = -np.inf
        return np.asarray(logits.argmax(1), np.int64)

    def generate(self, /, *given: Any, max_new_tokens: int = 20, **named: Any) -> NDArray[np.int64]:
        """Return the likeliest next tokens of each row, up to its end token. A row that has ended is padded."""
        settings = self.contract["generation"]
        self._encoded = None
        inputs, last = self._prompt(self._named(given, named))
        prompt = inputs[settings["tokens"]]
        self._require_room_for(np.shape(np.atleast_1d(prompt))[-1] + max_new_tokens - 1)
        self.state = {}
        made, has_ended = np.zeros((len(np.atleast_1d(prompt)), 0), np.int64), np.array(False)
        while made.shape[1] < max_new_tokens and not has_ended.all():
            tokens = self._likeliest(self._next_logits(inputs, last), is_first=not made.size)
            tokens = np.where(has_ended, settings["padding"], tokens)
            made, has_ended = np.concatenate([made, tokens[:, None]], 1), has_ended | np.isin(tokens, settings["ends"])
            inputs, last = self._followed_by(inputs, tokens[:, None]), -1
        return made

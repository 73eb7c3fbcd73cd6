"""Inputs for a Hugging Face model: from its own tokenizer and feature extractor, or else from its configuration."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import transformers

from .loaded import ModelError

Inputs = dict[str, Any]
TEXTS = ("A compiler turns the model into a program that runs anywhere.", "It is right, and it is fast.")
_TOKENS = 10


def text_config(config: Any) -> Any:
    return getattr(config, "text_config", None) or getattr(config, "decoder", None) or config


def takes(model: Any, name: str) -> bool:
    return name in inspect.signature(model.forward).parameters


def _own(kind: Any, source: str) -> Any:
    """Load a checkpoint's own tokenizer or processor. None if it comes without one."""
    with contextlib.suppress(Exception):
        return kind.from_pretrained(source) if source else None
    return None


def token_ids(config: Any, shape: Sequence[int]) -> Any:
    return torch.randint(3, min(text_config(config).vocab_size, 1000), tuple(shape))


def _tokenized(model: Any, source: str) -> Inputs | None:
    """A batch of two, of which one is padded. A model that tells two sentences apart gets pairs."""
    tokenizer = _own(transformers.AutoTokenizer, source)
    if tokenizer is None or len(tokenizer) < 100:
        return None
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    has_types = "token_type_ids" in tokenizer.model_input_names and getattr(model.config, "type_vocab_size", 0) > 1
    pairs = [["Is it right?", "Why?"]] if has_types else []
    with contextlib.suppress(Exception):
        found = tokenizer(*pairs, list(TEXTS), padding=True, return_tensors="pt")
        if found["input_ids"].max() < text_config(model.config).vocab_size:
            return {name: found[name] for name in ("input_ids", "attention_mask", "token_type_ids") if name in found}
    return None


def _with_masks(model: Any, ids: Any, padding: int = 0) -> Inputs:
    mask = torch.ones_like(ids)
    mask[-1, ..., mask.shape[-1] - padding :] = 0
    types = {"token_type_ids": torch.zeros_like(ids)} if getattr(model.config, "type_vocab_size", 0) > 1 else {}
    return {"input_ids": ids, "attention_mask": mask, **types}


def _texts(model: Any, source: str) -> Iterator[Inputs]:
    config = model.config
    end = getattr(text_config(config), "eos_token_id", None)
    ids = token_ids(config, (2, _TOKENS))
    if isinstance(end, int) and end < text_config(config).vocab_size:
        ids[ids == end] = 0
        ids[0, -1] = ids[1, -4] = end
    for found in filter(None, [_tokenized(model, source), _with_masks(model, ids, padding=3)]):
        is_a_choice = type(model).__name__.endswith("ForMultipleChoice")
        yield {name: torch.stack([each, each.flip(0)]) for name, each in found.items()} if is_a_choice else found


def _images(config: Any) -> Iterator[Any]:
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(vision, "image_size", None) or 224
    shape = (getattr(vision, "num_channels", 3), *([size] * 2 if isinstance(size, int) else size))
    if frames := getattr(vision, "num_frames", None):
        yield torch.randn(1, frames, *shape)
    yield torch.randn(1, *shape)


def _sounds(config: Any, name: str, source: str) -> Iterator[Any]:
    if extractor := _own(transformers.AutoFeatureExtractor, source):
        with contextlib.suppress(Exception):
            time = torch.arange(extractor.sampling_rate) / extractor.sampling_rate
            sweep = torch.sin(2000 * time * (1 + time)) / 4 + torch.randn_like(time) / 50
            yield extractor(sweep.numpy(), sampling_rate=extractor.sampling_rate, return_tensors="pt")[name]
    sizes = vars(getattr(config, "encoder", None) or config)
    if name == "input_values":
        shapes = [(sizes.get("max_length"), sizes.get("num_mel_bins")), (sizes.get("audio_channels"), 4000), (16000,)]
    else:
        widths = (sizes.get(key) for key in ("feature_projection_input_dim", "input_feat_per_channel", "num_mel_bins"))
        shapes = [(sizes.get("num_mel_bins"), 2 * sizes.get("max_source_positions", 50))]
        shapes += [(100, width) for width in widths]
    yield from (torch.randn(1, *shape) for shape in shapes if all(shape))


def _texts_with_an_image(model: Any, source: str) -> Iterator[Inputs]:
    """Where the image goes into the text, it needs as many of its tokens there as it has features."""
    config = model.config
    token = getattr(config, "image_token_id", None) or getattr(config, "image_token_index", None)
    for image in _images(config):
        patches = (image.shape[-1] // getattr(config.vision_config, "patch_size", 16)) ** 2
        counts = (
            patches,
            patches + 1,
            *(getattr(config, key, 0) for key in ("image_seq_length", "mm_tokens_per_image")),
        )
        for count in filter(None, counts if token else ()):
            text = token_ids(config, (1, _TOKENS))
            ids = torch.cat([torch.full((1, count), token), torch.where(text == token, 0, text)], 1)
            yield {"input_ids": ids, "pixel_values": image, "attention_mask": torch.ones_like(ids)}
        for text in _texts(model, source):
            yield {"input_ids": text["input_ids"], "pixel_values": image} | text


def main_names(model: Any) -> list[str]:
    """The inputs that --input and --input-shape count. Masks come after them."""
    config = model.config
    is_both = hasattr(config, "vision_config") and hasattr(config, "text_config")
    names = ["input_ids", "pixel_values"] if is_both else [model.main_input_name]
    has_a_decoder = getattr(config, "is_encoder_decoder", False) and takes(model, "decoder_input_ids")
    is_a_classifier = type(model).__name__.endswith(("Classification", "QuestionAnswering"))
    return [*names, "decoder_input_ids"] if has_a_decoder and not is_a_classifier else names


def _candidates(model: Any, source: str) -> Iterator[Inputs]:
    name, *others = main_names(model)
    if "pixel_values" in others:
        yield from _texts_with_an_image(model, source)
    elif name == "input_ids":
        yield from _texts(model, source)
    elif name.startswith("pixel_values"):
        yield from ({name: image} for image in _images(model.config))
    elif name in ("input_values", "input_features"):
        yield from ({name: sound} for sound in _sounds(model.config, name, source))


def _completed(model: Any, inputs: Inputs) -> Inputs:
    names = main_names(model)
    if "decoder_input_ids" in names and "decoder_input_ids" not in inputs:
        inputs = inputs | {"decoder_input_ids": token_ids(model.config, (len(inputs[names[0]]), _TOKENS - 3))}
    return {name: inputs[name] for name in (*names, *inputs) if name in names or takes(model, name)}


def of_these_shapes(model: Any, source: str, shapes: Sequence[Sequence[int]], has_masks: bool = True) -> Inputs:
    """One plain call. The inputs that `shapes` does not reach are one row of their usual size."""
    names, inputs = main_names(model), {}
    for index, name in enumerate(names):
        if name.endswith("_ids"):
            rows = shapes[0][0] if shapes else 1
            inputs[name] = token_ids(model.config, shapes[index] if index < len(shapes) else (rows, _TOKENS))
        elif index < len(shapes):
            inputs[name] = torch.randn(*shapes[index])
        elif usual := next(_candidates(model, source), None):
            inputs[name] = usual[name]
        else:
            raise ModelError(f"no example input is known for {name}; give --input-shape or --input")
    masks = _with_masks(model, inputs["input_ids"]) if has_masks and "input_ids" in inputs else {}
    return _completed(model, inputs | masks)


def example(model: Any, source: str) -> Inputs:
    """The first that the model accepts."""
    problem = "none is known for its kind"
    for inputs in (_completed(model, each) for each in _candidates(model, source)):
        try:
            with torch.no_grad():
                model(**inputs)
            return inputs
        except Exception as error:
            problem = f"for the last one that it tried, the model says: {str(error).strip()[:200]}"
    ways = "Give --input-shape or --input, or a script that defines `model` and `inputs`"
    raise ModelError(f"triage could not make example inputs for {type(model).__name__}: {problem}. {ways}")

"""A Hugging Face model, as it is used."""

import contextlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from . import generating, hub_inputs
from .lines import A_USUAL_TEXT
from .loaded import Job, Loaded

_DEPTHS = ("num_hidden_layers", "num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")
_USUAL_TOKENS = 128
_IS_OLD = int(transformers.__version__.split(".")[0]) < 5
"""Its caches, masks and fused attention seldom export, so it gets one plain call with eager attention."""


def _config(spec: dict[str, Any], job: Job, notes: list[str]) -> Any:
    if job["random_weights"] and spec["config"]:
        config = transformers.AutoConfig.for_model(**spec["config"])
    else:
        config = transformers.AutoConfig.from_pretrained(spec["source"], trust_remote_code=job["trust_remote_code"])
    if layers := job["layers"] or (job["random_weights"] and spec["random_layers"]):
        before = _depth(config)
        _shorten(config, layers)
        if (after := _depth(config)) < before:
            notes.append(f"The model is cut to {after} of its {before} layers.")
    # A model that generates is given its cache as tensors, in each call.
    config.use_cache = False
    if _IS_OLD:
        config.torchscript = True
    quantization = getattr(config, "quantization_config", None)
    if isinstance(quantization, dict) and quantization.get("quant_method") == "gptq":
        # Those kernels need a GPU, and no exporter can see into them.
        quantization["use_exllama"] = False
    return config


def _stages(config: Any) -> str | None:
    """The setting that lists the layers of each stage."""
    return next((name for name in ("depths", "block_sizes") if isinstance(vars(config).get(name), list | tuple)), None)


def _depth(config: Any) -> int:
    parts = [_depth(part) for part in vars(config).values() if isinstance(part, transformers.PretrainedConfig)]
    if name := _stages(config):
        return int(sum(getattr(config, name)))
    return max([0, *parts, *(each for name in _DEPTHS if isinstance(each := getattr(config, name, None), int))])


def _shorten(config: Any, layers: int) -> None:
    if stages := _stages(config):
        setattr(config, stages, [min(depth, layers) for depth in getattr(config, stages)])
    else:
        # A head that reads several layers needs as many.
        taps = [name for name in ("backbone_out_indices", "out_indices") if vars(config).get(name)]
        least = max([layers, *(len(getattr(config, name)) for name in taps)])
        for name in _DEPTHS:
            if isinstance(getattr(config, name, None), int):
                setattr(config, name, min(getattr(config, name), least))
        for name in (name for name in taps if max(getattr(config, name)) >= least):
            setattr(config, name, list(range(least - len(getattr(config, name)), least)))
    if isinstance(getattr(config, "layer_types", None), list) and hasattr(config, "num_hidden_layers"):
        config.layer_types = config.layer_types[: config.num_hidden_layers]
    for part in vars(config).values():
        if isinstance(part, transformers.PretrainedConfig):
            _shorten(part, layers)


def _loader(spec: dict[str, Any], config: Any) -> Any:
    for name in (spec["loader"], *(getattr(config, "architectures", None) or ())):
        if name and hasattr(transformers, name):
            return getattr(transformers, name)
    remote = [name for name in getattr(config, "auto_map", ()) if name.startswith("AutoModel")]
    return getattr(transformers, remote[0] if remote else "AutoModel")


def _quantize(model: Any, bits: int, group_size: int) -> None:
    """Swap the decoder's linear layers for auto-gptq's, filled with random packed weights."""
    # The package's own __init__ needs a transformers of its day. The layer's file does not.
    package = importlib.util.find_spec("auto_gptq")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'auto_gptq'")
    file = Path(package.origin).parent / "nn_modules/qlinear/qlinear_cuda_old.py"
    found = importlib.util.spec_from_file_location("qlinear_cuda_old", file)
    assert found and found.loader
    library = importlib.util.module_from_spec(found)
    found.loader.exec_module(library)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear) and ".layers." in name:
            sizes = (layer.in_features, layer.out_features, layer.bias is not None)
            packed = library.QuantLinear(bits, group_size, *sizes, use_cuda_fp16=False, weight_dtype=torch.float32)
            packed.qweight.random_(-(2**31), 2**31 - 1)
            packed.qzeros.random_(-(2**31), 2**31 - 1)
            packed.scales.uniform_(0.0005, 0.002)
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, packed)


def _model(spec: dict[str, Any], job: Job, notes: list[str]) -> Any:
    config = _config(spec, job, notes)
    loader = _loader(spec, config)
    settings = {"attn_implementation": "eager"} if _IS_OLD else {}
    if loader.__name__.startswith("Auto"):
        settings["trust_remote_code"] = job["trust_remote_code"]
    if job["random_weights"]:
        model = getattr(loader, "from_config", None) or loader._from_config
        model = model(config, **settings)
        if spec["gptq"]:
            _quantize(model, **spec["gptq"])
    else:
        model = loader.from_pretrained(spec["source"], config=config, **settings)
    # transformers' own float() refuses a quantized model, whose scales a CPU needs in float32 all the same.
    return torch.nn.Module.float(model).eval()


def _a_usual_text(loaded: Loaded) -> list[tuple[str, list[Any]]]:
    """Repeat the example's first row, if the model takes that."""
    with contextlib.suppress(Exception), torch.no_grad():
        rows = [each[:1].repeat(1, _USUAL_TOKENS)[:, :_USUAL_TOKENS].contiguous() for each in loaded.inputs]
        loaded.call(rows)
        return [(A_USUAL_TEXT, rows)]
    return []


def _as_used(model: Any, source: str, job: Job) -> Loaded:
    inputs = hub_inputs.example(model, source)
    is_traced = job["mode"] == "onnx" and job["exporter"] == "torchscript"
    may_cache = model.can_generate() and not is_traced and not {"static", "no-cache"} & set(job["changes"])
    with torch.no_grad():
        if may_cache and (steps := generating.as_steps(model, inputs)):
            return steps
    loaded = Loaded(model, (), inputs)
    if model.can_generate():
        loaded.notes.append("It is tested without a cache, so each call takes all tokens.")
    if model.main_input_name == "input_ids" and "pixel_values" not in inputs:
        for index, (name, tensor) in enumerate(inputs.items()):
            length = "tokens" if name.startswith("decoder_") else "length"
            loaded.axes |= {(index, 0): "batch", (index, tensor.dim() - 1): length}
        if not job.get("search", {}).get("sizes"):
            loaded.calls = _a_usual_text(loaded)
    elif not (job["dynamic"] or job["dynamic_names"]):
        loaded.notes.append("The module takes only inputs of the example's sizes. See --dynamic and --input-shape.")
    return loaded


def load(spec: dict[str, Any], job: Job, given: Sequence[Any]) -> Loaded:
    notes: list[str] = []
    model = _model(spec, job, notes)
    shapes = [*(each.shape for each in given), *job["input_shapes"][len(given) :]]
    # With its numbers at hand, nothing of the model is downloaded.
    source = "" if job["random_weights"] and spec["config"] else spec["source"]
    if shapes or _IS_OLD:
        loaded = Loaded(model, (), hub_inputs.of_these_shapes(model, source, shapes, has_masks=not _IS_OLD))
    else:
        loaded = _as_used(model, source, job)
    loaded.notes[:0] = notes
    return loaded

"""A Hugging Face model, with example inputs for its modality."""

import importlib.util
import inspect
from pathlib import Path
from typing import Any

import torch
import transformers

_TOKENS = 10
_DEPTHS = ("num_hidden_layers", "num_layers", "num_decoder_layers", "encoder_layers", "decoder_layers")


def _config(spec: dict[str, Any], job: dict[str, Any]) -> Any:
    if job["random_weights"] and spec["config"]:
        config = transformers.AutoConfig.for_model(**spec["config"])
    else:
        config = transformers.AutoConfig.from_pretrained(spec["source"], trust_remote_code=job["trust_remote_code"])
    if layers := job["layers"] or (job["random_weights"] and spec["random_layers"]):
        _shorten(config, layers)
    # A cache is an object, which no exporter can return.
    config.use_cache = False
    if int(transformers.__version__.split(".")[0]) < 5:
        config.torchscript = True
    quantization = getattr(config, "quantization_config", None)
    if isinstance(quantization, dict) and quantization.get("quant_method") == "gptq":
        # Those kernels need a GPU, and no exporter can see into them.
        quantization["use_exllama"] = False
    return config


def _shorten(config: Any, layers: int) -> None:
    if isinstance(getattr(config, "depths", None), list | tuple):
        config.depths = [min(depth, layers) for depth in config.depths]
    else:
        for name in _DEPTHS:
            if isinstance(getattr(config, name, None), int):
                setattr(config, name, min(getattr(config, name), layers))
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


def _inputs(model: Any, shapes: list[list[int]]) -> dict[str, Any]:
    config = model.config
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", None) or config
    size = getattr(vision, "image_size", 224)
    examples = {
        "input_ids": (1, _TOKENS),
        "decoder_input_ids": (1, _TOKENS),
        "pixel_values": (1, getattr(vision, "num_channels", 3), *([size] * 2 if isinstance(size, int) else size)),
        "input_features": (1, getattr(config, "num_mel_bins", 80), 2 * getattr(config, "max_source_positions", 50)),
        "input_values": (1, 16000),
    }
    names = [model.main_input_name]
    if hasattr(config, "vision_config") and hasattr(config, "text_config"):
        names = ["input_ids", "pixel_values"]
    takes = inspect.signature(model.forward).parameters
    if getattr(config, "is_encoder_decoder", False) and "decoder_input_ids" in takes:
        names.append("decoder_input_ids")
    text = getattr(config, "text_config", None) or getattr(config, "decoder", None) or config
    inputs = {}
    for index, name in enumerate(names):
        if index >= len(shapes) and name not in examples:
            raise ValueError(f"no example input is known for {name}; give --input-shape or --input")
        shape = tuple(shapes[index]) if index < len(shapes) else examples[name]
        is_text = name.endswith("_ids")
        inputs[name] = torch.randint(3, min(text.vocab_size, 1000), shape) if is_text else torch.randn(shape)
    return inputs


def load(spec: dict[str, Any], job: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    config = _config(spec, job)
    loader = _loader(spec, config)
    settings = {"attn_implementation": "eager"}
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
    return torch.nn.Module.float(model), _inputs(model, job["input_shapes"])

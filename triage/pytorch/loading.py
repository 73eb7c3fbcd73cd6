"""Load a PyTorch model as the user has it, with the arguments to call it with."""

import contextlib
import inspect
import os
import runpy
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import torch

from ..programs import tensor_files

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_E2ESHARK_NAMES = ("E2ESHARK_CHECK", "E2EAMDSHARK_CHECK")


class ModelError(Exception):
    """The file does not hold a model in any form that we know."""


@dataclass
class Loaded:
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    export_settings: dict[str, Any] | None = None
    """What the script passed to torch.onnx.export, if it called that itself."""


def tensors_in(value: Any) -> list[Any]:
    """The tensors of nested tuples, lists and dicts, in order. Other objects, such as caches, are left out."""
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


def with_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    """The same structure around other tensors."""
    if isinstance(value, torch.Tensor):
        return next(tensors)
    if isinstance(value, Mapping):
        return {key: with_tensors(part, tensors) for key, part in value.items()}
    return type(value)(with_tensors(part, tensors) for part in value) if type(value) in (list, tuple) else value


def input_names(loaded: Loaded) -> list[str]:
    """For each tensor among the inputs, the name of the argument that holds it."""
    try:
        formal = list(inspect.signature(loaded.model.forward).parameters)
    except (ValueError, TypeError):
        formal = []
    named = [*zip(chain(formal, repeat("")), loaded.args, strict=False), *loaded.kwargs.items()]
    return [name for name, value in named for _ in tensors_in(value)]


def save(stem: str, tensors: Sequence[Any], folder: Path = Path("data")) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if stem == "expected":
        (folder / "from-pytorch").touch()
    for index, tensor in enumerate(tensor.detach().cpu().contiguous() for tensor in tensors):
        path = tensor_files.path_for(folder, stem, index, tuple(tensor.shape), str(tensor.dtype).split(".")[1])
        if path.suffix == ".npy":
            tensor_files.save(folder, stem, index, tensor.numpy())
        else:
            path.write_bytes(tensor.flatten().view(torch.uint8).numpy().tobytes())


class Flat(torch.nn.Module):  # type: ignore[misc]
    """Tensors in, tensors out, whatever the model's own signature is."""

    def __init__(self, loaded: Loaded) -> None:
        super().__init__()
        self.inner = loaded.model
        self.training = False
        self.example = (loaded.args, loaded.kwargs)

    def forward(self, *tensors: Any) -> Any:
        args, kwargs = with_tensors(self.example, iter(tensors))
        return tuple(tensors_in(self.inner(*args, **kwargs)))


class _Exporting(BaseException):
    """Stops a script at its export call. Not an Exception, so that the script cannot catch it."""


def _arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)), {}


@contextlib.contextmanager
def _stopping_at_export() -> Iterator[None]:
    real = torch.onnx.export

    def stop(*args: Any, **kwargs: Any) -> None:
        settings = dict(inspect.signature(real).bind_partial(*args, **kwargs).arguments)
        model, inputs = settings.pop("model"), settings.pop("args", ())
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        named = settings.pop("kwargs", None) or {}
        if inputs and isinstance(inputs[-1], dict) and not settings.get("dynamo"):
            inputs, named = inputs[:-1], {**inputs[-1], **named}
        settings.pop("f", None)
        raise _Exporting(Loaded(model, inputs, named, settings))

    torch.onnx.export = stop
    try:
        yield
    finally:
        torch.onnx.export = real


def _script(path: str, cwd: str) -> Loaded:
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path]
    if "commonutils" in Path(path).read_text(errors="replace") and not Path(path).with_name("commonutils.py").exists():
        # e2eshark's model files take only an empty form from the suite, and fill it in.
        stand_in = sys.modules["commonutils"] = types.ModuleType("commonutils")
        vars(stand_in).update({f"{name}_DEF": {"input": None, "output": None} for name in _E2ESHARK_NAMES})
    home = os.getcwd()
    try:
        os.chdir(cwd if os.path.isdir(cwd) else os.path.dirname(path))
        with _stopping_at_export():
            names = runpy.run_path(path, run_name="__main__")
    except _Exporting as stopped:
        assert isinstance(stopped.args[0], Loaded)
        return stopped.args[0]
    except SystemExit as end:
        raise ModelError(f"{path} exited ({end.code}) before it called torch.onnx.export") from None
    finally:
        os.chdir(home)
    forms = [names[name]["input"] for name in _E2ESHARK_NAMES if name in names]
    inputs = forms[0] if forms else names.get("inputs")
    if forms and not isinstance(names.get("model"), torch.nn.Module):
        raise ModelError(f"{path} is an e2eshark test with no PyTorch model. Give triage the model.onnx that it makes")
    if not isinstance(names.get("model"), torch.nn.Module) or inputs is None:
        raise ModelError(f"{path} must call torch.onnx.export, or define `model` (a torch.nn.Module) and `inputs`")
    return Loaded(names["model"], *_arguments(inputs))


def _exported_program(path: str) -> Loaded:
    program = torch.export.load(path)
    if program.example_inputs is None:
        raise ModelError(f"{path} was saved without example inputs")
    return Loaded(program.module(), *program.example_inputs)


def read_tensor(path: Path) -> Any:
    if path.suffix != ".bin":
        return torch.from_numpy(tensor_files.load(path))
    *shape, _ = path.name.split(".")[-2].split("x")
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.bfloat16).reshape([int(n) for n in shape])


def _overridden(tensors: list[Any], job: dict[str, Any]) -> list[Any]:
    if max(len(job["input_shapes"]), len(job["input_files"])) > len(tensors):
        raise ModelError(f"more inputs were given than the {len(tensors)} that the model takes")
    for index, shape in enumerate(job["input_shapes"]):
        # Cycling through the example's values keeps token ids and indices in range.
        flat = tensors[index].flatten()
        tensors[index] = flat[torch.arange(torch.Size(shape).numel()) % len(flat)].reshape(shape)
    for index, file in enumerate(job["input_files"]):
        tensors[index] = read_tensor(Path(file))
    dtype = _DTYPES.get(job["dtype"])
    return [t.to(dtype) if dtype and t.is_floating_point() else t for t in tensors]


def load(job: dict[str, Any]) -> Loaded:
    """The model that a job names, in evaluation mode, with the job's inputs and type."""
    torch.manual_seed(0)
    spec = job["model"]
    if spec["form"] == "hub":
        from . import hub_models

        model, inputs = hub_models.load(spec, job)
        loaded = Loaded(model, (), inputs)
    else:
        loaded = _script(spec["source"], spec["cwd"]) if spec["form"] == "script" else _exported_program(spec["source"])
    if isinstance(loaded.model, torch.export.ExportedProgram):
        loaded.model = loaded.model.module()
    # A module from torch.export has its mode built in.
    with contextlib.suppress(NotImplementedError):
        loaded.model.eval()
    if job["dtype"]:
        loaded.model.to(_DTYPES[job["dtype"]])
    call = (loaded.args, loaded.kwargs)
    loaded.args, loaded.kwargs = with_tensors(call, iter(_overridden(tensors_in(call), job)))
    return loaded

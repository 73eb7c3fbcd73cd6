"""Run a PyTorch model once, and write down each torch call with the tensors that it really received."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any
from unittest import mock

import torch

from .exporting.containers import tensors_in
from .exporting.loaded import Flat, Loaded
from .exporting.loading import exporter_settings, load
from .exporting.routes import is_strict
from .exporting.state import on_a_copy_of_the_state
from .files import given_inputs
from .graph_calls import Unprintable, literal

_LITERAL_UP_TO = 16
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
# Calls that return no tensor, yet decide whether an export works.
_STATEMENTS = {
    "__bool__": "{out} = torch.ones(1) if {0} else torch.zeros(1)",
    "__int__": "{out} = torch.tensor(int({0}))",
    "__index__": "{out} = torch.tensor(int({0}))",
    "__float__": "{out} = torch.tensor(float({0}))",
    "item": "{out} = torch.tensor({0}.item())",
    "tolist": "{out} = torch.tensor({0}.tolist())",
    "numpy": "{out} = torch.from_numpy({0}.numpy())",
    "__setitem__": "{out} = {0}.clone(); {out}[{1}] = {2}",
}


def _source_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith((*_NOT_THE_USERS, "<")):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[dict[str, Any]] = []
        self.calls: list[dict[str, Any]] = []
        self.modules: list[str] = []
        self._numbers = torch.utils.weak.WeakIdKeyDictionary()

    def _new(self, tensor: Any) -> int:
        entry: dict[str, Any] = {"shape": list(tensor.shape), "dtype": str(tensor.dtype).split(".")[1]}
        with contextlib.suppress(RuntimeError, TypeError):
            if not (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel():
                entry["low"], entry["high"] = int(tensor.min()), int(tensor.max())
                if tensor.numel() <= _LITERAL_UP_TO and not isinstance(tensor, torch.nn.Parameter):
                    entry["literal"] = repr(tensor.tolist())
        self._numbers[tensor] = len(self.tensors)
        self.tensors.append(entry)
        return len(self.tensors) - 1

    def _text(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return f"${self._numbers[value] if value in self._numbers else self._new(value)}"
        if isinstance(value, list | tuple):
            inner = ", ".join(map(self._text, value))
            return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice({', '.join(map(self._text, (value.start, value.stop, value.step)))})"
        return literal(value)

    def _code(self, function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[str, str]:
        """The call's name, and a statement in which `{out}` stands for its results."""
        name = torch.overrides.resolve_name(function) or ""
        if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            name = f"torch.ops.{function}"
        elif not name:
            name = f"{getattr(function, '__module__', None) or 'torch.Tensor'}.{function.__name__}"
        if not name.startswith("torch."):
            raise Unprintable
        words = [*map(self._text, args), *(f"{key}={self._text(value)}" for key, value in kwargs.items())]
        method = name.removeprefix("torch.Tensor.")
        if method in _STATEMENTS:
            return name, _STATEMENTS[method].format(*words, out="{out}")
        if method == "__getitem__":
            return name, f"{{out}} = {words[0]}[{words[1]}]"
        if method.endswith(".__get__"):
            return name, f"{{out}} = {words[0]}.{method.partition('.')[0]}"
        if method != name and words:
            return name, f"{{out}} = {words[0]}.{method}({', '.join(words[1:])})"
        return name, f"{{out}} = {name}({', '.join(words)})"

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            name, code = self._code(function, args, kwargs or {})
        except (Unprintable, AttributeError):
            return function(*args, **(kwargs or {}))
        call = {"name": name, "module": self.modules[-1] if self.modules else "", "source": _source_line()}
        try:
            result = function(*args, **(kwargs or {}))
        except Exception:
            self.calls.append(call | {"code": code.replace("{out}", f"${self._new(torch.zeros(()))}")})
            raise
        method = name.removeprefix("torch.Tensor.")
        made = [args[0] if method == "__setitem__" else torch.zeros(1)] if method in _STATEMENTS else tensors_in(result)
        if made:
            names = [f"${self._new(tensor)}" for tensor in made]
            if isinstance(result, list | tuple) and method not in _STATEMENTS:
                parts = iter(names)
                names = [next(parts) if isinstance(part, torch.Tensor) else "_" for part in result] + [""] * (
                    len(result) == 1
                )
            self.calls.append(call | {"code": code.replace("{out}", ", ".join(names))})
        return result


@contextlib.contextmanager
def _as_if_exporting(exporter: str) -> Iterator[None]:
    """Pretend to export, since models take other paths when they find that they are being exported."""
    checks = ["torch.jit.is_tracing"] if exporter == "torchscript" else ["torch.compiler.is_compiling"]
    with contextlib.ExitStack() as stack:
        for check in [*checks, "torch.onnx.is_in_onnx_export"]:
            stack.enter_context(mock.patch(check, lambda: True))
        yield


def _record(loaded: Loaded, pretence: contextlib.AbstractContextManager[Any]) -> tuple[Recorder, bool]:
    recorder = Recorder()
    with contextlib.ExitStack() as hooks:
        own = loaded.model.inner if isinstance(loaded.model, Flat) else loaded.model
        for path, module in own.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda *_, path=path: recorder.modules.append(path))
                )
                hooks.enter_context(module.register_forward_hook(lambda *_: recorder.modules.__delitem__(-1)))
        inputs = [tensor.clone() for tensor in loaded.inputs]
        try:
            with torch.no_grad(), on_a_copy_of_the_state(loaded.model), pretence, recorder:
                loaded.call(inputs)
        except Exception:
            return recorder, False
    return recorder, True


def record(job: dict[str, Any]) -> str:
    """Run the model, and return its tensors and calls as JSON, with how a script of them must end."""
    loaded = load(job, given_inputs(job))
    exporter, settings = exporter_settings(loaded, job)
    recorder, finished = _record(loaded, _as_if_exporting(exporter))
    if not finished:
        recorder, finished = _record(loaded, contextlib.nullcontext())
    switch = "dynamo" in torch.onnx.export.__code__.co_varnames if hasattr(torch.onnx.export, "__code__") else False
    keywords = {"opset_version": settings.get("opset_version"), "dynamo": (exporter == "dynamo") if switch else None}
    if not finished:
        call = "run"
    elif job["mode"] == "onnx":
        call = "onnx"
    else:
        call = "strict" if is_strict(loaded, job) else "direct"
    ending = {
        "call": call,
        "keywords": "".join(f", {key}={value}" for key, value in keywords.items() if value is not None),
    }
    return json.dumps({"tensors": recorder.tensors, "calls": recorder.calls, **ending})

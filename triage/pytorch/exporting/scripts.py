"""Run a user's script up to its export, and take the model and the arguments from there."""

import contextlib
import importlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import torch

from .loaded import Job, Loaded, ModelError, OwnExport

_E2ESHARK_NAMES = ("E2ESHARK_CHECK", "E2EAMDSHARK_CHECK")
_EXPORTS = "torch.onnx.export, torch.export.export or iree-turbine's aot.export"


class _Exporting(BaseException):
    """Stops a script at its export call. Not an Exception, so that the script cannot catch it."""


def of_a_program(program: Any, own: OwnExport) -> Loaded:
    if program.example_inputs is None:
        raise ModelError("the exported program has no example inputs")
    args, kwargs = program.example_inputs
    return Loaded(program.module(), tuple(args), dict(kwargs), replace(own, program=program))


class _Stops:
    """What stands in for each export function while a script runs."""

    def __init__(self, goes_on: bool) -> None:
        """With `goes_on`, the script does more to a program once torch.export has made it."""
        self.goes_on, self.last = goes_on, None
        self._export, self._onnx = torch.export.export, inspect.signature(torch.onnx.export)
        self._decompose = torch.export.ExportedProgram.run_decompositions

    last: Loaded | None

    def _stop(self, model: Any, args: Any, kwargs: Any, own: OwnExport) -> NoReturn:
        if self.last and self.last.own and model is self.last.own.program:
            raise _Exporting(replace(self.last, own=replace(own, tracing=self.last.own.tracing, program=model)))
        if isinstance(model, torch.export.ExportedProgram):
            raise _Exporting(of_a_program(model, own))
        if not isinstance(model, torch.nn.Module):
            raise ModelError(f"it exports a {type(model).__name__}. Give triage the MLIR that it writes")
        raise _Exporting(Loaded(model, tuple(args or ()), dict(kwargs or {}), own))

    def onnx(self, *args: Any, **kwargs: Any) -> None:
        settings = dict(self._onnx.bind_partial(*args, **kwargs).arguments)
        model, inputs, named = settings.pop("model"), settings.pop("args", ()), settings.pop("kwargs", None) or {}
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        # Both exporters take a dict at the end for keyword arguments, unless dynamo is given those apart.
        switch = self._onnx.parameters.get("dynamo")
        is_dynamo = settings.get("dynamo", switch and switch.default)
        if inputs and isinstance(inputs[-1], dict) and not (is_dynamo and named):
            inputs, named = inputs[:-1], {**inputs[-1], **named}
        settings.pop("f", None)
        self._stop(model, inputs, named, OwnExport("onnx", settings))

    def export(self, mod: Any, args: Any = (), kwargs: Any = None, **tracing: Any) -> Any:
        loaded = Loaded(mod, tuple(args), dict(kwargs or {}), OwnExport("direct", tracing=tracing))
        if self.goes_on:
            # A failure comes again in the export proper, where it is known for what it is.
            with contextlib.suppress(Exception):
                program = self._export(mod, args, kwargs, **tracing)
                self.last = replace(loaded, own=OwnExport("direct", tracing=tracing, program=program))
                return program
        raise _Exporting(loaded)

    def decomposed(self, program: Any, *args: Any, **kwargs: Any) -> Any:
        made = self._decompose(program, *args, **kwargs)
        if self.last and self.last.own and program is self.last.own.program:
            self.last.own.program = made
        return made

    def save(self, ep: Any, *_: Any, **__: Any) -> None:
        self._stop(ep, (), {}, OwnExport("direct"))

    def turbine(self, mdl: Any, /, *example: Any, args: Any = None, kwargs: Any = None, **settings: Any) -> None:
        tracing = {
            "dynamic_shapes": settings.pop("dynamic_shapes", None),
            "strict": settings.pop("strict_export", True),
        }
        if isinstance(mdl, torch.export.ExportedProgram):
            settings["decomposition_table"] = {}
        else:
            settings["decomposition_table"] = sys.modules["iree.turbine.aot"].current_aot_decompositions()
        self._stop(mdl, example if args is None else args, kwargs, OwnExport("turbine", settings, tracing))

    def torch_mlir(self, f: Any, *args: Any, **kwargs: Any) -> None:
        own = inspect.signature(self.export_and_import).parameters
        settings = {name: kwargs.pop(name) for name in list(kwargs) if name in own}
        tracing = {"dynamic_shapes": settings.pop("dynamic_shapes", None), "strict": settings.pop("strict", False)}
        self._stop(f, args, kwargs, OwnExport("direct", settings, tracing))

    def importer(self, supports_mutation: bool) -> Callable[..., None]:
        def stop(importer: Any, prog: Any, **settings: Any) -> None:
            settings |= {"decomposition_table": {}, "experimental_support_mutation": supports_mutation}
            self._stop(prog, (), {}, OwnExport("direct", settings))

        return stop

    @contextlib.contextmanager
    def in_place(self, libraries: list[str]) -> Iterator[None]:
        stops: list[tuple[Any, str, Callable[..., Any]]] = [
            (torch.onnx, "export", self.onnx),
            (torch.export, "export", self.export),
            (torch.export, "save", self.save),
            (torch.export.ExportedProgram, "run_decompositions", lambda *a, **k: self.decomposed(*a, **k)),
        ]
        if "iree.turbine" in libraries:
            stops.append((importlib.import_module("iree.turbine.aot"), "export", self.turbine))
        for name in (name for name in libraries if name.endswith("fx_importer")):
            kind = importlib.import_module(name).FxImporter
            stops += [
                (kind, "import_frozen_program", self.importer(False)),
                (kind, "import_program", self.importer(True)),
            ]
        if "torch_mlir.fx" in libraries:
            self.export_and_import = (fx := importlib.import_module("torch_mlir.fx")).export_and_import
            stops.append((fx, "export_and_import", self.torch_mlir))
        with contextlib.ExitStack() as stack:
            for owner, name, stop in stops:
                stack.enter_context(mock.patch.object(owner, name, stop))
            yield


def _as_defined(path: str, names: dict[str, Any]) -> Loaded:
    forms = [names[name]["input"] for name in _E2ESHARK_NAMES if name in names]
    model, inputs = names.get("model"), forms[0] if forms else names.get("inputs")
    if forms and not isinstance(model, torch.nn.Module):
        raise ModelError(f"{path} is an e2eshark test with no PyTorch model. Give triage the model.onnx that it makes")
    if not isinstance(model, torch.nn.Module) or inputs is None:
        raise ModelError(f"{path} must call {_EXPORTS}, or define `model` (a torch.nn.Module) and `inputs`")
    if isinstance(inputs, Mapping):
        return Loaded(model, (), dict(inputs))
    return Loaded(model, tuple(inputs) if type(inputs) in (list, tuple) else (inputs,))


def run_script(path: str, job: Job) -> Loaded:
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path]
    if "commonutils" in Path(path).read_text(errors="replace") and not Path(path).with_name("commonutils.py").exists():
        # e2eshark's model files take only an empty form from the suite, and fill it in.
        stand_in = sys.modules["commonutils"] = types.ModuleType("commonutils")
        vars(stand_in).update({f"{name}_DEF": {"input": None, "output": None} for name in _E2ESHARK_NAMES})
    home, cwd, stops = os.getcwd(), job["model"]["cwd"], _Stops(job["script"]["goes_on"])
    # Dynamo looks the script's globals up in this module, after the script was stopped.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    (names := vars(main))["__file__"] = path
    try:
        os.chdir(cwd if os.path.isdir(cwd) else os.path.dirname(path))
        with stops.in_place(job["script"]["libraries"]):
            exec(compile(Path(path).read_bytes(), path, "exec"), names)
    except _Exporting as stopped:
        assert isinstance(stopped.args[0], Loaded)
        return stopped.args[0]
    except SystemExit as end:
        if not stops.last:
            raise ModelError(f"{path} exited ({end.code}) before it called {_EXPORTS}") from None
    finally:
        os.chdir(home)
    return stops.last or _as_defined(path, names)

"""What needs the Python package of IREE's runtime, and so runs in a worker with IREE's Python."""

import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..programs import tensor_files


def _function(task: dict[str, Any]) -> Any:
    """The module's function, on the task's devices and with its parameters."""
    import iree.runtime as runtime

    instance = runtime.VmInstance()
    devices = [runtime.get_device(name) for name in task["devices"]]
    indices: dict[str, Any] = {}
    for scope, file in task["parameters"]:
        indices.setdefault(scope, runtime.ParameterIndex()).load(file)
    modules = [
        runtime.create_hal_module(instance, devices=devices)
        if devices[1:]
        else runtime.create_hal_module(instance, devices[0])
    ]
    if indices:
        providers = (index.create_provider(scope=scope) for scope, index in indices.items())
        modules.append(runtime.create_io_parameters_module(instance, *providers))
    module = runtime.VmModule.mmap(instance, task["module"])
    context = runtime.VmContext(instance, modules=[*modules, module])
    return runtime.FunctionInvoker(context, devices[0], module.lookup_function(task["function"]))


def make_calls(task: dict[str, Any]) -> None:
    """Make the task's calls in order, and write N/actual.* for each."""
    function = _function(task)
    for number, files in enumerate(task["calls"]):
        results = function(*(tensor_files.load(Path(file)) for file in files))
        Path(str(number)).mkdir()
        for index, each in enumerate(results if isinstance(results, tuple) else [] if results is None else [results]):
            np.save(f"{number}/actual.{index}.npy", np.asarray(each))


def try_caller(caller: str, samples: Sequence[Sequence[str]], how_many: int) -> None:
    """Have a caller check each set of the module's inputs. For the first few, call it and write N/actual.* too."""
    model = runpy.run_path(caller)["Model"]()
    inputs, carried = model.contract["inputs"], model.contract["carried"]
    for number, files in enumerate(samples):
        named = {each["name"]: tensor_files.load(Path(file)) for each, file in zip(inputs, files, strict=True)}
        if 0 < number < how_many and not carried:
            model.reset()
        model.state = {name: named.pop(name) for name in carried}
        if number >= how_many:
            model.arguments(named)
            continue
        shown = zip(model.contract["outputs"], model(named), strict=True)
        results = {each["number"]: array for each, array in shown}
        results |= {place: np.asarray(model.state[name]) for name, place in carried.items()}
        for place, array in results.items():
            tensor_files.save(Path(str(number)), "actual", place, array)


def copy_parameters(source: str, target: str, keys: Sequence[str]) -> None:
    """Copy some of an archive's parameters into a new .irpa."""
    from iree.runtime import ParameterIndex

    whole, part = ParameterIndex(), ParameterIndex()
    whole.load(source)
    for key, entry in whole.items():
        if key in keys and entry.is_splat:
            part.add_splat(key, entry.splat_pattern, entry.length)
        elif key in keys:
            part.add_buffer(key, entry.file_view)
    part.create_archive_file(target)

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


def try_caller(caller: str, task: dict[str, dict[str, str]]) -> None:
    """Call it with the task's `arguments` and `state`, which are files by name, and write actual.*."""
    arguments, state = (
        {name: tensor_files.load(Path(file)) for name, file in task[key].items()} for key in ("arguments", "state")
    )
    model = runpy.run_path(caller)["Model"]()
    model.state |= state
    for index, array in enumerate(model(**arguments)):
        tensor_files.save(Path(), "actual", index, array)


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

"""Call a compiled module several times in one process, so that its globals last. It runs in IREE's Python."""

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

"""The first part of each caller.py, which is a copy of this text. It may import only NumPy and IREE's runtime."""

import platform
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import iree.runtime
import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent

_OF_A_TOKENIZER = ("input_ids", "attention_mask", "token_type_ids")
_ONLY_FOR_PEOPLE = ("offset_mapping", "special_tokens_mask", "overflow_to_sample_mapping", "length")
"""A tokenizer may return these too, and no model reads them."""
_IN_NUMPY = {"fma": "FMA3", "dotprod": "ASIMDDP", "fullfp16": "ASIMDHP"}
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64", "armv7l": "arm", "armv8l": "arm"}
_STACK_BYTES = 8 << 20


def _lacking_features(features: Sequence[str]) -> list[str]:
    """List the features that this CPU lacks. NumPy asks from inside this process, and the runtime knows more names."""
    tool = Path(iree.runtime.__file__).parent.parent / "_runtime_libs/iree-cpuinfo"
    printed = subprocess.run([tool], capture_output=True, text=True).stdout if features and tool.exists() else ""
    absent = {line.split()[0] for line in printed.splitlines() if line.endswith(" 0")}
    seen = np._core._multiarray_umath.__cpu_features__ if features else {}  # type: ignore[attr-defined]
    in_numpy = {name: _IN_NUMPY.get(name, name.upper().replace(".", "")) for name in features}
    return [name for name in features if name in absent or seen.get(in_numpy[name]) is False]


def _require_its_cpu(cpu: Mapping[str, Any]) -> None:
    machine = platform.machine().lower()
    if _ARCHITECTURES.get(machine, machine) != cpu["architecture"]:
        raise ValueError(f"The module is for {cpu['architecture']}, and this machine is {machine}")
    if lacking := _lacking_features(cpu["features"]):
        raise ValueError(f"The module is for the CPU {cpu['name']}, and this one lacks {', '.join(lacking)}")


def _device(name: str, threads: int | None) -> Any:
    if threads is None:
        return iree.runtime.get_device(name)
    if not name.startswith("local-") or not isinstance(threads, int) or not 1 <= threads <= 64:
        raise ValueError("threads must be from 1 to 64, and is only for a CPU")
    if threads == 1:
        return iree.runtime.get_device("local-sync")
    # The runtime reads its flags when it makes a driver.
    flags = (f"--task_topology_group_count={threads}", f"--task_worker_stack_size={_STACK_BYTES}")
    iree.runtime.flags.parse_flags(*flags)
    return iree.runtime._binding.create_hal_driver("local-task").create_default_device()


def _in_its_type(name: str, value: Any, dtype: str) -> NDArray[Any]:
    try:
        given = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is no array of numbers: {error}") from None
    is_whole = given.dtype.kind in "iub" and np.dtype(dtype).kind in "iub"
    if not (is_whole or np.can_cast(given.dtype, dtype, "same_kind")):
        raise ValueError(f"{name} must be of the type {dtype}, and is {given.dtype}")
    with np.errstate(over="ignore"):
        array = given.astype(dtype, order="C", copy=False)
    if array is not given and ((array != given) if is_whole else (np.isinf(array) != np.isinf(given))).any():
        raise ValueError(f"{name} has values that {dtype} cannot hold")
    return array


def _sizes_in(inputs: Sequence[Mapping[str, Any]], arrays: Sequence[Any]) -> dict[str, int]:
    """Read the size of each dynamic dimension, which must be the same in all inputs that have it."""
    found: dict[str, tuple[int, str]] = {}
    for each, array in zip(inputs, arrays, strict=True):
        name, dims, shape = each["name"], each["dims"], tuple(array.shape)
        if len(dims) != len(shape) or any(a != b for a, b in zip(dims, shape, strict=True) if isinstance(a, int)):
            raise ValueError(f"{name} must have the shape [{', '.join(map(str, dims))}], and has {list(shape)}")
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, str) and found.setdefault(dim, (size, name))[0] != size:
                raise ValueError(f"{name} has {dim} = {size}, but {found[dim][1]} has {dim} = {found[dim][0]}")
    return {dim: size for dim, (size, _) in found.items()}


def _require_valid_sizes(limits: Mapping[str, Mapping[str, Any]], sizes: Mapping[str, int]) -> None:
    for dim, limit in limits.items():
        size, low, high, step = sizes[dim], limit["low"], limit["high"], limit.get("step", 1)
        if size == 1 and limit.get("may_be_one"):
            continue
        for other in limit.get("same_as", ()):
            if sizes[other] != size and not (sizes[other] == 1 and limits[other].get("may_be_one")):
                raise ValueError(f"{dim} is {size}, and must be the same as {other}, which is {sizes[other]}")
        if size < low:
            raise ValueError(f"{dim} is {size}, and must be at least {low}")
        if high is not None and size > high:
            raise ValueError(f"{dim} is {size}, and must be at most {high}")
        if (size - low) % step:
            raise ValueError(f"{dim} is {size}, and must be {low} plus a multiple of {step}")


def _require_valid_values(name: str, limit: Mapping[str, Any], array: NDArray[Any], sizes: Mapping[str, int]) -> None:
    if "only" in limit and array.tolist() not in limit["only"]:
        raise ValueError(f"{name} must be {' or '.join(map(str, limit['only']))}, and is {array.tolist()}")
    if limit.get("is_divisor") and not array.all():
        raise ValueError(f"{name} is a divisor, and must not be 0")
    if limit.get("is_a_mask") and not array.any(-1).all():
        raise ValueError(f"{name} must have a 1 in each row")
    if (low := limit.get("low")) is not None and not (array >= low).all():
        raise ValueError(f"{name} must be at least {low}, and has {array.min()}")
    if (high := limit.get("high")) is not None:
        high = high + limit["factor"] * sizes[limit["dim"]] if "dim" in limit else high
        if not (array <= high).all():
            raise ValueError(f"{name} must be at most {high}, and has {array.max()}")


def _as_the_model_gives_it(result: Any, dtype: str | None) -> NDArray[Any]:
    """Copy a result out of the runtime. The module's integers have no sign, and its booleans are bytes."""
    array = np.asarray(result).copy()
    wanted = np.dtype(dtype or array.dtype)
    is_as_wide = wanted.itemsize == array.itemsize and array.dtype.kind in "iub"
    return array.view(wanted) if is_as_wide else array.astype(wanted, copy=False)


class Caller:
    """Calls the module. An input that it is not for raises a ValueError that names the limit."""

    contract: dict[str, Any]
    outputs: Any

    def __init__(self, device: str | None = None, threads: int | None = None) -> None:
        """Load the module. On a CPU it computes on the calling thread, unless `threads` is above 1."""
        if self.contract["cpu"]:
            _require_its_cpu(self.contract["cpu"])
        self._device = _device(device or self.contract["device"], threads)
        self._own = [each for each in self.contract["inputs"] if each["name"] not in self.contract["carried"]]
        self.reset()

    def reset(self) -> None:
        """Start again, as before the first call."""
        instance = iree.runtime.VmInstance()
        modules = [iree.runtime.create_hal_module(instance, self._device)]
        indices: dict[str, Any] = {}
        for scope, file in self.contract["parameters"]:
            indices.setdefault(scope, iree.runtime.ParameterIndex()).load(str(HERE / file))
        if providers := [index.create_provider(scope=scope) for scope, index in indices.items()]:
            modules.append(iree.runtime.create_io_parameters_module(instance, *providers))
        module = iree.runtime.VmModule.mmap(instance, str(HERE / "model.vmfb"))
        self._context = iree.runtime.VmContext(instance, modules=[*modules, module])
        self._module = module
        self._function = self._function_named(self.contract["function"])
        self.state: dict[str, Any] = dict(np.load(HERE / "state.npz")) if self.contract["has_a_first_state"] else {}

    def _function_named(self, name: str) -> Any:
        return iree.runtime.FunctionInvoker(self._context, self._device, self._module.lookup_function(name))

    def _named(self, given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Give each argument its input's name and type."""
        if len(given) == 1 and isinstance(mapping := given[0], Mapping):
            return self._named((), {**mapping, **named})
        if len(given) > len(self._own):
            raise ValueError(f"The model takes {len(self._own)} inputs, and was given {len(given)}")
        inputs = {each["keyword"]: each for each in self._own} | {each["name"]: each for each in self._own}
        found: dict[str, NDArray[Any]] = {}
        for key, value in (*zip((each["name"] for each in self._own), given, strict=False), *named.items()):
            if (each := inputs.get(key)) is None:
                self._require_no_effect(key, value)
                continue
            if each["name"] in found:
                raise ValueError(f"{key} is given twice")
            array = _in_its_type(key, value, each["dtype"])
            is_one_text = key in _OF_A_TOKENIZER and (array.ndim, len(each["dims"])) == (1, 2)
            found[each["name"]] = array[None] if is_one_text else array
        return found

    def _require_no_effect(self, key: str, value: Any) -> None:
        """Pass over an argument that the module does not take, if the model would compute the same without it."""
        is_full = key == "attention_mask" and np.all(np.asarray(value) == 1)
        is_one_type = key == "token_type_ids" and not np.any(np.asarray(value))
        if not (is_full or is_one_type or key in _ONLY_FOR_PEOPLE or key in self.contract["unread"]):
            raise ValueError(f"The model has no input {key}. It takes {', '.join(e['name'] for e in self._own)}")

    def arguments(self, named: Mapping[str, Any]) -> list[Any]:
        """List the module's arguments, after holding them to each limit."""
        inputs, arrays = self.contract["inputs"], {**self.state, **named}
        if missing := [each["name"] for each in inputs if each["name"] not in arrays]:
            raise ValueError(f"The model also needs {', '.join(missing)}")
        ordered = [arrays[each["name"]] for each in inputs]
        sizes = _sizes_in(inputs, ordered)
        if [list(array.shape) for array in ordered] not in self.contract["compared"]:
            _require_valid_sizes(self.contract["sizes"], sizes)
        for name, limit in self.contract["values"].items():
            _require_valid_values(name, limit, np.asarray(arrays[name]), sizes)
        return [array.item() if each["is_a_number"] else array for each, array in zip(inputs, ordered, strict=True)]

    def _results(self, function: Any, arguments: Sequence[Any]) -> list[Any]:
        try:
            results = function(*arguments)
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"The module has refused these inputs: {error}") from None
        return list(results) if isinstance(results, tuple) else [results]

    def _computed(self, arguments: Sequence[Any]) -> list[Any]:
        return self._results(self._function, arguments)

    def _step(self, named: Mapping[str, Any]) -> list[Any]:
        """Call the module. Its results, and so the state, stay in the runtime's buffers."""
        results = self._computed(self.arguments(named))
        self.state |= {name: results[number] for name, number in self.contract["carried"].items()}
        return results

    def __call__(self, /, *given: Any, **named: Any) -> Any:
        """Take the inputs by name, in their order, or as one mapping such as a tokenizer returns."""
        results = self._step(self._named(given, named))
        shown = self.contract["outputs"]
        return self.outputs(*(_as_the_model_gives_it(results[each["number"]], each["dtype"]) for each in shown))

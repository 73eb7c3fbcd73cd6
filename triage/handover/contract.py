"""What a caller must know of a module: its inputs and outputs, their limits, and the CPU that it needs."""

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from triage.case import Case
from triage.oracles import reference
from triage.oracles.of_onnx import OnnxReference
from triage.oracles.oracle import Oracle
from triage.programs import tensor_files, tensors
from triage.programs.data import Data
from triage.programs.mlir.step_functions import StepFunctions
from triage.programs.onnx import files as onnx_files
from triage.pytorch.progress import Interface
from triage.remedies.bench import Attempt
from triage.samples import limits
from triage.samples.limits import Ends, InputLimits
from triage.samples.mlir import signature as mlir_signature
from triage.samples.onnx.signature import signature_of
from triage.samples.sample import IGNORED
from triage.samples.signature import Input, Signature
from triage.system.documents import as_json
from triage.system.files import new_folder, scratch_folder
from triage.system.processes import CallFailed
from triage.toolchains import cpus, targets
from triage.toolchains.flags import flag_values
from triage.trials.exports import call_on_the_model
from triage.trials.mlir_tool import read_entry
from triage.trials.modules import function_of, module_call, public_functions
from triage.trials.parameters import named_in, scoped

Contract = dict[str, Any]
"""It is printed into caller.py, whose code in `calling.py` reads it."""

_TAKEN = ("self", "np", "arguments", "results", "arrays", "count", "index")
_OF_A_CACHE = ("batch", "tokens", "past", "all_tokens")


class NoCaller(Exception):
    """The message completes "There is no caller.py, since ..."."""


def _identifiers(names: Iterable[str], stem: str) -> list[str]:
    """Spell each name so that Python takes it as a keyword and as a field."""
    found: list[str] = []
    for name in names:
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).lstrip("_")
        word = word if word[:1].isalpha() else f"{stem}_{word}"
        while keyword.iskeyword(word) or word in _TAKEN or word in found:
            word += "_"
        found.append(word)
    return found


@dataclass(frozen=True)
class Handed:
    """A module that is handed over, with what it was held to."""

    attempt: Attempt
    changed: Case
    """The user's model, with the options after the changes."""
    oracle: Oracle
    interface: Interface | None
    """That of a PyTorch model's export."""

    def files_in(self, scratch: Path) -> list[list[str]]:
        """List each sample's inputs as .npy files. Those that are typed out or raw are stored in `scratch`."""

        def as_a_file(data: Data) -> str:
            if data.text:
                (data,) = tensors.store(new_folder(scratch), "input", [tensors.load_argument(data)])
            return str(data.file)

        return [list(map(as_a_file, sample.inputs)) for sample in self.oracle.samples]


@dataclass(frozen=True)
class _Declared:
    signature: Signature
    outputs: Sequence[str] = ()
    numbers: Sequence[bool] = ()
    """For MLIR, whether each argument is a plain number."""
    may_index: bool = True


def _onnx_of(handed: Handed) -> Path | None:
    """The changed model, or the ONNX that an MLIR program was imported from."""
    judge = handed.oracle.judge
    return handed.attempt.run.onnx or (judge.model if isinstance(judge, OnnxReference) else None)


def _declared(handed: Handed) -> _Declared:
    attempt = handed.attempt
    if interface := handed.interface:
        inputs = (Input(each["name"], np.dtype(each["dtype"]), tuple(each["dims"])) for each in interface["inputs"])
        return _Declared(Signature(tuple(inputs)), interface["outputs"])
    if path := _onnx_of(handed):
        model = onnx_files.load(path)
        return _Declared(signature_of(model), [value.name for value in model.graph.output] * bool(attempt.run.onnx))
    entry = attempt.run.mlir and read_entry(attempt.run.mlir, attempt.case, attempt.toolchain)
    shapes = handed.oracle.samples[0].shapes if handed.changed.inputs or handed.changed.options.input_shapes else ()
    if not entry or not (signature := mlir_signature.signature_of(entry.module.root, entry.function, shapes)):
        raise NoCaller("its function takes more than tensors and numbers")
    numbers = [mlir_signature.is_a_number(arg.type) for arg in entry.function.blocks[0].args]
    signature = mlir_signature.with_its_tables(signature, entry.function)
    return _Declared(signature, (), numbers, mlir_signature.may_index(entry.module.root))


def _limits(handed: Handed, declared: _Declared, valid: Mapping[str, Ends]) -> InputLimits:
    """Ask the reference for the limits. Without an answer, they are those of the samples."""
    attempt, interface, samples = handed.attempt, handed.interface, handed.oracle.samples
    signature = declared.signature
    dims = [each["dims"] for each in interface["inputs"]] if interface else []
    held = _OF_A_CACHE if interface and interface["generation"] else ()
    has_limits = signature.names or any(each.dtype.kind in "iu" or each.axes for each in signature.inputs)
    with suppress(reference.NoReference, CallFailed), scratch_folder() as folder:
        found: InputLimits | None = None
        if has_limits and (model := _onnx_of(handed)):
            original = judge.model if isinstance(judge := handed.oracle.judge, OnnxReference) else model
            found = reference.limits_for(model, attempt.case.options, samples, original, dims, dict(valid), held)
        elif has_limits and interface:
            arguments = ("pytorch.samples.find_limits", dims, handed.files_in(folder), dict(valid), held)
            found = call_on_the_model(handed.changed, attempt.toolchain, *arguments, cwd=folder, limits=attempt.limits)
        if found:
            return found
    arrays = [list(map(tensors.load_argument, sample.inputs)) for sample in samples]
    found = limits.without_a_reference(signature, arrays, declared.may_index)
    found["sizes"] |= {name: {"low": 1, "high": None} for name in held if name in found["sizes"]}
    return found


def _cpu(attempt: Attempt) -> dict[str, Any] | None:
    flags = attempt.run.compile_flags
    if targets.backend_in(flags) != "llvm-cpu":
        return None
    return {
        "architecture": cpus.architecture_in(flags) or cpus.this_architecture(),
        "name": next(reversed(flag_values(flags, cpus.CPU)), cpus.GENERIC),
        "features": targets.features_in_its_code(attempt.toolchain.iree, flags),
    }


def _outputs(handed: Handed, names: Sequence[str]) -> list[dict[str, Any]]:
    """Describe the results that a call returns. The state is kept, and what was written in place is left out."""
    expected = handed.oracle.samples[0].expected
    names = list(names) if len(names) == len(expected) else [f"output_{number}" for number in range(len(expected))]
    hidden = handed.interface["carried"].values() if handed.interface else ()
    return [
        {"name": field, "number": number, "dtype": None if data.text == IGNORED else tensors.dtype_in(data).name}
        for number, (name, field, data) in enumerate(zip(names, _identifiers(names, "output"), expected, strict=True))
        if name not in hidden and not (handed.interface and name.startswith("written_"))
    ]


def _require_plain_types(handed: Handed) -> None:
    first = handed.oracle.samples[0]
    types = {tensors.dtype_in(data).name for data in (*first.inputs, *first.expected) if data.text != IGNORED}
    if lacking := sorted(types & set(tensor_files.RAW_TYPES)):
        raise NoCaller(f"NumPy lacks the type {lacking[0]}")
    if not first.expected:
        raise NoCaller("there is no reference to hold it to")


def parameters_of(attempt: Attempt) -> list[tuple[str, Path]]:
    """List the user's archives that the module reads, each with its scope."""
    named = named_in(attempt.run.mlir) if attempt.run.mlir else []
    if named and not attempt.case.options.parameters:
        raise NoCaller("its parameters were not given with --parameters")
    return [(each.scope or "", each.file) for each in scoped(attempt.case.options.parameters, named)]


def contract_for(handed: Handed, valid: Mapping[str, Ends]) -> Contract:
    """Describe a module that is right within `valid`. Raises NoCaller."""
    _require_plain_types(handed)
    attempt, interface, first = handed.attempt, handed.interface, handed.oracle.samples[0]
    if interface and len(interface["inputs"]) != len(first.inputs):
        handed = replace(handed, interface=(interface := None))
    declared, devices = _declared(handed), module_call(attempt).devices
    inputs = declared.signature.inputs
    if len(devices) > 1 or len(inputs) != len(first.inputs):
        raise NoCaller("it takes several devices, or inputs that only a flag names")
    names = [each.name if interface or attempt.run.onnx else f"input_{n}" for n, each in enumerate(inputs)]
    found = _limits(handed, declared, valid)
    carried, generation = (interface["carried"], interface["generation"]) if interface else ({}, None)
    if generation:
        found["sizes"].pop("past", None)
    keywords, numbers = _identifiers(names, "input"), declared.numbers or [False] * len(inputs)
    return {
        "function": function_of(attempt) or public_functions(attempt.run.mlir or Path())[0],
        "device": devices[0],
        "cpu": _cpu(attempt),
        "parameters": [
            [scope, f"parameters.{n}{file.suffix}"] for n, (scope, file) in enumerate(parameters_of(attempt))
        ],
        "inputs": [
            {"name": name, "keyword": word, "dtype": each.dtype.name, "dims": dims, "is_a_number": is_a_number}
            for name, word, each, dims, is_a_number in zip(names, keywords, inputs, found["dims"], numbers, strict=True)
        ],
        "unread": interface["unread"] if interface else [],
        "outputs": _outputs(handed, declared.outputs),
        "sizes": found["sizes"],
        "compared": [
            list(map(list, shapes)) for shapes in dict.fromkeys(each.shapes for each in handed.oracle.samples)
        ],
        "values": {
            names[n]: limit for n, limit in found["values"].items() if any(v is not None for v in limit.values())
        },
        "carried": {name: list(declared.outputs).index(output) for name, output in carried.items()},
        "has_a_first_state": bool(carried and not generation),
        "generation": generation,
        "functions": as_json(attempt.case.options.functions or StepFunctions()),
    }

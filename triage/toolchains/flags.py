"""The flags that each version of a tool understands.

Each table lists spellings from newest to oldest. The tool's own help decides between them, so that a
nightly or a build tree needs no entry.
"""

import re
from collections.abc import Sequence

from triage.errors import BadInput, did_you_mean
from triage.processes import Command, capture
from triage.toolchains.tools import MAIN_TOOL, Tools

LARGE_MODEL = "--large-model"
_GENERIC_CPU = "--iree-llvmcpu-target-cpu=generic"
_LOCAL = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends={}")

_TARGETS: dict[str, list[tuple[str, ...]]] = {
    "llvm-cpu": [
        (*_LOCAL, _GENERIC_CPU),
        ("--iree-hal-target-backends={}", _GENERIC_CPU),
        ("--iree-hal-target-backends={}",),
    ],
    "vmvx": [_LOCAL, ("--iree-hal-target-backends={}",)],
    "cuda": [("--iree-hal-target-backends={}",)],
    "rocm": [
        ("--iree-hal-target-backends={}", "--iree-rocm-target=gfx942"),
        ("--iree-hal-target-backends={}", "--iree-hip-target=gfx942"),
        ("--iree-hal-target-backends={}", "--iree-rocm-target-chip=gfx942"),
    ],
    "vulkan-spirv": [("--iree-hal-target-backends={}",)],
    "metal-spirv": [("--iree-hal-target-backends={}",)],
}
_ALIASES = {"cpu": "llvm-cpu", "hip": "rocm", "vulkan": "vulkan-spirv", "metal": "metal-spirv"}
_DEVICES = {"cuda": "cuda", "rocm": "hip", "vulkan-spirv": "vulkan", "metal-spirv": "metal"}
# The default target of these back ends is the least that any device has.
_CAPABLE_TARGETS = {
    "vulkan-spirv": ("--iree-vulkan-target=valhall4", "--iree-vulkan-target=rdna3"),
    "cuda": ("--iree-cuda-target=sm_80",),
}
_CHOOSES_TARGET = ("--iree-hal-target-backends", "--iree-hal-target-device")
_CHOOSES_CHIP = ("--iree-rocm-target", "--iree-hip-target", "--iree-rocm-target-chip")

_TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_FROM_ONNX = "torch-onnx-to-torch-backend-pipeline"
_FROM_ONNX_BEFORE_2024_10 = (
    "func.func(convert-torch-onnx-to-torch),torch-lower-to-backend-contract,func.func(cse,canonicalize)"
)
_FROM_FX = "torchdynamo-export-to-torch-backend-pipeline"
_FROM_FX_BEFORE_2024_09 = "torch-function-to-torch-backend-pipeline"

_help: dict[str, str] = {}


def help_of(tools: Tools) -> str:
    key = tools.identity
    if key not in _help:
        executable = tools.require(MAIN_TOOL[tools.project], native=True)
        _help[key] = capture(Command((executable, "--help-hidden")), 120)[1]
    return _help[key]


def understands(tools: Tools, flag: str) -> bool:
    name = flag.partition("=")[0]
    return f" {name}=" in help_of(tools) or f" {name} " in help_of(tools)


def imports_large_models(tools: Tools) -> bool:
    """Whether the ONNX importer has the flag without which it fails on a model over 2 GB."""
    importer = tools.find("iree-import-onnx") if tools.project == "iree" else None
    return importer is not None and LARGE_MODEL in capture(Command((importer, "--help"), env=tools.env), 120)[1]


def backend_name(backend: str) -> str:
    backend = _ALIASES.get(backend, backend)
    if backend not in _TARGETS:
        raise BadInput(
            f"Unknown backend {backend}.{did_you_mean(backend, [*_TARGETS, *_ALIASES])} Known: {', '.join(_TARGETS)}."
        )
    return backend


def compile_flags(iree: Tools, backend: str | None, given: Sequence[str]) -> list[str]:
    """The backend's flags, less those that the user's own replace, and then the user's."""
    names = {flag.partition("=")[0] for flag in given}
    if backend is None or names.intersection(_CHOOSES_TARGET):
        return list(given)
    if names.intersection(_CHOOSES_CHIP):
        names.update(_CHOOSES_CHIP)
    spellings = _TARGETS[backend_name(backend)]
    chosen = next((s for s in spellings if all(understands(iree, flag) for flag in s)), spellings[-1])
    return [f.format(backend_name(backend)) for f in chosen if f.partition("=")[0] not in names] + list(given)


def named_targets(backend: str | None, given: Sequence[str]) -> tuple[str, ...]:
    """Flags that name a capable GPU, if the given ones leave that choice to the compiler."""
    named = (value for name, _, value in (flag.partition("=") for flag in given) if name in _CHOOSES_TARGET)
    chosen = next(named, backend or "")
    targets = _CAPABLE_TARGETS.get(_ALIASES.get(chosen, chosen), ())
    return () if any(flag.startswith(target.partition("=")[0]) for flag in given for target in targets) else targets


def split_backend(flags: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
    """Take the flags that only choose a backend out of a command, so that other versions can spell them."""
    for backend in ("llvm-cpu", "vmvx"):
        spelt = [flag.format(backend) for flag in _LOCAL]
        if all(flag in flags for flag in spelt):
            return backend, tuple(flag for flag in flags if flag not in (*spelt, _GENERIC_CPU))
    return None, tuple(flags)


def device_for(flags: Sequence[str]) -> str:
    """The runtime device for a module that was compiled with these flags."""
    for name, _, value in (flag.partition("=") for flag in flags):
        if name in _CHOOSES_TARGET and (device := _DEVICES.get(_ALIASES.get(value, value))):
            return device
    return "local-sync"


def phases(iree: Tools) -> list[str]:
    """The values of --compile-to that run passes, in order."""
    listed = re.search(r"--compile-to=.*\n((?: +=.*\n)+)", help_of(iree))
    return [name for name in re.findall(r"^ +=(\S+)", listed[1] if listed else "", re.MULTILINE) if name != "start"]


def torch_mlir_pipeline(torch_mlir: Tools | None, from_onnx: bool) -> str:
    """For these tools, or without any for the newest."""
    new, old = (_FROM_ONNX, _FROM_ONNX_BEFORE_2024_10) if from_onnx else (_FROM_FX, _FROM_FX_BEFORE_2024_09)
    front = new if torch_mlir is None or understands(torch_mlir, f"--{new}") else old
    return f"-pass-pipeline=builtin.module({front},{_TO_LINALG})"

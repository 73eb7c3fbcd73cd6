"""The flags that each version of a tool understands.

Each table lists spellings from newest to oldest. The tool's own help decides between them, so that a
nightly or a build tree needs no entry.
"""

import re
from collections.abc import Sequence

from triage.system.processes import Command, capture
from triage.toolchains.compiler import help_of
from triage.toolchains.tools import Tools

LARGE_MODEL = "--large-model"

_TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_FROM_ONNX = "torch-onnx-to-torch-backend-pipeline"
_FROM_ONNX_BEFORE_2024_10 = (
    "func.func(convert-torch-onnx-to-torch),torch-lower-to-backend-contract,func.func(cse,canonicalize)"
)
_FROM_FX = "torchdynamo-export-to-torch-backend-pipeline"
_FROM_FX_BEFORE_2024_09 = "torch-function-to-torch-backend-pipeline"

_RENAMED = (
    ("--iree-rocm-target", "--iree-hip-target", "--iree-rocm-target-chip"),
    ("--iree-cuda-target", "--iree-hal-cuda-llvm-target-arch"),
    ("--iree-cuda-target-features", "--iree-hal-cuda-llvm-target-feature"),
    ("--iree-opt-data-tiling", "--iree-flow-enable-data-tiling"),
    ("--iree-opt-demote-i64-to-i32", "--iree-input-demote-i64-to-i32", "--iree-flow-demote-i64-to-i32"),
    ("--iree-input-demote-f64-to-f32", "--iree-opt-demote-f64-to-f32", "--iree-flow-demote-f64-to-f32"),
    ("--iree-input-demote-f32-to-f16", "--iree-opt-demote-f32-to-f16", "--iree-flow-demote-f32-to-f16"),
)
_MOVED = (
    ("--iree-rocm-", "--iree-hip-"),
    ("--iree-llvmcpu-", "--iree-llvm-"),
    ("--iree-dispatch-creation-", "--iree-flow-"),
)
"""Whole families, whose flags kept the rest of their names."""


def flag_values(flags: Sequence[str], *names: str) -> tuple[str, ...]:
    """Return the value of each flag that has one of these names."""
    return tuple(value for name, _, value in (flag.partition("=") for flag in flags) if name in names)


def understands(tools: Tools, flag: str) -> bool:
    name = flag.partition("=")[0]
    return f" {name}=" in help_of(tools) or f" {name} " in help_of(tools)


def respelt(iree: Tools, flag: str) -> str:
    """Spell a flag as this compiler does, if it has it under another name only."""
    name, equals, value = flag.partition("=")
    others = [other for names in _RENAMED if name in names for other in names]
    others += [
        new + name.removeprefix(old) for family in _MOVED for old in family if name.startswith(old) for new in family
    ]
    if not others or understands(iree, name):
        return flag
    return next((other + equals + value for other in others if understands(iree, other)), flag)


def imports_large_models(tools: Tools) -> bool:
    """Whether the ONNX importer has the flag without which it fails on a model over 2 GB."""
    importer = tools.find("iree-import-onnx") if tools.project == "iree" else None
    return importer is not None and LARGE_MODEL in capture(Command((importer, "--help"), env=tools.env), 120)[1]


def phases(iree: Tools) -> list[str]:
    """The values of --compile-to that run passes, in order."""
    listed = re.search(r"--compile-to=.*\n((?: +=.*\n)+)", help_of(iree))
    return [name for name in re.findall(r"^ +=(\S+)", listed[1] if listed else "", re.MULTILINE) if name != "start"]


def torch_mlir_pipeline(torch_mlir: Tools | None, from_onnx: bool) -> str:
    """Spell the pipeline down to linalg for these tools, or without any for the newest."""
    new, old = (_FROM_ONNX, _FROM_ONNX_BEFORE_2024_10) if from_onnx else (_FROM_FX, _FROM_FX_BEFORE_2024_09)
    front = new if torch_mlir is None or understands(torch_mlir, f"--{new}") else old
    return f"-pass-pipeline=builtin.module({front},{_TO_LINALG})"

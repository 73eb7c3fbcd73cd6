"""Which changed files cannot matter to a failure: CI, build scripts, other back ends, and phases that were cleared."""

import re

from triage.bisect.suspects.clues import Clues

_NEVER = re.compile(
    r"^(\.|build_tools/|samples/|experimental/|integrations/|utils/bazel/)"
    r"|(^|/)(CMakeLists\.txt|BUILD(\.bazel)?|setup\.py|LICENSE)$|\.(cmake|bazel|bzl|ya?ml|toml|txt|json|cfg|ini)$"
)
_BACK_ENDS = {
    "cuda|rocm|hip|amdgpu": r"LLVMGPU|/(ROCM|CUDA)/|AMDGPU|NVVM|NVGPU|ROCDL|drivers/(cuda|hip|amdgpu)/",
    "vulkan|spirv|metal|webgpu": r"SPIRV|drivers/(vulkan|metal)/",
    "cuda|rocm|hip|amdgpu|vulkan|spirv|metal|webgpu": r"GPU|VectorExt|VectorLayout|/PCF/",
    "vmvx": r"VMVX|/vmvx/",
    "llvm-cpu|vmvx": r"LLVMCPU|/CPU/|builtins/ukernel",
    "tosa": r"TorchToTosa|/TOSA/",
    "stablehlo|chlo": r"TorchToStablehlo|/StableHLO/",
}
"""The paths of each back end or input dialect, by the words that show it to be in use."""
_CODEGEN = r"/Codegen/(?!Dialect|ExternalInterfaces|Utils|Interfaces)"
_HAL = r"/HAL/(Transforms|Conversion)/|plugins/target/"
_PHASES = {
    "input": r"plugins/input/|/InputConversion/",
    "abi": r"/Bindings/",
    "preprocessing": r"/Preprocessing/",
    "global-optimization": r"/GlobalOptimization/|/ConstEval/",
    "dispatch-creation flow": r"/DispatchCreation/|/Flow/(Transforms|Conversion)/",
    "stream": r"/Stream/(Transforms|Conversion|Analysis)/",
    "executable-configurations executable-targets global-optimization": _CODEGEN,
    "executable-sources executable-configurations executable-targets hal": _HAL,
    "vm end": r"/Dialect/VM/",
    "end executable-targets hal": r"^runtime/",
}
"""Folders, by the phases that run their code. The first to match counts.

Microkernels are the runtime's, and data tiling asks code generation.
"""


def may_matter(path: str, clues: Clues) -> bool:
    if _NEVER.search(path):
        return False
    for words, paths in _BACK_ENDS.items():
        is_known = clues.knows_the_back_end or "tosa" in words or "stablehlo" in words
        if is_known and re.search(paths, path) and not re.search(rf"\b({words})\b", clues.context):
            return False
    left = set(clues.place.phases) if clues.place else set()
    runs_it = next((names.split() for names, paths in _PHASES.items() if re.search(paths, path)), None)
    return not (left and runs_it) or bool(left.intersection(runs_it or ()))

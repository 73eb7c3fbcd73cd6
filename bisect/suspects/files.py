"""Which files of a repository matter to a failure: where its pass is written, and what cannot be to blame."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from git import Repo

from triage.bisect.repositories import is_blobless
from triage.bisect.suspects.clues import Clues

_PATTERNS = re.compile(r"\bpopulate[A-Z]\w+")
_MOST_FILES = 4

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


@dataclass(frozen=True)
class PassSources:
    files: frozenset[str] = frozenset()
    pattern_files: frozenset[str] = frozenset()
    foreign_patterns: frozenset[str] = frozenset()
    """The `populate` functions that it calls, and that the repository does not define."""


def stem_of(name: str) -> str:
    return re.sub(r"\W", "", name.rpartition("::")[2]).removesuffix("Pass")


def _grep(repo: Repo, commit: str, *args: str) -> list[tuple[str, str]]:
    found = repo.git.grep("-E", *args, commit, "--", "*.cpp", ":(exclude)*/test/*", with_exceptions=False)
    return [(path, rest) for line in found.splitlines() for path, _, rest in [line.partition(":")[2].partition(":")]]


def _files_of(repo: Repo, commit: str, stem: str) -> list[str]:
    """Find a pass's files at a commit.

    In a blobless clone a search would download everything, so only the files' names count there.
    """
    if not is_blobless(repo):
        return [path for path, _ in _grep(repo, commit, "-l", "-w", "-e", f"{stem}(Pass)?Base")]
    names = {f"{each}{ending}.cpp" for each in (stem, stem.removeprefix("Convert")) for ending in ("", "Pass")}
    return [
        path for path in repo.git.ls_tree("-r", "--name-only", commit).splitlines() if PurePosixPath(path).name in names
    ]


@lru_cache(maxsize=16)
def sources_of(repo: Repo, commit: str, name: str) -> PassSources:
    if not (files := _files_of(repo, commit, stem_of(name))[:_MOST_FILES]):
        return PassSources()
    texts = {path: repo.git.show(f"{commit}:{path}", with_exceptions=False) for path in files}
    called = {found for text in texts.values() for found in _PATTERNS.findall(text)}
    names = "|".join(sorted(called))
    # The formatter indents a long name, which its first parameter then tells from a call.
    definition = rf"^([^ /].*[ :])?({names})\(|^ +({names})\([A-Za-z: ]+ [&*]"
    lines = [(path, line) for path, text in texts.items() for line in text.splitlines() if re.match(definition, line)]
    lines += _grep(repo, commit, "-e", definition) if called and not is_blobless(repo) else []
    defined = {name for _, line in lines for name in _PATTERNS.findall(line)}
    return PassSources(frozenset(files), frozenset(path for path, _ in lines) - set(files), frozenset(called - defined))


def at_both_ends(repo: Repo, ends: Sequence[str], names: Sequence[str]) -> list[PassSources]:
    """Find a pass's sources at both ends. `names` are its names in the older release and in the newer."""
    return [sources_of(repo, commit, name) for commit, name in zip(ends, names, strict=True)]


def may_matter(path: str, clues: Clues) -> bool:
    """Tell whether a changed file can matter to a failure. CI, build scripts, other back ends and cleared phases
    cannot."""
    if _NEVER.search(path):
        return False
    for words, paths in _BACK_ENDS.items():
        is_known = clues.knows_the_back_end or "tosa" in words or "stablehlo" in words
        if is_known and re.search(paths, path) and not re.search(rf"\b({words})\b", clues.context):
            return False
    left = set(clues.place.phases) if clues.place else set()
    runs_it = next((names.split() for names, paths in _PHASES.items() if re.search(paths, path)), None)
    return not (left and runs_it) or bool(left.intersection(runs_it or ()))

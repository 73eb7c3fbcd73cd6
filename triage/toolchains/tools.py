"""One project's tools in one place: a Python environment or a build tree."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from triage.errors import ToolMissing
from triage.files import digest
from triage.processes import Command, capture

PACKAGES = {
    "iree": ("iree-base-compiler", "iree-compiler", "iree-base-runtime", "iree-runtime", "onnx", "numpy"),
    "torch-mlir": ("torch-mlir", "onnx"),
    "torch": ("torch", "transformers", "onnx", "onnxscript", "numpy", "auto-gptq", "gptqmodel", "optimum"),
}
"""The distributions whose versions matter to each project's results. Its own come first."""

_OWN = {"iree": 2, "torch-mlir": 1, "torch": 1}
_NATIVE_IN_WHEEL = ("iree/compiler/_mlir_libs", "iree/_runtime_libs", "torch_mlir/_mlir_libs")
BIN_IN_BUILD = ("tools", "bin", ".")
_PYTHON_IN_BUILD = (
    "compiler/bindings/python",
    "runtime/bindings/python",
    "python_packages/torch_mlir",
    "tools/torch-mlir/python_packages/torch_mlir",
)
MAIN_TOOL = {"iree": "iree-compile", "torch-mlir": "torch-mlir-opt"}


@dataclass(frozen=True)
class Tools:
    project: str
    root: Path
    python: str
    version: str
    commit: str | None = None
    packages: Mapping[str, str] = field(default_factory=dict)
    public_dirs: tuple[Path, ...] = ()
    """Where the commands that a user types are."""
    native_dirs: tuple[Path, ...] = ()
    """Where the binaries behind a wheel's Python wrappers are."""
    env: Mapping[str, str] = field(default_factory=dict)
    build_tree: bool = False
    site: Path | None = None
    """Where an environment keeps the project's package."""

    def find(self, tool: str, native: bool = False) -> str | None:
        folders = (*self.native_dirs, *self.public_dirs) if native else (*self.public_dirs, *self.native_dirs)
        return shutil.which(tool, path=os.pathsep.join(map(str, folders)))

    def require(self, tool: str, native: bool = False) -> str:
        if found := self.find(tool, native):
            return found
        raise ToolMissing(f"{self.project} {self.version} in {self.root} has no {tool}.")

    def identity(self) -> str:
        """Changes whenever the tools do, as after a rebuild."""
        stamps = []
        for folder in self.public_dirs if self.build_tree else ():
            for path in sorted([*folder.iterdir(), *folder.glob("../lib/lib*IREECompiler*")]):
                if path.is_file() and os.access(path, os.X_OK):
                    stamps.append((path.name, path.stat().st_mtime_ns))
        return digest(self.root, self.version, self.commit, dict(self.packages), dict(self.env), stamps)

    def describe(self) -> dict[str, str]:
        found = {self.project: self.version}
        return found | ({f"{self.project}-commit": self.commit} if self.commit else {})


def in_environment(project: str, python: str, overlay: Path | None = None) -> Tools | None:
    """The project as an interpreter sees it, with `overlay` in front of its packages."""
    paths = [str(overlay)] if overlay else []
    paths += sys.path if python == sys.executable else _search_path(python)
    installed: dict[str, tuple[str, Path]] = {}
    for name in PACKAGES[project]:
        for found in distributions(name=name, path=paths):
            installed.setdefault(canonicalize_name(name), (found.version, Path(str(found.locate_file("")))))
    own = next((name for name in PACKAGES[project][: _OWN[project]] if name in installed), None)
    if own is None:
        return None
    version, site = installed[own]
    stamp = site / "iree/compiler/version.py"
    commit = re.search(r"\b[0-9a-f]{40}\b", stamp.read_text("utf-8")) if project == "iree" and stamp.exists() else None
    return Tools(
        project,
        Path(python).parent.parent,
        python,
        version,
        commit[0] if commit else None,
        {name: found[0] for name, found in installed.items()},
        (Path(python).parent, site.parents[2] / "bin") if len(site.parents) > 2 else (Path(python).parent,),
        _existing(site, _NATIVE_IN_WHEEL),
        {"PYTHONPATH": str(overlay)} if overlay else {},
        site=site,
    )


def _search_path(python: str) -> list[str]:
    ask = Command((python, "-c", "import json, sys; print(json.dumps(sys.path[1:]))"))
    ended, text = capture(ask, 60)
    if not ended.ok:
        raise ToolMissing(f"{python} does not run: {text.strip()[-300:]}")
    return list(json.loads(text.splitlines()[-1]))


def _existing(root: Path, names: Sequence[str]) -> tuple[Path, ...]:
    return tuple(root / name for name in names if (root / name).is_dir())


def cmake_setting(build: Path, name: str) -> str | None:
    cache = build / "CMakeCache.txt"
    text = cache.read_text("utf-8", "replace") if cache.exists() else ""
    found = re.search(rf"^{name}:\w+=(.+)$", text, re.MULTILINE)
    return found[1] if found else None


def source_of(build: Path, project: str) -> Path | None:
    """The checkout that a CMake tree builds. torch-mlir is often built as a part of LLVM."""
    inside_llvm = cmake_setting(build, "LLVM_EXTERNAL_TORCH_MLIR_SOURCE_DIR") if project == "torch-mlir" else None
    source = inside_llvm or cmake_setting(build, "CMAKE_HOME_DIRECTORY")
    return Path(source) if source else None


def in_build_tree(project: str, root: Path) -> Tools | None:
    folders = _existing(root, BIN_IN_BUILD)
    if project not in MAIN_TOOL or not shutil.which(MAIN_TOOL[project], path=os.pathsep.join(map(str, folders))):
        return None
    commit = None
    if (source := source_of(root, project)) and shutil.which("git"):
        ended, text = capture(Command(("git", "-C", str(source), "rev-parse", "HEAD")), 60)
        commit = text.strip() if ended.ok else None
    bindings = _existing(root, _PYTHON_IN_BUILD)
    python = cmake_setting(root, "_?Python3_EXECUTABLE") if bindings else None
    return Tools(
        project,
        root,
        python or sys.executable,
        f"build of {commit[:10]}" if commit else "local build",
        commit,
        public_dirs=folders,
        env={"PYTHONPATH": os.pathsep.join(map(str, bindings))} if bindings else {},
        build_tree=True,
    )

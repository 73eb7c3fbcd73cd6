"""One project's tools in one place: a Python environment or a build tree."""

import json
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

from packaging.utils import canonicalize_name

from triage.system.errors import ToolMissing
from triage.system.files import digest, stamp
from triage.system.processes import Command, capture
from triage.toolchains.index import day_in

PACKAGES = {
    "iree": ("iree-base-compiler", "iree-compiler", "iree-base-runtime", "iree-runtime", "onnx", "numpy"),
    "torch-mlir": ("torch-mlir", "onnx"),
    "torch": (
        "torch",
        "transformers",
        "onnx",
        "onnxscript",
        "numpy",
        "auto-gptq",
        "gptqmodel",
        "optimum",
        "iree-turbine",
    ),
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
_LIBRARY = re.compile(r"\.(so|dylib)(\.\w+)*$")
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
    built: date | None = None
    """The day of an IREE wheel's build. A release is one of the nightlies under another number."""

    def find(self, tool: str, native: bool = False) -> str | None:
        folders = (*self.native_dirs, *self.public_dirs) if native else (*self.public_dirs, *self.native_dirs)
        return shutil.which(tool, path=os.pathsep.join(map(str, folders)))

    def require(self, tool: str, native: bool = False) -> str:
        if found := self.find(tool, native):
            return found
        raise ToolMissing(f"{self.project} {self.version} in {self.root} has no {tool}.")

    @cached_property
    def identity(self) -> str:
        """A text that changes whenever the tools or their libraries do, as after a rebuild."""
        if self.build_tree:
            files = [(file, stamp(file)) for file in sorted(_built_files(self.root, self.public_dirs))]
        else:
            # Installing a release again changes its files' times, and nothing else.
            native = (file for folder in self.native_dirs for file in folder.iterdir() if file.is_file())
            files = [(file, str(file.stat().st_size)) for file in sorted(native)]
        return digest(self.root, self.version, self.commit, dict(self.packages), dict(self.env), files)

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package. The export environment's own onnx and numpy are listed as export-NAME."""
        shared = ("onnx", "numpy") if self.project == "torch" else ()
        found = {f"export-{name}" if name in shared else name: version for name, version in self.packages.items()}
        found[self.project] = self.version
        return found | ({f"{self.project}-commit": self.commit} if self.commit else {})


def libraries_near(folder: Path) -> list[Path]:
    """The shared libraries that an executable in this folder may load."""
    places = (folder, folder / "lib", folder.parent / "lib", folder.parent / "lib64")
    return [file for place in places for file in place.glob("lib*") if _LIBRARY.search(file.name) and file.is_file()]


def _built_files(root: Path, public_dirs: Sequence[Path]) -> set[Path]:
    """A build tree's commands, libraries and Python bindings."""
    found = {file for folder in public_dirs for file in folder.iterdir() if os.access(file, os.X_OK)}
    found.update(file for folder in public_dirs for file in libraries_near(folder))
    found.update(file for folder in _existing(root, _PYTHON_IN_BUILD) for file in folder.rglob("*.py"))
    # Only a CMake tree is searched whole: the root of tools on PATH may be /usr.
    for parent, folders, names in os.walk(root) if (root / "CMakeCache.txt").exists() else ():
        folders[:] = [name for name in folders if name not in ("CMakeFiles", ".git")]
        found.update(Path(parent, name) for name in names if _LIBRARY.search(name))
    return {file for file in found if file.is_file()}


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
    stamped = site / "iree/compiler/version.py"
    about = stamped.read_text("utf-8") if project == "iree" and stamped.exists() else ""
    commit, full_version = re.search(r"\b[0-9a-f]{40}\b", about), re.search(r'VERSION = "(.*)"', about)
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
        built=day_in(full_version[1] if full_version else version),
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


def source_of(build: Path) -> Path | None:
    """The checkout that a CMake tree builds. torch-mlir is often built as a part of LLVM."""
    source = cmake_setting(build, "CMAKE_HOME_DIRECTORY")
    if source and Path(source).name == "llvm":
        source = cmake_setting(build, "LLVM_EXTERNAL_TORCH_MLIR_SOURCE_DIR") or source
    return Path(source) if source else None


def in_build_tree(project: str, root: Path) -> Tools | None:
    folders = _existing(root, BIN_IN_BUILD)
    if project not in MAIN_TOOL or not shutil.which(MAIN_TOOL[project], path=os.pathsep.join(map(str, folders))):
        return None
    commit = None
    if (source := source_of(root)) and shutil.which("git"):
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

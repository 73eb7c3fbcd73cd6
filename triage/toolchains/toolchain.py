"""From what the user typed to tools on disk, by way of the packages that make up a release and work together."""

import os
import shutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from triage.system.errors import BadInput, ToolMissing, did_you_mean
from triage.toolchains import cache
from triage.toolchains.index import has_old_iree_name, is_version, releases
from triage.toolchains.tools import MAIN_TOOL, PACKAGES, Tools, in_build_tree, in_environment

LATEST = "latest"
IREE_COMPANIONS = ("onnx", "sympy")
_IREE_RENAMED = "2024-11-15"
_TORCH_RELEASED = {
    "2.0.0": "2023-03-15", "2.0.1": "2023-05-08", "2.1.0": "2023-10-04", "2.1.1": "2023-11-15", "2.1.2": "2023-12-14",
    "2.2.0": "2024-01-30", "2.2.1": "2024-02-22", "2.2.2": "2024-03-27", "2.3.0": "2024-04-24", "2.3.1": "2024-06-05",
    "2.4.0": "2024-07-24", "2.4.1": "2024-09-04", "2.5.0": "2024-10-17", "2.5.1": "2024-10-29", "2.6.0": "2025-01-29",
    "2.7.0": "2025-04-23", "2.7.1": "2025-06-04", "2.8.0": "2025-08-06", "2.9.0": "2025-10-15", "2.9.1": "2025-11-12",
    "2.10.0": "2026-01-21", "2.11.0": "2026-03-23", "2.12.0": "2026-05-13", "2.12.1": "2026-06-17",
}  # fmt: skip
"""Later releases work with today's transformers and onnxscript."""
_TIME_TO_CATCH_UP = timedelta(days=30)
_LAST_PYTHON_OF_AUTO_GPTQ = (3, 11)

CURRENT = "current"


def _names(requirements: Sequence[str]) -> set[str]:
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def date_of_companions(torch: str) -> str | None:
    """The day whose transformers, onnx and numpy go with an old release of torch."""
    if torch == LATEST:
        return None
    days = (day for known, day in _TORCH_RELEASED.items() if Version(known) == Version(Version(torch).base_version))
    return next((str(date.fromisoformat(day) + _TIME_TO_CATCH_UP) for day in days), None)


def python_for(requirements: Sequence[str]) -> str | None:
    """The version of Python that these packages need, if it is not this one."""
    if "auto-gptq" in _names(requirements) and sys.version_info[:2] > _LAST_PYTHON_OF_AUTO_GPTQ:
        return ".".join(map(str, _LAST_PYTHON_OF_AUTO_GPTQ))
    return None


def _of_torch(version: str, more: Sequence[str]) -> tuple[str, ...]:
    def is_before(release: str) -> bool:
        return version != LATEST and Version(version) < Version(release)

    torch = "torch" if version == LATEST else f"torch=={version}"
    # numpy 2 came out while torch 2.3 was the latest, and the onnx and transformers of that time fail with it.
    numpy = "numpy<2" if is_before("2.4") and "numpy" not in _names(more) else "numpy"
    # onnxscript serves the dynamo exporter, which torch.onnx.export has had since 2.5.
    exporter = () if is_before("2.5") else ("onnxscript",)
    return (torch, "transformers", "onnx", numpy, "ml_dtypes", *exporter, *more)


def _of_iree(version: str, as_of: str | None) -> tuple[str, ...]:
    is_old = (as_of or "") < _IREE_RENAMED if version == LATEST else has_old_iree_name(version)
    prefix = "iree" if is_old else "iree-base"
    if version == LATEST:
        return (f"{prefix}-compiler", f"{prefix}-runtime", *IREE_COMPANIONS)
    # Not every release has a runtime of its number: 3.7.1 goes with 3.7.0. For a nightly, `<=` would pass over
    # its own runtime, which is a pre-release, and take the last stable one.
    bound = "==" if Version(version).is_prerelease else "<="
    return (f"{prefix}-compiler=={version}", f"{prefix}-runtime{bound}{version}", *IREE_COMPANIONS)


def requirements_of(project: str, version: str, *, as_of: str | None, for_export: Sequence[str]) -> tuple[str, ...]:
    if project == "torch":
        return _of_torch(version, for_export)
    if project == "torch-mlir":
        return ("torch-mlir" if version == LATEST else f"torch-mlir=={version}", "onnx")
    return _of_iree(version, as_of)


@dataclass(frozen=True)
class ToolchainSpec:
    """Each project is a version, `latest`, `current`, or the path of an environment or a build tree."""

    iree: str | None = None
    torch_mlir: str | None = None
    """Naming one turns the torch-mlir stage on."""
    torch: str | None = None
    requirements: tuple[str, ...] = ()
    """Further packages for the export environment."""
    as_of: str | None = None
    find_links: tuple[str, ...] = ()

    def source(self, project: str) -> str | None:
        return {"iree": self.iree, "torch-mlir": self.torch_mlir, "torch": self.torch}[project]

    def uses(self, project: str) -> bool:
        return project != "torch-mlir" or self.torch_mlir is not None

    def using(self, project: str, source: str | None) -> "ToolchainSpec":
        sources = {name: self.source(name) for name in PACKAGES} | {project: source}
        return replace(self, iree=sources["iree"], torch_mlir=sources["torch-mlir"], torch=sources["torch"])

    def absolute(self) -> "ToolchainSpec":
        """The same, with paths that hold from any folder."""
        spec = replace(self, find_links=tuple(os.path.abspath(p) if os.path.exists(p) else p for p in self.find_links))
        for project in PACKAGES:
            if (source := self.source(project)) and not names_release(source) and source != CURRENT:
                spec = spec.using(project, os.path.abspath(os.path.expanduser(source)))
        return spec

    def overridden_by(self, other: "ToolchainSpec") -> "ToolchainSpec":
        return replace(self, **{name: value for name, value in vars(other).items() if value})


def names_release(source: str) -> bool:
    return source == LATEST or is_version(source)


class Toolchain:
    """A spec whose parts are found or installed when first needed."""

    def __init__(self, spec: ToolchainSpec | None = None) -> None:
        self.spec = (spec or ToolchainSpec()).absolute()
        for requirement in self.spec.requirements:
            try:
                Requirement(requirement)
            except InvalidRequirement:
                raise BadInput(f"--with {requirement} is not a requirement such as 'numpy<2'.") from None
        self._found: dict[str, Tools] = {}
        self._cached: list[Path] = []
        self._variants: dict[ToolchainSpec, Toolchain] = {}
        self._lock = threading.RLock()

    @property
    def iree(self) -> Tools:
        return self.tools("iree")

    @property
    def torch(self) -> Tools:
        return self.tools("torch")

    @property
    def torch_mlir(self) -> Tools | None:
        return self.tools("torch-mlir") if self.spec.torch_mlir else None

    def tools(self, project: str) -> Tools:
        with self._lock:
            if project not in self._found:
                self._found[project] = self._find(project)
            return self._found[project]

    def using(self, project: str, source: str | None) -> "Toolchain":
        """The same toolchain with one project's tools from elsewhere."""
        other = Toolchain(self.spec.using(project, source))
        other._found = {name: tools for name, tools in self._found.items() if name != project}
        return other

    def variant(self, project: str, source: str | None) -> "Toolchain":
        """Return the toolchain with another source for one project. It is kept for as long as this one."""
        with self._lock:
            other = self.using(project, source)
            return self._variants.setdefault(other.spec, other)

    def needing(self, requirements: tuple[str, ...]) -> "Toolchain":
        """The same toolchain with more packages for the export, unless the user has chosen their versions."""
        chosen = {Requirement(text).name.lower() for text in self.spec.requirements}
        more = tuple(text for text in requirements if Requirement(text).name.lower() not in chosen)
        if not more:
            return self
        spec = replace(self.spec, requirements=self.spec.requirements + more)
        with self._lock:
            return self._variants.setdefault(spec, Toolchain(spec))

    def release(self) -> None:
        """Let the cache evict what this toolchain installed."""
        while self._cached:
            cache.release(self._cached.pop())
        self._found.clear()

    def _ensure(self, request: cache.Request) -> Path:
        self._cached.append(request.folder)
        return cache.ensure(request)

    def _ensure_with_companions(self, request: cache.Request) -> Path:
        """An old torch gets the packages of its own time, unless the user's choices or their index rule that out."""
        if request.project == "torch" and not request.as_of and (day := date_of_companions(request.version)):
            with suppress(cache.Unresolvable):
                return self._ensure(replace(request, as_of=day))
        return self._ensure(request)

    def _find(self, project: str) -> Tools:
        source = self.spec.source(project) or (LATEST if self.spec.as_of else CURRENT)
        if names_release(source):
            return self._release(project, source)
        if source == CURRENT:
            found = self._in(project, sys.executable) or _on_path(project)
            if found is None:
                raise ToolMissing(f"{project} is not installed here. Install it, or pass --{project} VERSION.")
            return found
        root = Path(source)
        if not root.is_dir():
            raise ToolMissing(f"--{project} {source} is neither a version nor a folder.")
        python = root / "bin/python"
        found = (self._in(project, str(python)) if python.exists() else None) or in_build_tree(project, root)
        if found is None:
            wanted = f", or a build tree with {MAIN_TOOL[project]}" if project in MAIN_TOOL else ""
            raise ToolMissing(f"{source} is not a virtual environment with {project}{wanted}.")
        return found

    def _in(self, project: str, python: str) -> Tools | None:
        overlay = None
        if project == "torch" and self.spec.requirements:
            spec = self.spec
            if python == sys.executable and (needed := python_for(spec.requirements)):
                raise ToolMissing(f"auto-gptq needs Python {needed}. Pass --torch VERSION, which gets one of its own.")
            overlay = self._ensure(
                cache.Request("torch", "extras", spec.requirements, spec.as_of, spec.find_links, python)
            )
        return in_environment(project, python, overlay)

    def _release(self, project: str, version: str) -> Tools:
        spec = self.spec
        if version == LATEST and not spec.as_of:
            if not (known := releases(project, spec.find_links)):
                raise ToolMissing(f"The package index has no release of {project} for this machine.")
            version = known[-1]
        # A version that the user named outranks the date, which still holds for torch's companions.
        as_of = spec.as_of if version == LATEST or project == "torch" else None
        label = f"as-of-{spec.as_of}" if version == LATEST else version
        packages = requirements_of(project, version, as_of=spec.as_of, for_export=spec.requirements)
        try:
            request = cache.Request(project, label, packages, as_of, spec.find_links, python=python_for(packages))
            folder = self._ensure_with_companions(request)
        except cache.Unresolvable as error:
            known = releases(project, spec.find_links, nightlies=True)
            if version == LATEST or not known or Version(Version(version).public) in map(Version, known):
                raise
            hint = did_you_mean(version, known) or f" The newest are {', '.join(known[-3:])}."
            raise ToolMissing(f"There is no {project} release {version} for this machine.{hint}") from error
        found = in_environment(project, str(folder / "bin/python"))
        if found is None:
            raise ToolMissing(f"{folder} is damaged. Run: triage toolchains remove {project} {label}")
        return found


def home_of(executable: str) -> Path:
    """The environment or build tree that a command belongs to."""
    folder = Path(executable).absolute().parent
    return folder.parent if folder.name in ("bin", "tools") else folder


def _on_path(project: str) -> Tools | None:
    executable = shutil.which(MAIN_TOOL[project]) if project in MAIN_TOOL else None
    return in_build_tree(project, home_of(executable)) if executable else None

"""IREE's runtime for the machine that runs a module: this toolchain's own, a published one, or the user's build."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from triage.system.errors import ToolMissing
from triage.toolchains import cache, cpus
from triage.toolchains.tools import BIN_IN_BUILD, Tools

RUNS, TIMES, TELLS_THE_CPU = "iree-run-module", "iree-benchmark-module", "iree-cpuinfo"
IN_A_WHEEL = "iree/_runtime_libs"
_PUBLISHED = ("aarch64", "x86_64")
_GLIBCS = ("2_28", "2_27")


@dataclass(frozen=True)
class Runtime:
    folders: tuple[Path, ...]
    """Where its tools are."""
    pin: str | None = None
    """The package that has it. None for a build."""

    def path_of(self, tool: str) -> Path | None:
        found = shutil.which(tool, path=os.pathsep.join(map(str, self.folders)))
        return Path(found) if found else None

    @property
    def files(self) -> list[Path]:
        return list(filter(None, map(self.path_of, (RUNS, TIMES))))


def own_build(folder: Path) -> Runtime:
    """Take a build tree, or any folder that has the runtime's tools. Raises ToolMissing."""
    runtime = Runtime(tuple(folder / name for name in (*BIN_IN_BUILD, IN_A_WHEEL)))
    if runtime.path_of(RUNS) is None:
        raise ToolMissing(f"--runtime {folder} has no executable {RUNS}, neither itself nor in tools/ or bin/.")
    return runtime


def _pin_of(iree: Tools) -> str | None:
    for name in ("iree-base-runtime", "iree-runtime"):
        if version := iree.packages.get(name):
            # 2.9.0 still has its release candidate's number inside.
            return f"{name}=={re.sub(r'^2.9.0rc.*', '2.9.0', version)}"
    return None


def for_linux_on(architecture: str, iree: Tools) -> Runtime:
    """Return the runtime that goes with a compiler, and install it if need be. Raises ToolMissing."""
    if architecture == cpus.this_architecture():
        return Runtime((*iree.native_dirs, *iree.public_dirs), _pin_of(iree))
    if architecture not in _PUBLISHED or (pin := _pin_of(iree)) is None:
        which = "a build of your own" if architecture in _PUBLISHED else architecture
        raise ToolMissing(f"IREE publishes no runtime for {which}. Name your build for {architecture} with --runtime.")
    platform = f"{architecture}-manylinux_{_GLIBCS[0]}"
    request = cache.Request(f"runtime-{architecture}", pin.partition("==")[2], (pin,), platform=platform)
    return Runtime((cache.ensure(request) / IN_A_WHEEL,), pin)


def command_to_get(pin: str, architecture: str, folder: str) -> list[str]:
    """Spell how anyone unpacks a published runtime of another architecture."""
    platforms = (f"--platform=manylinux_{glibc}_{architecture}" for glibc in _GLIBCS)
    return ["pip", "install", f"--target={folder}", "--no-deps", "--only-binary=:all:", *platforms, pin]

"""CPUs and triples as people name them. The compiler is asked which architecture knows a CPU."""

import difflib
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from triage.system.errors import BadInput
from triage.system.files import scratch_folder
from triage.system.processes import Limits
from triage.toolchains.compiler import SOURCES, Compiler
from triage.toolchains.flags import flag_values
from triage.toolchains.tools import Tools

CPU, TRIPLE, FEATURES = (f"--iree-llvmcpu-target-{name}" for name in ("cpu", "triple", "cpu-features"))
HOST, GENERIC = "host", "generic"
ANY_PROGRAM = (
    "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> { %y = math.absf %x : tensor<4xf32>\nreturn %y : tensor<4xf32> }"
)

_TRIPLES = {
    "x86_64": "x86_64-unknown-linux-gnu",
    "aarch64": "aarch64-unknown-linux-gnu",
    "riscv64": "riscv64-unknown-linux-gnu",
    "arm": "armv7-unknown-linux-gnueabihf",
    "riscv32": "riscv32-unknown-linux-gnu",
}
"""By qemu's name for the architecture. A CPU that has a 32-bit mode too is taken for the 64-bit one."""
_SPELLINGS = {
    "aarch64": "aarch64|arm64",
    "x86_64": "x86_64|amd64",
    "arm": r"arm|(arm|thumb)v\d[\w.]*",
    "i386": r"i\d86",
}
_A_TRIPLE = re.compile(
    rf"({'|'.join(_SPELLINGS.values())}|riscv32|riscv64|wasm32|wasm64)(-(linux|none|unknown|elf|wasi)|(-[\w.]+){{2,4}})?"
)
_accepted: dict[tuple[str, str], list[str]] = {}


def architecture_of(triple: str) -> str:
    """Name the architecture of a triple, or of what `uname -m` prints, as qemu does."""
    first = triple.partition("-")[0].lower()
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, first)), first)


def this_architecture() -> str:
    return architecture_of(platform.machine())


def architecture_in(flags: Sequence[str]) -> str | None:
    """Name the architecture that flags compile for, if they have a triple."""
    return next(map(architecture_of, reversed(flag_values(flags, TRIPLE, "--iree-llvm-target-triple"))), None)


def triple_of(architecture: str) -> str:
    return _TRIPLES.get(architecture, f"{architecture}-unknown-linux-gnu")


def _cpus_of(iree: Tools, triple: str) -> list[str]:
    """List the CPUs that the compiler takes for a triple. Where IREE has no list of its own, LLVM prints one."""
    if (key := (iree.identity, triple)) not in _accepted:
        printed = bytearray()
        with scratch_folder() as folder:
            (folder / "any.mlir").write_text(ANY_PROGRAM)
            flags = ["--iree-hal-target-backends=llvm-cpu", f"{TRIPLE}={triple}", f"{CPU}=help"]
            compiler = Compiler(iree, flags, Limits(60), folder)
            compiler.compile(Path("any.mlir"), f"--compile-to={SOURCES}", hear=printed.extend)
        text = printed.decode(errors="replace")
        own = re.search(r"List of accepted CPUs: (.*)", text)
        _accepted[key] = own[1].replace(",", " ").split() if own else re.findall(r"(?m)^  (\S+) +- Select the", text)
    return _accepted[key]


def _architecture_that_knows(iree: Tools, cpu: str) -> str | None:
    ours_first = sorted(_TRIPLES, key=lambda name: name != this_architecture())
    return next((name for name in ours_first if cpu in _cpus_of(iree, _TRIPLES[name])), None)


def flags_for(iree: Tools, target: str) -> list[str]:
    """Spell a CPU's name or a triple as the compiler's flags."""
    name = target.strip().lower()
    if _A_TRIPLE.fullmatch(name):
        is_whole = "-" in name or name.startswith(("armv", "thumbv", "wasm"))
        return [f"{TRIPLE}={name if is_whole else triple_of(architecture_of(name))}", f"{CPU}={GENERIC}"]
    architecture = None if name in (HOST, GENERIC) else _architecture_that_knows(iree, name)
    is_foreign = architecture not in (None, this_architecture())
    return [f"{TRIPLE}={_TRIPLES[architecture]}", f"{CPU}={name}"] if architecture and is_foreign else [f"{CPU}={name}"]


def require_known(iree: Tools, target: str) -> None:
    """Refuse a name that is neither a triple nor a CPU that the compiler knows."""
    name = target.strip().lower()
    if name in (HOST, GENERIC) or _A_TRIPLE.fullmatch(name) or _architecture_that_knows(iree, name):
        return
    if known := {cpu for triple in _TRIPLES.values() for cpu in _cpus_of(iree, triple)}:
        swapped = [cpu for cpu in sorted(known) if sorted(cpu) == sorted(name)]
        nearest = list(dict.fromkeys([*swapped, *difflib.get_close_matches(name, sorted(known), n=4, cutoff=0.5)]))
        hint = f"The nearest are {', '.join(nearest)}." if nearest else "Name one such as cortex-a76, or a triple."
        raise BadInput(f"--target {target}: IREE {iree.version} knows no such CPU. {hint}")

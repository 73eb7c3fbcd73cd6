"""Back ends, their targets and their devices, as each version of IREE spells them.

Each table lists spellings from newest to oldest. The compiler's own help decides between them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from triage.system.errors import BadInput, did_you_mean
from triage.system.files import scratch_folder
from triage.system.processes import Limits
from triage.toolchains import cpus
from triage.toolchains.compiler import SOURCES, Compiler
from triage.toolchains.flags import flag_values, respelt, understands
from triage.toolchains.tools import Tools

_BY_BACKEND = ("--iree-hal-target-backends={}",)
_LOCAL = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends={}")
_CHOOSES_BACKEND = ("--iree-hal-target-backends", "--iree-hal-target-device")
_CPU = cpus.CPU


@dataclass(frozen=True)
class Backend:
    device: str
    spellings: tuple[tuple[str, ...], ...] = (_BY_BACKEND,)
    target_flags: tuple[str, ...] = ()
    default: str | None = None
    """The target that triage names. With None, that is left to the compiler."""
    own_targets: str | None = None
    """A pattern for the targets that only this back end has."""
    capable: tuple[str, ...] = ()
    """Targets to suggest where the compiler's default is the least that any device has."""


BACKENDS = {
    "llvm-cpu": Backend("local-sync", (_LOCAL, _BY_BACKEND), (_CPU,), default="generic"),
    "vmvx": Backend("local-sync", (_LOCAL, _BY_BACKEND)),
    "cuda": Backend(
        "cuda",
        target_flags=("--iree-cuda-target", "--iree-hal-cuda-llvm-target-arch"),
        own_targets=r"sm_\d+\w*|[ah]100|rtx\w+|pascal|volta|turing|ampere|ada",
        capable=("sm_80",),
    ),
    "rocm": Backend(
        "hip",
        target_flags=("--iree-rocm-target", "--iree-hip-target", "--iree-rocm-target-chip"),
        default="gfx942",
        own_targets=r"gfx\w+|mi\d+\w*|cdna\d",
    ),
    "vulkan-spirv": Backend(
        "vulkan",
        target_flags=("--iree-vulkan-target", "--iree-vulkan-target-triple"),
        own_targets=r"valhall\d?|adreno\w*|mali-\w+|vp_\w+",
        capable=("valhall4", "rdna3"),
    ),
    "metal-spirv": Backend("metal"),
}
_ALIASES = {"cpu": "llvm-cpu", "hip": "rocm", "amdgpu": "rocm", "vulkan": "vulkan-spirv", "metal": "metal-spirv"}
_OF_THE_TARGET = re.compile(
    r"--?iree-(?:hal-)?(?:llvm|llvmcpu|cuda|hip|rocm|vulkan|metal)-(?:llvm-)?target"
    r"|--?iree-(?:llvm|llvmcpu)-(?:link-|static-library|\w+-linker-path|vscale)|--?iree-vm-target-|--?output-format"
)
_SHAPES_CODE = re.compile(r"-(?:avx|amx|s?sse|fma|xop|f16c|bmi|gfni|sve|sme|dotprod|i8mm|bf16|fullfp16)")
_OF_SEVERAL_BACKENDS = r"rdna\d|rx\d+\w*|w\d{4}"
# `cuda`, `cuda[0]`, `name=cuda`, `a=cuda[0],cuda[1]`, or a whole #hal.device.target<"cuda", ...>.
_DEVICE = re.compile(r'#hal\.device\.(?:target|alias)<"(?P<quoted>[\w-]+)"|(?:^|[=,])(?P<plain>[\w-]+)(?=[\[,]|$)')
_written: dict[tuple[str, ...], dict[str, str]] = {}


def backend_name(backend: str) -> str:
    backend = _ALIASES.get(backend, backend)
    if backend not in BACKENDS:
        raise BadInput(
            f"Unknown backend {backend}.{did_you_mean(backend, [*BACKENDS, *_ALIASES])} Known: {', '.join(BACKENDS)}."
        )
    return backend


def backend_of_target(target: str) -> str:
    """Choose the back end for a user who named only a target."""
    if re.fullmatch(_OF_SEVERAL_BACKENDS, target):
        raise BadInput(f"Two back ends can compile for {target}. Add --backend rocm or --backend vulkan.")
    owners = (name for name, each in BACKENDS.items() if each.own_targets and re.fullmatch(each.own_targets, target))
    return next(owners, "llvm-cpu")


def _chosen_by(flags: Sequence[str]) -> Iterator[str]:
    """The back ends and devices that flags name, in their own words."""
    for value in flag_values(flags, *_CHOOSES_BACKEND):
        names = [found["quoted"] or found["plain"] for found in _DEVICE.finditer(value)]
        yield from names[:1] if "#hal" in value else names


def chooses_backend(flags: Sequence[str]) -> bool:
    return bool(flag_values(flags, *_CHOOSES_BACKEND))


def backend_in(flags: Sequence[str]) -> str | None:
    """The first back end that flags choose."""
    local = flag_values(flags, _LOCAL[1].partition("=")[0])
    names = (_ALIASES.get(name, name) for name in (*_chosen_by(flags), *local))
    return next((name for name in names if name in BACKENDS), None)


def compile_flags(iree: Tools, backend: str | None, given: Sequence[str], target: str | None = None) -> list[str]:
    """The flags for the back end and the target, less those that the user's own replace, and then the user's."""
    ours: list[str] = []
    given = [respelt(iree, flag) for flag in given]
    name = backend_in(given)
    if backend and not chooses_backend(given):
        name = backend_name(backend)
        spellings = BACKENDS[name].spellings
        chosen = next((each for each in spellings if all(understands(iree, flag) for flag in each)), spellings[-1])
        ours = [flag.format(name) for flag in chosen if not flag_values(given, flag.partition("=")[0])]
        target = target or BACKENDS[name].default
    known = BACKENDS[name].target_flags if name else ()
    if target and name == "llvm-cpu":
        ours += [flag for flag in cpus.flags_for(iree, target) if not flag_values(given, flag.partition("=")[0])]
    elif target and known and not flag_values(given, *known):
        ours += [f"{flag}={target}" for flag in known if understands(iree, flag)][:1]
    return with_the_host_by_name(iree, [*ours, *given])


def capable_targets(backend: str | None, given: Sequence[str], target: str | None) -> tuple[str, ...]:
    """List flags that name a capable GPU, if the user has left that choice to the compiler."""
    chosen = BACKENDS.get(backend_in(given) or _ALIASES.get(backend or "", backend or ""))
    if chosen is None or target or flag_values(given, *chosen.target_flags):
        return ()
    return tuple(f"{chosen.target_flags[0]}={each}" for each in chosen.capable)


def split_backend(flags: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
    """Take the flags that only choose a backend out of a command, so that other versions can spell them."""
    for backend in ("llvm-cpu", "vmvx"):
        spelt = [flag.format(backend) for flag in _LOCAL]
        if all(flag in flags for flag in spelt):
            return backend, tuple(flag for flag in flags if flag not in (*spelt, f"{_CPU}=generic"))
    return None, tuple(flags)


def devices_for(flags: Sequence[str]) -> list[str]:
    """The runtime's drivers for a module that was compiled with these flags."""

    def driver(name: str) -> str:
        backend = BACKENDS.get(_ALIASES.get(name, name))
        if name == "amdgpu":
            return name
        return backend.device if backend else "local-sync"

    # The module asks for each driver's devices by their numbers.
    counts: dict[str, int] = {}
    for value in flag_values(flags, *_CHOOSES_BACKEND):
        for name in _chosen_by([f"{_CHOOSES_BACKEND[1]}={value}"]):
            numbers = re.findall(rf'{re.escape(name)}"?\[(\d{{1,2}})\]', value)
            counts[driver(name)] = max(counts.get(driver(name), 1), *(int(number) + 1 for number in numbers), 1)
    each = ((name, n, count) for name, count in counts.items() for n in range(count))
    return [name if count == 1 or name == "local-sync" else f"{name}://{n}" for name, n, count in each] or [
        "local-sync"
    ]


def _written_for(iree: Tools, flags: Sequence[str]) -> dict[str, str]:
    """What the compiler writes of its target into an executable under these flags."""
    chosen = [flag for flag in flags if "target" in flag.partition("=")[0] or describes_the_target(flag)]
    if (key := (iree.identity, *chosen)) not in _written:
        with scratch_folder() as folder:
            (folder / "any.mlir").write_text(cpus.ANY_PROGRAM)
            written = folder / "sources.mlir"
            if not Compiler(iree, chosen, Limits(60), folder).up_to(Path("any.mlir"), SOURCES, written):
                return {}
            _written[key] = dict(re.findall(r'\b(\w+) = "([^"]+)"', written.read_text("utf-8"))[::-1])
    return _written[key]


def features_of(iree: Tools, flags: Sequence[str]) -> list[str]:
    """List the features of the CPU that the compiler may use under these flags, without their plus signs."""
    features = _written_for(iree, flags).get("cpu_features", "").split(",")
    return list(dict.fromkeys(each[1:] for each in features if each.startswith("+") and f"-{each[1:]}" not in features))


def features_in_its_code(iree: Tools, flags: Sequence[str]) -> list[str]:
    """List those features that a module's code may use. A CPU's name also stands for some that no model needs."""
    return [name for name in features_of(iree, flags) if _SHAPES_CODE.match(f"-{name}")]


def _as_the_compiler_takes_it(iree: Tools, flags: Sequence[str]) -> str | None:
    """The architecture that the compiler takes under these flags."""
    written = _written_for(iree, flags)
    return next((written[key] for key in ("target_arch", "arch", "cpu") if key in written), None)


def describe(iree: Tools, flags: Sequence[str], remark: str | None) -> str | None:
    """What a compilation with these flags is for, such as "llvm-cpu, znver3 (host)". `remark` says who chose that."""
    if (name := backend_in(flags)) is None or not BACKENDS[name].target_flags:
        return name
    named = next(iter(flag_values(flags, *BACKENDS[name].target_flags)), None)
    exact = named if name == "llvm-cpu" else _as_the_compiler_takes_it(iree, flags) or named
    architecture = cpus.architecture_in(flags)
    words = [name, architecture if architecture != cpus.this_architecture() else None, exact or "generic"]
    if remark is None and named != exact:
        remark = named or "the default"
    return ", ".join(filter(None, words)) + (f" ({remark})" if remark else "")


def describes_the_target(flag: str) -> bool:
    """Whether a flag says which machine the module is for, or how that machine loads it."""
    return bool(_OF_THE_TARGET.match(flag))


def with_the_host_by_name(iree: Tools, flags: Sequence[str]) -> list[str]:
    """The flags with this machine's triple and CPU in place of `host`, which means another one to each reader."""
    named = [flag for flag in flags if flag not in (f"{_CPU}=host", f"{_CPU}-features=host")]
    written = _written_for(iree, flags) if named != list(flags) else {}
    if not written.get("cpu") or not written.get("target_triple"):
        return list(flags)
    # A virtual machine may hide some of what its CPU's name stands for.
    features = written.get("cpu_features", "").split(",")
    hidden = [each for each in features if _SHAPES_CODE.match(each) and f"+{each[1:]}" in features]
    is_by_name = f"{_CPU}=host" in flags
    own = {"-triple": written["target_triple"], "-cpu": written["cpu"] if is_by_name else ""}
    own["-cpu-features"] = ",".join(hidden) if is_by_name else written.get("cpu_features", "")
    more = (f"--iree-llvmcpu-target{name}={value}" for name, value in own.items() if value)
    return [*named, *(flag for flag in more if not flag_values(named, flag.partition("=")[0]))]


def names_a_target(flags: Sequence[str]) -> bool:
    named = (flag for backend in BACKENDS.values() for flag in backend.target_flags)
    return bool(flag_values(flags, *named, cpus.TRIPLE, cpus.FEATURES))


def is_for_any_cpu_here(flags: Sequence[str]) -> bool:
    """Tell whether flags compile for a generic CPU of this machine's architecture."""
    has_features = flag_values(flags, cpus.FEATURES) or set(flag_values(flags, _CPU)) - {cpus.GENERIC}
    is_foreign = cpus.architecture_in(flags) not in (None, cpus.this_architecture())
    return backend_in(flags) in (None, "llvm-cpu", "vmvx") and not (has_features or is_foreign)

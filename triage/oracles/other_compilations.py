"""Other compilations of an MLIR program, which stand in where it has no reference of its own."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from triage.case import Case
from triage.system.errors import TriageError
from triage.toolchains import Toolchain, flags, targets
from triage.toolchains.index import is_version, release_order, versions_of

NO_DATA_TILING = "--iree-opt-data-tiling=false"
_WITHOUT_OPTIMIZATION = (
    "--iree-opt-level=O0",
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    NO_DATA_TILING,
    "--iree-llvmcpu-enable-ukernels=none",
    "--iree-llvmcpu-disable-distribution",
)
_SAY_WHAT_IT_MEANS = ("--iree-input-", "--iree-torch-", "--iree-execution-model", "--compile-from")
_OLDER_RELEASES = 2


@dataclass(frozen=True)
class OtherCompilation:
    name: str
    """Completes "compared with ..."."""
    flags: tuple[str, ...] | None = None
    iree: str | None = None

    def named_in(self, case: Case) -> Case:
        """The case as if the user had named this reference."""
        return case.with_options(reference_flags=self.flags, reference_iree=self.iree)


def reference_setup(case: Case, toolchain: Toolchain) -> tuple[Case, Toolchain]:
    """The case and toolchain that the user named as the reference."""
    options = case.options
    chosen = options.compile_flags if options.reference_flags is None else options.reference_flags
    case = case.with_options(compile_flags=chosen, reference_iree=None, reference_flags=None, finds_reference=False)
    if targets.chooses_backend(options.reference_flags or ()):
        on_any_device = tuple(flag for flag in options.run_flags if not flag.startswith("--device"))
        case = case.with_options(target=None, run_flags=on_any_device)
    return case, toolchain.variant("iree", options.reference_iree) if options.reference_iree else toolchain


def of_this_release(toolchain: Toolchain, compile_flags: Sequence[str]) -> Iterator[OtherCompilation]:
    """Those that share the least with the given compilation come first."""
    kept = [flag for flag in compile_flags if flag.startswith(_SAY_WHAT_IT_MEANS)]
    plain = [flag for flag in _WITHOUT_OPTIMIZATION if flags.understands(toolchain.iree, flag)]
    if targets.backend_in(compile_flags) != "vmvx":
        untiled = [flag for flag in plain if flag == NO_DATA_TILING]
        yield OtherCompilation("the same program on vmvx", ("--iree-hal-target-backends=vmvx", *untiled, *kept))
    on_a_cpu = ("--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=generic")
    yield OtherCompilation("the same program on llvm-cpu, without optimizations", (*on_a_cpu, *plain, *kept))


def of_other_releases(toolchain: Toolchain) -> Iterator[OtherCompilation]:
    """The latest, and those just before this one. Each costs a download."""
    using = toolchain.iree.version
    with suppress(TriageError):
        known = versions_of("iree-base-compiler", toolchain.spec.find_links)
        releases = sorted(known, key=lambda version: release_order("iree", version), reverse=True)
        older = [v for v in releases if is_version(using) and release_order("iree", v) < release_order("iree", using)]
        for version in dict.fromkeys([*releases[:1], *older[:_OLDER_RELEASES]]):
            if version != using:
                yield OtherCompilation(f"the same program on IREE {version}", iree=version)

"""Remedies that leave the model as it is: other flags for the importer or the compiler, or another release."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from packaging.version import Version

from triage.case import Case
from triage.failures.failure import ON_DATA
from triage.programs.mlir.files import head_of
from triage.remedies.remedy import Release, Remedy, Situation
from triage.samples.compare import is_a_threshold
from triage.system.errors import TriageError
from triage.toolchains import Toolchain, flags, targets
from triage.toolchains.index import is_version, release_order, versions_of
from triage.trials.footprint import NO_HOISTING

_OLDER_RELEASES = 3


@dataclass(frozen=True)
class Flag:
    text: str
    when: tuple[str, ...]
    """The signature has one of these in it."""
    limit: str | None = None


_COMPILE_FLAGS = (
    Flag(
        "--iree-llvmcpu-stack-allocation-limit=1048576",
        ("resource-limit: stack allocation",),
        "Each thread needs up to 1 MB of stack.",
    ),
    Flag(
        "--iree-llvmcpu-fail-on-out-of-bounds-stack-allocation=false",
        ("resource-limit: stack allocation",),
        "The stack that it needs is not checked, and large inputs may overflow it.",
    ),
    Flag("--iree-llvmcpu-max-allowed-number-of-native-vectors=65536", ("resource-limit: vector size",)),
    Flag("--iree-llvmcpu-link-embedded=false", ("link-error",), "The module needs the system's loader and libraries."),
    Flag(NO_HOISTING, ("too-big: module",), "Each call computes what would have been stored, and so takes longer."),
    Flag("--iree-opt-const-eval=false", ("too-big: module",), "It computes its constants as it loads, into memory."),
    Flag("--iree-llvmcpu-debug-symbols=false", ("too-big: module",)),
    Flag("--iree-stream-partitioning-favor=min-peak-memory", ("too-big: memory",)),
    Flag("--iree-dispatch-creation-enable-aggressive-fusion", ("too-big: memory",)),
    Flag("--iree-torch-enable-shape-refinement=true", ("unsupported-op", "linalg-shape-mismatch", "verifier-error")),
    Flag("--iree-torch-use-strict-symbolic-shapes=false", ("numerics",)),
)
_DEFINE_THE_JOB = ("--iree-hal-", "--compile-", "--device", "--parameters", "--module")
_NO_DATA_PROPAGATION = "--no-data-prop"


def with_flag(case: Case, flag: str) -> Case:
    name = flag.partition("=")[0]
    others = (each for each in case.options.compile_flags if each.partition("=")[0] != name)
    return case.with_options(compile_flags=(*others, flag))


def _without(case: Case, flag: str) -> Case:
    options = case.options
    rest = {
        name: tuple(each for each in getattr(options, name) if each != flag)
        for name in ("import_flags", "compile_flags", "run_flags")
    }
    return case.with_options(**rest)


def without_a_flag(situation: Situation) -> Iterator[Remedy]:
    options, reason = situation.case.options, situation.failure.reason
    for flag in (*options.import_flags, *options.compile_flags, *options.run_flags):
        # A reason has already tried each flag of the compiler and the runtime.
        is_suspect = reason is None or reason.kind in ON_DATA or reason.subject == flag or flag in options.import_flags
        is_needed = flag.startswith(_DEFINE_THE_JOB) or is_a_threshold(flag) or targets.describes_the_target(flag)
        if is_suspect and not is_needed:
            yield Remedy(f"without {flag}", edit=partial(_without, flag=flag))


def a_named_target(situation: Situation) -> Iterator[Remedy]:
    options = situation.case.options
    for flag in (
        targets.capable_targets(options.backend, options.compile_flags, options.target)
        if situation.reason == "target"
        else ()
    ):
        limit = f"It is compiled for the GPU {flag.partition('=')[2]}. Name your own in its place."
        yield Remedy(flag, edit=partial(with_flag, flag=flag), limit=limit)


def an_importer_flag(situation: Situation) -> Iterator[Remedy]:
    """Propose to import without data propagation, the part of inference that most often stops on a valid model."""

    def edit(case: Case) -> Case:
        return case.with_options(import_flags=(*case.options.import_flags, _NO_DATA_PROPAGATION))

    if situation.failure.stage == "onnx-import":
        yield Remedy(f"{_NO_DATA_PROPAGATION}, for the importer", edit=edit)


def _has_torch_ops(situation: Situation) -> bool:
    return not situation.case.is_mlir or b"torch" in head_of(situation.case.path)


def a_compiler_flag(situation: Situation) -> Iterator[Remedy]:
    for flag in _COMPILE_FLAGS if situation.reason in (None, "size", "dynamic-shape", *ON_DATA) else ():
        fits = any(part in situation.failure.signature for part in flag.when)
        is_torchs = flag.text.startswith("--iree-torch-")
        if (
            fits
            and (not is_torchs or _has_torch_ops(situation))
            and flags.understands(situation.toolchain.iree, flag.text)
        ):
            yield Remedy(flag.text, edit=partial(with_flag, flag=flag.text), limit=flag.limit)


def _iree_releases(toolchain: Toolchain) -> list[str]:
    """List IREE's releases, oldest first. None if the package index cannot be reached."""
    with suppress(TriageError):
        return sorted(versions_of("iree-base-compiler", toolchain.spec.find_links), key=Version)
    return []


def newer_iree(toolchain: Toolchain) -> str | None:
    """The latest release, unless that is the one in use."""
    using = toolchain.iree.version
    for latest in _iree_releases(toolchain)[-1:]:
        if not is_version(using) or release_order("iree", latest) > release_order("iree", using):
            return latest
    return None


def upgrade_to(latest: str) -> Remedy:
    return Remedy(f"IREE {latest}, the latest release", release=Release("iree", latest, is_newer=True))


def the_latest_iree(situation: Situation) -> Iterator[Remedy]:
    if latest := newer_iree(situation.toolchain):
        yield upgrade_to(latest)


def its_own_release(situation: Situation) -> Iterator[Remedy]:
    """Propose the release whose dialects the MLIR was written for."""
    if (reason := situation.failure.reason) and reason.kind == "version" and reason.subject:
        release, limit = Release("iree", reason.subject, is_newer=False), f"It needs IREE {reason.subject}."
        yield Remedy(f"{release}, which reads it", release=release, limit=limit)


def an_older_iree(situation: Situation) -> Iterator[Remedy]:
    """Propose older releases, for a regression. An op that is not supported now was hardly ever supported before."""
    using, failure = situation.toolchain.iree.version, situation.failure
    if is_version(using) and failure.traits.has_culprit and not (failure.hides_its_cause or failure.is_too_big):
        older = [
            v for v in _iree_releases(situation.toolchain) if release_order("iree", v) < release_order("iree", using)
        ]
        for version in older[::-1][:_OLDER_RELEASES]:
            release, limit = Release("iree", version, is_newer=False), f"It needs IREE {version}, an older release."
            yield Remedy(f"IREE {version}, an older release", release=release, limit=limit)


def the_torch_at_hand(situation: Situation) -> Iterator[Remedy]:
    """Propose this environment's torch if it is newer. The latest on the index would be a download of gigabytes."""
    try:
        here, using = Version(Toolchain().torch.version), Version(situation.toolchain.torch.version)
    except TriageError:
        return
    if here > using and situation.case.route == "onnx":
        release = Release("torch", here.public, is_newer=True)
        yield Remedy(
            f"{release} with --exporter dynamo",
            edit=lambda case: case.with_export(exporter="dynamo", opset=None),
            release=release,
        )
        yield Remedy(
            f"{release} with --exporter torchscript --opset 18",
            edit=lambda case: case.with_export(exporter="torchscript", opset=18),
            release=release,
        )

"""Remedies that take another release of IREE or torch."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.version import Version

from triage.remedies.remedy import Release, Remedy, Situation
from triage.system.errors import TriageError
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version, release_order, versions_of

_OLDER_RELEASES = 3


def _iree_releases(toolchain: Toolchain) -> list[str]:
    """Oldest first. None if the package index cannot be reached."""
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
    """For MLIR that was written for another release's dialects."""
    if (reason := situation.failure.reason) and reason.kind == "version" and reason.subject:
        release, limit = Release("iree", reason.subject, is_newer=False), f"It needs IREE {reason.subject}."
        yield Remedy(f"{release}, which reads it", release=release, limit=limit)


def an_older_iree(situation: Situation) -> Iterator[Remedy]:
    """For a regression. An op that is not supported now was hardly ever supported before."""
    using = situation.toolchain.iree.version
    if is_version(using) and situation.failure.traits.has_culprit and not situation.failure.hides_its_cause:
        older = [
            v for v in _iree_releases(situation.toolchain) if release_order("iree", v) < release_order("iree", using)
        ]
        for version in older[::-1][:_OLDER_RELEASES]:
            release, limit = Release("iree", version, is_newer=False), f"It needs IREE {version}, an older release."
            yield Remedy(f"IREE {version}, an older release", release=release, limit=limit)


def the_torch_at_hand(situation: Situation) -> Iterator[Remedy]:
    """Not the latest on the index, which would be a download of gigabytes."""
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

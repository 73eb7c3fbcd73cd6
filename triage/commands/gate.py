"""Hold a fix to an earlier one: whether what would be shipped has got worse, and which changes it no longer needs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from triage.results.fix import FOLDER, Fix, SinceTheBaseline, read_fix
from triage.samples.ranges import SizeRange
from triage.system.errors import BadInput
from triage.system.files import human_size, is_inside, shown

_LARGER, _LEAST_BYTES = 1.1, 16_000
"""A release's own code may add a little to any module."""


def fixes_in(folder: Path | None, out: Path) -> dict[str, Fix] | None:
    """Read a baseline: an output folder, one model's result folder, or a fix's own. Only each fix.json is needed."""
    if folder is None:
        return None
    files = [*folder.glob("fix.json"), *folder.glob(f"{FOLDER}/fix.json")] or sorted(
        folder.glob(f"*/{FOLDER}/fix.json")
    )
    if not files:
        raise BadInput(f"--baseline {folder} holds no fix. It takes the output folder of an earlier `triage fix`.")
    found = {}
    for file in files:
        if is_inside(file, out) and file.resolve().parents[2] == out.resolve():
            raise BadInput(f"This run would write over its baseline in {folder}. Give it another folder with --out.")
        if (fix := read_fix(file)) is None:
            raise BadInput(f"{shown(file)} is damaged, so there is nothing to compare with.")
        found[fix.name] = fix
    return found


def _narrower(now: Fix, before: Fix) -> Iterator[str]:
    yield from (f"now runs {loss}" for loss in now.gives_up if loss not in before.gives_up and not _is_a_range(loss))
    for name, ends in before.valid_sizes.items():
        if (was := SizeRange(name, *ends)).within(has := SizeRange(name, *now.valid_sizes.get(name, ends))) != was:
            yield f"takes only {has}, and took {was}"
    if before.caller and not now.caller:
        yield "has no caller.py any more"


def _larger(now: Fix, before: Fix) -> Iterator[str]:
    stored = before.module.stat().st_size if before.module and before.module.is_file() else None
    sizes = (("has", now.module_bytes, before.module_bytes or stored), ("allocates", now.peak_bytes, before.peak_bytes))
    for verb, size, was in sizes:
        if size and was and size > max(_LARGER * was, was + _LEAST_BYTES):
            yield f"is larger: it {verb} {human_size(size)}, against {human_size(was)}"


def _worse(now: Fix, before: Fix) -> Iterator[str]:
    if before.runs and not now.runs:
        yield "no longer runs"
    elif before.module and not now.module:
        yield "no longer compiles"
    if not (before.module and now.module):
        return
    # Which of the changes for speed are kept depends on timing. The time itself is compared instead.
    cures = (step.change for step in now.steps if step.change and step.is_needed and not step.failure.is_slow)
    yield from (f"needs a new change: {cure}" for cure in cures if cure not in before.changes and not _is_a_range(cure))
    yield from _narrower(now, before)
    yield from _larger(now, before)
    if now.speed and before.speed and (slower := now.speed.slower_than(before.speed)):
        yield f"is slower: {slower}"


def _is_a_range(change: str) -> bool:
    """Tell whether a change only states sizes. Those are compared as numbers, since they may have got wider."""
    return change.startswith("only for ") and "fixed values" not in change


def hold_to(fix: Fix, baseline: Mapping[str, Fix], is_alone: bool = False) -> None:
    """Note in a fix how it compares. One model and one earlier fix go together whatever their names."""
    before = next(iter(baseline.values())) if is_alone and len(baseline) == 1 else baseline.get(fix.name)
    if before is None:
        fix.baseline = SinceTheBaseline()
        return
    cures = (step.change for step in before.steps if step.change and step.is_needed and not step.failure.is_slow)
    needless = [cure for cure in cures if fix.runs and cure not in fix.changes and not _is_a_range(cure)]
    fix.baseline = SinceTheBaseline(list(_worse(fix, before)), needless, failed_before=not before.runs)

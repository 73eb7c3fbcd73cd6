"""Ways around a failure, from the table of remedies. Only those that were run and seen to work are kept."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from triage.diagnosis.findings import Workaround
from triage.diagnosis.inquiry import Inquiry
from triage.pytorch.progress import ExportProgress
from triage.remedies.bench import Attempt, Bench
from triage.remedies.controls import why_no_cure
from triage.remedies.on_repro import on_the_repro
from triage.remedies.remedy import Rejected, Remedy, Situation
from triage.remedies.table import changes_for
from triage.system.files import scratch_folder
from triage.toolchains import Toolchain


def _is_the_latest(change: Remedy) -> bool:
    return change.release is not None and change.release.is_newer


def _with_its_release(way: Workaround, change: Remedy, toolchain: Toolchain) -> Workaround:
    """`toolchain` is the one that the change replaces."""
    if not (change.release and change.release.is_newer):
        return way
    if change.release.project == "iree":
        return way.on_release(change.release.version, toolchain)
    return replace(way, release=str(change.release))


def workaround_of(change: Remedy, attempt: Attempt, toolchain: Toolchain) -> Workaround:
    """For an attempt that has passed. A module that merely runs has not passed inference."""
    passed = [stage for stage, record in attempt.run.stages.items() if record.status == "passed"]
    passed = [stage for stage in passed if attempt.compared or stage != "inference"]
    way = Workaround(change.text, on_whole_model=True, through=passed[-1], compared=bool(attempt.compared))
    return _with_its_release(way, change, toolchain)


def _on_the_whole(change: Remedy, bench: Bench, inquiry: Inquiry) -> Workaround | None:
    try:
        attempt = bench.attempt((change,))
    except Rejected:
        return None
    bench.discard(attempt)
    if (
        _is_the_latest(change)
        and inquiry.failure.stage != "inference"
        and attempt.failure
        and "edge" in attempt.failure.details
    ):
        # Nobody should be asked for what a release has already, even if that has a bug of its own.
        but = f"it is wrong {attempt.failure.details['edge']}"
        way = Workaround(change.text, on_whole_model=True, through="iree-compile", but=but)
        return _with_its_release(way, change, inquiry.toolchain)
    needs_comparing = inquiry.failure.stage == "inference" or (change.rewrites and inquiry.last == "inference")
    if attempt.failure or (needs_comparing and not attempt.compared):
        return None
    return None if why_no_cure(bench, bench.attempt(()), attempt) else workaround_of(change, attempt, inquiry.toolchain)


def _listing(inquiry: Inquiry, change: Remedy, found: Workaround | None) -> Inquiry:
    """With the latest that is known of one change. Those that hold on the whole model come first."""
    ways = [*(other for other in inquiry.found.workarounds if other.text != change.text), *filter(None, [found])]
    return inquiry.finding(workarounds=sorted(ways, key=lambda each: not each.on_whole_model))


def _tried(inquiry: Inquiry, wanted: Callable[[Remedy], bool]) -> Iterator[Inquiry]:
    """Try each change on the repro, and then on the whole model until one holds. An upgrade is always tried."""
    in_the_export = inquiry.failure.stage == "model-run"
    with scratch_folder() as scratch:
        bench = Bench(inquiry, "model-run" if in_the_export else inquiry.last, scratch)
        repro = inquiry.repro.case if inquiry.repro else None
        exported = ExportProgress.read(inquiry.run.folder)
        situation = Situation(
            inquiry.case, inquiry.toolchain, inquiry.run, inquiry.failure, repro, lambda: bench.samples(()), exported
        )
        on_repro = replace(situation, failure=inquiry.examining().failure or inquiry.failure)
        works = False
        for change in filter(wanted, changes_for(situation, to_fix=False)):
            is_known = change.release and change.release.version == inquiry.found.passes_on
            if is_known or (works and (in_the_export or not change.release)):
                continue
            if verdict := on_the_repro(change, on_repro):
                if not verdict.passes:
                    # The repro may have slid to another bug than the one that the release has fixed.
                    later = change.release if _is_the_latest(change) and not in_the_export else None
                    if later and (found := _on_the_whole(change, bench, inquiry)):
                        yield (inquiry := _listing(inquiry, change, found).finding(passes_on=later.version))
                    continue
                through = inquiry.examining().last_stage(inquiry.toolchain)
                compared = through == "inference"
                seen = _with_its_release(Workaround(change.text, False, through, compared), change, inquiry.toolchain)
                # A rewrite that only makes the repro compile has not been compared with anything.
                yield (inquiry := _listing(inquiry, change, None if change.rewrites and not compared else seen))
            found = _on_the_whole(change, bench, inquiry)
            # A module that runs has no later failure, so a change that leaves it wrong has not cured it.
            if found or in_the_export or inquiry.failure.stage == "inference":
                yield (inquiry := _listing(inquiry, change, found))
            works = works or found is not None


def by_settings(inquiry: Inquiry) -> Iterator[Inquiry]:
    return _tried(inquiry, lambda change: not change.rewrites)


def by_rewriting(inquiry: Inquiry) -> Iterator[Inquiry]:
    return _tried(inquiry, lambda change: bool(change.rewrites))

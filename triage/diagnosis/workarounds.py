"""Ways around a failure, from the table of remedies. Only those that were run and seen to work are kept."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from triage.diagnosis.findings import Workaround
from triage.diagnosis.inquiry import Inquiry
from triage.remedies.bench import Attempt, Bench
from triage.remedies.change import Change, Rejected, Situation
from triage.remedies.on_repro import on_the_repro
from triage.remedies.table import changes_for


def _upgrade(change: Change) -> str | None:
    return str(change.release) if change.release and change.release.is_newer else None


def workaround_of(change: Change, attempt: Attempt) -> Workaround:
    """For an attempt that has passed. A module that merely runs has not passed inference."""
    passed = [stage for stage, record in attempt.run.stages.items() if record.status == "passed"]
    passed = [stage for stage in passed if attempt.compared or stage != "inference"]
    return Workaround(
        change.text, on_whole_model=True, through=passed[-1], compared=bool(attempt.compared), release=_upgrade(change)
    )


def _on_the_whole(change: Change, bench: Bench, it: Inquiry) -> Workaround | None:
    try:
        attempt = bench.attempt((change,))
    except Rejected:
        return None
    bench.discard(attempt)
    if _upgrade(change) and it.failure.stage != "inference" and attempt.failure and "edge" in attempt.failure.details:
        # Nobody should be asked for what a release has already, even if that has a bug of its own.
        but = f"it is wrong {attempt.failure.details['edge']}"
        return Workaround(change.text, on_whole_model=True, through="iree-compile", release=_upgrade(change), but=but)
    needs_comparing = it.failure.stage == "inference" or (change.rewrites and it.last == "inference")
    if attempt.failure or (needs_comparing and not attempt.compared):
        return None
    return workaround_of(change, attempt)


def _listing(it: Inquiry, change: Change, found: Workaround | None) -> Inquiry:
    """With the latest that is known of one change. Those that hold on the whole model come first."""
    ways = [*(other for other in it.found.workarounds if other.text != change.text), *filter(None, [found])]
    return it.finding(workarounds=sorted(ways, key=lambda each: not each.on_whole_model))


def _tried(it: Inquiry, wanted: Callable[[Change], bool]) -> Iterator[Inquiry]:
    """Try each change on the repro, and then on the whole model until one holds. An upgrade is always tried."""
    in_the_export = it.failure.stage == "model-run"
    with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        bench = Bench(it.case, it.toolchain, it.run, "model-run" if in_the_export else it.last, Path(scratch))
        repro = it.repro[0] if it.repro else None
        situation = Situation(it.case, it.toolchain, it.run, it.failure, repro, lambda: bench.samples(()))
        on_repro = replace(situation, failure=it.examining().failure or it.failure)
        works = False
        for change in filter(wanted, changes_for(situation, to_fix=False)):
            if works and (in_the_export or not change.release):
                continue
            if verdict := on_the_repro(change, on_repro):
                if not verdict.passes:
                    continue
                through = it.examining().last_stage(it.toolchain)
                compared = through == "inference"
                seen = Workaround(change.text, False, through, compared=compared, release=_upgrade(change))
                # A rewrite that only the repro was seen to survive has not been compared with anything.
                yield (it := _listing(it, change, None if change.rewrites else seen))
            found = _on_the_whole(change, bench, it)
            if found or in_the_export:
                yield (it := _listing(it, change, found))
            works = works or found is not None


def by_settings(it: Inquiry) -> Iterator[Inquiry]:
    return _tried(it, lambda change: not change.rewrites)


def by_rewriting(it: Inquiry) -> Iterator[Inquiry]:
    return _tried(it, lambda change: bool(change.rewrites))

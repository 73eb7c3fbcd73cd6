"""Ways around a failure: the search for remedies at a depth of 1. Only those that were seen to work are kept."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from triage.case import Case
from triage.diagnosis.inquiry import Inquiry, Workaround
from triage.examiner import Examiner
from triage.remedies.bench import Attempt, Bench, with_changes
from triage.remedies.kinds.settings import newer_iree, upgrade_to
from triage.remedies.remedy import Lossy, Remedy
from triage.remedies.search import RemedySearch
from triage.system.errors import TriageError
from triage.system.files import scratch_folder
from triage.toolchains import Toolchain


def with_its_release(way: Workaround, change: Remedy, toolchain: Toolchain) -> Workaround:
    """Note in a workaround the release that its change upgrades to. `toolchain` is the one that it replaces."""
    if not (change.release and change.release.is_newer):
        return way
    if change.release.project == "iree":
        return way.on_release(change.release.version, toolchain)
    return replace(way, release=str(change.release))


def workaround_of(change: Remedy, attempt: Attempt, toolchain: Toolchain) -> Workaround:
    """Word an attempt that has passed as a workaround. A module that merely runs has not passed inference."""
    passed = [stage for stage, record in attempt.run.stages.items() if record.status == "passed"]
    passed = [stage for stage in passed if attempt.compared or stage != "inference"]
    way = Workaround(change.text, on_whole_model=True, through=passed[-1], compared=bool(attempt.compared))
    return with_its_release(way, change, toolchain)


def _on_the_whole(change: Remedy, attempt: Attempt, inquiry: Inquiry) -> Workaround | None:
    """Word an attempt that got the whole model past its failure as a workaround, if it is one."""
    edge = attempt.failure.details.get("edge") if attempt.failure else None
    if edge and change.is_an_upgrade and inquiry.failure.stage != "inference":
        # Nobody should be asked for what a release has already, even if that has a bug of its own.
        way = Workaround(change.text, on_whole_model=True, through="iree-compile", but=f"it is wrong {edge}")
        return with_its_release(way, change, inquiry.toolchain)
    needs_comparing = inquiry.failure.stage == "inference" or (change.rewrites and inquiry.last == "inference")
    if attempt.failure or (needs_comparing and not attempt.compared):
        return None
    return workaround_of(change, attempt, inquiry.toolchain)


def _seen_to_pass(change: Remedy, inquiry: Inquiry, through: str, is_whole: bool = False) -> Workaround:
    """Word a change that the examiner saw to pass the stage of the failure."""
    way = Workaround(change.text, is_whole, through, compared=through == "inference")
    return with_its_release(way, change, inquiry.toolchain)


def _listing(inquiry: Inquiry, change: Remedy, found: Workaround | None) -> Inquiry:
    """List the latest that is known of one change. Those that hold on the whole model come first."""
    ways = [*(other for other in inquiry.found.workarounds if other.text != change.text), *filter(None, [found])]
    return inquiry.finding(workarounds=sorted(ways, key=lambda each: not each.on_whole_model))


def _search(inquiry: Inquiry, rewrites: bool) -> Iterator[Inquiry]:
    """Try each change on the repro, and then on the whole model until one holds. An upgrade is always tried."""
    in_the_export, one_holds = inquiry.failure.stage == "model-run", False

    def is_wanted(change: Remedy) -> bool:
        is_known = change.release and change.release.version == inquiry.found.passes_on
        is_needless = one_holds and (in_the_export or not change.release)
        return bool(change.rewrites) == rewrites and not is_known and not is_needless

    with scratch_folder() as scratch:
        bench = Bench(inquiry, "model-run" if in_the_export else inquiry.last, scratch)
        search, start = RemedySearch(bench, depth=1, may_use=is_wanted), bench.attempt(())
        situation = bench.situation(start, inquiry.failure, inquiry.repro.case if inquiry.repro else None)
        situation = replace(situation, repro_failure=inquiry.examining().failure)
        through = inquiry.examining().last_stage(inquiry.toolchain)
        for change, cures_the_repro in search.promising(situation, start):
            # A rewrite that only makes the repro compile has not been compared with anything.
            if cures_the_repro and (through == "inference" or not change.rewrites):
                yield (inquiry := _listing(inquiry, change, _seen_to_pass(change, inquiry, through)))
            found = None
            with suppress(Lossy):
                if attempt := search.attempt_past(situation, start, change, cures_the_repro):
                    bench.discard(attempt)
                    found = _on_the_whole(change, attempt, inquiry)
            is_another_bug = inquiry.repro and change.is_an_upgrade and not (cures_the_repro or in_the_export)
            if found and is_another_bug and change.release:
                # The whole model passes and its repro does not, so the reduction is made again.
                yield (inquiry := _listing(inquiry, change, found).finding(passes_on=change.release.version))
                continue
            # A module that runs has no later failure, so a change that leaves it wrong has not cured it.
            if found or in_the_export or inquiry.failure.stage == "inference":
                yield (inquiry := _listing(inquiry, change, found))
            one_holds = one_holds or found is not None


def by_settings(inquiry: Inquiry) -> Iterator[Inquiry]:
    return _search(inquiry, rewrites=False)


def by_rewriting(inquiry: Inquiry) -> Iterator[Inquiry]:
    return _search(inquiry, rewrites=True)


def may_be_fixed_already(inquiry: Inquiry) -> bool:
    failure = inquiry.failure
    return (
        failure.traits.has_culprit
        and not failure.is_no_bug
        and not failure.is_slow
        and failure.stage != "model-run"
        and "agrees_with" not in failure.details
    )


def latest_comes_first(inquiry: Inquiry) -> bool:
    """Where a signature says little of the cause, a reduction easily slides to another bug."""
    return may_be_fixed_already(inquiry) and (inquiry.failure.is_timeout or inquiry.failure.stage == "inference")


def _with_the_latest(inquiry: Inquiry, case: Case, is_whole: bool) -> Iterator[Inquiry]:
    """Try only the upgrade, up to the failure's stage. It needs no bench, since it leaves the program as it is."""
    if (latest := newer_iree(inquiry.toolchain)) is None:
        return
    change, examiner = upgrade_to(latest), Examiner(inquiry.failure)
    case, toolchain = with_changes(case, inquiry.toolchain, [change])
    with suppress(TriageError):
        if examiner.ask(case, toolchain).passes:
            way = _seen_to_pass(change, inquiry, examiner.last_stage(toolchain), is_whole)
            others = (each for each in inquiry.found.workarounds if each.text != change.text)
            yield inquiry.finding(workarounds=[way, *others], passes_on=latest if is_whole else None)


def repro_on_the_latest_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Try the repro on the latest release, for a command that stops at the repro."""
    if inquiry.repro and not any(way.release or way.regressed_from for way in inquiry.found.workarounds):
        yield from _with_the_latest(inquiry, inquiry.repro.case, is_whole=False)


def on_the_latest_release(inquiry: Inquiry) -> Iterator[Inquiry]:
    """The whole model, on the very inputs that it fails on."""
    case, run = inquiry.case, inquiry.run
    if case.is_pytorch and (program := run.onnx or run.mlir):
        case = case.on_file(program)
    if run.inputs or run.expected:
        case = replace(case, inputs=run.inputs, expected=run.expected).without_search()
    return _with_the_latest(inquiry, case, is_whole=True)

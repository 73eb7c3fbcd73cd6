"""What makes a slow repro fast: the usual flags, the latest release, or an equivalent form."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx

from triage.diagnosis.inquiry import Inquiry, Workaround
from triage.diagnosis.workarounds import with_its_release
from triage.failures.failure import Reason
from triage.programs.onnx import files as onnx_files
from triage.remedies import tuning as faster
from triage.remedies.bench import Bench
from triage.remedies.kinds import settings
from triage.remedies.remedy import Situation
from triage.remedies.repro_trials import on_the_repro
from triage.remedies.tuning import Tuning, speed_of
from triage.speed.ratios import NotTimed
from triage.speed.timing import is_slow
from triage.system.files import scratch_folder, write_text
from triage.system.own_files import OwnFiles
from triage.trials.speeds import Speed
from triage.verdicts import Outcome

FASTER_FORM = "repro/faster.onnxtxt"
_TEXT_UP_TO = 100_000


def _with_the_form(inquiry: Inquiry, model: Path) -> Inquiry:
    """Write the faster form beside the repro, but only where it has none of the user's values."""
    if inquiry.repro is None or model.stat().st_size > _TEXT_UP_TO or onnx_files.external_files(model):
        return inquiry
    form = onnx.load(model)
    form.graph.ClearField("value_info")
    for node in form.graph.node:
        node.ClearField("name")
    with OwnFiles(inquiry.run.folder).writing(FASTER_FORM):
        write_text(path := inquiry.run.folder / FASTER_FORM, onnx.printer.to_text(form) + "\n")
    return inquiry.finding(faster_form=path)


def _found(inquiry: Inquiry, tuning: Tuning, limit: float) -> tuple[Inquiry, bool]:
    """Record what the changes so far give. Also returns whether that is fast enough."""
    best, inquiry = tuning.best, inquiry.finding(tried=list(tuning.tried))
    if not best.changes:
        return inquiry, False
    speed, text = speed_of(best, tuning.bench, limit), ", and then ".join(change.text for change in best.changes)
    way = Workaround(text, inquiry.repro is None, "inference", compared=True, times=speed.times)
    inquiry = inquiry.finding(
        workarounds=[way, *(each for each in inquiry.found.workarounds if each.release or each.regressed_from)]
    )
    if best.run.onnx and any(change.rewrites for change in best.changes):
        inquiry = _with_the_form(inquiry, best.run.onnx)
    return inquiry, is_slow(speed, limit) is Outcome.PASSES


def _each_usual_flag(situation: Situation, speed: Speed) -> Iterator[faster.Alternatives]:
    """Propose them whatever the profile says, since a maintainer will ask what each one does."""
    return faster.usual_flags(situation, replace(speed, dispatches=()))


def find_a_faster_way(inquiry: Inquiry) -> Iterator[Inquiry]:
    case, run = inquiry.smallest.case, inquiry.smallest.run
    limit = inquiry.case.options.max_slowdown
    if not (run.speed and run.failure and limit):
        return
    with scratch_folder() as scratch, suppress(NotTimed):
        bench = Bench(inquiry.smallest, "inference", scratch)
        start = bench.attempt(())
        situation = bench.situation(start, run.failure, case)
        for change in settings.the_latest_iree(situation):
            if on_the_repro(change, situation) is Outcome.PASSES:
                way = Workaround(change.text, inquiry.repro is None, "inference", compared=True)
                way = with_its_release(way, change, inquiry.toolchain)
                yield (inquiry := inquiry.finding(workarounds=[way]))
        (tuning := Tuning(bench, start, run.speed, jobs=2)).run([_each_usual_flag], also_idle_ones=True)
        inquiry, is_cured = _found(inquiry, tuning, limit)
        if is_cured:
            flags = " ".join(change.text for change in tuning.best.changes)
            text = f"It is slow with the compiler's defaults, and not with `{flags}`."
            reason = Reason("defaults", flags, text, condition="with the default flags", change=f"with `{flags}`")
            yield replace(inquiry, failure=replace(inquiry.failure, reason=reason))
            return
        yield inquiry
        # The sizes stay as they are, since they are the repro's own.
        as_it_is = tuning.best
        tuning.run([faster.other_forms])
        if tuning.best is not as_it_is:
            # A flag that did nothing for the op may do much for its other form.
            earlier, tuning.tried = tuning.tried, []
            tuning.run([faster.usual_flags])
            tuning.tried[:0] = earlier
        yield _found(inquiry, tuning, limit)[0]

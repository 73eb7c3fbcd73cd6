"""Try remedies on a repro, which costs a fraction of trying them on the model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from triage.case import Case
from triage.examiner import Examiner
from triage.remedies.bench import with_changes
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import CannotRewrite, rewritten
from triage.speed.ratios import NotTimed
from triage.speed.stopwatch import TURN, Benchmark
from triage.system.errors import TriageError
from triage.system.files import scratch_folder
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.verdicts import Outcome

_FAST_ENOUGH = 2e-3
"""Seconds for the repro's ops. Below that, no other remedy is timed."""
_MANY_TIMES = 3
_WORTH_A_BATCH = 2
_SECONDS_FOR_A_BATCH = 15.0
"""One of its changes may make the compiler hang, and might never have been tried alone."""


def _fits(change: Remedy, situation: Situation) -> bool:
    repro = situation.repro
    return repro is not None and change.fits_the_repro and (repro.format == "onnx" or not change.rewrites)


@contextmanager
def _changed(change: Remedy, situation: Situation) -> Iterator[tuple[Case, Toolchain]]:
    assert situation.repro
    case, toolchain = with_changes(situation.repro, situation.toolchain, [change])
    with scratch_folder() as folder:
        if change.rewrites:
            if not rewritten(case.path, target := folder / "repro.onnx", change.rewrites, case.options):
                raise CannotRewrite("There is nothing to change.")
            case = case.on_file(target, case.inputs)
        yield case, toolchain


def on_the_repro(change: Remedy, situation: Situation) -> Outcome | None:
    """Try a change on the repro. Returns None if that can say nothing of it, and SAME if it cannot be made."""
    if not _fits(change, situation):
        return None
    try:
        with _changed(change, situation) as (case, toolchain):
            examiner = Examiner(failure := situation.repro_failure or situation.failure)
            found = examiner.ask(case, toolchain)
            # A module that reads stray memory may be right by chance.
            if found.passes and failure.stage == "inference":
                found = examiner.ask(case, toolchain)
            return found.outcome
    except (CannotRewrite, TriageError):
        return Outcome.SAME


def may_cure(situation: Situation, changes: Sequence[Remedy]) -> list[bool]:
    """Tell for each change whether it is worth a try of its own. The rewritten repros are compiled as one module."""
    repro, examiner = situation.repro, Examiner(situation.repro_failure or situation.failure)
    if repro is None or not examiner.can_ask_about_many(repro, situation.toolchain):
        return [True] * len(changes)
    contents: dict[int, bytes] = {}
    cases: dict[bytes, Case] = {}
    is_worth_it = [True] * len(changes)
    with ExitStack() as files, activity(f"trying {len(changes)} changes on the failing ops"):
        for number, change in enumerate(changes):
            if change.rewrites and _fits(change, situation):
                try:
                    case, _ = files.enter_context(_changed(change, situation))
                except CannotRewrite:
                    is_worth_it[number] = False
                    continue
                # A narrow and a wide choice of nodes mostly give the same repro.
                contents[number] = case.path.read_bytes()
                timeout = min(case.options.timeout, _SECONDS_FOR_A_BATCH)
                cases.setdefault(contents[number], case.with_options(timeout=timeout))
        if len(cases) < _WORTH_A_BATCH:
            return is_worth_it
        phase = "input" if situation.failure.hides_its_cause else None
        outcomes = dict(zip(cases, examiner.ask_about_many([*cases.values()], situation.toolchain, phase), strict=True))
    for number, content in contents.items():
        is_worth_it[number] = outcomes[content] is not Outcome.SAME
    return is_worth_it


def _seconds(change: Remedy, situation: Situation) -> float:
    """Time the repro with a change. The time is infinite unless it then runs."""
    with suppress(CannotRewrite, TriageError, NotTimed), _changed(change, situation) as (case, toolchain):
        case = case.without_search().with_options(max_slowdown=None)
        with Examiner().trial(case, toolchain, "inference") as trial:
            if trial.run.stages["inference"].status == "passed":
                return Benchmark.of(trial, TURN / 5).seconds()
    return math.inf


def a_far_faster_one(change: Remedy, others: Sequence[Remedy], situation: Situation) -> Remedy | None:
    """Find another replacement of the op that cures the repro in a fraction of the time that `change` takes."""

    def replaces(each: Remedy) -> bool:
        is_a_form = any(rewrite.name in ("equivalent", "function_body") for rewrite in each.rewrites)
        return is_a_form and each.limit is None and _fits(each, situation)

    rivals = {each.text: each for each in reversed(others) if replaces(each) and each.text != change.text}
    if not (replaces(change) and rivals and _FAST_ENOUGH < (own := _seconds(change, situation)) < math.inf):
        return None
    times = {text: _seconds(each, situation) for text, each in rivals.items()}
    fastest = min(times, key=times.__getitem__)
    return rivals[fastest] if times[fastest] * _MANY_TIMES < own else None

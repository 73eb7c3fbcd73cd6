"""Find the phase, and then the pass, whose output carries the change between two releases.

Each release goes first in turn. The change is at the first point from which the other release, going on, ends as the
first one does. A release that goes on runs the whole phase again, and so may undo a pass of the first. That only ever
makes a point seem later, so the earlier of the two directions counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from triage.bisect.answer import Place
from triage.bisect.crossing.side import Side
from triage.bisect.crossing.steps import PassRun, aligned, diff_of, differ, differ_in_ops, ops_of
from triage.narrowing import Boundary, narrow
from triage.system.processes import thread_pool
from triage.system.progress import activity
from triage.toolchains import flags
from triage.verdicts import Outcome

Pair = tuple[PassRun | None, PassRun | None]
_MOST_NAMED = 8


def _between(first: Side, last: int, probe: Callable[[int], Outcome]) -> Boundary:
    """Index 0 is all by the other release, and `last` all by the first."""
    return narrow(Boundary(0, last) if first.own is Outcome.SAME else Boundary(last, 0), probe)


def _by_phase(first: Side, second: Side, phases: Sequence[str | None]) -> Boundary:
    def probe(index: int) -> Outcome:
        if (program := first.up_to(phases[index])) is None:
            return (
                Outcome.SAME
                if first.own is Outcome.SAME and first.trial.run.stages["iree-compile"].failures
                else Outcome.DIFFERENT
            )
        return second.goes_on(program, phases[index])

    return _between(first, len(phases) - 1, probe)


def find_phases(old: Side, new: Side) -> tuple[Place, str | None]:
    """With the last phase that is cleared."""
    theirs = flags.phases(old.trial.toolchain.iree)
    phases = [None, *(phase for phase in flags.phases(new.trial.toolchain.iree) if phase in theirs)]
    with activity("crossing the two releases, phase by phase"), thread_pool(2) as pool:
        one, other = pool.map(_by_phase, (old, new), (new, old), (phases, phases))
    low, high = max(one.before, other.before), min(one.after, other.after)
    remarks = []
    if low >= high:
        one, other = sorted((one, other), key=lambda found: found.after)
        low, high = one.before, one.after
        remarks.append(f"The two releases also differ later on, by the phase {phases[other.after]}.")
    elif high - low > 1:
        remarks.append("Between these phases, neither release can go on from the other's IR.")
    return Place(tuple(filter(None, phases[low + 1 : high + 1])), remarks=tuple(remarks)), phases[low]


class _Stretch(NamedTuple):
    steps: list[PassRun]
    """One of them is the first whose output carries the change."""
    is_sound: bool
    """The first release, going on from its own IR on both sides, ends as it always does."""


def _by_pass(first: Side, second: Side, steps: Sequence[PassRun], after: str | None) -> _Stretch:
    busy = [step for step in steps if not step.is_idle]
    found = _between(first, len(busy), lambda index: second.goes_on(busy[index - 1].after or "", after))
    span = busy[found.before : found.after]
    # The ends of the whole were seen with the phases.
    around = [busy[index - 1].after for index in (found.before, found.after) if 0 < index < len(busy)]
    return _Stretch(span, all(first.goes_on(text, after) is first.own for text in around if text))


def _step_of(pair: Pair) -> PassRun:
    step = pair[1] or pair[0]
    assert step
    return step


def _named(place: Place, pair: Pair, is_verified: bool) -> Place:
    step, (taken, apart) = _step_of(pair), ops_of(*pair)
    place = replace(place, name=step.name, flag=step.flag, is_verified=is_verified, diff=tuple(diff_of(*pair)))
    place = replace(place, ops=taken, differing_ops=apart)
    return replace(place, old_name=pair[0].name) if pair[0] and pair[0].flag != step.flag else place


def _cause_of(found: Pair, still_open: Sequence[Pair], passing: int, op: str | None) -> tuple[Pair, bool]:
    """The pair to name, and whether it is verified. `passing` is that release's place in a pair.

    The failing release may only stumble in `found` over an op that the other has replaced by then. `still_open` are
    the earlier passes that the passing release's IR has not cleared, as when the other cannot read it.
    """
    failing = found[1 - passing]
    has_failed = failing is not None and failing.after is None
    met = {op} if has_failed else set(failing.effect[0] if failing else ())
    for pair in still_open:
        replaced = [set(step.effect[0] if step else ()) for step in pair]
        if met & replaced[passing] - replaced[1 - passing]:
            return pair, False
    return found, not (has_failed and any(differ_in_ops(*pair) for pair in still_open))


def find_pass(old: Side, new: Side, place: Place, after: str | None) -> Place:
    with activity("crossing the two releases, pass by pass"), thread_pool(2) as pool:
        ours, theirs = pool.map(lambda side: side.steps(after, place.phases[-1]), (old, new))
        if not (any(not step.is_idle for step in ours) and any(not step.is_idle for step in theirs)):
            return place
        spans = list(pool.map(_by_pass, (old, new), (new, old), (ours, theirs), (after, after)))
    pairs = aligned(ours, theirs)
    places = {id(step): index for index, pair in enumerate(pairs) for step in pair if step}
    sound = [[places[id(step)] for step in span.steps] for span in spans if span.is_sound]
    earliest = min(sound, key=lambda span: (span[-1], len(span)), default=range(len(pairs)))
    if len(earliest) == 1 and differ(*(found := pairs[earliest[0]])):
        passing = int(new.own is Outcome.PASSES)
        still_open = pairs[places[id(spans[passing].steps[0])] : earliest[0]]
        failure = old.examiner.failure
        return _named(place, *_cause_of(found, still_open, passing, failure.op if failure else None))
    # The crossing has only cleared what comes later. Among the rest, the dumps may show one pass that differs.
    inside = pairs[earliest[0] if len(earliest) > 1 else 0 : earliest[-1] + 1]
    differing = [pair for pair in inside if differ(*pair) and not _step_of(pair).is_tidying]
    surely = [pair for pair in differing if differ_in_ops(*pair)]
    if len(sure := {_step_of(pair).name for pair in surely or differing}) == 1:
        return _named(place, (surely or differing)[0], is_verified=False)
    # A difference in anything but ops and types may be one of spelling.
    names = dict.fromkeys(_step_of(pair).name for pair in differing)
    return replace(place, candidates=tuple(name for name in names if name in sure)[:_MOST_NAMED])

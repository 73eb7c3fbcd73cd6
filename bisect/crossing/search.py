"""Find the phase, and then the pass, whose output carries the change between two releases.

Each release goes first in turn. The change is at the first point from which the other release, going on, ends as the
first one does. A release that goes on runs the whole phase again, and so may undo a pass of the first. That only ever
makes a point seem later, so the earlier of the two directions counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from triage.bisect.answer import Place
from triage.bisect.crossing.steps import PassRun, aligned, diff_of, differ, differ_in_ops, ops_of, steps_in
from triage.case import Case
from triage.examiner import Examiner
from triage.narrowing import Boundary, narrow
from triage.programs.mlir.ir_dumps import Dump
from triage.system.files import new_folder
from triage.system.processes import thread_pool
from triage.system.progress import activity
from triage.toolchains import flags
from triage.toolchains.compiler import Compiler
from triage.trials.trial import Trial
from triage.verdicts import Match, Outcome

_EACH_PASS = ("--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-ir-module-scope")
_DUMPS_UP_TO = 200 << 20

Pair = tuple[PassRun | None, PassRun | None]
_MOST_NAMED = 8


def _from(phase: str | None) -> list[str]:
    return [f"--compile-from={phase}"] if phase else []


@dataclass
class Side:
    name: str
    trial: Trial
    """The trial of the whole case, which has the outcome `own`."""
    own: Outcome
    case: Case
    """With the data that shows the failure."""
    examiner: Examiner
    scratch: Path
    _runs: Examiner = field(default_factory=Examiner)
    """Makes this release's runs. It keeps the crashes that it has seen, which hold for one toolchain only."""

    @property
    def _compiler(self) -> Compiler:
        return replace(self.trial.compiler(), folder=self.scratch)

    def up_to(self, phase: str | None) -> Path | None:
        """Its IR after a phase, or its input. None if it fails by then."""
        assert self.trial.run.compile_input
        if phase is None:
            return self.trial.run.compile_input
        path = self.scratch / f"{self.name}-{phase}.mlir"
        return path if path.exists() or self._compiler.up_to(self.trial.run.compile_input, phase, path) else None

    def steps(self, after: str | None, last: str) -> list[PassRun]:
        """Its passes between two phases. Empty if they print too much."""
        if (source := self.up_to(after)) is None:
            return []
        dumps, size = list[Dump](), 0

        def keep(dump: Dump) -> None:
            nonlocal size
            size += len(text := dump.text)
            if size < _DUMPS_UP_TO:
                dumps.append(replace(dump, lines=[text]))

        flags = (*_from(after), f"--compile-to={last}", *_EACH_PASS)
        self._compiler.each_pass(source, keep, *flags, most_bytes=_DUMPS_UP_TO)
        return steps_in(dumps) if size < _DUMPS_UP_TO else []

    def goes_on(self, program: Path | str, after: str | None) -> Outcome:
        """Compile and judge IR, or its text, that has come at least as far as a phase.

        DIFFERENT if it cannot read it.
        """
        folder, failure = new_folder(self.scratch), self.examiner.failure
        assert failure
        if isinstance(program, str):
            (folder / "crossed.mlir").write_text(program, "utf-8")
        case = self.case.on_file(program if isinstance(program, Path) else folder / "crossed.mlir")
        case = case.with_options(backend=None, compile_flags=(*self.trial.run.compile_flags, *_from(after)))
        run = self._runs.trial_in(folder, case, self.trial.toolchain, "iree-compile").run
        if failure.stage == "inference" and not run.failure:
            # The function and its signature are read from the source.
            compiled = Trial(self.case, self.trial.toolchain, replace(self.trial.run, folder=folder))
            run = Examiner.trial_of_the_module(compiled, folder / "run").run
        found = [
            replace(self.examiner, match=match).judge(self.case, run) for match in (Match.LOWERED, Match.OTHER_BUILD)
        ]
        return Outcome.SAME if any(each.same for each in found) else found[0].outcome


def _between(first: Side, last: int, probe: Callable[[int], Outcome]) -> Boundary:
    """Narrow down where the outcome changes. Index 0 is all by the other release, and `last` all by the first."""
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
    """Find the phases that carry the change, and the last phase that is cleared."""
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

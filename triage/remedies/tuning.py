"""The loop of `triage fix --speed`: profile, compile some alternatives, time them, and keep the fastest that agrees."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from triage.case import Case
from triage.pytorch.exporting.lines import A_USUAL_TEXT
from triage.pytorch.progress import ExportProgress
from triage.remedies import generation
from triage.remedies.bench import Attempt, Bench, with_changes
from triage.remedies.kinds import exports, shapes
from triage.remedies.kinds.forms import FORMS
from triage.remedies.kinds.settings import with_flag
from triage.remedies.remedy import Lossy, NothingToChange, Rejected, Remedy, Situation
from triage.rewrites import NodeChoice
from triage.rewrites.apply import Rewrite
from triage.speed.generation import GenerationBenchmark
from triage.speed.profile import profile_of
from triage.speed.ratios import NotTimed, compared, judge_a_gain
from triage.speed.stopwatch import Benchmark
from triage.speed.timing import measured, measured_generation, slowness
from triage.system.processes import OverBudget, thread_pool
from triage.system.progress import activity
from triage.toolchains import flags, targets
from triage.trials.speeds import DispatchTime, Speed, Tried
from triage.verdicts import Outcome

Alternatives = Sequence[Remedy]
Proposal = Callable[[Situation, Speed], Iterator[Alternatives]]

_WORTH_A_TRY = 0.06
"""The least share of the time for which an op is rewritten."""
_TILING = ("--iree-opt-data-tiling",)
_O3 = ("--iree-opt-level=O3", "--iree-opt-strip-assertions=false")
"""The checks of dynamic sizes stay, which O3 would drop."""
_FOR_CONVOLUTIONS = (
    ("--iree-global-opt-use-im2col-for-convs",),
    ("--iree-preprocessing-pass-pipeline=builtin.module(iree-preprocessing-transpose-convolution-pipeline)",),
)
_EARLY_TILING = ("--iree-global-opt-data-tiling", "--iree-opt-data-tiling=false")
_FOR_PRODUCTS = (("--iree-llvmcpu-enable-ukernels=all",), _EARLY_TILING)

_MOST_ROUNDS = 22
_ROUNDS_BESIDE_THE_REFERENCE = 10
"""The search goes on whichever side of the limit the ratio is on."""
_ROUNDS_OF_GENERATION = 4
_PROMISING = 1.07
_NEARLY_THERE = 1.15
"""Times the reference's time. Below that, only the usual changes are still tried."""


def _with_flags(case: Case, chosen: Sequence[str]) -> Case:
    for flag in chosen:
        case = with_flag(case, flag)
    return case


def _flag_sets(situation: Situation, *sets: Sequence[str]) -> Iterator[Alternatives]:
    """A flag that the user has set, either way, is left as it is."""
    own = {flag.partition("=")[0] for flag in situation.case.options.compile_flags}
    known = (each for each in sets if all(flags.understands(situation.toolchain.iree, flag) for flag in each))
    new = [each for each in known if own.isdisjoint(flag.partition("=")[0] for flag in each)]
    yield [Remedy(" ".join(each), edit=partial(_with_flags, chosen=each)) for each in new]


def _share_of(speed: Speed, *words: str) -> float:
    """Sum the shares of the dispatches whose names have one of these words. Without a profile, anything may help."""
    named = (each for each in speed.dispatches if any(word in each.short_name for word in words))
    return sum(each.share for each in named) if speed.dispatches else 1.0


def _is_for_a_cpu(situation: Situation) -> bool:
    return targets.backend_in(situation.run.compile_flags) == "llvm-cpu"


def given_sizes(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Propose the user's sizes as static ones, alone and with another form.

    Static shapes may bring another bug to light, in an op that is about to be replaced anyway.
    """
    case = situation.case
    if not (situation.run.onnx and (case.options.input_shapes or case.inputs)):
        return
    for static in shapes.static_shapes(situation):
        yield [static]
        yield [static.followed_by(form) for form in next(filter(None, other_forms(situation, speed)), ())]


def _forms_by_op(speed: Speed) -> Iterator[tuple[str, list[Remedy]]]:
    """Yield each ONNX op that takes enough of the time with its other forms, the slowest first."""
    groups: dict[tuple[str, str], float] = {}
    for each in (each for each in speed.dispatches if each.ops):
        key = (each.ops[0].removeprefix("onnx."), each.variety)
        groups[key] = groups.get(key, 0) + each.share
    for (op, variety), share in sorted(groups.items(), key=lambda item: -item[1]):
        forms = [form for form in FORMS if op in form.ops and form.speeds_up == variety and share >= _WORTH_A_TRY]
        if groups.get((op, "depthwise"), 0) >= 2 * _WORTH_A_TRY:
            # Shifted products want the channels first, and a change of layout at each layer costs what they gain.
            forms = [form for form in forms if "channels_last" not in form.function]
        choice = {"nodes": NodeChoice(op=op)}
        rewrites = ((form, Rewrite("equivalent", choice | {"form": form.function})) for form in forms)
        yield op, [Remedy(f"{op} {form.text}", [rewrite]) for form, rewrite in rewrites]


def all_convolutions(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Propose the first form of each kind of convolution at once. Nearly always, each of them helps."""
    first = [forms[0] for op, forms in _forms_by_op(speed) if forms and op.startswith("Conv")]
    if situation.run.onnx and len(first) > 1:
        yield [reduce(Remedy.followed_by, first)]


def other_forms(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Propose other forms of the ops that take the time, the slowest first."""
    if situation.run.onnx:
        yield from (forms for _, forms in _forms_by_op(speed))
        return
    for op in (op for op, share in speed.shares.items() if share >= _WORTH_A_TRY and "aten" in op):
        about = replace(situation, failure=replace(situation.failure, op=op))
        yield list(exports.another_form_of_the_op(about)) if situation.case.is_pytorch else []


def usual_flags(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Propose the flags that IREE's own guide to performance names."""
    has_products = _is_for_a_cpu(situation) and _share_of(speed, "mat", "mmt4d", "attention") >= _WORTH_A_TRY
    yield from _flag_sets(situation, *([_TILING, (*_TILING, *_O3)] if has_products else []))
    yield from _flag_sets(situation, _O3)


def one_token(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Propose a step for one token with data tiling, which it needs to be faster, and then alone.

    IREE 3.14.0 often cannot compile attention of dynamic sizes with the usual tiling, and can with the early one.
    """
    tilings = next(_flag_sets(situation, _TILING, _EARLY_TILING)) if _is_for_a_cpu(situation) else ()
    for step in generation.a_step_for_one_token(situation):
        yield [step.followed_by(tiling) for tiling in tilings]
        yield [step]


def rarer_flags(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    if _share_of(speed, "conv") >= 3 * _WORTH_A_TRY:
        yield from _flag_sets(situation, *_FOR_CONVOLUTIONS)
    if _is_for_a_cpu(situation) and _share_of(speed, "mat", "mmt4d") >= 0.5:
        yield from _flag_sets(situation, *_FOR_PRODUCTS)


PROPOSALS: tuple[Proposal, ...] = (one_token, given_sizes, all_convolutions, other_forms, usual_flags, rarer_flags)
"""The search takes the first group that it has not tried, and then asks again with the new profile."""


def _generation_of(attempt: Attempt, bench: Bench) -> GenerationBenchmark | None:
    """Prepare to time a model that generates. None for any other."""
    interface = ExportProgress.read(bench.export_of(attempt)).interface
    return GenerationBenchmark.of(attempt, interface, bench.scratch) if interface and interface["generation"] else None


def _as_it_is_used(attempt: Attempt, bench: Bench) -> Attempt:
    """Give a text model the inputs of a usual length to be timed on."""
    samples = bench.samples(attempt.changes) if bench.case.is_pytorch else ()
    usual = next((sample for sample in samples if sample.label.values == A_USUAL_TEXT), None)
    return replace(attempt, run=replace(attempt.run, inputs=usual.inputs)) if usual else attempt


def _profile(attempt: Attempt, bench: Bench, speed: Speed, with_the_reference: bool) -> tuple[DispatchTime, ...]:
    """Find where the time of a call goes, or that of each later token."""
    if speed.tokens and (timed := _generation_of(attempt, bench)):
        return profile_of(attempt, replace(speed, seconds=timed.later.seconds()), False, timed.later)
    return profile_of(_as_it_is_used(attempt, bench), speed, with_the_reference)


def speed_of(attempt: Attempt, bench: Bench, limit: float | None, known: Speed | None = None) -> Speed:
    """Time an attempt beside the unchanged model's reference, unless that is `known`.

    With a limit, also where its time goes. Raises NotTimed.
    """
    original = with_changes(bench.case, bench.toolchain, attempt.changes)[0]
    if timed := _generation_of(attempt, bench):
        speed = measured_generation(timed, original, attempt.toolchain, limit, _ROUNDS_OF_GENERATION)
    elif (used := _as_it_is_used(attempt, bench)) is attempt and known:
        return known
    else:
        speed = measured(used, original, limit, _ROUNDS_BESIDE_THE_REFERENCE)[0]
    return replace(speed, dispatches=_profile(attempt, bench, speed, True)) if limit else speed


@dataclass
class Tuning:
    bench: Bench
    best: Attempt
    """One that runs and agrees."""
    speed: Speed
    """Its time as the search knows it."""
    jobs: int
    tell: Callable[[Tried], None] = lambda tried: None
    tried: list[Tried] = field(default_factory=list)
    ran_out_of_time: bool = False

    def _compiled(self, change: Remedy) -> Attempt | str | None:
        """Compile the best attempt with one more change, or say why there is no module.

        None if there is nothing to change.
        """
        try:
            try:
                found = self.bench.compiled((*self.best.changes, change))
            except Lossy as loss:
                found = self.bench.compiled((*self.best.changes, change.as_lossy(loss)))
        except NothingToChange:
            return None
        except Rejected as why:
            return str(why)
        if found.failure:
            return f"it fails in {found.failure.stage} ({found.failure.kind})"
        run = self.best.run
        return replace(found, run=replace(found.run, inputs=run.inputs, parameters=run.parameters))

    def _gain(self, candidate: Attempt) -> tuple[bool, float]:
        """Whether it is measurably faster than the best, and how many times as fast."""
        both = (_as_it_is_used(each, self.bench) for each in (self.best, candidate))
        watches = ((_generation_of(each, self.bench) or Benchmark.of(each)).seconds for each in both)
        outcome, ratio = compared(next(watches), next(watches), judge_a_gain, _MOST_ROUNDS)
        return outcome is Outcome.PASSES, math.exp(-ratio.mean)

    def _agreeing(self, candidate: Attempt) -> Attempt | str:
        whole = self.bench.attempt(candidate.changes)
        if whole.failure:
            return "it gives wrong numbers" if whole.failure.is_wrong_numbers else "its module fails to run"
        if not whole.compared:
            return "its outputs could not be compared"
        return whole if generation.its_functions_agree(self.bench, whole) else "its functions for generation are wrong"

    def _note(self, tried: Tried) -> None:
        self.tried.append(tried)
        self.tell(tried)

    def _try(self, group: Alternatives) -> None:
        timed, before = list[tuple[bool, float, Remedy, Attempt]](), self.best
        with thread_pool(self.jobs) as pool:
            candidates = list(pool.map(self._compiled, group))
        for change, candidate in zip(group, candidates, strict=True):
            try:
                if isinstance(candidate, Attempt):
                    timed.append((*self._gain(candidate), change, candidate))
            except NotTimed as why:
                candidate = str(why)
            if isinstance(candidate, str):
                self._note(Tried(change.text, why_not=candidate))
        seconds = self.speed.seconds
        for is_faster, gain, change, candidate in sorted(timed, key=lambda each: -each[1]):
            found = self._agreeing(candidate) if is_faster and self.best is before else None
            self._note(
                Tried(
                    change.text,
                    seconds / gain,
                    gain,
                    isinstance(found, Attempt),
                    found if isinstance(found, str) else None,
                )
            )
            if not isinstance(found, Attempt):
                self.bench.free(candidate)
                continue
            self.best = found
            self.speed = replace(self.speed, seconds=seconds / gain, ratio=self.speed.ratio and self.speed.ratio / gain)
            with suppress(NotTimed):
                self.speed = replace(self.speed, dispatches=_profile(found, self.bench, self.speed, False))

    def _groups(self, proposals: Sequence[Proposal]) -> Iterator[Alternatives]:
        situation = self.bench.situation(self.best, slowness(self.speed), None)
        # A generator's builds take minutes, so it stops sooner.
        usual = (one_token,) if self.speed.tokens else [each for each in proposals if each is not rarer_flags]
        for propose in proposals:
            if propose in usual or (self.speed.ratio or math.inf) > _NEARLY_THERE:
                yield from propose(situation, self.speed)

    def _next(self, proposals: Sequence[Proposal], is_open: Callable[[Remedy], bool]) -> Alternatives:
        groups = ([change for change in group if is_open(change)] for group in self._groups(proposals))
        return next(filter(None, groups), ())

    def _deserves_another_try(self, change: Remedy) -> bool:
        """A gain that was too small to be sure of is a larger share once the rest is faster."""
        own = [index for index, each in enumerate(self.tried) if each.change == change.text]
        if len(own) != 1 or (tried := self.tried[own[0]]).is_kept or tried.why_not or (tried.gain or 0) < _PROMISING:
            return False
        return any(each.is_kept for each in self.tried[own[0] :])

    def _is_known_to_be_idle(self, change: Remedy) -> bool:
        """Tell whether a change is O3, and that has added nothing to data tiling."""
        gains = {each.change: each.gain for each in self.tried}
        alone, with_o3 = gains.get(" ".join(_TILING)), gains.get(" ".join((*_TILING, *_O3)))
        return change.text == " ".join(_O3) and bool(alone and with_o3 and with_o3 < _PROMISING * alone)

    def run(self, proposals: Sequence[Proposal] = PROPOSALS, also_idle_ones: bool = False) -> None:
        seen, again = {tried.change for tried in self.tried}, set[str]()

        def is_new(change: Remedy) -> bool:
            return change.text not in seen and (also_idle_ones or not self._is_known_to_be_idle(change))

        def is_promising(change: Remedy) -> bool:
            return change.text not in again and self._deserves_another_try(change)

        try:
            while group := self._next(proposals, is_new) or self._next(proposals, is_promising):
                again.update(change.text for change in group if change.text in seen)
                seen.update(change.text for change in group)
                with activity(f"trying: {'; '.join(change.text for change in group)}"):
                    self._try(group)
        except OverBudget:
            self.ran_out_of_time = True

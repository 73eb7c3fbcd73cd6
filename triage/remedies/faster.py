"""The table of what may make a module faster. Each row gives groups of alternatives, and only measuring decides."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from triage.case import Case
from triage.remedies import graphs, shapes
from triage.remedies.flags import with_flag
from triage.remedies.forms import FORMS
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import Rewrite
from triage.rewrites.node_choice import NodeChoice
from triage.toolchains import flags, targets
from triage.trials.speeds import Speed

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
_FOR_PRODUCTS = (
    ("--iree-llvmcpu-enable-ukernels=all",),
    ("--iree-global-opt-data-tiling", "--iree-opt-data-tiling=false"),
)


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
    """By the names that the compiler gives its dispatches. Without a profile, anything may help."""
    named = (each for each in speed.dispatches if any(word in each.short_name for word in words))
    return sum(each.share for each in named) if speed.dispatches else 1.0


def _is_for_a_cpu(situation: Situation) -> bool:
    return targets.backend_in(situation.run.compile_flags) == "llvm-cpu"


def given_sizes(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Static shapes may bring another bug to light, in an op that is about to be replaced anyway."""
    case = situation.case
    if not (situation.run.onnx and (case.options.input_shapes or case.inputs)):
        return
    for static in shapes.static_shapes(situation):
        yield [static]
        yield [static.followed_by(form) for form in next(filter(None, other_forms(situation, speed)), ())]


def other_forms(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Of the ops that take the time, the slowest first."""
    if situation.run.onnx is None:
        for op in (op for op, share in speed.shares.items() if share >= _WORTH_A_TRY and "aten" in op):
            about = replace(situation, failure=replace(situation.failure, op=op))
            yield list(graphs.another_form_of_the_op(about)) if situation.case.is_pytorch else []
        return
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
        yield [Remedy(f"{op} {form.text}", [Rewrite("equivalent", choice | {"form": form.function})]) for form in forms]


def usual_flags(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    """Those that IREE's own guide to performance names."""
    has_products = _is_for_a_cpu(situation) and _share_of(speed, "mat", "mmt4d", "attention") >= _WORTH_A_TRY
    yield from _flag_sets(situation, *([_TILING, (*_TILING, *_O3)] if has_products else []))
    yield from _flag_sets(situation, _O3)


def rarer_flags(situation: Situation, speed: Speed) -> Iterator[Alternatives]:
    if _share_of(speed, "conv") >= 3 * _WORTH_A_TRY:
        yield from _flag_sets(situation, *_FOR_CONVOLUTIONS)
    if _is_for_a_cpu(situation) and _share_of(speed, "mat", "mmt4d") >= 0.5:
        yield from _flag_sets(situation, *_FOR_PRODUCTS)


PROPOSALS: tuple[Proposal, ...] = (given_sizes, other_forms, usual_flags, rarer_flags)
"""The search takes the first group that it has not tried, and then asks again with the new profile."""

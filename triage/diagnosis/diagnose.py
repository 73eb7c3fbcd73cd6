"""The table of experiments, and how one is run within the time that is left."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from triage.diagnosis import blockers, faster, mistakes, owner, passes, sources, target, validity, workarounds
from triage.diagnosis import owner as lowered
from triage.diagnosis.inquiry import Inquiry
from triage.examiner import Budget
from triage.reducers.reasons.in_the_data import reason_in_the_data
from triage.samples.sample import GIVEN
from triage.system.errors import NoAnswer
from triage.system.processes import OverBudget, until
from triage.system.progress import activity

_COMPILERS = ("torch-mlir", "iree-compile")
_THE_LATEST_RELEASE = "the latest release"


@dataclass(frozen=True)
class Experiment:
    name: str
    run: Callable[[Inquiry], Iterator[Inquiry]]
    """Yields the inquiry each time that it knows more, so that nothing is lost if the time runs out."""
    applies: Callable[[Inquiry], object]
    share: float = 0.5
    """How much of the time that is left it may take."""
    may_be_long: bool = False
    """It compiles the whole model past its failure, which can take many times as long as the failing run."""


def _has_culprit(inquiry: Inquiry) -> bool:
    return inquiry.failure.traits.has_culprit and not inquiry.failure.is_no_bug


def _in_a_compiler(inquiry: Inquiry) -> bool:
    return _has_culprit(inquiry) and inquiry.failure.stage in _COMPILERS and not inquiry.failure.is_too_big


def _in_the_export(inquiry: Inquiry) -> bool:
    return _has_culprit(inquiry) and inquiry.failure.stage == "model-run"


def _is_open(inquiry: Inquiry) -> bool:
    """Tell whether an op may be to blame, and neither the model nor its export is shown to be at fault."""
    return _has_culprit(inquiry) and "agrees_with" not in inquiry.failure.details


def _may_be_avoided(inquiry: Inquiry) -> bool:
    return _is_open(inquiry) and not inquiry.failure.is_about_time


def _has_a_lowering(inquiry: Inquiry) -> bool:
    reason, op = inquiry.failure.reason, inquiry.failure.op or ""
    is_about_the_op = reason is not None and reason.kind not in ("flag", "target")
    return is_about_the_op and inquiry.failure.hides_its_cause and op.startswith(("onnx.", "torch."))


def _may_have_a_dispatch(inquiry: Inquiry) -> bool:
    """Tell whether to look for the failing dispatch.

    The repro's dispatch is smaller than the model's, and so takes its place.
    """
    is_known = inquiry.found.dispatch is not None and inquiry.repro is None
    return (
        inquiry.failure.may_be_in_a_dispatch and inquiry.found.phase in (None, *passes.CODEGEN_PHASES) and not is_known
    )


def _has_blockers(inquiry: Inquiry) -> bool:
    return (_in_the_export(inquiry) or _in_a_compiler(inquiry)) and not inquiry.failure.is_timeout


def _differs_from_given_outputs(inquiry: Inquiry) -> bool:
    is_unsure = _is_open(inquiry) and not inquiry.failure.owner_verified
    return is_unsure and inquiry.case.is_mlir and inquiry.failure.details.get("reference") == GIVEN


def _is_wrong_at_run_time(inquiry: Inquiry) -> bool:
    """Tell whether a module goes wrong when it runs, and nothing has shown whose fault that is."""
    failure = inquiry.failure
    is_wrong = failure.stage == "inference" and failure.kind in ("numerics", "runtime-error", "crash")
    return is_wrong and _is_open(inquiry) and not failure.owner_verified


def _only_pytorch_recomputes(inquiry: Inquiry) -> bool:
    is_direct = inquiry.case.is_pytorch and inquiry.run.onnx is None
    return (
        is_direct
        and inquiry.failure.is_wrong_numbers
        and (inquiry.failure.reason is None or "edge" in inquiry.failure.details)
    )


def _find_reason_in_the_data(inquiry: Inquiry) -> Iterator[Inquiry]:
    if reason := reason_in_the_data(inquiry, inquiry.failure.op):
        yield replace(inquiry, failure=replace(inquiry.failure, reason=reason))


THE_LATEST = Experiment(
    _THE_LATEST_RELEASE, workarounds.on_the_latest_release, workarounds.latest_comes_first, share=1.0
)

THE_REPRO_ON_THE_LATEST = Experiment(
    _THE_LATEST_RELEASE,
    workarounds.repro_on_the_latest_release,
    lambda inquiry: workarounds.may_be_fixed_already(inquiry) and not workarounds.latest_comes_first(inquiry),
)

THE_TIME_LIMIT = Experiment("a longer time limit", mistakes.with_more_time, mistakes.may_need_more_time, share=1.0)

THE_INDICES = Experiment("the indices", mistakes.find_indices_out_of_range, mistakes.may_be_out_of_range)

THE_DIALECTS = Experiment("other releases' dialects", mistakes.find_its_release, mistakes.may_be_for_another_release)

THE_VALIDITY = Experiment("the model's validity", validity.check_model, validity.applies, share=1.0)

BEFORE_THE_REDUCTION = (
    THE_TIME_LIMIT,
    Experiment(
        "the only op",
        blockers.sole_op,
        lambda inquiry: inquiry.failure.op is None and inquiry.run.onnx and _has_culprit(inquiry),
    ),
    THE_INDICES,
    THE_DIALECTS,
    THE_VALIDITY,
    THE_LATEST,
)

ALL_BLOCKERS = Experiment("all blockers", blockers.find_blockers, _has_blockers)
"""Where the log names no op, this finds it, and so comes before the reduction."""

THE_LINE = Experiment("the line in torch-mlir", sources.find_the_line, _has_a_lowering)

THE_DISPATCH = Experiment("the dispatch", passes.find_dispatch, _may_have_a_dispatch)

THE_HOST = Experiment(
    "the same case on the host",
    target.compare_with_the_host,
    lambda inquiry: _is_open(inquiry) and target.is_away_from_the_host(inquiry),
)

AFTER_THE_REDUCTION = (
    THE_LINE,
    Experiment(
        "the op's origin",
        sources.find_origin,
        lambda inquiry: inquiry.failure.op and inquiry.run.onnx and _is_open(inquiry) and not inquiry.found.module,
    ),
    Experiment(
        "the failing phase", passes.find_phase, lambda inquiry: _in_a_compiler(inquiry) and inquiry.run.compile_flags
    ),
    Experiment("the failing pass", passes.find_pass, _in_a_compiler),
    THE_DISPATCH,
    Experiment("the owner", owner.from_the_pass, _in_a_compiler),
    Experiment(
        "the owner",
        owner.from_the_target,
        lambda inquiry: inquiry.failure.reason and inquiry.failure.reason.kind == "target",
    ),
    Experiment(
        "the owner",
        lowered.from_the_lowered_ir,
        lambda inquiry: _is_wrong_at_run_time(inquiry) and owner.is_about_torch(inquiry),
    ),
    Experiment(
        "the owner",
        owner.from_another_backend,
        lambda inquiry: inquiry.failure.is_wrong_numbers and _is_wrong_at_run_time(inquiry),
    ),
    Experiment("the owner", owner.from_the_evaluation, _differs_from_given_outputs),
    Experiment(
        "the owner",
        owner.from_the_declaration,
        lambda inquiry: inquiry.failure.reason and inquiry.failure.reason.kind == "declared-shape",
    ),
    Experiment("the inputs that it needs", _find_reason_in_the_data, _only_pytorch_recomputes),
    Experiment("the owner", owner.from_the_script, lambda inquiry: inquiry.repro and _in_the_export(inquiry)),
    Experiment("the owner", owner.from_the_stage, lambda inquiry: inquiry.failure.owner == "unknown"),
    Experiment(
        "torch-mlir alone",
        owner.in_torch_mlir_alone,
        lambda inquiry: inquiry.failure.owner == "torch-mlir" and _in_a_compiler(inquiry),
    ),
    THE_HOST,
    replace(ALL_BLOCKERS, applies=lambda inquiry: _has_blockers(inquiry) and not inquiry.found.has_all_blockers),
    Experiment("a faster way", faster.find_a_faster_way, lambda inquiry: inquiry.failure.is_slow, share=1.0),
    Experiment("workarounds", workarounds.by_settings, _may_be_avoided, share=1.0),
    Experiment(
        "rewrites of the model",
        workarounds.by_rewriting,
        lambda inquiry: _may_be_avoided(inquiry) and not _in_the_export(inquiry) and inquiry.run.onnx,
        share=1.0,
        may_be_long=True,
    ),
)
"""They run on the repro where they can, and on the whole model if there is none."""


def diagnose(inquiry: Inquiry, experiment: Experiment, budget: Budget) -> Inquiry:
    """The inquiry after one experiment, if that applies. `found.unfinished` names it if the time cut it short."""
    if inquiry.case.has_own_command or not experiment.applies(inquiry):
        return inquiry
    try:
        with until(Budget(budget.left * experiment.share).end), activity(f"diagnosing: {experiment.name}"):
            for further in experiment.run(inquiry):
                inquiry = further
    except OverBudget:
        return inquiry.finding(unfinished=list(dict.fromkeys([*inquiry.found.unfinished, experiment.name])))
    except NoAnswer:
        pass
    return inquiry

"""The table of experiments, and the loop that runs them within one time budget."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from triage.diagnosis import blockers, origin, owner, passes, validity, workarounds
from triage.diagnosis.inquiry import Inquiry
from triage.errors import NoAnswer
from triage.pipeline import Budget, OverBudget
from triage.progress import activity

_COMPILERS = ("torch-mlir", "iree-compile")
_CODEGEN_PHASES = ("executable-configurations", "executable-targets", "hal")


@dataclass(frozen=True)
class Experiment:
    name: str
    run: Callable[[Inquiry], Iterator[Inquiry]]
    """Yields the inquiry each time that it knows more, so that nothing is lost if the time runs out."""
    applies: Callable[[Inquiry], object]
    share: float = 0.5
    """How much of the time that is left it may take."""


def _has_culprit(it: Inquiry) -> bool:
    return it.failure.traits.has_culprit and not (it.failure.owner == "user" and it.failure.owner_verified)


def _in_a_compiler(it: Inquiry) -> bool:
    return _has_culprit(it) and it.failure.stage in _COMPILERS


def _in_the_export(it: Inquiry) -> bool:
    return _has_culprit(it) and it.failure.stage == "model-run"


def _is_open(it: Inquiry) -> bool:
    """False once the model or its export is shown to be at fault."""
    return _has_culprit(it) and "agrees_with" not in it.failure.details


def _may_be_avoided(it: Inquiry) -> bool:
    return _is_open(it) and it.failure.kind != "timeout"


ON_THE_WHOLE_MODEL = (
    Experiment("the only op", blockers.sole_op, lambda it: it.failure.op is None and it.run.onnx and _has_culprit(it)),
    Experiment("the model's validity", validity.check_model, validity.applies, share=1.0),
    Experiment("all blockers", blockers.in_pytorch, lambda it: _in_the_export(it) and it.failure.kind != "timeout"),
    Experiment("all blockers", blockers.in_mlir, lambda it: _in_a_compiler(it) and it.failure.kind != "timeout"),
)
"""These come before the reduction, and are enough to group a suite's failures."""

ON_THE_REPRO = (
    Experiment("the op's origin", origin.find_origin, lambda it: it.failure.op and it.run.onnx and _is_open(it)),
    Experiment("the failing phase", passes.find_phase, lambda it: _in_a_compiler(it) and it.run.compile_flags),
    Experiment("the failing pass", passes.find_pass, _in_a_compiler),
    Experiment("the dispatch", passes.find_dispatch, lambda it: it.found.phase in _CODEGEN_PHASES),
    Experiment("the owner", owner.from_the_pass, _in_a_compiler),
    Experiment("the owner", owner.from_another_backend, lambda it: it.failure.kind == "numerics" and _is_open(it)),
    Experiment("the owner", owner.from_the_script, lambda it: it.repro and _in_the_export(it)),
    Experiment("the owner", owner.from_the_stage, lambda it: it.failure.owner == "unknown"),
    Experiment(
        "torch-mlir alone",
        owner.in_torch_mlir_alone,
        lambda it: it.failure.owner == "torch-mlir" and _in_a_compiler(it),
    ),
    Experiment("workarounds", workarounds.for_export, lambda it: _may_be_avoided(it) and _in_the_export(it), share=1.0),
    Experiment(
        "workarounds", workarounds.for_compiler, lambda it: _may_be_avoided(it) and not _in_the_export(it), share=1.0
    ),
)
"""These are far quicker on a repro. Without one, they take the whole model."""


def diagnose(inquiry: Inquiry, experiments: Sequence[Experiment], budget: Budget) -> Inquiry:
    """The inquiry after each experiment that applies. `found.unfinished` names those that the time cut short."""
    for experiment in experiments:
        if inquiry.case.has_own_command or not experiment.applies(inquiry):
            continue
        share = Budget(budget.left * experiment.share)
        inquiry = replace(inquiry, examiner=replace(inquiry.examiner, budget=share))
        try:
            with activity(f"diagnosing: {experiment.name}"):
                for further in experiment.run(inquiry):
                    inquiry = further
        except OverBudget:
            inquiry = inquiry.finding(unfinished=[*inquiry.found.unfinished, experiment.name])
        except NoAnswer:
            pass
    return inquiry

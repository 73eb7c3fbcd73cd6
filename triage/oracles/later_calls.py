"""Hold the module of a model that has state to that model's later calls."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.failures.failure import Failure, Reason, failure_of
from triage.oracles.oracle import CannotRun, LaterCalls, Oracle
from triage.programs import tensors
from triage.programs.data import Data
from triage.samples.sample import Compared, Sample
from triage.system.files import new_folder
from triage.system.processes import CallFailed
from triage.trials.module_runner import Runner
from triage.trials.modules import call_on_all, module_call
from triage.trials.records import StageRecord
from triage.trials.trial import Trial

_ADVICE = "Make the state inputs and outputs of the model. `triage fix` does that, and writes a caller that carries it."


def _in_one_process(trial: Trial, samples: Sequence[Sample], scratch: Path) -> list[Sequence[Data] | None]:
    """Return the outputs of each call, or None for those that the module fails on. Raises CannotRun."""
    folder = new_folder(scratch)
    if not Runner(trial).is_plainly_local:
        raise CannotRun("its model has state, and several calls in one process can only be made on this machine")
    try:
        Runner(trial).run_in_one_process(module_call(trial), [sample.inputs for sample in samples], folder)
    except CallFailed as failed:
        # Where the first call is made and a later one is not, it is the module that fails.
        if failed.ended.limit or not (folder / "0").exists():
            why = f"Its model has state, and several calls could not be made: {str(failed)[:200]}"
            raise CannotRun(why, by_machine=True) from None
    places = (folder / str(number) for number in range(len(samples)))
    return [tensors.stored(place, "actual") if place.exists() else None for place in places]


def _lost_state(trial: Trial, later: LaterCalls, sample: Sample, difference: str) -> Failure:
    names = ", ".join(f"`{name}`" for name in later.state[:3]) + " and more" * (len(later.state) > 3)
    did = "the module does not do the same" if later.may_be_kept else "the export has frozen that"
    text = (
        f"The model changes {names} in each call, and {did}. The first call is right, and {sample.label.values} is not."
    )
    message = f"[FAILED] on {sample.label.values}, {difference}"
    with trial.run.log("inference").open("a", encoding="utf-8") as log:
        log.write(f"{message}\n")
    reason = Reason("state", later.state[0], text, condition="on a later call", change="on the first")
    failure = failure_of("inference", "numerics", "state", message, reason=reason, advice=_ADVICE)
    why = f"a call changes the model's state, and {did}"
    if later.may_be_kept:
        return failure.blamed_on("unknown", f"{why}. The export may have lost it, or IREE", verified=False)
    return failure.blamed_on("user", why, verified=True)


def held_over_calls(trial: Trial, oracle: Oracle, record: StageRecord, scratch: Path) -> StageRecord:
    """Compare a module's later calls too, once `record` has shown its first calls right. Raises CannotRun."""
    later = oracle.later
    assert later
    if later.may_be_kept:
        outputs = _in_one_process(trial, [oracle.samples[0], *later.samples], scratch)[1:]
    else:
        calls = list(call_on_all(trial, later.samples, scratch))
        for failure in (each for called in calls for each in called.record.failures if each.kind == "environment"):
            raise CannotRun(failure.message, by_machine=True)
        outputs = [called.outputs for called in calls]
    compared, doubt = [], ""
    results = list(zip(later.samples, outputs, strict=False))
    rulings = later.reference.rulings(results, oracle.tolerance, later.unseen)
    for sample, ruling in zip(later.samples, rulings, strict=False):
        if ruling.outcome != "unknown":
            compared.append(Compared(sample.shapes, sample.label.values))
        else:
            doubt = f"on {sample.label.values}, {ruling.note}"
        if ruling.outcome == "wrong":
            lost = _lost_state(trial, later, sample, str(ruling.mismatch or "the module fails"))
            record = replace(record, status="mismatch", failures=(lost,))
    if not compared:
        raise CannotRun(f"its model has state, and {doubt}")
    agreement = record.agreement and replace(record.agreement, samples=(*record.agreement.samples, *compared))
    return replace(record, agreement=agreement)

"""Something to recompute a candidate's outputs with, for MLIR whose numbers are wrong."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from triage.case import OWN_EVALUATION, Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles.of_mlir import evaluation_gives
from triage.oracles.other_compilations import OtherCompilation, of_other_releases, of_this_release, reference_setup
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Module, Op
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.trial import Trial


def with_a_reference(trial: Trial, failure: Failure) -> Case | None:
    """The case with another reference in place of its expected outputs. That one has been seen to give them."""
    case, toolchain, run = trial.case, trial.toolchain, trial.run
    if case.options.compares_compilations:
        return replace(case, expected=())
    if flags := failure.details.get("reference_flags"):
        return replace(OtherCompilation("", tuple(flags)).named_in(case), expected=())
    evaluated = replace(case.with_options(evaluator=OWN_EVALUATION), expected=())
    is_evaluated = failure.details.get("reference") == OWN_EVALUATION
    if is_evaluated or evaluation_gives(replace(trial, case=evaluated), run.expected):
        return evaluated
    for reference in chain(of_this_release(toolchain, run.compile_flags), of_other_releases(toolchain)):
        with activity(f"trying as the reference: {reference.name}"):
            if Examiner(failure).ask(*reference_setup(reference.named_in(case), toolchain)).passes:
                return replace(reference.named_in(case), expected=())
    return None


def inner_values(
    module: Module, function: Op, near: Collection[Hashable], case: Case, toolchain: Toolchain, scratch: Path
) -> dict[Hashable, Data]:
    """What the tensors really are, from one run of the reference compilation that returns them all.

    If some ops are `near` the failure, only their operands are returned.
    """
    ops = function.blocks[0].ops
    read = {value.id for op in ops if op.id in near for value in op.reads()}
    made = (value for op in ops if op.name != "tensor.empty" for value in op.results if mlir_cuts.is_tensor(value))
    values = [value for value in made if value.id in read or not near]
    module = mlir_cuts.with_function(module, mlir_cuts.with_signature(function, function.blocks[0].args, values))
    mlir_files.write(mlir_files.generic_text(module), module.resources, scratch / "every-value.mlir")
    probe, other = reference_setup(case.on_file(scratch / "every-value.mlir", case.inputs), toolchain)
    probe = probe.with_options(function=function.symbol)
    run = Examiner().trial_in(scratch / "every-value", probe, other).run
    found = run.expected if case.options.evaluator == OWN_EVALUATION else tensors.stored(run.folder / "data", "actual")
    return dict(zip((value.id for value in values), found, strict=False))


def reading_garbage(module: Module) -> set[int]:
    """The ops that read a tensor.empty. Two correct compilations need not agree on what they give."""
    ops = list(module.root.walk())
    empty = {value.id for op in ops if op.name == "tensor.empty" for value in op.results}

    def reads(op: Op, index: int) -> bool:
        args = op.blocks[0].args if op.name.startswith("linalg.") and op.blocks else ()
        return len(args) != len(op.operands) or args[index] in op.reads()

    return {op.id for op in ops for index, value in enumerate(op.operands) if value.id in empty and reads(op, index)}

"""Choose how to edit an MLIR case, and what recomputes a candidate's outputs if its numbers are wrong."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from triage.case import OWN_EVALUATION, Case
from triage.dispatches import FoundDispatch, first_wrong_dispatch
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles.compiled import OtherCompilation, of_other_releases, of_this_release, reference_setup
from triage.oracles.of_mlir import evaluation_gives
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.files import BYTECODE, head_of
from triage.programs.mlir.ir import Module, Op
from triage.reducers.language import Feeds, Hints, Language, Origin
from triage.reducers.mlir import cut
from triage.reducers.mlir.constants import constants_in
from triage.reducers.mlir.language import MlirLanguage
from triage.reducers.mlir.lines import LinesLanguage
from triage.reducers.mlir.program import MlirProgram
from triage.system.errors import BadInput, ToolMissing
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.mlir_tool import MlirTool, entry_function, iree_opt
from triage.trials.trial import Trial

_REAL_VALUES_WITHIN = 4
"""Steps up from the wrong dispatch. A cut that reaches further gets example values."""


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


def _is_array(data: Data) -> bool:
    try:
        tensors.load(data)
    except BadInput:
        return False
    return True


def _with_real_values(
    program: MlirProgram, function: Op, trial: Trial, failure: Failure, dispatch: FoundDispatch, scratch: Path
) -> MlirProgram:
    """Give a program the values that it really computes, if the case has a reference for any program."""
    assert program.feeds
    case, given = trial.case, program.feeds
    if failure.is_wrong_numbers and case.options.compares_compilations:
        with activity("looking for the first wrong dispatch"):
            wrong = first_wrong_dispatch(trial, scratch)
        program = cut.at_lines(program, dispatch.keep(*wrong)) if wrong else program
    near = cut.with_ancestors(program, program.hints.dispatch, _REAL_VALUES_WITHIN)
    inner = inner_values(program.module, function, near, case, trial.toolchain, scratch)
    has_weights = constants_in(program.text, program.module.resources, replaceable=False) or case.options.parameters
    origin: Origin = "weights" if has_weights else "data"
    origins = dict.fromkeys(inner, origin) if has_weights or given.origins else {}
    return replace(program, feeds=given.with_values(inner, origins))


def _as_onnx(function: Op, module: Module, trial: Trial, failure: Failure, scratch: Path) -> Iterator[Language[Any]]:
    from triage.programs.mlir.to_onnx import to_onnx
    from triage.reducers.onnx.other_languages import ImportedOnnx

    if (model := to_onnx(function, module.resources, with_weights=True)) is not None:
        yield ImportedOnnx(model, trial.case, trial.toolchain, failure, scratch)


def _read(case: Case, toolchain: Toolchain, scratch: Path) -> tuple[MlirTool, tuple[Module, bool] | None]:
    tool = MlirTool.of(case, toolchain)
    if not (found := tool.read(case.path, scratch)) and case.has_own_command:
        # The user's `opt` may fail on the program whatever it is asked.
        with suppress(ToolMissing):
            tool = MlirTool(iree_opt(toolchain.iree))
            found = tool.read(case.path, scratch)
    return tool, found


def _by_structure(trial: Trial, failure: Failure, dispatch: FoundDispatch, scratch: Path) -> Iterator[Language[Any]]:
    case = trial.case
    tool, found = _read(case, trial.toolchain, scratch)
    if found is None:
        return
    module, verifies = found
    at_line = [op for op in module.root.walk() if op.line == failure.line and op.is_computation and failure.line]
    program = MlirProgram(module, Hints(failure.op, at_line[0].id if at_line else None, failure.hides_its_cause))
    function, is_wrong = entry_function(module, case.options.function), failure.is_wrong_numbers
    runs = failure.stage == "inference" and not case.has_own_command
    if runs and function and len(case.inputs) == len(function.blocks[0].args) and all(map(_is_array, case.inputs)):
        values: dict[Hashable, Data] = dict(zip((arg.id for arg in function.blocks[0].args), case.inputs, strict=True))
        program = replace(program, feeds=Feeds.given(values), function=case.options.function or function.symbol)
        if is_wrong and not case.options.compares_compilations:
            yield from _as_onnx(function, module, trial, failure, scratch)
        case = (is_wrong and with_a_reference(trial, failure)) or case
        if case.options.recomputes_mlir:
            program = _with_real_values(program, function, replace(trial, case=case), failure, dispatch, scratch)
    yield MlirLanguage(
        case,
        program,
        tool=tool,
        toolchain=trial.toolchain,
        scratch=scratch,
        verified=verifies,
        fixed_outputs=runs and (program.feeds is None or (is_wrong and not case.options.recomputes_mlir)),
    )


def open_mlir(trial: Trial, failure: Failure, dispatch: FoundDispatch, scratch: Path) -> Iterator[Language[Any]]:
    """The ways to edit the case, the best first."""
    if failure.kind != "parse-error":
        yield from _by_structure(trial, failure, dispatch, scratch)
    if not head_of(trial.case.path).startswith(BYTECODE):
        yield LinesLanguage(trial.case)

"""Reduce a failing case, and confirm the result with the plain public commands."""

import shutil
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from triage.errors import NoAnswer
from triage.failures import Failure
from triage.pipeline import Case, Outcome, Run, Shortcuts, run_stages
from triage.pipeline.stages import Job, onnx_import
from triage.pipeline.verdicts import judge, last_stage
from triage.processes import warm_up
from triage.progress import activity, shown_on
from triage.reducers.language import Language, Size, Step
from triage.reducers.reduction import FLAKY_REPEATS, OutOfTime, Reduction
from triage.reducers.repro import Node, Repro
from triage.toolchains import Toolchain

_CHEAP_BYTES = 4 << 20
_LONGEST_HANG = 60.0
# Rounding that accumulates needs most of the model, so each test is slow and few succeed.
_SECONDS_FOR_ROUNDING = 120.0
_DRAW_UP_TO = 30


def prepare(case: Case, toolchain: Toolchain, jobs: int) -> None:
    """Let the tools that a reduction will fork load their modules while a large original is still running."""
    if case.format != "onnx" or case.has_own_command or case.path.stat().st_size <= _CHEAP_BYTES:
        return
    from triage.pipeline.reference import reference_command

    importing = onnx_import(Job(case, toolchain, Run(Path(), onnx=case.path), Shortcuts(warm=True)))
    assert importing
    for command in (importing.command, reference_command()):
        warm_up(command, min(jobs, 4))


def _languages(case: Case, toolchain: Toolchain, run: Run, failure: Failure, scratch: Path) -> Iterable[Language[Any]]:
    """The ways to edit this case, the best first."""
    if case.format == "pytorch" and failure.stage == "model-run":
        from triage.reducers.pytorch.language import open_pytorch

        return open_pytorch(case, toolchain, run, failure)
    if run.onnx:
        from triage.reducers.onnx.language import OnnxLanguage

        onnx_case = case.on_file(run.onnx, run.inputs)
        return [OnnxLanguage(onnx_case, toolchain, failure, scratch, run.mlir)]
    from triage.reducers.mlir.opening import open_mlir

    assert run.mlir
    return open_mlir(case.on_file(run.mlir, run.inputs, run.expected), toolchain, failure, scratch)


def _confirm(reduction: Reduction[Any], toolchain: Toolchain) -> tuple[Case, Run, Failure, Size] | None:
    """Publish the latest program that the plain commands fail on. That is nearly always the last one."""
    folder, failure = reduction.folder, reduction.failure
    history = reduction.history
    for program in [*history[:-5:-1], *history[1:-4][:1]]:
        for readable in (True, False):
            case = reduction.write(program, folder / "repro", readable)
            if failure.kind == "timeout" and reduction.language.size(program).ops < 100:
                case = case.with_options(timeout=min(case.options.timeout, _LONGEST_HANG))
            for _ in range(2 * FLAKY_REPEATS if reduction.oracle.repeats > 1 else 1):
                shutil.rmtree(folder / "confirmed", ignore_errors=True)
                with shown_on(None):
                    last = last_stage(failure, toolchain)
                    run = run_stages(case, toolchain, folder / "confirmed", last=last, shortcuts=Shortcuts(public=True))
                found = judge(case, run, failure)
                if found.outcome is Outcome.SAME and found.seen:
                    history.append(program)
                    return case, run, found.seen, reduction.language.size(program)
    return None


def _start_fails(reduction: Reduction[Any]) -> bool:
    """Whether the program still fails as it was read. A large one is left for the first pass to show."""
    start = reduction.language.start
    if reduction.language.size(start).bytes > _CHEAP_BYTES:
        return True
    # Where a crash reads stray memory, the same program may crash elsewhere once it is spelt differently.
    if (answer := reduction.ask(start)).same or reduction.oracle.learn(answer):
        return True
    reduction.oracle.repeats = (
        FLAKY_REPEATS if reduction.failure.kind in ("crash", "unknown") or reduction.case.test else 2
    )
    return reduction.ask(start).same


def reduce_case(
    case: Case,
    toolchain: Toolchain,
    run: Run,
    failure: Failure,
    folder: Path,
    jobs: int = 1,
    max_time: float | None = None,
    flaky: bool = False,
) -> Repro:
    """The smallest case with the failure that `run` showed, in `folder`/repro. Raises NoAnswer if there is none."""
    if max_time is None and failure.details.get("gross") is False:
        max_time = _SECONDS_FOR_ROUNDING
    deadline = time.monotonic() + max_time if max_time is not None else None
    case = case.with_options(evaluator=failure.details.get("evaluator", case.options.evaluator))
    with activity("reduce") as show, tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        for language in _languages(case, toolchain, run, failure, Path(scratch)):
            reduction = Reduction(language, case, toolchain, failure, folder, jobs, deadline, show)
            reduction.oracle.repeats = FLAKY_REPEATS if flaky else 1
            if not _start_fails(reduction):
                continue
            complete = True
            try:
                reduction.run()
            except OutOfTime:
                complete = False
            except KeyboardInterrupt:
                if len(reduction.history) > 1:
                    reduction.publish()
                raise
            show("confirming with the plain commands")
            if confirmed := _confirm(reduction, toolchain):
                return _repro(reduction, *confirmed, complete)
    shutil.rmtree(folder / "repro", ignore_errors=True)
    raise NoAnswer(_why_not(case, failure))


def _why_not(case: Case, failure: Failure) -> str:
    if failure.kind == "numerics" and failure.details.get("reference") in ("PyTorch", "the given outputs"):
        return "No repro: against a reference that can be recomputed for each candidate, the numbers are not wrong."
    if case.format == "pytorch" and failure.stage == "model-run":
        return "No repro: the model's torch calls, replayed on their own, do not fail the same way."
    return "No repro: the failure did not come back once the program was read and written again."


def _repro(reduction: Reduction[Any], case: Case, run: Run, seen: Failure, size: Size, complete: bool) -> Repro:
    language, failure = reduction.language, reduction.failure
    original, names = language.original_size(), language.ops(reduction.best)
    if seen.op is None and (culprit := failure.op or (names[0] if len(set(names)) == 1 and complete else None)):
        seen = replace(seen, op=culprit if failure.kind not in ("bad-flag", "bad-input", "parse-error") else None)
    notes = ["The failure is flaky, so each candidate was tried several times."] * (reduction.oracle.repeats > 1)
    notes += ["The time ran out. Run the same command again to go on."] * (not complete)
    notes += ["The repro holds some of the model's weights."] * bool(size.weights)
    if failure.kind == "numerics" and not seen.details.get("gross", True):
        many = f"accumulates over {size.ops} ops" if size.ops > 1 else "is just outside the tolerance"
        notes.append(f"A guess: this is rounding that {many}, not a wrong op. See --tolerance.")
    elif failure.kind == "numerics" and size.ops == 1:
        notes.append(f"{seen.op} alone gives wrong numbers, too far off to be rounding.")
    return Repro(
        case.path,
        size.ops,
        sum(file.stat().st_size for file in (case.path, *case.path.parent.glob(f"{case.path.name}.data"))),
        case,
        run,
        seen,
        original.ops,
        original.bytes,
        tuple(dict.fromkeys(names)),
        reduction.oracle.tests,
        complete,
        bool(size.weights),
        tuple(reduction.passing),
        tuple(notes),
        tuple(language.other_forms(reduction.best, case, run)),
        language.details(reduction.best),
        _graph(language.steps(reduction.best)),
    )


def _graph(steps: Sequence[Step]) -> tuple[Node, ...]:
    made = {value: index for index, step in enumerate(steps) for value in step.makes}
    nodes = (Node(step.label, tuple(dict.fromkeys(made[v] for v in step.reads if v in made))) for step in steps)
    return tuple(nodes) if len(steps) <= _DRAW_UP_TO else ()

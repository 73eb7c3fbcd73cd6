"""Reduce a failing case, and confirm the result with the plain public commands."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from triage.case import Case
from triage.dispatches.failing import alone, phase_in_the_log
from triage.examiner import Budget, Examiner
from triage.failures import Failure
from triage.reducers.dispatch_first import DispatchFirst
from triage.reducers.language import Language, Size, Step
from triage.reducers.reduction import Control, Reduction
from triage.reducers.repro import Held, Node, Repro
from triage.reducers.rounding import may_be_rounding
from triage.samples.sample import GIVEN, PYTORCH
from triage.system.errors import NoAnswer
from triage.system.files import Journal, scratch_folder
from triage.system.own_files import OwnFiles
from triage.system.processes import OverBudget
from triage.system.progress import activity
from triage.toolchains import Toolchain, targets
from triage.trials import parameters
from triage.trials.records import Run
from triage.trials.torch_calls import is_about_the_graph
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Verdict

_REPRO_FILES = (
    *(f"repro/repro.{suffix}" for suffix in ("onnx", "onnx.data", "onnxtxt", "mlir", "py", "sh")),
    *(f"repro/{stem}.[0-9]*" for stem in ("input", "expected", "parameters")),
    "repro/passes.onnxtxt",
    "repro/passes.mlir",
    "repro/faster.onnxtxt",
    "confirmed/**/*",
)
_CHEAP_BYTES = 4 << 20
_LONGEST_HANG = 60.0
_SPARE_SECONDS = 20.0
# Rounding that accumulates needs most of the model, so each test is slow and few succeed.
_SECONDS_FOR_ROUNDING = 120.0
_SECONDS_FOR_A_DISPATCH = 20.0
_DRAW_UP_TO = 30


def _most_seconds(run: Run) -> float:
    """An edit can make a program that compiles for minutes. One that takes far longer than the original is no help."""
    return _SPARE_SECONDS + 4 * run.seconds


def _languages(failure: Failure, first: DispatchFirst) -> Iterable[Language[Any]]:
    """The ways to edit the case, the best first."""
    case, toolchain, run, scratch = first.case, first.toolchain, first.run, first.scratch
    # Only wrong numbers need the outputs of each candidate checked.
    case = case.with_options(finds_reference=False) if failure.kind != "numerics" else case
    if is_about_the_graph(case, failure) and failure.kind in ("import-error", "numerics"):
        from triage.reducers.pytorch.graph import open_graph

        return [open_graph(case, toolchain, run, failure)]
    if case.format == "pytorch" and failure.stage == "model-run":
        from triage.reducers.pytorch.language import open_pytorch

        return open_pytorch(case, toolchain, run, failure)
    if run.onnx:
        from triage.reducers.onnx.language import OnnxLanguage
        from triage.reducers.onnx.slow import SlowOnnxLanguage

        language = SlowOnnxLanguage if failure.kind == "slow" else OnnxLanguage
        return [language(case.on_file(run.onnx, run.inputs), toolchain, failure, scratch, run.mlir)]
    from triage.reducers.mlir.opening import open_mlir

    assert run.mlir
    return open_mlir(case.on_file(run.mlir, run.inputs, run.expected), failure, first)


def _for_any_machine(case: Case, toolchain: Toolchain) -> Case:
    """The case with its CPU by name, if it is compiled for `host`."""
    options = case.options
    if case.has_own_command or not any(
        each.endswith("host") for each in (options.target or "", *options.compile_flags)
    ):
        return case
    chosen = targets.compile_flags(toolchain.iree, options.backend, options.compile_flags, options.target)
    own = [flag for flag in chosen if targets.describes_the_target(flag) or flag in options.compile_flags]
    named = targets.with_the_host_by_name(toolchain.iree, chosen)
    flags = tuple(flag for flag in named if flag in own or flag not in chosen)
    return case.with_options(compile_flags=flags, target=None)


def _confirm(reduction: Reduction[Any], sought: Failure, finished: bool) -> Repro | None:
    """Publish the latest program that the plain commands fail on. That is nearly always the last one."""
    toolchain, history, runs = reduction.toolchain, reduction.history, list[Run]()
    # The search may have narrowed the signature to an op as the generic form spells it.
    sites = reduction.failure.details.get("other_signatures", ())
    examiner = replace(
        reduction.examiner, failure=sought.also_seen_as(sites), match=Match.SIGNATURE, shortcuts=Shortcuts(public=True)
    )
    folder = reduction.folder.with_name("confirmed")

    def attempt(case: Case) -> Verdict:
        for stale in [path for path in folder.rglob("*") if path.is_file()]:
            stale.unlink()
        runs.append(examiner.trial_in(folder, case, toolchain).run)
        return examiner.judge(case, runs[-1])

    for real in [*history[:-5:-1], *history[1:-4][:1]]:
        program, held = reduction.made_up(real, thorough=finished)
        reduction.show("confirming with the plain commands")
        for readable in (True, False):
            case, size = reduction.write(program, reduction.folder, readable), reduction.language.size(program)
            case = _for_any_machine(parameters.carried(case) if case.options.parameters else case, toolchain)
            if sought.kind == "timeout" and size.ops < 100:
                case = case.with_options(timeout=min(case.options.timeout, _LONGEST_HANG))
            found = examiner.insist(partial(attempt, case), patience=2)
            if found.passes and sought.kind == "timeout" and reduction.limit_for(program) < case.options.timeout:
                # It is smaller, and so ends sooner. It still takes far longer than a program of its size should.
                case = case.with_options(timeout=reduction.limit_for(program))
                found = attempt(case)
            if found.same and found.seen:
                history.append(program)
                return _repro(reduction, case, runs[-1], found.seen, held, finished=finished)
    return None


def _start_fails(reduction: Reduction[Any]) -> bool:
    """Whether the program still fails as it was read. A large one is left for the first pass to show."""
    start = reduction.language.start
    if reduction.language.size(start).bytes > _CHEAP_BYTES:
        return True
    if reduction.failure.hides_its_cause:
        reduction.find_phase()  # nearly always the first, so that one test answers both
    if reduction.ask(start).same:
        return True
    reduction.examiner.learn(studied := reduction.study(start))
    return studied.same


def _cut_out(reduction: Reduction[Any], first: DispatchFirst) -> bool:
    return reduction.cut_out(lambda: first.of_a_compile_failure(reduction.examiner))


def _reduce_the_dispatch(first: DispatchFirst, budget: Budget) -> None:
    """No small cut of the model fails, so its reduction will be slow. A test of the dispatch costs a fraction."""
    toolchain = first.toolchain.variant("torch-mlir", None)
    case = alone(first.case, first.run.compile_flags, first.path)
    run = Examiner().trial_in(first.scratch / "dispatch", case, toolchain, "iree-compile").run
    seconds = min(_SECONDS_FOR_A_DISPATCH, budget.left / 2)
    with suppress(NoAnswer):
        if run.failure:
            found = reduce_case(case, toolchain, run, Examiner(run.failure), jobs=first.jobs, max_time=seconds)
            first.write(found.path.read_text("utf-8"))


def _begin(reduction: Reduction[Any], first: DispatchFirst, budget: Budget) -> bool:
    """Returns whether there is a failing program to go on from."""
    try:
        with reduction.examiner.within(budget):
            if _cut_out(reduction, first):
                return True
    except OverBudget:
        return True
    if first.name and reduction.failure.may_be_in_a_dispatch:
        _reduce_the_dispatch(first, budget)
    return _start_fails(reduction)


def _search(reduction: Reduction[Any], budget: Budget) -> bool:
    """Returns whether the search came to its end."""
    try:
        with reduction.examiner.within(budget):
            reduction.run()
    except OverBudget:
        return False
    except KeyboardInterrupt:
        if len(reduction.history) > 1:
            reduction.write(reduction.best, reduction.folder, readable=True)
        raise
    return True


def reduce_case(
    case: Case,
    toolchain: Toolchain,
    run: Run,
    examiner: Examiner,
    *,
    jobs: int,
    max_time: float | None,
    on_best: Callable[[], None] = lambda: None,
    on_dispatch: Callable[[str, Path], None] = lambda name, path: None,
    control: Control | None = None,
) -> Repro:
    """The smallest case with the examiner's failure, in the run's folder. Raises NoAnswer if there is none.

    The case passes with `control`, and so will the repro.
    """
    assert examiner.failure
    case = case.about(examiner.failure.kind)
    if is_about_the_graph(case, examiner.failure) and examiner.failure.stage != "model-run":
        from triage.reducers.pytorch.with_mlir import GraphAndMlir

        reduce = partial(reduce_case, jobs=jobs, on_best=on_best, on_dispatch=on_dispatch, control=control)
        return GraphAndMlir(case, toolchain, run, examiner, jobs, Budget(max_time or inf), reduce).repro()
    failure, own = examiner.failure, OwnFiles(run.folder)
    assert failure
    if max_time is None:
        is_costly = failure.details.get("gross") is False or failure.kind == "slow"
        max_time = _SECONDS_FOR_ROUNDING if is_costly else inf
    budget, journal = Budget(max_time, spares_first_test=True), Journal(run.folder / "reduce.journal")
    case = case.with_options(evaluator=failure.details.get("evaluator", case.options.evaluator))
    with activity("reduce") as show, own.writing(*_REPRO_FILES), scratch_folder() as scratch:
        first = DispatchFirst(case, toolchain, run, scratch, jobs, on_dispatch)
        examiner.knows(run)
        for language in _languages(failure, first):
            reduction = Reduction(
                language=language,
                case=case,
                toolchain=toolchain,
                examiner=replace(examiner, match=Match.REDUCED, journal=journal, tests=0),
                folder=run.folder / "repro",
                jobs=jobs,
                show=show,
                seconds=_most_seconds(run),
                on_best=on_best,
                control=control,
                phase=phase_in_the_log(run),
            )
            if _begin(reduction, first, budget):
                finished = _search(reduction, budget)
                sought = reduction.failure if failure.stage == "inference" else failure
                if repro := _confirm(reduction, sought, finished):
                    return replace(repro, details=repro.details | {"dispatch": first.name}) if first.name else repro
    own.remove(*_REPRO_FILES)
    raise NoAnswer(_why_not(case, failure))


class Explained(NamedTuple):
    failure: Failure
    """With its op and reason, as far as they were found."""
    cut: Case | None = None
    """The failing ops as the model has them, in a program of their own. It has not been confirmed."""
    is_finished: bool = True


def explain_case(
    case: Case,
    toolchain: Toolchain,
    run: Run,
    failure: Failure,
    *,
    jobs: int,
    seconds: float,
    folder: Path,
    journal: Journal | None = None,
) -> Explained:
    """Cut the failing ops out into `folder`, and find the reason. The journal keeps these tests for a reduction."""
    case = case.about(failure.kind)
    examiner = Examiner(failure, Match.REDUCED, journal=journal or Journal(run.folder / "reduce.journal"))
    with activity("looking for the reason") as show, scratch_folder() as scratch:
        first = DispatchFirst(case, toolchain, run, scratch, jobs, on_found=None)
        examiner.knows(run)
        for language in _languages(failure, first):
            reduction = Reduction(
                language,
                case,
                toolchain,
                examiner,
                folder=folder,
                jobs=jobs,
                show=show,
                seconds=_most_seconds(run),
                phase=phase_in_the_log(run),
            )
            is_finished = True
            try:
                with examiner.within(Budget(seconds)):
                    if not (_cut_out(reduction, first) or _start_fails(reduction)):
                        break
                    reduction.explain(roughly=phase_in_the_log(run) is not None)
            except OverBudget:
                is_finished = False
            has_shrunk = len(reduction.history) > 1 or language.size(reduction.best).bytes <= _CHEAP_BYTES
            cut = reduction.write(reduction.best, folder) if has_shrunk else None
            if failure.stage == "inference":
                failure = failure.also_seen_as(reduction.failure.signatures)
            failure = replace(failure, op=failure.op or reduction.culprit, reason=reduction.reason or failure.reason)
            return Explained(failure, cut, is_finished)
    return Explained(failure)


def _why_not(case: Case, failure: Failure) -> str:
    if failure.kind == "slow":
        return "No repro: beside onnxruntime, no part of the model was slow enough when it was timed again."
    if failure.kind == "numerics" and failure.details.get("reference") in (PYTORCH, GIVEN):
        return "No repro: against a reference that can be recomputed for each candidate, the numbers are not wrong."
    if case.format == "pytorch" and failure.stage == "model-run":
        return "No repro: the model's torch calls, replayed on their own, do not fail the same way."
    return "No repro: the failure did not come back once the program was read and written again."


def _notes(
    reduction: Reduction[Any], seen: Failure, size: Size, held: Held, finished: bool, limit: float
) -> Iterable[str]:
    if reduction.examiner.repeats > 1:
        yield "The failure is flaky, so each candidate was tried several times."
    if not finished:
        yield "The time ran out. Run the same command again to go on."
    if reduction.disturbed:
        yield "Some candidates could not be tested on this machine just then. The same command tries them again."
    if seen.kind == "timeout" and limit < min(reduction.case.options.timeout, _LONGEST_HANG):
        yield f"The repro takes more than {limit:g} s, but does end. The original takes longer."
    if held:
        yield f"The repro holds {held}{', since made-up ones do not show the failure' if finished else ''}."
    if reduction.reason and reduction.reason.kind in ("precision", "index"):
        return
    if seen.kind == "numerics" and not seen.details.get("gross", True):
        many = f"accumulates over {size.ops} ops" if size.ops > 1 else "is just outside the tolerance"
        yield f"A guess: this is rounding that {many}, not a wrong op. See --tolerance."
    elif seen.kind == "numerics" and size.ops:
        what = f"{seen.op or 'One op'} alone gives" if size.ops == 1 else f"These {size.ops} ops give"
        yield f"{what} wrong numbers, too far off to be rounding."


def _repro(reduction: Reduction[Any], case: Case, run: Run, seen: Failure, held: Held, *, finished: bool) -> Repro:
    language, failure, best = reduction.language, reduction.failure, reduction.best
    size = language.size(best)
    original, names = language.original_size(), tuple(dict.fromkeys(language.ops(best)))
    if seen.kind == "slow":
        seen = replace(seen, op=failure.op)
    if seen.op is None and failure.kind not in ("bad-flag", "bad-input", "parse-error"):
        only = names[0] if len(names) == 1 and finished else None
        seen = replace(seen, op=failure.op or only or language.op_at_its_place(best))
    if seen.kind == "numerics":
        seen = seen.with_details(gross=not may_be_rounding(seen, run, size.ops))
    held = replace(held, weights=held.weights + (parameters.count_in(case.path) if case.options.parameters else 0))
    variant = reduction.changed(best) if reduction.changes else None
    is_edited = variant is not None and language.content(variant.program) != language.content(best)
    return Repro(
        path=case.path,
        ops=size.ops,
        bytes=sum(file.stat().st_size for file in (case.path, *case.path.parent.glob(f"{case.path.name}.data"))),
        case=case,
        run=run,
        failure=replace(seen, reason=reduction.reason),
        original_ops=original.ops,
        original_bytes=original.bytes,
        op_names=names,
        tests=reduction.examiner.tests,
        complete=finished and not reduction.disturbed,
        has_weights=bool(held.weights),
        held=held,
        neighbours=tuple(reduction.passing),
        notes=tuple(_notes(reduction, seen, size, held, finished, case.options.timeout)),
        forms=tuple(language.other_forms(best, case, run)),
        details=next(filter(None, map(language.details, reversed(reduction.history))), {}),
        graph=_graph(language.steps(best)),
        variant=language.write_as_text(variant.program, reduction.folder / "passes") if variant and is_edited else None,
        flaky=reduction.examiner.repeats > 1,
    )


def _graph(steps: Sequence[Step]) -> tuple[Node, ...]:
    made = {value: index for index, step in enumerate(steps) for value in step.makes}
    nodes = (Node(step.label, tuple(dict.fromkeys(made[v] for v in step.reads if v in made))) for step in steps)
    return tuple(nodes) if len(steps) <= _DRAW_UP_TO else ()

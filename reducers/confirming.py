"""The last steps of a reduction: make up the user's values, and see the plain public commands fail on the result."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from triage.case import Case
from triage.failures import Failure
from triage.programs.mlir.files import head_of
from triage.reducers.engine import Pass
from triage.reducers.language import DrawnOp, Size
from triage.reducers.own_values import MakingUp
from triage.reducers.reduction import Reduction
from triage.reducers.repro import Node, OwnValueCount, Repro
from triage.samples.compare import precision_of
from triage.toolchains import targets
from triage.trials import parameters
from triage.trials.records import Run
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Verdict

T = TypeVar("T")

_FEW_OPS = 8
_ELEMENTS = {b"f8": "float8", b"bf16": "bfloat16", b"f16": "float16"}
_STEPS = re.compile(
    rb"onnx\.(?:\w*QuantizeLinear(?<!DequantizeLinear)|QLinear|Round|Floor|Ceil)|fpto[su]i|[._](?:round|floor|ceil)"
)
_FEW_ELEMENTS = 0.02

_LONGEST_HANG = 60.0
_DRAW_UP_TO = 30


def _may_be_rounding(seen: Failure, run: Run, ops: int) -> bool:
    """A value on the edge between two steps of a quantization can fall either way, but most values are on no edge."""
    details, text = seen.details, head_of(run.mlir) if run.mlir else b""
    if _STEPS.search(text) and details.get("within_a_step") and details.get("share", 1) <= _FEW_ELEMENTS:
        return True
    if details.get("gross", True):
        return False
    least = next((name for spelt, name in _ELEMENTS.items() if re.search(rb"[<,x ]" + spelt, text)), "float32")
    return ops > _FEW_OPS or details.get("relative", 0) <= precision_of(least)


def _for_any_machine(case: Case, compile_flags: Sequence[str]) -> Case:
    """Name the CPU in a case that leaves it to the machine, as the original's compilation did."""
    options = case.options
    says_host = any(each.endswith("host") for each in (options.target or "", *options.compile_flags))
    is_open = says_host or options.is_over_ssh
    if case.has_own_command or not (is_open and options.is_for_a_cpu and compile_flags):
        return case
    others = (flag for flag in options.compile_flags if not targets.describes_the_target(flag))
    return case.with_options(compile_flags=(*others, *filter(targets.describes_the_target, compile_flags)), target=None)


def _notes(
    reduction: Reduction[Any], seen: Failure, size: Size, held: OwnValueCount, finished: bool, limit: float
) -> Iterable[str]:
    if reduction.examiner.repeats > 1:
        yield "The failure is flaky, so each candidate was tried several times."
    if not finished:
        yield "The time ran out. Run the same command again to go on."
    if reduction.disturbed:
        yield "Some candidates could not be tested on this machine just then. The same command tries them again."
    if seen.is_timeout and limit < min(reduction.case.options.timeout, _LONGEST_HANG):
        yield f"The repro takes more than {limit:g} s, but does end. The original takes longer."
    if held:
        yield f"The repro holds {held}{', since made-up ones do not show the failure' if finished else ''}."
    if reduction.reason and reduction.reason.kind in ("precision", "index"):
        return
    if seen.is_wrong_numbers and not seen.details.get("gross", True):
        many = f"accumulates over {size.ops} ops" if size.ops > 1 else "is just outside the tolerance"
        yield f"A guess: this is rounding that {many}, not a wrong op. See --tolerance."
    elif seen.is_wrong_numbers and size.ops:
        what = f"{seen.op or 'One op'} alone gives" if size.ops == 1 else f"These {size.ops} ops give"
        yield f"{what} wrong numbers, too far off to be rounding."


def _graph(steps: Sequence[DrawnOp]) -> tuple[Node, ...]:
    made = {value: index for index, step in enumerate(steps) for value in step.makes}
    nodes = (Node(step.label, tuple(dict.fromkeys(made[v] for v in step.reads if v in made))) for step in steps)
    return tuple(nodes) if len(steps) <= _DRAW_UP_TO else ()


def _repro(
    reduction: Reduction[Any], case: Case, run: Run, seen: Failure, held: OwnValueCount, *, finished: bool
) -> Repro:
    language, failure, best = reduction.language, reduction.failure, reduction.best
    size = language.size(best)
    original, names = language.original_size(), tuple(dict.fromkeys(language.ops(best)))
    if seen.is_slow:
        seen = replace(seen, op=failure.op)
    if seen.op is None and failure.kind not in ("bad-flag", "bad-input", "parse-error"):
        only = names[0] if len(names) == 1 and finished else None
        seen = replace(seen, op=failure.op or only or language.op_at_its_place(best))
    if seen.is_wrong_numbers:
        seen = seen.with_details(gross=not _may_be_rounding(seen, run, size.ops))
    held = replace(held, weights=held.weights + (parameters.count_in(case.path) if case.options.parameters else 0))
    variant = reduction.changed(best) if reduction.changes else None
    is_edited = variant is not None and language.content(variant.program) != language.content(best)
    details: dict[str, Any] = next(filter(None, map(language.details, reversed(reduction.history))), {})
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
        details=details | ({"dispatch": reduction.dispatch.name} if reduction.dispatch.name else {}),
        graph=_graph(language.steps(best)),
        variant=language.write_as_text(variant.program, reduction.folder / "passes") if variant and is_edited else None,
        flaky=reduction.examiner.repeats > 1,
    )


def make_up(reduction: Reduction[T], program: T, thorough: bool) -> tuple[T, OwnValueCount]:
    """Replace the user's own values in a program, as far as it still fails. It is done even if the time has run out."""
    step: Pass[T] = Pass("made-up values", lambda _: (), lambda program, _: program, changes_meaning=True)

    def fails(candidate: T) -> bool:
        return reduction.accepts(candidate, program, step)

    reduction.show("making up values")
    return MakingUp(reduction.language, program, fails, reduction.jobs).run(thorough)


def confirm(reduction: Reduction[Any], sought: Failure, finished: bool) -> Repro | None:
    """Publish the latest program that the plain commands fail on. That is nearly always the last one."""
    toolchain, history, runs = reduction.trial.toolchain, reduction.history, list[Run]()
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
        program, held = make_up(reduction, real, thorough=finished)
        reduction.show("confirming with the plain commands")
        for readable in (True, False):
            case, size = reduction.write(program, reduction.folder, readable), reduction.language.size(program)
            case = parameters.carried(case) if case.options.parameters else case
            case = _for_any_machine(case, reduction.trial.run.compile_flags)
            if sought.is_timeout and size.ops < 100:
                case = case.with_options(timeout=min(case.options.timeout, _LONGEST_HANG))
            found = examiner.insist(partial(attempt, case), patience=2)
            if found.passes and sought.is_timeout and reduction.limit_for(program) < case.options.timeout:
                # It is smaller, and so ends sooner. It still takes far longer than a program of its size should.
                case = case.with_options(timeout=reduction.limit_for(program))
                found = attempt(case)
            if found.same and found.seen:
                history.append(program)
                return _repro(reduction, case, runs[-1], found.seen, held, finished=finished)
    return None

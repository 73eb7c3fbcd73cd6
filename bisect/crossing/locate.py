"""Set two releases up to be crossed on one case, and keep what that finds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from triage.bisect.answer import Place
from triage.bisect.crossing.search import Side, find_pass, find_phases
from triage.bisect.prober import Point, Prober
from triage.examiner import Budget
from triage.system.documents import Malformed, as_json, from_json
from triage.system.errors import NoAnswer, ToolMissing
from triage.system.files import digest, scratch_folder
from triage.system.processes import OverBudget, thread_pool, until
from triage.trials.trial import Shortcuts
from triage.verdicts import Outcome

_SECONDS = 240
_MOST_PHASES = 4
_PROGRAM_UP_TO = 1 << 20
_STOPS_EARLY = ("--compile-mode", "--compile-from", "--compile-to")


def applies(prober: Prober) -> bool:
    case, failure = prober.case, prober.examiner.failure
    is_plain = not case.test and not case.is_pytorch and prober.examiner.repeats == 1
    is_whole = not any(flag.startswith(_STOPS_EARLY) for flag in case.options.compile_flags)
    return bool(
        failure and failure.stage in ("iree-compile", "inference") and not failure.is_slow and is_plain and is_whole
    )


@contextmanager
def _sides(prober: Prober, passing: Point, failing: Point) -> Iterator[tuple[Side, Side]]:
    """Run the case with both releases, and yield the side that passes and the one that fails. Raises NoAnswer."""
    examiner = replace(prober.examiner, journal=None, shortcuts=Shortcuts(warm=True, traces={}))
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        (case, good), (_, bad) = (stack.enter_context(point.provide(prober.case)) for point in (passing, failing))
        with thread_pool(1) as pool:
            early = pool.submit(stack.enter_context, examiner.trial(case, good, "iree-compile"))
            failed, passed = stack.enter_context(examiner.trial(case, bad)), early.result()
        run = failed.run
        if not (seen := examiner.judge(case, run)).same or run.compile_input is None or passed.run.failure:
            raise NoAnswer("the two releases did not do the same again")
        if run.compile_input.stat().st_size > _PROGRAM_UP_TO:
            raise NoAnswer("the program is too large for it. Run `triage reduce` first")
        case = replace(case, inputs=run.inputs, expected=run.expected).without_search().for_failures_of("")
        examiner = replace(examiner, failure=seen.seen)
        yield (
            Side(passing.name, passed, Outcome.PASSES, case, examiner, scratch),
            Side(failing.name, failed, Outcome.SAME, case, examiner, scratch),
        )


def _is_in_the_importer(passes: Side, fails: Side) -> bool:
    one, other = passes.trial.run.compile_input, fails.trial.run.compile_input
    assert one and other
    if one.read_bytes() == other.read_bytes():
        return False
    return passes.goes_on(other, None) is Outcome.SAME and fails.goes_on(one, None) is Outcome.PASSES


def _crossed(prober: Prober, passing: Point, failing: Point, change: str) -> tuple[Place, bool]:
    """Cross two releases to find the place of a change. Also returns whether the search came to its end."""
    place = Place()
    try:
        with until(Budget(_SECONDS).end), _sides(prober, passing, failing) as sides:
            if _is_in_the_importer(*sides):
                return Place(remarks=("The change is in the ONNX importer: each compiler follows its input.",)), True
            old, new = sides if change == "broke" else sides[::-1]
            place, after = find_phases(old, new)
            is_a_hang = old.examiner.failure and old.examiner.failure.is_timeout
            return place if is_a_hang or len(place.phases) > _MOST_PHASES else find_pass(old, new, place, after), True
    except OverBudget:
        why = f"it took over {_SECONDS} s"
    except (NoAnswer, ToolMissing) as error:
        why = str(error).rstrip(".")
    return replace(place, remarks=(*place.remarks, f"The pass was not found: {why}.")), False


def locate(prober: Prober, passing: Point, failing: Point, change: str) -> Place:
    journal, failure = prober.examiner.journal, prober.examiner.failure
    assert journal and failure
    ends = [prober.identity_at(point, failure.stage or prober.last) for point in (passing, failing)]
    if entry := journal.get(key := digest("place", ends, failure.signatures)):
        with suppress(Malformed):
            return from_json(entry, Place)
    place, is_finished = _crossed(prober, passing, failing, change)
    journal.add(key, as_json(place), is_cacheable=is_finished)
    return place

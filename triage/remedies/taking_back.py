"""Take back the changes that a model does not need, and find the failure that each of the others gets past."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from triage.examiner import Examiner
from triage.failures import Failure
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.remedies.bench import Attempt, Bench, Changes
from triage.remedies.controls import why_no_cure
from triage.remedies.outcome import Obstacle, SearchOutcome
from triage.remedies.remedy import Rejected, Remedy
from triage.rewrites import LEAST_OPSET
from triage.system.progress import activity

_FREE_REWRITES = ("opset", "output_ranks", "folding", "declared_shapes")
"""They leave the module as fast as it would be. The first is the least change to the model."""
_REPLACEMENTS = ("equivalent", "cast_around", "explicit_broadcasts")


def _cost(change: Remedy) -> tuple[bool, bool, int]:
    """Rank a change by what its user pays for it."""
    first = change.rewrites[0].name if change.rewrites else _FREE_REWRITES[0]
    rank = _FREE_REWRITES.index(first) if first in _FREE_REWRITES else len(_FREE_REWRITES)
    return change.gives_up is not None, change.limit is not None, rank


def needed(kept: Changes, doubtful: Changes, suffice: Callable[[Changes], bool], free: int = 0) -> Changes:
    """Find which of the doubtful changes are needed, by halving. The later ones are the first to go.

    The kept and the doubtful ones together are known to suffice, and the kept ones alone are known not to. The answer
    and the kept ones are the last set of which `suffice` has said yes, or else all. The first cut is after the `free`
    ones, if there are others too.
    """
    if len(doubtful) == 1:
        return doubtful
    cut = free if 0 < free < len(doubtful) else len(doubtful) // 2
    cheap, costly = doubtful[:cut], doubtful[cut:]
    if suffice((*kept, *cheap)):
        return needed(kept, cheap, suffice)
    of_the_costly = needed((*kept, *cheap), costly, suffice)
    if suffice((*kept, *of_the_costly)):
        return of_the_costly
    return (*needed((*kept, *of_the_costly), cheap, suffice), *of_the_costly)


def _converts_unsaid(start: Attempt, fewer: Changes, changes: Changes) -> bool:
    """Tell whether the opset's change is left out in name only, since a replacement converts the model itself."""

    def has(some: Changes, *names: str) -> bool:
        return any(rewrite.name in names for change in some for rewrite in change.rewrites)

    if not (start.run.onnx and has(changes, "opset") and not has(fewer, "opset") and has(fewer, *_REPLACEMENTS)):
        return False
    return onnx_graphs.opset_of(onnx_files.load(start.run.onnx)) < LEAST_OPSET


def fails_alike(failure: Failure, attempt: Attempt) -> bool:
    return Examiner(failure).judge(attempt.case, attempt.run).same


def each_has_helped(bench: Bench, changes: Changes) -> bool:
    """Tell whether the changes were made one at a time, and each was seen to get the model past a failure."""
    steps = [bench.known(changes[:count]) for count in range(len(changes) + 1)]
    return all(
        before and after and before.failure and not fails_alike(before.failure, after)
        for before, after in pairwise(steps)
    )


def _samples_passed(attempt: Attempt) -> int:
    return len(attempt.compared.samples) if attempt.compared else 0


def _in_their_order(chosen: Changes, changes: Changes) -> Changes:
    return tuple(change for change in changes if change in chosen)


def _with_only(found: SearchOutcome, fewer: Attempt) -> SearchOutcome:
    """Update an outcome when changes are taken back.

    A failure that was explained stays on the list, unless the next step lists it again.
    """
    gone = [met for met in found.met if met.change not in fewer.changes]
    repeated = [one for one, other in pairwise(found.met) if one.failure.cause == other.failure.cause]
    dropped = [id(met) for met in gone if met.is_one_of_many or any(met is each for each in repeated)]
    return SearchOutcome(tuple(met for met in found.met if id(met) not in dropped), fewer, found.remaining)


def _fewest(start: Attempt, found: SearchOutcome, kept: Changes, will_do: Callable[[Changes], bool]) -> Changes:
    """Halve the changes other than the kept ones, down to those that `will_do` needs."""
    changes = found.attempt.changes
    doubtful = tuple(sorted((change for change in changes if change not in kept), key=_cost))

    def suffice(chosen: Changes) -> bool:
        if _converts_unsaid(start, chosen, changes):
            return False
        left_out = "; ".join(change.text for change in changes if change not in chosen)
        with suppress(Rejected), activity(f"trying without: {left_out}"):
            return will_do(_in_their_order(chosen, changes))
        return False

    # With no change at all, the model is known to fail.
    if not doubtful or ((kept or found.remaining) and suffice(kept)):
        return kept
    free = sum(_cost(change) < (False, False, len(_FREE_REWRITES)) for change in doubtful)
    return _in_their_order((*kept, *needed(kept, doubtful, suffice, free)), changes)


def take_back(
    bench: Bench, start: Attempt, found: SearchOutcome, kept: Changes, note: Callable[[SearchOutcome], None]
) -> None:
    """Take back all changes but the kept ones, as far as the model then gets as far.

    Each candidate gets a glance, and only the survivor the whole search. If that fails, every candidate gets it.
    """

    def looks_right(chosen: Changes) -> bool:
        return bool(bench.at_a_glance(bench.applicable(chosen)).compared)

    def gets_as_far(chosen: Changes) -> bool:
        fewer = bench.candidate(bench.applicable(chosen))
        if found.remaining:
            is_as_far = fails_alike(found.attempt.failure or found.remaining, fewer)
        else:
            has_passed = fewer.failure is None and _samples_passed(fewer) >= _samples_passed(found.attempt)
            is_as_far = has_passed and not why_no_cure(bench, start, fewer)
        if is_as_far:
            note(_with_only(found, bench.attempt(fewer.changes)))
        return is_as_far

    if found.attempt.compared and bench.case.is_onnx:
        survivor = _fewest(start, found, kept, looks_right)
        with suppress(Rejected), activity("comparing the model with the fewest changes"):
            if len(survivor) == len(found.attempt.changes) or gets_as_far(survivor):
                return
    _fewest(start, found, kept, gets_as_far)


def _next_steps(bench: Bench, done: Attempt, final: Attempt) -> Iterator[tuple[Remedy, Attempt]]:
    """Yield each of the final changes that can be the next, with the attempt that it leads to.

    Those that get past the failure come first, and of them those that leave its inputs out or name its op.
    """
    assert done.failure
    left, op = [change for change in final.changes if change not in done.changes], done.failure.op or ""
    if len(left) == 1:
        yield left[0], final
        return
    sample = bench.failing_sample(done) if done.failure.stage == "inference" else None
    avoiding = [change for change in left if sample and not change.is_a_cure and not change.covers(sample)]

    def rank(change: Remedy) -> tuple[bool, bool]:
        return change not in avoiding, not change.text.startswith(f"{op.rpartition('.')[2]} ")

    stuck = []
    for change in sorted(left, key=rank):
        with suppress(Rejected):
            further = bench.attempt(_in_their_order((*done.changes, change), final.changes))
            if change not in avoiding and fails_alike(done.failure, further):
                stuck.append((change, further))
            elif further.failure:
                yield change, further
    yield from stuck


def each_with_its_failure(
    bench: Bench, start: Attempt, found: SearchOutcome, explain: Callable[[Attempt, Remedy], Failure]
) -> SearchOutcome:
    """List the failures that the needed changes get past, from the unchanged model on, each with its reason.

    A change that is wanted anyway is made first, and no build is spent on asking whether it is needed too.
    """
    met, done, final = list[Obstacle](), start, found.attempt
    wanted = tuple(filter(bench.needs().is_wanted_anyway, final.changes))
    with suppress(Rejected):
        if wanted and (with_those := bench.attempt(wanted)).failure:
            done = with_those
    while left := [change for change in final.changes if change not in done.changes]:
        with activity("finding the failure that each change gets past"):
            step = next(_next_steps(bench, done, final), None)
        if step is None:
            met += [Obstacle(done, explain(done, change), change) for change in left]
            break
        change, further = step
        if change.fixes_sizes and why_no_cure(bench, done, further):
            change = replace(change, is_a_cure=False)
        met.append(Obstacle(done, explain(done, change), change))
        done = further
    if unlisted := [change for change in wanted if all(each.change != change for each in met)]:
        met[-1:] = [replace(met[-1], change=change, is_one_of_many=True) for change in (met[-1].change, *unlisted)]
    return replace(found, met=tuple(met))

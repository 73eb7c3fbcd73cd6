"""The sizes for which a module is right: how to find them when it is wrong at others, and how to state them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from triage.narrowing import Boundary, narrow
from triage.programs.onnx import files as onnx_files
from triage.pytorch.progress import ExportProgress
from triage.remedies.bench import Attempt
from triage.remedies.remedy import Remedy, Situation
from triage.samples.onnx.signature import declared_signature
from triage.samples.ranges import Names, SizeRange, sizes_in
from triage.samples.sample import Sample, spelt
from triage.system.progress import activity
from triage.verdicts import Outcome

_EACH_SIZE_UP_TO = 64
_STEPS_TO_DOUBLE = 8
_SMALL_LOWER_ENDS = range(3, 65)
"""A module that fails at 1 alone often has a fault in broadcasting, which has a cure, and people use that size."""


def _ladder(low: int, high: int) -> list[int]:
    """List the sizes to search among: each small one, and then round ones, which a model with strides takes too."""
    sizes, size = [low], low
    while size < high:
        step = 1 if size < _EACH_SIZE_UP_TO else (1 << size.bit_length() - 1) // _STEPS_TO_DOUBLE
        size = min((size // step + 1) * step, high)
        sizes.append(size)
    return sizes


def _last_right_size(situation: Situation, name: str, right: int, wrong: int) -> int:
    ladder = _ladder(*sorted((right, wrong)))

    def probe(index: int) -> Outcome:
        return situation.outcome_at(SizeRange(name, ladder[index], ladder[index]))

    return ladder[narrow(Boundary(ladder.index(right), ladder.index(wrong)), probe).passing]


def _least_size(situation: Situation, known: SizeRange, right: int) -> int:
    """Find a small size that the model itself accepts. The search must be able to try both ends of a range."""
    doubled = (known.low << power for power in range(right.bit_length()) if known.low << power < right)
    taken = (n for n in doubled if situation.outcome_at(SizeRange(known.name, n, n)) is not Outcome.DIFFERENT)
    return next(taken, right)


def _right_part(situation: Situation, known: SizeRange, usual: int, wrong: int) -> SizeRange | None:
    """Find the sizes of one dimension at which the module is right. None if that dimension alone is not to blame."""
    name = known.name

    def outcome_at(size: int) -> Outcome | None:
        return situation.outcome_at(SizeRange(name, size, size)) if known.holds(size) else None

    if outcome_at(wrong) is not Outcome.SAME:
        return None
    for right in (size for size in (usual, wrong * 2, wrong // 8) if outcome_at(size) is Outcome.PASSES):
        end = _last_right_size(situation, name, right, wrong)
        return SizeRange(name, end) if right > wrong else SizeRange(name, _least_size(situation, known, right), end)
    return None


def only_for(parts: Sequence[SizeRange], names: Names) -> Remedy:
    """Make the change that keeps a module to a part of its sizes."""

    def covers(sample: Sample) -> bool:
        sizes = sizes_in(names, sample.shapes)
        return all(part.holds(sizes.get(part.name, part.low)) for part in parts)

    words = f"only for {' and '.join(map(str, parts))}"
    return Remedy(
        words,
        edit=lambda case: case.with_sizes([*case.options.search.sizes, *parts]),
        lacks_only_the_smallest=all(part.high is None and part.low in _SMALL_LOWER_ENDS for part in parts),
        gives_up=words,
        covers=covers,
        fits_the_repro=False,
        is_a_cure=False,
    )


def a_part_of_the_sizes(situation: Situation) -> Iterator[Remedy]:
    """Propose the sizes on the good side of those at which the module is wrong, as far as it is seen to be right."""
    typical = next((sample for sample in situation.samples() if sample.is_made_up), None)
    if typical is None or (failing := situation.failing_sample()) is None:
        return
    names = typical.label.names
    usual, wrong = sizes_in(names, typical.shapes), sizes_in(names, failing.shapes)
    # If the usual sizes pass, only a dimension that differs from them can be to blame.
    suspects = [each for each in typical.label.ranges if usual == wrong or usual[each.name] != wrong.get(each.name)]
    with activity("looking for the sizes at which it is right"):
        found = [_right_part(situation, each, usual[each.name], wrong.get(each.name, 0)) for each in suspects]
    if parts := list(filter(None, found)):
        change = only_for(parts, names)
        fails = f"The module fails for inputs of {spelt(failing.shapes)}, and does not check its sizes."
        hint = " If you need smaller ones, state them with --sizes." if change.lacks_only_the_smallest else ""
        yield replace(change, limit=f"It is {change.text}. {fails}{hint}")


def _dynamic_names(attempt: Attempt, exported: ExportProgress) -> list[str]:
    if exported.interface:
        return [dim for each in exported.interface["inputs"] for dim in each["dims"] if isinstance(dim, str)]
    return declared_signature(onnx_files.load(attempt.run.onnx)).names if attempt.run.onnx else []


def valid_sizes(attempt: Attempt, exported: ExportProgress, is_searched: bool) -> dict[str, tuple[int, int | None]]:
    """State the sizes that a compared module is for, by each dimension that the original leaves dynamic."""
    if attempt.compared is None:
        return {}
    if not attempt.compared.ranges:
        return dict.fromkeys(_dynamic_names(attempt, exported), (1, None))
    passed = [sizes_in(attempt.compared.names, sample.shapes) for sample in attempt.compared.samples]
    is_searched = is_searched or any(change.fixes_sizes for change in attempt.changes)
    found = {}
    for each in attempt.compared.ranges:
        seen = {sizes[each.name] for sizes in passed if each.name in sizes}
        # The search has found no second size that the changed model takes.
        found[each.name] = (min(seen), max(seen)) if is_searched and len(seen) == 1 else (each.low, each.high)
    return found

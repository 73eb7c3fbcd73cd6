"""What a module is held to: samples, and someone to rule on a result that differs."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from triage.case import Case
from triage.programs.data import Data
from triage.samples.compare import Floor, Tolerance
from triage.samples.review import Ruling, SecondOpinion, comparison_of, review
from triage.samples.sample import GIVEN, Sample
from triage.system.errors import BadInput
from triage.trials.records import StageRecord


class CannotRun(Exception):
    def __init__(self, why: str, by_machine: bool = False) -> None:
        super().__init__(why)
        self.by_machine = by_machine

    @property
    def record(self) -> StageRecord:
        return StageRecord().uncompared(f"The module was compiled but not run: {self}.", self.by_machine)


class TooLargeToRun(BadInput):
    def __init__(self, why: object) -> None:
        ways = "Give smaller ones with --input-shape or your own with --input, or stop with --runupto iree-compile"
        super().__init__(f"The module was compiled, but {why}. {ways}.")


Results = Sequence[tuple[Sample, Sequence[Data] | None]]
"""Each sample with the module's outputs, or with None if it failed to run."""


class Reference:
    """What rules on a module's results. This one knows nothing beyond the expected outputs themselves."""

    def second_opinion(self, sample: Sample) -> SecondOpinion:
        """Return what else the reference can say about a sample, such as how far rounding moves its outputs."""
        return SecondOpinion()

    def rulings(self, results: Results, tolerance: Tolerance, random: Collection[int]) -> list[Ruling]:
        """Review each result, up to the first that is wrong. Of the `random` outputs only the shapes count."""
        found: list[Ruling] = []
        for sample, actual in results:
            found.append(review(comparison_of(sample, actual, tolerance, random), self.second_opinion(sample)))
            if found[-1].outcome == "wrong":
                break
        return found

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        """Give each sample the outputs that are expected for its inputs, or None if the reference refuses them."""
        return [None] * len(samples)


@dataclass(frozen=True)
class LaterCalls:
    """The calls that follow the first sample, for a model that has state."""

    samples: Sequence[Sample]
    reference: Reference
    unseen: Collection[int]
    """The outputs whose values are not compared."""
    state: Sequence[str]
    """The names of what a call changes."""
    may_be_kept: bool
    """Whether the export can have kept it, in globals of the module."""


@dataclass(frozen=True)
class Oracle:
    samples: Sequence[Sample]
    """The user's data first. Only a lone sample may be without expected outputs."""
    tolerance: Tolerance
    judge: Reference = field(default_factory=Reference)
    """Rules on a result that differs."""
    recomputes: Reference | None = None
    """Gives other inputs their expected outputs, if anything can. It is nearly always the judge."""
    random: Collection[int] = ()
    """The outputs that depend on a random op."""
    independent: bool = True
    automatic_reference_flags: tuple[str, ...] | None = None
    """The flags of the other compilation, if that is a reference which the user did not name."""
    rounding: float = math.inf
    """Beside such a reference, a relative difference of up to this may be rounding, unless it is gross."""
    no_reference: str = ""
    """Why there are no expected outputs, if that is known."""
    later: LaterCalls | None = None
    is_cut_short: bool = False
    """The machine stopped the reference, so the samples of the search are missing."""

    def __post_init__(self) -> None:
        samples = [*self.samples[:1], *(replace(each, usual=self.samples[0].expected) for each in self.samples[1:])]
        object.__setattr__(self, "samples", samples)

    def rulings(self, results: Results) -> list[Ruling]:
        """Have the judge review each result, up to the first that is wrong. Raises CannotRun."""
        return self.judge.rulings(results, self.tolerance, self.random)


def tolerance_of(case: Case, floor: Floor) -> Tolerance:
    options = case.options
    return replace(Tolerance.of(options.tolerance, options.run_flags, floor), is_hasty=options.is_a_probe)


def given_samples(case: Case) -> list[Sample]:
    has_data = case.inputs or case.expected
    return [Sample.given(case.inputs, case.expected, GIVEN if case.expected else None)] if has_data else []

"""One case's verdicts at the points of a history."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from triage.bisect.answer import Bisection, Observation
from triage.case import Case
from triage.examiner import FLAKY_REPEATS, Examiner
from triage.pipeline import identity
from triage.system.errors import ToolMissing
from triage.toolchains import Toolchain
from triage.verdicts import Outcome, Verdict


class Unbuildable(ToolMissing):
    """A point of the history has no tools."""


class ReproMisleads(Exception):
    """The repro has another history than the case that it came from. The message completes "the repro ..."."""


@dataclass(frozen=True)
class Source:
    """Where the points of a history get their tools."""

    varied: str
    """The project whose tools each point brings."""
    others: Toolchain
    build: str | None = None
    """The user's build command."""
    changing_folders: Sequence[Path] = ()
    """The folders that change from one point to the next."""


@dataclass(frozen=True)
class Point:
    project: str
    name: str
    provide: Callable[[Case], AbstractContextManager[tuple[Case, Toolchain]]]
    """Installs or builds it."""
    source: Source
    host: str | None = None
    """For a torch-mlir commit, the IREE commit that it is built into."""
    set_aside: Callable[[Case, Toolchain, Path], tuple[Case, Toolchain]] = lambda case, tools, folder: (case, tools)
    """Copies what `provide` gave into a folder, if the next point would overwrite it."""

    def __str__(self) -> str:
        return f"{self.project} {self.name[:10] if len(self.name) == 40 else self.name}"


@dataclass
class Prober:
    case: Case
    examiner: Examiner
    last: str
    """How far to run while the failure is not known."""
    original: "Prober | None" = None
    """For the case that this one was reduced from."""
    is_studied: bool = False
    """It is known already whether the failure is flaky."""
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)

    compares_with_the_good_end: ClassVar[bool] = False

    @property
    def knows_the_failure(self) -> bool:
        """Whether the failure is known. If not, the bad end has to show what is sought."""
        return self.examiner.failure is not None

    @property
    def has_a_standard(self) -> bool:
        """Whether any point can be judged now."""
        return self.knows_the_failure

    def begin(self, good: Point) -> None:
        """Take note of the good end, before a history is searched."""

    def require_a_step(self, passing: Point, failing: Point) -> None:
        """Raise NoAnswer if the verdicts on two neighbours do not set them apart."""

    def describe(self, answer: Bisection, passing: Point, failing: Point) -> None:
        """Add to an answer what is known of the change between two neighbours."""

    def identity_at(self, point: Point, last: str) -> object:
        source, build = point.source, [point.source.build] if point.source.build else ()
        case = identity.of_case(
            self.case,
            source.others,
            last,
            varied=source.varied,
            changing_folders=source.changing_folders,
            more_words=build,
        )
        return case, source.changing_folders, point.project, point.name, point.host

    def why_not_bad(self, point: Point, outcome: Outcome) -> str:
        if outcome is Outcome.PASSES:
            return f"The case does not fail on {point}. Name a failing version with --bad."
        return f"{point} does not show this failure: {self.seen_at(point).why}"

    def doubt_the_repro(self, point: Point) -> None:
        """Where the repro does not pass, the original may: a reduction can leave a program that has a second fault."""
        if self.original and self.original.probe(point) is Outcome.PASSES:
            raise ReproMisleads(f"does not pass on {point}")

    def seen_at(self, point: Point) -> Observation:
        return self.seen[point.project, point.name]

    @property
    def seen(self) -> dict[tuple[str, str], Observation]:
        return {at: Observation(*at, found.outcome.value, found.why[:300]) for at, found in self.verdicts.items()}

    def probe(self, point: Point, *, is_bad_end: bool = False, is_likely_an_end: bool = False) -> Outcome:
        """How the failure looks at the bad end is what the other points are held to.

        Until some point has shown the failure, it is not known whether it is flaky here, so each is studied.
        """
        examiner, source = self.examiner, point.source
        last = None if examiner.failure else self.last
        studies = is_bad_end or not (self.is_studied or any(verdict.same for verdict in self.verdicts.values()))

        def answer() -> Verdict:
            try:
                with point.provide(self.case) as (case, toolchain):
                    return examiner.study(case, toolchain, last) if studies else examiner.ask(case, toolchain, last)
            except ToolMissing as error:
                return Verdict(Outcome.DIFFERENT, why=str(error))

        question = (self.identity_at(point, last or examiner.last_stage(source.others)), studies)
        found = self.verdicts[point.project, point.name] = examiner.recall(question, answer, at=point.name)
        if is_bad_end or (studies and not found.guessed):
            examiner.learn(found)
        elif found.flaky:
            examiner.repeats = FLAKY_REPEATS
        if is_likely_an_end and self.original and found.outcome is not Outcome.DIFFERENT:
            # While the tools are there, so that confirming the answer needs no further build.
            self.original.probe(point)
        return found.outcome

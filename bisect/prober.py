"""One case's verdicts at the points of a history."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from triage.bisect.answer import Seen
from triage.errors import ToolMissing
from triage.pipeline import Case, Examiner, Outcome, Verdict, identity
from triage.toolchains import Toolchain


class Unbuildable(ToolMissing):
    """A point of the history has no tools."""


@dataclass(frozen=True)
class Source:
    """Where the points of a history get their tools."""

    varied: str
    """The project whose tools each point brings."""
    others: Toolchain
    build: str | None = None
    """The user's build command."""
    moved: Sequence[Path] = ()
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


@dataclass
class Prober:
    case: Case
    examiner: Examiner
    last: str
    """How far to run while the failure is not known."""
    verdicts: dict[tuple[str, str], Verdict] = field(default_factory=dict)

    def seen_at(self, point: Point) -> Seen:
        return self.seen[point.project, point.name]

    @property
    def seen(self) -> dict[tuple[str, str], Seen]:
        return {at: Seen(*at, found.outcome.value, found.why[:300]) for at, found in self.verdicts.items()}

    def probe(self, point: Point, is_bad_end: bool = False) -> Outcome:
        """How the failure looks at the bad end is what the other points are held to."""
        examiner, source = self.examiner, point.source
        last = None if examiner.failure else self.last

        def answer() -> Verdict:
            try:
                with point.provide(self.case) as (case, toolchain):
                    return examiner.study(case, toolchain, last) if is_bad_end else examiner.ask(case, toolchain, last)
            except ToolMissing as error:
                return Verdict(Outcome.DIFFERENT, why=str(error))

        case = identity.of_case(
            self.case,
            source.others,
            last or examiner.last_stage(source.others),
            varied=source.varied,
            moved=source.moved,
            more_words=[source.build] if source.build else (),
        )
        question = (case, source.moved, point.project, point.name, point.host, is_bad_end)
        found = self.verdicts[point.project, point.name] = examiner.recall(question, answer, at=point.name)
        if is_bad_end:
            examiner.learn(found)
        return found.outcome

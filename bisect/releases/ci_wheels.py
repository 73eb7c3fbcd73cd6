"""The rung between nightlies and builds: one IREE commit, from the wheels of its CI."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from requests import RequestException

from triage.bisect.answer import Bisection, Suspect
from triage.bisect.history.ranges import History
from triage.bisect.history.repositories import subject_of
from triage.bisect.ladder import Rung
from triage.bisect.prober import Point, Prober, Source
from triage.bisect.releases.ci_artifacts import Artifacts, NoWheel
from triage.case import Case
from triage.system.errors import NoAnswer
from triage.toolchains import Toolchain, cache
from triage.toolchains.requirements import IREE_COMPANIONS

_MISSES_IN_A_ROW = 25
"""Artifacts expire with age, so after so many the rest of the range is taken to have none."""
_UNREACHABLE = "GitHub cannot be reached."


class CiWheels:
    def __init__(self, token: str, toolchain: Toolchain) -> None:
        self.artifacts, self.toolchain = Artifacts(token), toolchain.using("torch-mlir", None)
        self.trouble: str | None = None
        """Why GitHub is not asked any more."""
        self.missing: set[str] = set()
        self._misses = 0

    def _commits(self, history: History | None, answer: Bisection) -> tuple[list[str], Callable[[str], str]]:
        """From the older end to the newer, and how to get a subject. Without a clone, GitHub lists them."""
        if history:
            return history.commits, partial(subject_of, history.repo)
        try:
            subjects = self.artifacts.commits_between(*answer.commits["iree"])
        except RequestException:
            raise NoAnswer(_UNREACHABLE) from None
        if not subjects:
            raise NoAnswer("GitHub lists no commits between the two releases.")
        return [answer.commits["iree"][0], *subjects], subjects.__getitem__

    def _install(self, request: cache.Request) -> None:
        if self.trouble:
            raise NoWheel("its wheel was not asked for")
        try:
            cache.ensure(request)
            self._misses = 0
        except NoWheel:
            self._misses += 1
            if self._misses == _MISSES_IN_A_ROW:
                self.trouble = f"{_MISSES_IN_A_ROW} commits in a row have no wheel any more."
            raise
        except (NoAnswer, cache.NoPython) as error:
            self.trouble = str(error)
            raise NoWheel("its wheel could not be had") from None

    def _download(self, commit: str, folder: Path) -> list[Path]:
        try:
            return self.artifacts.wheels(commit, folder)
        except RequestException:
            raise NoAnswer(_UNREACHABLE) from None

    @contextmanager
    def _provide(self, commit: str, case: Case) -> Iterator[tuple[Case, Toolchain]]:
        request = cache.Request("iree", f"ci-{commit}", IREE_COMPANIONS, download=partial(self._download, commit))
        try:
            self._install(request)
        except NoWheel:
            self.missing.add(commit)
            raise
        try:
            yield case, self.toolchain.using("iree", str(request.folder))
        finally:
            cache.release(request.folder)

    def bisect(
        self, prober: Prober, history: History | None, suspects: Sequence[Suspect], answer: Bisection
    ) -> tuple[Point, Point]:
        """The passing and the failing commit. The answer is filled in."""
        commits, subject = self._commits(history, answer)
        source = Source("iree", self.toolchain)
        points = [Point("iree", commit, partial(self._provide, commit), source) for commit in commits]
        rung = Rung(prober, points, suspects=[each.sha for each in suspects], shown=answer.commits.get("iree", ()))
        try:
            found = rung.search(*rung.ends(history.change if history else str(answer.change)))
        finally:
            answer.probes += [seen for seen in prober.seen.values() if seen.at not in self.missing]
        if len(points) > 2 and found.hidden == range(1, len(points) - 1):
            raise NoAnswer(f"None of them can tell. For {points[-2]}: {prober.seen_at(points[-2]).why}.")
        rung.record_commits(answer, found, subject)
        answer.probed_with = "CI wheels"
        return points[found.passing], points[found.failing]

"""The cheap rung: released wheels."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from packaging.version import Version

from triage.bisect import ladder
from triage.bisect.answer import NAMES, Bisection, Question
from triage.bisect.prober import Point, Prober, Source
from triage.bisect.search import Boundary
from triage.errors import BadInput, NoAnswer, ToolMissing, TriageError, did_you_mean
from triage.pipeline import Case
from triage.processes import thread_pool
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version, release_order, releases

NIGHTLIES = "https://iree.dev/pip-release-links.html"
OLDEST = {"iree": "20240410.859", "torch": "2.1.0", "torch-mlir": "0"}
"""Older releases are only tried if an end names one."""


def whose_releases(question: Question, toolchain: Toolchain) -> str:
    """torch-mlir keeps few wheels, but every IREE release has one of its commits built in."""
    if question.repo != "torch-mlir":
        return question.repo
    ends = [end for end in (question.good, question.bad) if end]
    if not ends and not toolchain.spec.torch_mlir:
        return "iree"
    own = releases("torch-mlir", toolchain.spec.find_links, nightlies=True)
    return "torch-mlir" if len(own) > 1 and all(end in own for end in ends) else "iree"


class Releases:
    def __init__(self, project: str, toolchain: Toolchain) -> None:
        # With IREE's wheels standing in for torch-mlir's history, its own torch-mlir must do the lowering.
        self.project = project
        self.toolchain = (
            toolchain.using("torch-mlir", None) if project == "iree" and toolchain.spec.torch_mlir else toolchain
        )

    def _at(self, version: str, links: tuple[str, ...]) -> Toolchain:
        spec = self.toolchain.spec
        with suppress(TriageError):
            if (
                not spec.source(self.project)
                and not spec.as_of
                and Version(self.toolchain.tools(self.project).version).public == version
            ):
                return Toolchain(spec)
        spec = spec.using(self.project, version)
        return Toolchain(
            replace(spec, find_links=(*spec.find_links, *links), as_of=None if self.project == "torch" else spec.as_of)
        )

    @contextmanager
    def _provide(self, version: str, links: tuple[str, ...], case: Case) -> Iterator[tuple[Case, Toolchain]]:
        toolchain = self._at(version, links)
        try:
            toolchain.tools(self.project)
            yield case, toolchain
        finally:
            toolchain.release()

    def points(self, versions: Sequence[str], links: tuple[str, ...] = ()) -> list[Point]:
        source = Source(self.project, self.toolchain)
        own = [links if Version(version).is_prerelease or version not in self.stable else () for version in versions]
        return [
            Point(self.project, v, partial(self._provide, v, more), source)
            for v, more in zip(versions, own, strict=True)
        ]

    @property
    def stable(self) -> list[str]:
        return releases(self.project, self.toolchain.spec.find_links)

    def _search(self, prober: Prober, points: list[Point], good: int | None, bad: int, pool: Executor) -> Boundary:
        def install(point: Point) -> None:
            with suppress(TriageError), point.provide(prober.case):
                pass

        def prefetch(indices: Sequence[int]) -> None:
            # A torch is too large to fetch on a guess.
            for point in (points[index] for index in indices if self.project != "torch"):
                if not (prober.examiner.journal and prober.examiner.journal.mentions(point.name)):
                    pool.submit(install, point)

        return ladder.search(prober, points, good, bad, prefetch=prefetch)

    def _history(self, ends: Sequence[str]) -> list[str]:
        project, known = self.project, self.stable
        if not known:
            raise ToolMissing(f"The package index lists no release of {NAMES[project]} for this machine.")
        for end in ends:
            if end not in known and end not in releases(project, self.toolchain.spec.find_links, nightlies=True):
                raise BadInput(f"{end} is not a release of {NAMES[project]}.{did_you_mean(end, known)}")
        order = partial(release_order, project)
        oldest = min(map(order, [OLDEST[project], *ends]))
        return sorted({*(version for version in known if order(version) >= oldest), *ends}, key=order)

    def _start(self, question: Question, failed_on: str | None) -> str:
        if question.bad:
            return question.bad
        version = failed_on or self.toolchain.tools(self.project).version
        if not is_version(version):
            raise NoAnswer(f"{NAMES[self.project]} here is a {version}, not a release. Name a failing one with --bad.")
        return Version(version).public

    def bisect(
        self, question: Question, prober: Prober, answer: Bisection, failed_on: str | None
    ) -> tuple[Point, Point]:
        """The passing and the failing release. The answer is filled in."""
        bad = self._start(question, failed_on)
        versions = self._history([end for end in (question.good, bad) if end and (end != bad or question.bad)])
        if bad not in versions:
            versions = sorted([*versions, bad], key=partial(release_order, self.project))
        points = self.points(versions)
        with thread_pool(1) as pool:
            try:
                good = versions.index(question.good) if question.good else None
                found = self._search(prober, points, good, versions.index(bad), pool)
            finally:
                for point in points if question.whole_timeline and prober.examiner.failure else ():
                    prober.probe(point)
            if finer := self._nightlies(question, versions[found.before], versions[found.after]):
                points = [points[found.before], *self.points(*finer), points[found.after]]
                ends = (0, len(points) - 1) if found.change == "broke" else (len(points) - 1, 0)
                found = self._search(prober, points, *ends, pool)
        ladder.record(answer, prober, points, found)
        answer.releases = (points[found.before].name, points[found.after].name)
        return points[found.passing], points[found.failing]

    def _nightlies(self, question: Question, before: str, after: str) -> tuple[list[str], tuple[str, ...]] | None:
        """The nightlies between two releases, and where they are."""
        if self.project == "torch":
            return None
        given, order = self.toolchain.spec.find_links, partial(release_order, self.project)
        page = os.environ.get("TRIAGE_NIGHTLIES", NIGHTLIES)
        public = (page,) if page and question.nightlies and self.project == "iree" else ()
        for links in dict.fromkeys([public, ()]):
            with suppress(ToolMissing):
                listed = releases(self.project, (*given, *links), nightlies=True) if given or links else []
                if between := [v for v in listed if order(before) < order(v) < order(after) and v not in self.stable]:
                    return between, links
        return None

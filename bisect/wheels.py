"""The cheap rung: released wheels."""

import os
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from packaging.version import Version

from triage.bisect.answer import NAMES, Bisection, Question
from triage.bisect.ladder import Rung
from triage.bisect.prober import Point, Prober, Source
from triage.case import Case
from triage.system.errors import BadInput, NoAnswer, ToolMissing, TriageError, did_you_mean
from triage.system.processes import thread_pool
from triage.toolchains import Toolchain
from triage.toolchains.index import day_in, is_version, release_order, releases

NIGHTLIES = "https://iree.dev/pip-release-links.html"
OLDEST = {"iree": "20240410.859", "torch": "2.1.0", "torch-mlir": "0"}
"""Older releases are only tried if an end names one."""


@dataclass(frozen=True)
class Origin:
    """What a wheel says of itself."""

    commit: str | None = None
    built: date | None = None


def whose_releases(question: Question, toolchain: Toolchain) -> str:
    """Choose the project whose releases are searched.

    torch-mlir keeps few wheels, but every IREE release has one of its commits built in.
    """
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
        self._origins: dict[str, Origin] = {}
        self._links: dict[str, tuple[str, ...]] = {}
        """Where each version is, if it is not on the index."""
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
    def _installed(self, version: str) -> Iterator[Toolchain]:
        toolchain = self._at(version, self._links.get(version, ()))
        try:
            tools = toolchain.tools(self.project)
            self._origins[version] = Origin(tools.commit, tools.built)
            yield toolchain
        finally:
            toolchain.release()

    @contextmanager
    def _provide(self, version: str, case: Case) -> Iterator[tuple[Case, Toolchain]]:
        with self._installed(version) as toolchain:
            yield case, toolchain

    def points(self, versions: Sequence[str], links: tuple[str, ...] = ()) -> list[Point]:
        source = Source(self.project, self.toolchain)
        self._links |= {version: links for version in versions if version not in self.stable}
        return [Point(self.project, version, partial(self._provide, version), source) for version in versions]

    @property
    def stable(self) -> list[str]:
        return releases(self.project, self.toolchain.spec.find_links)

    def origin(self, version: str) -> Origin:
        """A release that was not installed in this run, since the journal had its verdict, is installed for it."""
        if version not in self._origins and self.project == "iree":
            with suppress(TriageError), self._installed(version):
                pass
        return self._origins.setdefault(version, Origin())

    def in_order(self, versions: Collection[str]) -> list[str]:
        """Sort versions, oldest first.

        An IREE release is one of the nightlies of its number, and more of those may follow it.
        """
        of_nightlies = {Version(version).base_version for version in versions if Version(version).is_prerelease}

        def order(version: str) -> tuple[object, ...]:
            if self.project != "iree":
                return release_order(self.project, version)
            day = self.origin(version).built if version in of_nightlies else day_in(version)
            return *release_order("iree", Version(version).base_version), day or date.max, Version(version)

        return sorted(set(versions), key=order)

    def _rung(self, prober: Prober, points: list[Point], pool: Executor) -> Rung:
        def install(point: Point) -> None:
            with suppress(TriageError), point.provide(prober.case):
                pass

        def prefetch(indices: Sequence[int]) -> None:
            # A torch is too large to fetch on a guess.
            for point in (points[index] for index in indices if self.project != "torch"):
                if not (prober.examiner.journal and prober.examiner.journal.mentions(point.name)):
                    pool.submit(install, point)

        return Rung(prober, points, prefetch=prefetch)

    def _history(self, ends: Sequence[str], links: tuple[str, ...]) -> list[str]:
        project, known = self.project, self.stable
        if not known:
            raise ToolMissing(f"The package index lists no release of {NAMES[project]} for this machine.")
        for end in ends:
            if end not in known and end not in self._listed(links):
                raise BadInput(f"{end} is not a release of {NAMES[project]}.{did_you_mean(end, known)}")
        order = partial(release_order, project)
        oldest = min(map(order, [OLDEST[project], *ends]))
        return [*(version for version in known if order(version) >= oldest), *ends]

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
        bad, links = self._start(question, failed_on), self._public_nightlies(question)
        named = [end for end in (question.good, question.bad) if end]
        versions = self.in_order([*self._history(named, links), bad])
        with thread_pool(1) as pool:
            rung = self._rung(prober, self.points(versions, links), pool)
            try:
                good = versions.index(question.good) if question.good else None
                found = rung.search(good, versions.index(bad), is_cheap=True)
            finally:
                for point in rung.points if question.whole_timeline and prober.has_a_standard else ():
                    prober.probe(point)
            before, after = rung.points[found.before], rung.points[found.after]
            if finer := self._nightlies(before.name, after.name, links):
                rung = self._rung(prober, [before, *self.points(*finer), after], pool)
                found = rung.search(*rung.ends(found.change), is_cheap=True)
        rung.record(answer, found)
        answer.releases = (rung.points[found.before].name, rung.points[found.after].name)
        return rung.points[found.passing], rung.points[found.failing]

    def _public_nightlies(self, question: Question) -> tuple[str, ...]:
        page = os.environ.get("TRIAGE_NIGHTLIES", NIGHTLIES)
        return (page,) if page and question.nightlies and self.project == "iree" else ()

    def _listed(self, links: tuple[str, ...]) -> list[str]:
        """List the releases, with the nightlies. A page that cannot be reached lists none."""
        with suppress(ToolMissing):
            return releases(self.project, (*self.toolchain.spec.find_links, *links), nightlies=True)
        return []

    def _nightlies(self, before: str, after: str, public: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]] | None:
        """The nightlies between two releases, and where they are."""
        low, high = (release_order(self.project, Version(end).base_version) for end in (before, after))
        for links in dict.fromkeys([public, ()]) if self.project != "torch" else ():
            listed = set(self._listed(links)) - set(self.stable) if links or self.toolchain.spec.find_links else ()
            near = [v for v in listed if low <= release_order(self.project, Version(v).base_version) <= high]
            ordered = self.in_order([before, *near, after])
            if between := ordered[ordered.index(before) + 1 : ordered.index(after)]:
                return between, links
        return None

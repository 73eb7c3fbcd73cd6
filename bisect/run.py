"""Go down the ladder: releases, ranges, suspects, commits."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from triage.bisect import checkout, suspects
from triage.bisect.answer import Bisection, Question, compare_link
from triage.bisect.commits import Builder, bisect_commits
from triage.bisect.prober import Point, Prober
from triage.bisect.ranges import torch_mlir_pin, torch_mlir_range
from triage.bisect.releases import Releases, whose_releases
from triage.bisect.repositories import Repositories, commit_of, first_parents, open_repository, project_of
from triage.errors import BadInput, NoAnswer
from triage.failures import Failure
from triage.files import Journal
from triage.own_files import seal_of
from triage.pipeline import Case, Examiner, Match, Outcome, Shortcuts
from triage.progress import activity
from triage.stages import STAGES
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version, release_order
from triage.toolchains.tools import source_of


@dataclass(frozen=True)
class Subject:
    """What is bisected, and what is known of it."""

    case: Case
    """The repro if there is one, since it is cheaper to probe."""
    toolchain: Toolchain
    failure: Failure | None = None
    original: Case | None = None
    versions: dict[str, str] | None = None
    ops: Sequence[str] = ()
    failing_pass: str | None = None
    last: str = STAGES[-1]


class _ReproMisleads(Exception):
    """The repro changes at another place than the case that it came from. The message says where."""


def _source(question: Question) -> Path | None:
    if question.build_dir is None or question.build:
        return None
    if (source := source_of(question.build_dir)) is None:
        raise BadInput(f"{question.build_dir} is not a configured CMake tree: it has no CMakeCache.txt.")
    return source


class _Bisector:
    def __init__(self, question: Question, subject: Subject, folder: Path, stack: ExitStack) -> None:
        self.question, self.subject, self.folder, self.stack = question, subject, folder, stack
        journal = Journal(folder / "bisect.journal", question.fresh)
        # No shortcuts: a warm interpreter would keep the modules of an earlier build.
        self.examiner = Examiner(subject.failure, Match.OTHER_BUILD, journal=journal, shortcuts=Shortcuts())
        self.probers: list[Prober] = []
        self.answer = Bisection(question.repo)
        source = _source(question)
        self.source = open_repository(source) if source else None
        self.repositories = Repositories([*filter(None, [source]), *question.checkouts], question.repo, question.clone)
        self.builder: Builder | None = None
        self.upstream: dict[str, list[str]] = {}
        if self.source:
            checkout.recover(self.source)
        if question.build or question.build_dir:
            self.builder = self._open_builder()

    def _open_builder(self) -> Builder:
        """Before any probe, so that a tree that may not be moved is refused at once."""
        question = self.question
        if self.source:
            project = project_of(self.source) or question.repo
            tree = self.stack.enter_context(checkout.borrowed(self.source))
        else:
            project = question.repo if self.repositories.own(question.repo) else "iree"
            if (repo := self.repositories.own(project)) is None:
                raise BadInput("--build needs --checkout PATH, a clone of the project to build.")
            # The name cannot be foreseen, so a work tree of that name is one that triage made here.
            folder = self.folder / f"worktree-{seal_of(self.folder, create=True)[:8]}"
            tree = self.stack.enter_context(checkout.separate(repo, folder))
        failure = self.subject.failure
        runs = (
            failure.stage == "inference"
            if failure
            else self.subject.last == "inference" and self.subject.case.format != "mlir"
        )
        return Builder(
            project,
            tree,
            question=question,
            toolchain=self.subject.toolchain,
            folder=self.folder,
            runs=runs or bool(self.subject.case.inputs),
        )

    def _prober(self, case: Case) -> Prober:
        self.probers.append(Prober(case, self.examiner, self.subject.last))
        return self.probers[-1]

    def _given_commits(self) -> tuple[str, tuple[str, str]] | None:
        """The two ends, if they name commits and not releases."""
        ends = [end for end in (self.question.good, self.question.bad) if end]
        if all(
            is_version(end) and not end.startswith("v") and (len(end) < 7 or "." in end or len(end) == 8)
            for end in ends
        ):
            return None
        project = self.builder.project if self.builder else self.question.repo
        if (repo := self.repositories.own(project) or self.repositories.having(project, *ends)) is None:
            raise BadInput(f"{ends[0]} is not a version. To bisect commits, give --checkout or --build-dir.")
        if not self.question.good:
            raise BadInput("To bisect commits, name a passing one with --good. --bad defaults to HEAD.")
        found = [commit_of(repo, end) for end in (self.question.good, self.question.bad or "HEAD")]
        for end, commit in zip((self.question.good, self.question.bad), found, strict=True):
            if commit is None:
                raise BadInput(f"{end} is not a commit of {repo.working_dir}.")
        return project, (str(found[0]), str(found[1]))

    def _map_ranges(self, prober: Prober) -> None:
        answer = self.answer
        project, (before, after) = answer.project, answer.releases
        ends = [prober.verdicts[project, version].versions.get(f"{project}-commit") for version in (before, after)]
        if project == "torch":
            answer.links["torch"] = compare_link("torch", f"v{before}", f"v{after}")
        if not (ends[0] and ends[1]):
            return
        answer.commits[project] = self.upstream[project] = [ends[0], ends[1]]
        answer.links[project] = compare_link(project, ends[0], ends[1])
        if (iree := self.repositories.having("iree", ends[0], ends[1])) is None:
            return
        answer.reached = "ranges"
        answer.range_sizes["iree"] = len(first_parents(iree, ends[0], ends[1]))
        old, new = torch_mlir_pin(iree, ends[0]), torch_mlir_pin(iree, ends[1])
        if not (old and new):
            return
        answer.commits["torch-mlir"] = [old, new]
        wanted = self.question.repo == "torch-mlir" or self.repositories.own("torch-mlir")
        if (
            wanted
            and (torch_mlir := self.repositories.having("torch-mlir"))
            and (span := torch_mlir_range(iree, torch_mlir, ends[0], ends[1]))
        ):
            old, new = self.upstream["torch-mlir"] = [span.before, span.after]
            answer.range_sizes["torch-mlir"] = len(span.commits(torch_mlir))
            answer.notes += span.notes
        answer.links["torch-mlir"] = compare_link("torch-mlir", old, new)

    def _guess(self, project: str, ends: Sequence[str] | None) -> None:
        failure = self.examiner.failure
        if ends and failure and (repo := self.repositories.having(project, *ends)):
            commits = first_parents(repo, ends[0], ends[1]) or first_parents(repo, ends[1], ends[0])
            ops = self.subject.ops or suspects.ops_of(self.subject.case)
            words = suspects.clues(failure, ops, self.subject.failing_pass)
            with activity("ranking suspects"):
                self.answer.suspects = suspects.rank(repo, commits, words, self.answer.change or "")

    def _holds_for_original(self, ends: tuple[Point, Point]) -> bool | None:
        """Whether the original changes at the same place. If it shows the failure on both sides, the repro misled."""
        if self.subject.original is None:
            return None
        whole = self._prober(self.subject.original)
        with activity("confirming on the original case"):
            failing, passing = whole.probe(ends[1]), whole.probe(ends[0])
        if (failing, passing) == (Outcome.SAME, Outcome.PASSES):
            return True
        if passing is Outcome.SAME or failing is Outcome.PASSES:
            raise _ReproMisleads(self.answer.summary())
        seen = "; ".join(
            f"on {s.at[:14]} it {'passes' if s.outcome == 'passes' else 'gives: ' + s.why}" for s in whole.seen.values()
        )
        self.answer.notes.append(f"This is the repro's answer. The original case cannot confirm it: {seen}.")
        return False

    def _by_releases(self, prober: Prober) -> tuple[Point, Point]:
        question, subject = self.question, self.subject
        project = whose_releases(question, subject.toolchain)
        try:
            ends = Releases(project, subject.toolchain).bisect(
                question, prober, self.answer, (subject.versions or {}).get(project)
            )
        finally:
            self.answer.probes = sorted(prober.seen.values(), key=lambda seen: release_order(project, seen.at))
        self._map_ranges(prober)
        self._guess(question.repo, self.upstream.get(question.repo))
        return ends

    def run(self) -> None:
        subject, answer = self.subject, self.answer
        commits: tuple[str, str] | None = None
        if given := self._given_commits():
            project, commits = given
            if self.builder is None:
                self._guess(project, commits)
                raise NoAnswer("Commits cannot be probed without a build. Give --build-dir or --build.")
        else:
            answer.confirmed = self._holds_for_original(self._by_releases(self._prober(subject.case)))
            if self.builder and (span := self.upstream.get(self.builder.project)):
                commits = (span[0], span[1]) if answer.change == "broke" else (span[1], span[0])
            elif self.builder:
                answer.notes.append("The releases could not be mapped to commits. Add --checkout with IREE's clone.")
        if self.builder and commits:
            self._by_commits(self.builder, self._prober(subject.case), commits, given=bool(given))
        found = [verdict for prober in self.probers for verdict in prober.verdicts.values()]
        if any(verdict.guessed for verdict in found):
            answer.notes.append(
                "A guess: some crashes could not be compared by signature, as when they have no symbols, so any with "
                "the same signal counted as this one. This may be the change of another crash."
            )
        if self.examiner.repeats > 1:
            answer.notes.append(
                f"The failure is flaky, so a version counted as good only after {self.examiner.repeats} passing runs."
            )

    def _by_commits(self, builder: Builder, prober: Prober, ends: tuple[str, str], *, given: bool) -> None:
        answer = self.answer
        try:
            found = bisect_commits(builder, prober, *ends, answer)
            answer.confirmed = self._holds_for_original(found)
            if answer.hidden:
                self._guess(answer.project, answer.commits[answer.project])
        except NoAnswer as why:
            if given:
                raise
            answer.notes.append(f"The builds got no further than the releases. {why}")
        finally:
            answer.probes += prober.seen.values()
            if builder.built and self.source:
                answer.notes.append(
                    f"{self.question.build_dir} holds the last probe's tools. Build it again before you use it."
                )


def bisect(question: Question, subject: Subject, folder: Path) -> Bisection:
    """Where the failure came or went. Without an answer, `change` is None and the first note says why."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            bisector = _Bisector(question, subject, folder.absolute(), stack)
            try:
                bisector.run()
            except NoAnswer as why:
                bisector.answer.notes.insert(0, str(why))
    except _ReproMisleads as elsewhere:
        assert subject.original
        whole = replace(subject, case=subject.original, original=None)
        answer = bisect(replace(question, fresh=False), whole, folder)
        answer.notes.append(f"The original case was bisected, since the repro changes elsewhere: {elsewhere}.")
        return answer
    answer = bisector.answer
    answer.notes += dict.fromkeys(bisector.repositories.problems if answer.reached != "commits" else ())
    return answer

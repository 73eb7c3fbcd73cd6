"""Go down the ladder: releases, nightlies, the wheels of IREE's CI, builds. Suspects steer the last two."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from triage.bisect.answer import Bisection, Question
from triage.bisect.builds.builder import Builder
from triage.bisect.builds.commits import CommitSearch, Sources
from triage.bisect.ci_wheels import CiWheels
from triage.bisect.crossing import locate
from triage.bisect.prober import Point, Prober, ReproMisleads
from triage.bisect.ranges import History, history_between
from triage.bisect.remaining import Remaining
from triage.bisect.repositories import commit_of, project_of
from triage.bisect.slower import Timer
from triage.bisect.suspects.clues import Clues, clues_of, ops_of
from triage.bisect.suspects.guesses import Guesser
from triage.bisect.wheels import Releases, whose_releases
from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.stages import STAGES
from triage.system import github_api
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import Journal
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version
from triage.toolchains.targets import backend_in
from triage.trials.trial import Shortcuts
from triage.verdicts import Match, Outcome


@dataclass(frozen=True)
class BisectedCase:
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

    @property
    def is_run(self) -> bool:
        """Whether a probe needs the runtime."""
        if self.failure:
            return self.failure.stage == "inference" or bool(self.case.inputs)
        return bool(self.case.inputs) or (self.last == "inference" and not self.case.is_mlir)


def _names_a_release(end: str) -> bool:
    """Tell whether an end is a release. A commit's hash may be all digits, too."""
    return is_version(end) and not end.startswith("v") and (len(end) < 7 or "." in end or len(end) == 8)


class _Bisector:
    def __init__(self, question: Question, subject: BisectedCase, folder: Path, stack: ExitStack) -> None:
        self.question, self.subject, self.stack = question, subject, stack
        journal = Journal(folder / "bisect.journal", question.fresh)
        # No shortcuts: a warm interpreter would keep the modules of an earlier build.
        self.examiner = Examiner(subject.failure, Match.OTHER_BUILD, journal=journal, shortcuts=Shortcuts())
        self.probers: list[Prober] = []
        self.answer = Bisection(question.repo, slower=question.slower)
        self.sources = Sources(question)
        self.repositories = self.sources.repositories
        self.guesser = Guesser(self.repositories, self._clues)
        self.remaining = Remaining(question, self.answer, self.guesser)
        self.builder: Builder | None = None
        # Before any probe, so that a tree that may not be moved is refused at once.
        if question.build or question.build_dir:
            project, tree = stack.enter_context(self.sources.tree_to_build(folder, subject.case))
            runs = subject.is_run or question.slower == "run"
            self.builder = Builder(
                project, tree, question=question, toolchain=subject.toolchain, folder=folder, runs=runs
            )

    def _clues(self) -> Clues | None:
        subject, failure = self.subject, self.examiner.failure
        if failure is None:
            return None
        failure = replace(failure, reason=subject.failure.reason) if subject.failure else failure
        options = subject.case.options
        back_end = None if subject.case.has_own_command else backend_in(options.compile_flags) or options.backend
        return clues_of(failure, subject.ops or ops_of(subject.case), subject.failing_pass, self.answer.place, back_end)

    def _prober(self) -> Prober:
        """Make a new prober. Each rung has its own."""
        subject, examiner = self.subject, self.examiner
        if self.question.slower:
            return Timer(subject.case, examiner, subject.last, what=self.question.slower, stack=self.stack)
        original = Prober(subject.original, examiner, subject.last, is_studied=True) if subject.original else None
        prober = Prober(subject.case, examiner, subject.last, original, is_studied=self.answer.change is not None)
        self.probers += filter(None, [prober, original])
        return prober

    def _given_history(self) -> tuple[str, History] | None:
        """The project and the commits between the two ends, if those name commits and not releases."""
        question = self.question
        ends = [end for end in (question.good, question.bad) if end]
        if all(map(_names_a_release, ends)):
            return None
        project = self.builder.project if self.builder else question.repo
        if (repo := self.repositories.own(project) or self.repositories.having(project, *ends)) is None:
            raise BadInput(f"{ends[0]} is not a version. To bisect commits, give --checkout or --build-dir.")
        if not question.good:
            raise BadInput("To bisect commits, name a passing one with --good. --bad defaults to HEAD.")
        names = (question.good, question.bad or "HEAD")
        good, bad = (commit_of(repo, name) for name in names)
        if good is None or bad is None:
            raise BadInput(f"{names[good is not None]} is not a commit of {repo.working_dir}.")
        return project, history_between(repo, good, bad)

    def _confirm(self, prober: Prober, ends: tuple[Point, Point]) -> None:
        """See whether the original changes at the same place. If it fails or passes on both sides, the repro misled."""
        if (whole := prober.original) is None:
            return
        with activity("confirming on the original case"):
            # The one that is built goes first.
            latest = list(prober.verdicts)[-1:]
            outcomes = {p.name: whole.probe(p) for p in sorted(ends, key=lambda p: (p.project, p.name) not in latest)}
        passing, failing = (outcomes[point.name] for point in ends)
        if passing is Outcome.SAME or failing is Outcome.PASSES:
            raise ReproMisleads(f"changes elsewhere: {self.answer.summary()}")
        self.answer.confirmed = (failing, passing) == (Outcome.SAME, Outcome.PASSES)
        if not self.answer.confirmed:
            seen = "; ".join(
                f"on {s.at[:14]} it {'passes' if s.outcome == 'passes' else 'gives: ' + s.why}"
                for s in map(whole.seen_at, ends)
            )
            self.answer.notes.append(f"This is the repro's answer. The original case cannot confirm it: {seen}.")

    def _by_releases(self) -> None:
        subject, prober = self.subject, self._prober()
        project = whose_releases(self.question, subject.toolchain)
        releases = Releases(project, subject.toolchain)
        try:
            ends = releases.bisect(self.question, prober, self.answer, (subject.versions or {}).get(project))
        finally:
            seen = {each.at: each for each in prober.seen.values()}
            self.answer.probes = [seen[version] for version in releases.in_order(seen)]
        self._confirm(prober, ends)
        if project == "iree" and self.question.passes and not self.question.slower and locate.applies(prober):
            self.answer.place = locate.locate(prober, *ends, str(self.answer.change))
            self.answer.of_the_repro = subject.original is not None
        self.remaining.after_releases([releases.origin(version) for version in self.answer.releases])

    def _by_ci_wheels(self) -> None:
        answer, history = self.answer, self.remaining.histories.get("iree")
        if not self.question.ci_wheels or (history is None and "iree" not in answer.commits):
            return
        if (history and project_of(history.repo) != "iree") or (token := github_api.token()) is None:
            return
        wheels, prober = CiWheels(token, self.subject.toolchain), self._prober()
        try:
            suspects = self.guesser.among("iree", history) if history else []
            self._confirm(prober, wheels.bisect(prober, history, suspects, answer))
            self.remaining.after_commits()
        except NoAnswer as why:
            answer.notes.append(f"The wheels of IREE's CI narrow it no further. {wheels.trouble or why}")
        else:
            answer.notes += [f"Some wheels of IREE's CI were not tried. {wheels.trouble}"] if wheels.trouble else []

    def _by_builds(self, builder: Builder, history: History) -> None:
        answer, prober = self.answer, self._prober()
        search, bump = CommitSearch(builder, prober, self.guesser, answer), answer.commit and answer.summary()
        try:
            ends = None
            if not (answer.commit and builder.project == "iree"):
                # An IREE wheel has its own IREE too, so it does not show what torch-mlir alone does at its pin.
                ends = search.over(history, answer.commits.get("iree", ()))
            if answer.commit and answer.project == "iree":
                ends = search.inside_the_bump() or ends
            elif bump:
                answer.notes.append(f"In IREE, it was {bump}")
            if ends:
                self._confirm(prober, ends)
                self.remaining.after_commits()
        except NoAnswer as why:
            if answer.change is None:
                raise
            answer.notes.append(f"The builds got no further than the wheels. {why}")
        finally:
            answer.probes += prober.seen.values()
            answer.builds = builder.builds
            if builder.builds and self.sources.in_build_dir:
                answer.notes.append(
                    f"{self.question.build_dir} holds the last probe's tools. Build it again before you use it."
                )

    def run(self) -> None:
        answer, histories = self.answer, self.remaining.histories
        if given := self._given_history():
            histories[given[0]] = given[1]
        else:
            self._by_releases()
        self._by_ci_wheels()
        if self.builder and self.builder.project in histories:
            self._by_builds(self.builder, histories[self.builder.project])
        elif self.builder and not answer.commit:
            answer.notes.append("The releases could not be mapped to commits. Add --checkout with IREE's clone.")
        self.remaining.name_suspects()
        if answer.change is None:
            raise NoAnswer("Commits cannot be probed without a build. Give --build-dir or --build.")
        answer.is_a_guess = any(verdict.guessed for prober in self.probers for verdict in prober.verdicts.values())
        if answer.is_a_guess:
            answer.notes.append(
                "A guess: some crashes could not be compared by signature, as when they have no symbols, so any with "
                "the same signal counted as this one. This may be the change of another crash."
            )
        if self.examiner.repeats > 1:
            answer.notes.append(
                f"The failure is flaky, so a version counted as good only after {self.examiner.repeats} passing runs."
            )


def bisect(question: Question, subject: BisectedCase, folder: Path) -> Bisection:
    """Where the failure came or went. Without an answer, `change` is None and the first note says why."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as stack:
            bisector = _Bisector(question, subject, folder.absolute(), stack)
            try:
                bisector.run()
            except NoAnswer as why:
                bisector.answer.notes.insert(0, str(why))
    except ReproMisleads as why:
        assert subject.original
        whole = replace(subject, case=subject.original, original=None)
        answer = bisect(replace(question, fresh=False), whole, folder)
        # Without an answer, the first note says why there is none.
        answer.notes.insert(0 if answer.change else 1, f"The original case was bisected, since the repro {why}.")
        return answer
    answer = bisector.answer
    answer.notes += dict.fromkeys(bisector.repositories.problems if not answer.commit else ())
    return answer

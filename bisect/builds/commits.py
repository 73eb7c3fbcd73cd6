"""The costly rung: first-parent history, with the user's own build of one of the checkouts that a question names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from git import Repo

from triage.bisect.answer import NAMES, Bisection, Question
from triage.bisect.builds import checkout
from triage.bisect.builds.builder import Builder
from triage.bisect.builds.tree import Tree, separate
from triage.bisect.ladder import Rung
from triage.bisect.prober import Point, Prober
from triage.bisect.ranges import History, torch_mlir_pin, torch_mlir_range
from triage.bisect.repositories import (
    TORCH_MLIR_IN_IREE,
    Repositories,
    first_parents,
    is_ancestor,
    llvm_pin,
    open_repository,
    project_of,
    subject_of,
)
from triage.bisect.suspects.guesses import Guesser
from triage.case import Case
from triage.narrowing import Boundary, expected_probes, probes_needed
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import write_text
from triage.system.own_files import OwnFiles, seal_of
from triage.system.progress import log
from triage.toolchains.tools import source_of

_ANOTHER_LLVM = 30.0
"""In ordinary builds."""


class Sources:
    """The checkouts that a question names, and the one of them that is built."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.in_build_dir: Repo | None = None
        """The checkout that the user's CMake tree builds."""
        paths = list(question.checkouts)
        if question.build_dir and not question.build:
            if (source := source_of(question.build_dir)) is None:
                raise BadInput(f"{question.build_dir} is not a configured CMake tree: it has no CMakeCache.txt.")
            self.in_build_dir = open_repository(source)
            checkout.recover(self.in_build_dir)
            paths.insert(0, source)
        self.repositories = Repositories(paths, question.repo, question.clone)

    @contextmanager
    def tree_to_build(self, folder: Path, case: Case) -> Iterator[tuple[str, Tree]]:
        """Yield the project that is built, and the tree that holds it."""
        asked = self.question.repo
        if asked == "torch" and not case.has_own_command:
            raise BadInput(
                "Building torch's commits is not supported. Leave out --build-dir and --build to bisect its releases."
            )
        if self.in_build_dir:
            with checkout.borrowed(self.in_build_dir) as tree:
                yield project_of(self.in_build_dir) or asked, tree
            return
        project = next((name for name in (asked, "iree", "torch-mlir") if self.repositories.own(name)), asked)
        if (repo := self.repositories.own(project)) is None:
            raise BadInput("--build needs --checkout PATH, a clone of the project to build.")
        # The name cannot be foreseen, so a work tree of that name is one that triage made here.
        with separate(repo, folder / f"worktree-{seal_of(folder, create=True)[:8]}") as tree:
            yield project, tree


def _write_log(path: Path, prober: Prober, points: Sequence[Point], change: str) -> None:
    """The two ends and the probes, as `git bisect replay` reads them."""
    old, new = ("good", "bad") if change == "broke" else ("broken", "fixed")
    words = {
        "passes": old if change == "broke" else new,
        "same": new if change == "broke" else old,
        "different": "skip",
    }
    names = {point.name for point in points}
    marks = {points[0].name: old, points[-1].name: new}
    marks |= {seen.at: words[seen.outcome] for seen in prober.seen.values() if seen.at in names}
    lines = [f"git bisect start '--first-parent' '--term-old={old}' '--term-new={new}'"]
    lines += [f"git bisect {word} {commit}" for commit, word in marks.items()]
    with OwnFiles(path.parent).writing(path.name):
        write_text(path, "\n".join(lines) + "\n")


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def forecast(rung: Rung, seconds: float | None, llvms: int) -> str:
    """How many builds a search will take, and how long."""
    ends, weights = Boundary(0, len(rung.points) - 1), rung.weights
    if rung.prober.compares_with_the_good_end:
        first = 2
    elif rung.prober.knows_the_failure:
        first = 0
    else:
        first = 1
    builds, most = round(expected_probes(ends, weights)) + first, max(probes_needed(ends, weights).values()) + first
    text = f"{len(rung.points) - 1} commits of {NAMES[rung.points[0].project]}: about {builds} builds"
    text += f" ({first + 2} if the first suspect is right, up to {most} if not)." if rung.likeliest else "."
    if seconds is None:
        text += " The first one will show how long they take."
    else:
        text += f" The last build took {_duration(seconds)}, so expect {_duration(builds * seconds)}."
    return text + (
        f" The range has {llvms} versions of LLVM, and a change between them takes far longer." if llvms > 1 else ""
    )


@dataclass
class CommitSearch:
    builder: Builder
    prober: Prober
    guesser: Guesser
    answer: Bisection

    def _search(self, repo: Repo, points: list[Point], change: str, shown: Sequence[str] = ()) -> Boundary:
        builder, answer, project = self.builder, self.answer, points[0].project
        pin, told_after = cache(partial(llvm_pin, builder.tree.repo)), builder.builds

        def cost(index: int) -> float:
            moves_llvm = builder.at and pin(points[index].host or points[index].name) != pin(builder.at)
            return _ANOTHER_LLVM if moves_llvm else 0

        def tell_the_time(left: int) -> None:
            nonlocal told_after
            if builder.builds > told_after and (seconds := builder.seconds):
                told_after = builder.builds
                log.warning(f"That build took {_duration(seconds)}. About {left} more: {_duration(left * seconds)}.")

        suspects = self.guesser.among(project, History(repo, [point.name for point in points], change))
        rung = Rung(self.prober, points, [each.sha for each in suspects], shown, cost, on_probe=tell_the_time)
        log.warning(forecast(rung, builder.seconds, len({pin(point.host or point.name) for point in points})))
        replay = builder.folder / f"bisect-{project}.log"
        try:
            found = rung.search(*rung.ends(change))
        finally:
            _write_log(replay, self.prober, points, change)
        rung.record_commits(answer, found, partial(subject_of, repo))
        answer.log, answer.probed_with = replay, "builds"
        for point in (points[found.before], points[found.after]):
            if (point.project, point.name) not in self.prober.verdicts and not point.host:
                answer.notes.append(f"{point} was not built, since its wheel had been probed.")
        return found

    def over(self, history: History, shown: Sequence[str]) -> tuple[Point, Point]:
        """The passing and the failing commit. The answer is filled in."""
        points = [self.builder.point(commit) for commit in history.commits]
        found = self._search(history.repo, points, history.change, shown)
        return points[found.passing], points[found.failing]

    def inside_the_bump(self) -> tuple[Point, Point] | None:
        """Bisect torch-mlir with IREE held still, if the answer is an IREE commit that moves it."""
        builder, answer, change = self.builder, self.answer, self.answer.change
        iree, (before, after) = builder.tree.repo, answer.commits["iree"]
        old, new = torch_mlir_pin(iree, before), torch_mlir_pin(iree, after)
        if not old or not new or old == new or not change:
            return None
        inner = self.guesser.repositories.having("torch-mlir") if builder.tree.has(TORCH_MLIR_IN_IREE) else None
        if inner is None or not (span := torch_mlir_range(iree, inner, before, after)):
            answer.notes.append("That commit moves torch-mlir, whose history is not at hand to go on inside it.")
            return None
        builder.tree.other_sources.append(str(inner.git_dir))
        between = first_parents(inner, span.before, span.after) or [*span.commits(inner)[1:], span.after]
        commits = list(dict.fromkeys([old, span.before, *between, new]))
        # The bump may need its own changes to IREE, or they may not build with the older torch-mlir.
        for host, shown in ((after, new), (before, old)):
            points = [builder.point(host, commit) for commit in commits]
            try:
                inside = self._search(inner, points, change, [shown])
            except NoAnswer:
                continue
            answer.notes += [f"It came into IREE with {after[:10]}: {subject_of(iree, after)}", *span.notes]
            left, reached = answer.commits["torch-mlir"]
            if answer.commit and not is_ancestor(inner, left, reached):
                answer.name_commit(None)
                answer.notes.append(f"The change is in leaving {left[:10]}, which {reached[:10]} does not contain.")
            return points[inside.passing], points[inside.failing]
        answer.notes.append("That commit moves torch-mlir, but moving torch-mlir alone does not make the change.")
        return None

"""The costly rung: first-parent history, with the user's own build."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from git import Repo

from triage import processes
from triage.bisect import ladder
from triage.bisect.answer import Bisection, Question
from triage.bisect.checkout import Tree
from triage.bisect.prober import Point, Prober, Source, Unbuildable
from triage.bisect.ranges import torch_mlir_pin, torch_mlir_range
from triage.bisect.repositories import TORCH_MLIR_IN_IREE, first_parents, is_ancestor, llvm_pin, subject_of
from triage.bisect.search import Boundary
from triage.errors import BadInput, NoAnswer
from triage.files import shown, write_text
from triage.own_files import OwnFiles
from triage.pipeline import Case
from triage.processes import Command, Limits
from triage.progress import activity
from triage.toolchains import Toolchain
from triage.toolchains.tools import BIN_IN_BUILD, MAIN_TOOL, cmake_setting

_NO_SUCH_TARGET = re.compile(r"unknown target|No rule to make target '[\w-]+'\.")


class Builder:
    """Turns commits of one project into points."""

    def __init__(
        self, project: str, tree: Tree, *, question: Question, toolchain: Toolchain, folder: Path, runs: bool
    ) -> None:
        self.project, self.tree, self.question, self.folder, self.runs = project, tree, question, folder, runs
        self.toolchain = toolchain.using("torch-mlir", None) if project == "iree" else toolchain
        self.built = False

    def _targets(self, case: Case) -> list[str]:
        if case.test and case.test.command:
            return [os.path.basename(case.test.command[0])]
        targets = [MAIN_TOOL[self.project]]
        if self.project == "iree":
            if self.runs:
                targets.append("iree-run-module")
            # Its importer is Python that needs the bindings, which must not be older than the compiler.
            if (
                case.format != "mlir"
                and self.question.build_dir
                and (self.question.build_dir / "compiler/bindings/python").exists()
            ):
                targets.append("IREECompilerPythonModules")
        return targets

    def _build(self, case: Case, name: str, log: Path) -> list[Path]:
        """Build what is checked out. Returns the folders where the tools may be."""
        question = self.question
        log.parent.mkdir(parents=True, exist_ok=True)
        self.built = True
        if question.build:
            output = (question.build_dir or self.tree.path / "build").absolute()
            env = {"TRIAGE_BUILD_DIR": str(output), "TRIAGE_COMMIT": name}
            ended = processes.run(Command(("sh", "-c", question.build), self.tree.path, env), log, Limits())
            roots = [output, self.tree.path, *sorted(path for path in self.tree.path.iterdir() if path.is_dir())]
        else:
            assert question.build_dir
            cmake = (cmake_setting(question.build_dir, "CMAKE_COMMAND") or "cmake", "--build", str(question.build_dir))
            ended = processes.run(Command((*cmake, "--target", *self._targets(case))), log, Limits())
            if not ended.ok and _NO_SUCH_TARGET.search(log.read_text("utf-8", "replace")):
                ended = processes.run(Command(cmake), log, Limits())
            roots = [question.build_dir.absolute()]
        if not ended.ok:
            raise Unbuildable(f"does not build; see {shown(log)}")
        return roots

    @contextmanager
    def _provide(self, commit: str, inner: str | None, case: Case) -> Iterator[tuple[Case, Toolchain]]:
        self.tree.move(commit, (TORCH_MLIR_IN_IREE, inner) if inner else None)
        with activity(f"building {(inner or commit)[:10]}"):
            log = f"builds/{(inner or commit)[:10]}.log"
            with OwnFiles(self.folder).writing(log):
                roots = self._build(case, inner or commit, self.folder / log)

        def find(tool: str) -> tuple[Path, str] | None:
            paths = (
                (root, shutil.which(tool, path=os.pathsep.join(str(root / d) for d in BIN_IN_BUILD))) for root in roots
            )
            return next(((root, path) for root, path in paths if path), None)

        if case.test and case.test.command and (own := find(os.path.basename(case.test.command[0]))):
            case = replace(case, test=replace(case.test, command=(own[1], *case.test.command[1:])))
        main = find(MAIN_TOOL.get(self.project, ""))
        if main is None and not case.has_own_command:
            tool = MAIN_TOOL.get(self.project, "tool")
            raise BadInput(f"The build made no {tool} in {roots[0]}. Say where it is with --build-dir.")
        yield case, self.toolchain.using(self.project, str(main[0])) if main else self.toolchain

    def point(self, commit: str, inner: str | None = None) -> Point:
        """With `inner`, an IREE commit whose torch-mlir is at that commit."""
        moved = [self.tree.path, *([self.question.build_dir.absolute()] if self.question.build_dir else [])]
        source = Source(self.project, self.toolchain, build=self.question.build, moved=moved)
        provide = partial(self._provide, commit, inner)
        if inner:
            return Point("torch-mlir", inner, provide, source, host=commit)
        return Point(self.project, commit, provide, source)


def _write_log(path: Path, prober: Prober, points: Sequence[Point], change: str) -> None:
    """The probes as `git bisect replay` reads them."""
    old, new = ("good", "bad") if change == "broke" else ("broken", "fixed")
    words = {
        "passes": old if change == "broke" else new,
        "same": new if change == "broke" else old,
        "different": "skip",
    }
    lines = [f"git bisect start '--first-parent' '--term-old={old}' '--term-new={new}'"]
    names = {point.name for point in points}
    lines += [f"git bisect {words[seen.outcome]} {seen.at}" for seen in prober.seen.values() if seen.at in names]
    with OwnFiles(path.parent).writing(path.name):
        write_text(path, "\n".join(lines) + "\n")


def _search(
    builder: Builder, prober: Prober, repo: Repo, points: list[Point], change: str, answer: Bisection
) -> Boundary:
    pin = cache(partial(llvm_pin, builder.tree.repo))

    def cost(index: int) -> int:
        """Another LLVM than the one that is built costs hours."""
        if points[index].project != builder.project:
            return 0
        latest = next(seen.at for seen in reversed(prober.seen.values()) if seen.project == builder.project)
        return pin(points[index].name) != pin(latest)

    ends = (0, len(points) - 1) if change == "broke" else (len(points) - 1, 0)
    log = builder.folder / f"bisect-{points[0].project}.log"
    try:
        found = ladder.search(prober, points, *ends, cost)
    finally:
        _write_log(log, prober, points, change)
    ladder.record(answer, prober, points, found)
    answer.reached, answer.log, answer.suspects = "commits", log, []
    answer.commits[answer.project] = [points[found.before].name, points[found.after].name]
    answer.commit = None if found.hidden else points[found.after].name
    answer.subject = answer.commit and subject_of(repo, answer.commit)
    return found


def bisect_commits(builder: Builder, prober: Prober, good: str, bad: str, answer: Bisection) -> tuple[Point, Point]:
    """The passing and the failing commit. The answer is filled in."""
    repo = builder.tree.repo
    if good == bad:
        raise NoAnswer(f"The two ends are the same {builder.project} commit, {good[:10]}.")
    if not is_ancestor(repo, good, bad) and not is_ancestor(repo, bad, good):
        # As on a release branch. The change is on the longer way from the fork.
        base = str(repo.git.merge_base(good, bad, with_exceptions=False))
        if not base:
            raise BadInput(f"{good[:10]} and {bad[:10]} share no history.")
        change = "broke" if len(first_parents(repo, base, bad)) >= len(first_parents(repo, base, good)) else "fixed"
    else:
        change = "broke" if is_ancestor(repo, good, bad) else "fixed"
    older, newer = (good, bad) if change == "broke" else (bad, good)
    points = [builder.point(commit) for commit in (older, *first_parents(repo, older, newer))]
    found = _search(builder, prober, repo, points, change, answer)
    if builder.project == "iree" and not found.hidden:
        return _inside_bump(builder, prober, points, found, answer)
    return points[found.passing], points[found.failing]


def _inside_bump(
    builder: Builder, prober: Prober, outer: list[Point], found: Boundary, answer: Bisection
) -> tuple[Point, Point]:
    """If the IREE commit moves torch-mlir, hold IREE still and bisect that."""
    ends = outer[found.passing], outer[found.failing]
    iree, (before, after) = builder.tree.repo, answer.commits["iree"]
    old, new = torch_mlir_pin(iree, before), torch_mlir_pin(iree, after)
    inner = builder.tree.path / TORCH_MLIR_IN_IREE
    if not old or not new or old == new:
        return ends
    answer.commits["torch-mlir"] = [old, new]
    if not (inner / ".git").exists() or not (span := torch_mlir_range(iree, Repo(inner), before, after)):
        answer.notes.append("That commit moves torch-mlir, whose history is not at hand to go on inside it.")
        return ends
    between = first_parents(Repo(inner), span.before, span.after) or [*span.commits(Repo(inner))[1:], span.after]
    commits = list(dict.fromkeys([old, span.before, *between, new]))
    # The bump may need its own changes to IREE, or they may not build with the older torch-mlir.
    for host in (after, before):
        points = [builder.point(host, commit) for commit in commits]
        try:
            inside = _search(builder, prober, Repo(inner), points, found.change, answer)
        except NoAnswer:
            continue
        answer.notes += [f"It came into IREE with {after[:10]}: {subject_of(iree, after)}", *span.notes]
        left, reached = answer.commits["torch-mlir"]
        if answer.commit and not is_ancestor(Repo(inner), left, reached):
            answer.commit, answer.subject = None, None
            answer.notes.append(f"The change is in leaving {left[:10]}, which {reached[:10]} does not contain.")
        return points[inside.passing], points[inside.failing]
    answer.notes.append("That commit moves torch-mlir, but moving torch-mlir alone does not make the change.")
    return ends

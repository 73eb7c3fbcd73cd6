"""Turn commits into tools, with the user's own build."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from triage.bisect.answer import Question
from triage.bisect.builds.tree import Tree
from triage.bisect.prober import Point, Source, Unbuildable
from triage.bisect.repositories import TORCH_MLIR_IN_IREE, commit_of
from triage.case import Case
from triage.system import processes
from triage.system.errors import BadInput
from triage.system.files import cache_dir, digest, read_json, shown, write_json
from triage.system.own_files import OwnFiles
from triage.system.processes import Command, Limits
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.toolchains.tools import BIN_IN_BUILD, MAIN_TOOL, cmake_setting, libraries_near

_NO_SUCH_TARGET = re.compile(r"unknown target|No rule to make target '[\w-]+'\.")
_TIMED_TOOLS = (*MAIN_TOOL.values(), "iree-lld", "iree-run-module", "iree-benchmark-module")


def _copy_tool(tool: Path, folder: Path) -> Path:
    """Copy a tool into a folder with the libraries that it may load, at the same places relative to it."""
    for file in (tool, *libraries_near(tool.parent)):
        target = Path(os.path.normpath(folder / "bin" / os.path.relpath(file, tool.parent)))
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            shutil.copy(file, target)
    return folder / "bin" / tool.name


class Builder:
    """Turns commits of one project into points."""

    def __init__(
        self, project: str, tree: Tree, *, question: Question, toolchain: Toolchain, folder: Path, runs: bool
    ) -> None:
        self.project, self.tree, self.question, self.folder, self.runs = project, tree, question, folder, runs
        self.toolchain = toolchain.using("torch-mlir", None) if project == "iree" else toolchain
        self.builds = 0
        self.at = commit_of(tree.repo, "HEAD")
        """The commit that the build tree is nearest to."""
        self._last: tuple[tuple[str, str | None], list[str], list[Path]] | None = None
        """What was built last: the commits, the targets, and where the tools may be."""
        places = [path.absolute() for path in (*question.checkouts, *filter(None, [question.build_dir]))]
        self._times = cache_dir() / "builds" / f"{digest(places, question.build)}.json"

    @property
    def seconds(self) -> float | None:
        """How long the latest build took, also if that was in an earlier bisection."""
        return read_json(self._times).get("seconds")

    def _targets(self, case: Case) -> list[str]:
        if case.test and case.test.command:
            return [os.path.basename(case.test.command[0])]
        targets = [MAIN_TOOL[self.project]]
        if self.project == "iree":
            if self.runs:
                targets.append("iree-run-module")
            if self.question.slower == "run":
                targets.append("iree-benchmark-module")
            # Its importer is Python that needs the bindings, which must not be older than the compiler.
            if (
                not case.is_mlir
                and self.question.build_dir
                and (self.question.build_dir / "compiler/bindings/python").exists()
            ):
                targets.append("IREECompilerPythonModules")
        return targets

    def _build(self, case: Case, name: str, log: Path) -> list[Path]:
        """Build what is checked out. Returns the folders where the tools may be."""
        question = self.question
        log.parent.mkdir(parents=True, exist_ok=True)
        self.builds += 1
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

    def _have_built(self, commit: str, inner: str | None, case: Case) -> list[Path]:
        needs = [] if self.question.build else self._targets(case)
        if self._last and self._last[:2] == ((commit, inner), needs):
            return self._last[2]
        self._last, self.at = None, commit
        self.tree.move(commit, (TORCH_MLIR_IN_IREE, inner) if inner else None)
        log, start = f"builds/{(inner or commit)[:10]}.log", time.monotonic()
        with activity(f"building {(inner or commit)[:10]}"), OwnFiles(self.folder).writing(log):
            roots = self._build(case, inner or commit, self.folder / log)
        with suppress(OSError):
            write_json(self._times, {"seconds": time.monotonic() - start})
        self._last = (commit, inner), needs, roots
        return roots

    @contextmanager
    def _provide(self, commit: str, inner: str | None, case: Case) -> Iterator[tuple[Case, Toolchain]]:
        roots = self._have_built(commit, inner, case)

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

    @property
    def _changing_folders(self) -> list[Path]:
        return [self.tree.path, *([self.question.build_dir.absolute()] if self.question.build_dir else [])]

    def _set_aside(self, case: Case, toolchain: Toolchain, folder: Path) -> tuple[Case, Toolchain]:
        test, has_tools = case.test, toolchain is not self.toolchain
        if test and test.command and any(map(Path(test.command[0]).is_relative_to, self._changing_folders)):
            copy = _copy_tool(Path(test.command[0]), folder)
            case = replace(case, test=replace(test, command=(str(copy), *test.command[1:])))
        elif not has_tools:
            raise BadInput("With --slower, the command after -- has to start with a tool that the build makes.")
        if not has_tools:
            return case, toolchain
        for tool in filter(None, map(toolchain.tools(self.project).find, _TIMED_TOOLS)):
            _copy_tool(Path(tool), folder)
        return case, toolchain.using(self.project, str(folder))

    def point(self, commit: str, inner: str | None = None) -> Point:
        """Describe a commit as a point that is built when it is probed. `inner` is the commit of its torch-mlir."""
        source = Source(
            self.project, self.toolchain, build=self.question.build, changing_folders=self._changing_folders
        )
        provide = partial(self._provide, commit, inner)
        if inner:
            return Point("torch-mlir", inner, provide, source, host=commit, set_aside=self._set_aside)
        return Point(self.project, commit, provide, source, set_aside=self._set_aside)

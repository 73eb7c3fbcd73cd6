"""The checkouts that a question names, and the one of them that is built."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from git import Repo

from triage.bisect.answer import Question
from triage.bisect.builds import checkout
from triage.bisect.builds.tree import Tree, separate
from triage.bisect.history.repositories import Repositories, open_repository, project_of
from triage.case import Case
from triage.system.errors import BadInput
from triage.system.own_files import seal_of
from triage.toolchains.tools import source_of


class Sources:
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
        """With the project that it holds."""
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

"""The projects' git histories: the user's checkouts, or blobless clones in the cache."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from git import GitCommandError, InvalidGitRepositoryError, NoSuchPathError, Repo

from triage.bisect.answer import REPOSITORIES
from triage.errors import BadInput
from triage.files import cache_dir, locked
from triage.progress import activity

TORCH_MLIR_IN_IREE = "third_party/torch-mlir"
_LLVM = ("third_party/llvm-project", "externals/llvm-project")
_MARKS = {
    "iree": (TORCH_MLIR_IN_IREE, "compiler/src/iree"),
    "torch-mlir": ("include/torch-mlir",),
    "torch": ("aten/src",),
}
_UPSTREAM = ("upstream/main", "origin/main", "origin/HEAD", "main", "master", "HEAD")
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}


def open_repository(path: Path) -> Repo:
    try:
        return Repo(path)
    except (InvalidGitRepositoryError, NoSuchPathError):
        raise BadInput(f"{path} is not a git checkout.") from None


def project_of(repo: Repo) -> str | None:
    with suppress(GitCommandError):
        return next((name for name, paths in _MARKS.items() if repo.git.ls_tree("HEAD", "--", *paths)), None)
    return None


def commit_of(repo: Repo, name: str) -> str | None:
    try:
        return str(repo.git.rev_parse("--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"))
    except GitCommandError:
        return None


def is_ancestor(repo: Repo, older: str, newer: str) -> bool:
    return bool(
        repo.git.merge_base("--is-ancestor", older, newer, with_extended_output=True, with_exceptions=False)[0] == 0
    )


def first_parents(repo: Repo, before: str, after: str) -> list[str]:
    """The commits after `before`, up to `after`, oldest first."""
    return list(repo.git.rev_list("--first-parent", "--reverse", f"{before}..{after}").split())


def subject_of(repo: Repo, commit: str) -> str:
    return str(repo.git.log("-1", "--format=%s", commit))


def pins(repo: Repo, commit: str, *paths: str) -> dict[str, str]:
    """The submodules' commits, read from the tree, since commit subjects cannot be trusted with them."""
    entries = (line.split(None, 3) for line in repo.git.ls_tree("-r", "-z", commit, "--", *paths).split("\0") if line)
    return {path: sha for _, kind, sha, path in entries if kind == "commit"}


def llvm_pin(repo: Repo, commit: str) -> str | None:
    return next(iter(pins(repo, commit, *_LLVM).values()), None)


def on_upstream(repo: Repo, commit: str) -> str | None:
    """The commit itself or, if it is on a fork, where that left upstream's main. None if it is unknown."""
    if commit_of(repo, commit) is None:
        return None
    branches = [name for name in _UPSTREAM if commit_of(repo, name)]
    # A stale local main must not win over the remote's.
    bases = [str(repo.git.merge_base(commit, name, with_exceptions=False)) for name in branches[:-1] or branches]
    return max(filter(None, bases), key=lambda base: int(repo.git.rev_list("--count", base)), default=None)


class Repositories:
    def __init__(self, checkouts: Sequence[Path], default: str, clone: bool) -> None:
        self.clone = clone
        self.problems: list[str] = []
        self._own: dict[str, Repo] = {}
        self._cached: dict[str, Repo | None] = {}
        opened = [open_repository(path) for path in checkouts]
        for repo in sorted(opened, key=lambda repo: project_of(repo) is None):
            unnamed = "torch-mlir" if default in self._own else default
            self._own.setdefault(project_of(repo) or unnamed, repo)
        if (
            (iree := self._own.get("iree"))
            and not iree.bare
            and (inner := Path(iree.working_dir, TORCH_MLIR_IN_IREE, ".git")).exists()
        ):
            self._own.setdefault("torch-mlir", Repo(inner.parent))

    def own(self, project: str) -> Repo | None:
        return self._own.get(project)

    def having(self, project: str, *commits: str) -> Repo | None:
        """A repository of the project with these commits. The user's own is only ever read."""
        if (own := self.own(project)) and all(commit_of(own, commit) for commit in commits):
            return own
        if own:
            self.problems.append(f"{own.working_dir} lacks a commit that is needed. Fetch there, and run this again.")
        if self.clone and project not in self._cached:
            self._cached[project] = self._cloned(project)
        cached = self._cached.get(project)
        return cached if cached and all(commit_of(cached, commit) for commit in commits) else None

    def _cloned(self, project: str) -> Repo | None:
        folder, url = (cache_dir() / "git" / f"{project}.git", f"https://github.com/{REPOSITORIES[project]}.git")
        try:
            with (
                locked(folder.with_suffix(".lock"), f"Waiting for another clone of {project}"),
                activity(f"fetching {url}"),
            ):
                if folder.exists():
                    with suppress(GitCommandError):
                        Repo(folder).git.fetch("origin", "+refs/heads/*:refs/heads/*", env=_NO_PROMPT)
                else:
                    partial = folder.with_suffix(".partial")
                    shutil.rmtree(partial, ignore_errors=True)
                    Repo.clone_from(url, partial, env=_NO_PROMPT, bare=True, filter="blob:none")
                    partial.rename(folder)
        except (GitCommandError, OSError):
            self.problems.append(f"{url} could not be cloned. Give a clone of your own with --checkout.")
            return None
        return Repo(folder)

"""The projects' git histories: the user's checkouts, or blobless clones in the cache."""

import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from os import PathLike
from pathlib import Path

from git import GitCommandError, InvalidGitRepositoryError, NoSuchPathError, Repo

from triage.bisect.answer import REPOSITORIES
from triage.system.errors import BadInput
from triage.system.files import cache_dir, locked
from triage.system.processes import Command, capture
from triage.system.progress import activity

TORCH_MLIR_IN_IREE = "third_party/torch-mlir"
LLVM_IN_IREE = "third_party/llvm-project"
_LLVM = (LLVM_IN_IREE, "externals/llvm-project")
_MARKS = {
    "iree": (TORCH_MLIR_IN_IREE, "compiler/src/iree"),
    "torch-mlir": ("include/torch-mlir",),
    "torch": ("aten/src",),
    "llvm": ("mlir/lib",),
}
_UPSTREAM = ("upstream/main", "origin/main", "origin/HEAD", "main", "master", "HEAD")
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
"""In a blobless clone any command may download. It must neither ask for a password nor wait on a dead connection."""
_LONGEST_DOWNLOAD = 1800.0


def open_repository(path: Path) -> Repo:
    try:
        repo = Repo(path)
    except (InvalidGitRepositoryError, NoSuchPathError):
        raise BadInput(f"{path} is not a git checkout.") from None
    repo.git.update_environment(**_UNATTENDED)
    return repo


def downloading(folder: str | PathLike[str], *args: str) -> str | None:
    """Run a git command that may use the network, within a time limit. Returns what went wrong, if anything."""
    ended, text = capture(Command(("git", *args), Path(folder), _UNATTENDED), _LONGEST_DOWNLOAD)
    if ended.ok:
        return None
    return "it timed out" if ended.limit else " ".join(text.split())


def is_blobless(repo: Repo) -> bool:
    return "true" in repo.git.config("--get-regexp", r"^remote\..*\.promisor$", with_exceptions=False)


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
    return str(repo.git.log("-1", "--format=%s", commit, with_exceptions=False))


def pins(repo: Repo, commit: str, *paths: str) -> dict[str, str]:
    """Read the submodules' commits from a commit's tree, since subjects cannot be trusted with them."""
    entries = (line.split(None, 3) for line in repo.git.ls_tree("-r", "-z", commit, "--", *paths).split("\0") if line)
    return {path: sha for _, kind, sha, path in entries if kind == "commit"}


def llvm_pin(repo: Repo, commit: str) -> str | None:
    return next(iter(pins(repo, commit, *_LLVM).values()), None)


def main_branch(repo: Repo) -> str:
    return next((name for name in _UPSTREAM if commit_of(repo, name)), "HEAD")


def on_upstream(repo: Repo, commit: str) -> str | None:
    """The commit itself or, if it is on a fork, where that left upstream's main. None if it is unknown."""
    if commit_of(repo, commit) is None:
        return None
    branches = [name for name in _UPSTREAM if commit_of(repo, name)]
    # A stale local main must not win over the remote's.
    bases = [str(repo.git.merge_base(commit, name, with_exceptions=False)) for name in branches[:-1] or branches]
    return max(filter(None, bases), key=lambda base: int(repo.git.rev_list("--count", base)), default=None)


def is_shallow(repo: Repo) -> bool:
    return Path(repo.common_dir, "shallow").exists()


def has_history(repo: Repo, commits: Sequence[str]) -> bool:
    """Whether it has these commits, and what lies between them."""
    if not all(commit_of(repo, commit) for commit in commits):
        return False
    return not is_shallow(repo) or (len(commits) > 1 and bool(repo.git.merge_base(*commits, with_exceptions=False)))


def _fetch_command(repo: Repo) -> str:
    return shlex.join(["git", "-C", str(repo.working_dir), "fetch", "--unshallow" if is_shallow(repo) else "--tags"])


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
        for project, folder in (("torch-mlir", TORCH_MLIR_IN_IREE), ("llvm", LLVM_IN_IREE)):
            iree = self._own.get("iree")
            if iree and not iree.bare and (inner := Path(iree.working_dir, folder, ".git")).exists():
                self._own.setdefault(project, open_repository(inner.parent))

    def own(self, project: str) -> Repo | None:
        return self._own.get(project)

    def having(self, project: str, *commits: str) -> Repo | None:
        """A repository of the project with these commits. The user's own is only ever read."""
        if (own := self.own(project)) and has_history(own, commits):
            return own
        if own:
            self.problems.append(f"{own.working_dir} lacks history that is needed. Run: {_fetch_command(own)}")
        if self.clone and project not in self._cached:
            self._cached[project] = self._cloned(project)
        cached = self._cached.get(project)
        return cached if cached and all(commit_of(cached, commit) for commit in commits) else None

    def since(self, project: str, day: date) -> Repo | None:
        """Get a project's history since a day only. All of LLVM's is gigabytes, even without its files."""
        return self._cloned(project, "--single-branch", f"--shallow-since={day}") if self.clone else None

    def _cloned(self, project: str, *limits: str) -> Repo | None:
        folder, url = (cache_dir() / "git" / f"{project}.git", f"https://github.com/{REPOSITORIES[project]}.git")
        with (
            suppress(OSError),
            locked(folder.with_suffix(".lock"), f"Waiting for another clone of {project}"),
            activity(f"fetching {url}"),
        ):
            if folder.exists():
                branch = "main" if limits else "*"
                downloading(folder, "fetch", *limits[1:], "origin", f"+refs/heads/{branch}:refs/heads/{branch}")
            else:
                partial = folder.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                if (
                    downloading(folder.parent, "clone", "--bare", "--filter=blob:none", *limits, url, partial.name)
                    is None
                ):
                    partial.rename(folder)
        if folder.exists():
            return open_repository(folder)
        self.problems.append(f"{url} could not be cloned. Give a clone of your own with --checkout.")
        return None

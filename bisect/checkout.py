"""Moving a source tree from commit to commit, without ever costing the user anything."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from git import GitCommandError, Repo

from triage.bisect.prober import Unbuildable
from triage.bisect.repositories import commit_of, pins
from triage.errors import BadInput
from triage.files import FORMAT, read_json, write_json
from triage.progress import log

_RESTORE = "triage-restore.json"
_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "BISECT_LOG": "a git bisect",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def _checked_out(repo: Repo, commit: str = "HEAD") -> dict[str, str]:
    """The pins of the submodules that the user has. Those that they never fetched stay that way."""
    return {path: pin for path, pin in pins(repo, commit).items() if Path(repo.working_dir, path, ".git").exists()}


def _family(repo: Repo) -> list[Repo]:
    return [repo, *(each for path in _checked_out(repo) for each in _family(Repo(Path(repo.working_dir, path))))]


def _has_edits(repo: Repo) -> bool:
    return bool(repo.git.status("--porcelain", "--untracked-files=no", "--ignore-submodules=all"))


def _said(error: GitCommandError) -> str:
    return " ".join(str(error.stderr).split())


class Tree:
    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self.path = Path(repo.working_dir)

    def _moving(self, repo: Repo, commit: str) -> None:
        """Called before each move."""

    def _move(self, repo: Repo, commit: str) -> None:
        if commit_of(repo, commit) is None:
            repo.git.fetch("origin", commit, with_exceptions=False, env={"GIT_TERMINAL_PROMPT": "0"})
        if commit_of(repo, "HEAD") != commit:
            self._moving(repo, commit)
            # An ignored file of the user's, where an older commit tracks that name, is theirs all the same.
            repo.git.checkout("--quiet", "--detach", "--no-overwrite-ignore", "--no-recurse-submodules", commit)
        for path, pin in _checked_out(repo).items():
            self._move(Repo(Path(repo.working_dir, path)), pin)

    def move(self, commit: str, submodule: tuple[str, str] | None = None) -> None:
        """Check out a commit with its submodules in step, and then one of them at another commit."""
        try:
            self._move(self.repo, commit)
            if submodule:
                self._move(Repo(self.path / submodule[0]), submodule[1])
        except GitCommandError as error:
            raise Unbuildable(f"cannot be checked out: {_said(error)[:200]}") from None


class _Borrowed(Tree):
    """Writes down where it was, and each place it goes, so that even a killed run can be undone."""

    def __init__(self, repo: Repo) -> None:
        super().__init__(repo)
        self.file = Path(repo.git_dir, _RESTORE)
        self.places: dict[str, Any] = {
            str(each.working_dir): {
                "branch": None if each.head.is_detached else each.active_branch.name,
                "commit": each.head.commit.hexsha,
                "visited": [],
            }
            for each in _family(repo)
        }

    def _moving(self, repo: Repo, commit: str) -> None:
        start: dict[str, Any] = {"branch": None, "commit": repo.head.commit.hexsha, "visited": []}
        self.places.setdefault(str(repo.working_dir), start)["visited"].append(commit)
        write_json(self.file, {"format": FORMAT, "places": self.places})


def _restore(repo: Repo) -> bool:
    """Undo a bisection's moves. A repository that the user has since moved stays where they put it."""
    file = Path(repo.git_dir, _RESTORE)
    places = read_json(file).get("places", {})
    for path, place in places.items():
        if (
            Path(path, ".git").exists()
            and (each := Repo(path)).head.is_detached
            and each.head.commit.hexsha in place["visited"]
        ):
            home = place["branch"] or place["commit"]
            try:
                each.git.checkout("--quiet", "--no-recurse-submodules", home, "--")
            except GitCommandError as error:
                raise BadInput(f"{path} could not be put back on {home}: {_said(error)}") from None
    file.unlink(missing_ok=True)
    return bool(places)


def _require_safe(repo: Repo) -> None:
    for each in _family(repo):
        if doing := next((what for name, what in _UNDER_WAY.items() if Path(each.git_dir, name).exists()), None):
            raise BadInput(f"{each.working_dir} is in the middle of {doing}. Finish it first, or use --build.")
        if _has_edits(each):
            raise BadInput(f"{each.working_dir} has uncommitted changes. Commit or stash them, or use --build.")


@contextmanager
def _exclusively(repo: Repo) -> Iterator[None]:
    try:
        with FileLock(Path(repo.git_dir, "triage.lock"), timeout=0):
            yield
    except Timeout:
        raise BadInput(f"Another triage bisect is using {repo.working_dir}.") from None


def recover(repo: Repo) -> None:
    """Put back a checkout that a killed bisection left behind."""
    if Path(repo.git_dir, _RESTORE).exists():
        with _exclusively(repo):
            if _restore(repo):
                log.warning(f"Restored {repo.working_dir}, which an interrupted bisection had moved.")


@contextmanager
def borrowed(repo: Repo) -> Iterator[Tree]:
    """The user's own tree, put back as it was afterwards."""
    recover(repo)
    with _exclusively(repo):
        _require_safe(repo)
        try:
            yield _Borrowed(repo)
        finally:
            _restore(repo)


def _share(source: Repo, folder: Path) -> Repo:
    if not (folder / ".git").exists():
        shutil.rmtree(folder, ignore_errors=True)
        Repo.clone_from(source.git_dir, folder, shared=True, no_checkout=True)
    repo = Repo(folder)
    repo.git.checkout("--quiet", "--force", "--detach", source.head.commit.hexsha)
    for path in _checked_out(source) if not source.bare else ():
        _share(Repo(Path(source.working_dir, path)), folder / path)
    return repo


class _Scratch(Tree):
    def _moving(self, repo: Repo, commit: str) -> None:
        # The user's command may have patched the sources.
        repo.git.reset("--quiet", "--hard")


@contextmanager
def separate(source: Repo, folder: Path) -> Iterator[Tree]:
    """A work tree that borrows the checkout's objects and writes nothing to it. An interrupted run keeps it."""
    yield _Scratch(_share(source, folder))
    shutil.rmtree(folder, ignore_errors=True)

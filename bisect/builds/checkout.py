"""Borrow the user's own checkout for a bisection, and put it back as it was."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from git import GitCommandError, Repo

from triage.bisect.builds.tree import Tree, family
from triage.bisect.repositories import commit_of, open_repository
from triage.system.errors import BadInput
from triage.system.files import FORMAT, read_json, write_json
from triage.system.progress import log

_RESTORE = "triage-restore.json"
_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "BISECT_LOG": "a git bisect",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
}


def _has_edits(repo: Repo) -> bool:
    return bool(repo.git.status("--porcelain", "--untracked-files=no", "--ignore-submodules=all"))


def _said(error: GitCommandError) -> str:
    return " ".join(str(error.stderr).split())


class _Borrowed(Tree):
    """Writes down where it was, and each place it goes, so that even a killed run can be undone."""

    def __init__(self, repo: Repo) -> None:
        super().__init__(repo, repo)
        self.places = {str(each.working_dir): _place_of(each) for each in family(repo)}
        self.lent: dict[str, dict[str, Any]] = {}

    def _save(self) -> None:
        write_json(Path(self.repo.git_dir, _RESTORE), {"format": FORMAT, "places": self.places, "lent": self.lent})

    def _moving(self, repo: Repo, commit: str) -> None:
        if (folder := str(repo.working_dir)) not in self.lent and commit_of(repo, "HEAD") != commit:
            self.places.setdefault(folder, _place_of(repo))["visited"].append(commit)
            self._save()

    def _lending(self, repo: Repo, folder: Path, name: str) -> None:
        was_known = bool(repo.git.config("--local", f"submodule.{name}.url", with_exceptions=False))
        self.lent[str(folder)] = {"in": str(repo.working_dir), "section": None if was_known else f"submodule.{name}"}
        self._save()

    def _drop(self, folder: Path) -> None:
        if loan := self.lent.pop(str(folder), None):
            _take_back(folder, loan)
            self._save()


def _place_of(repo: Repo) -> dict[str, Any]:
    branch = None if repo.head.is_detached else repo.active_branch.name
    return {"branch": branch, "commit": repo.head.commit.hexsha, "visited": []}


def _take_back(folder: Path, loan: dict[str, Any]) -> None:
    if (folder / ".git").is_dir():
        if (lent := open_repository(folder)).git.status("--porcelain", "--ignore-submodules=all") or lent.heads:
            log.warning(f"{folder} was checked out for a bisection, and stays because it has changes.")
            return
        shutil.rmtree(folder)
    if loan["section"] and Path(loan["in"], ".git").exists():
        Repo(loan["in"]).git.config("--remove-section", loan["section"], with_exceptions=False)


def _restore(repo: Repo) -> bool:
    """Undo a bisection's moves. A repository that the user has since moved stays where they put it."""
    file = Path(repo.git_dir, _RESTORE)
    places = read_json(file).get("places", {})
    for folder, loan in reversed(read_json(file).get("lent", {}).items()):
        _take_back(Path(folder), loan)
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
    for each in family(repo):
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

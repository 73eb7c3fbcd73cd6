"""Moving a source tree from commit to commit, with its submodules in step."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from git import Git, Repo

from triage.bisect.prober import Unbuildable
from triage.bisect.repositories import commit_of, downloading, is_shallow, open_repository, pins

_SETTINGS = r"^(remote|url|http|credential|protocol)\."
"""Where a repository fetches from, and how."""


def checked_out(repo: Repo) -> list[Repo]:
    """Its submodules that have files."""
    paths = pins(repo, "HEAD") if commit_of(repo, "HEAD") and not repo.bare else {}
    folders = [Path(repo.working_dir, path) for path in paths]
    return [open_repository(folder) for folder in folders if (folder / ".git").exists()]


def family(repo: Repo) -> list[Repo]:
    return [repo, *(each for inner in checked_out(repo) for each in family(inner))]


def _name_of(repo: Repo, path: str) -> str | None:
    """A submodule's name in the .gitmodules that is checked out."""
    listed = repo.git.config("-z", "--file", ".gitmodules", "--get-regexp", r"\.path$", with_exceptions=False)
    entries = (entry.partition("\n") for entry in listed.split("\0"))
    return next((key.removeprefix("submodule.").removesuffix(".path") for key, _, at in entries if at == path), None)


def share(store: Path, folder: Path) -> Repo:
    """A repository with another's objects, refs and remotes. What that one lacks, it fetches for itself.

    `git clone --shared` will not do: it copies from a shallow clone, and leaves a blobless one unable to fetch.
    """
    Repo.init(folder)
    own = folder / ".git"
    (own / "objects/info/alternates").write_text(f"{store / 'objects'}\n", "utf-8")
    if (store / "shallow").exists():
        shutil.copyfile(store / "shallow", own / "shallow")
    repo, theirs = open_repository(folder), Git(folder)
    # The work tree of a removed submodule is gone, and git refuses to start without one.
    theirs.set_persistent_git_options(git_dir=str(store), work_tree=str(folder))
    for entry in filter(
        None, theirs.config("-z", "--local", "--get-regexp", _SETTINGS, with_exceptions=False).split("\0")
    ):
        key, _, value = entry.partition("\n")
        repo.git.config("--add", "--", key, value)
    with tempfile.TemporaryFile("w+", encoding="utf-8") as refs:
        refs.write(
            theirs.for_each_ref(
                "--format=update %(refname) %(objectname)", "refs/tags", "refs/remotes", strip_newline_in_stdout=False
            )
        )
        refs.seek(0)
        repo.git.update_ref("--no-deref", "--stdin", istream=refs)
    return repo


class Tree:
    """A commit may have a submodule that the tree lacks. It is then lent from the user's clone of it, or fetched.

    A submodule that the user could have and never fetched stays empty, as it is in their own builds.
    """

    def __init__(self, repo: Repo, theirs: Repo) -> None:
        self.repo, self.path = repo, Path(repo.working_dir)
        self.other_sources: list[str] = []
        """Further places to fetch a commit from."""
        self._stores: dict[Path, Path] = {}
        self._left_empty: set[Path] = set()
        for each in family(theirs):
            folder = self.path / Path(each.working_dir).relative_to(theirs.working_dir)
            self._stores[folder] = Path(each.common_dir).absolute()
            self._left_empty.update(folder / path for path in pins(each, "HEAD"))
        self._left_empty -= set(self._stores)

    def has(self, submodule: str) -> bool:
        return self.path / submodule in self._stores

    def _moving(self, repo: Repo, commit: str) -> None:
        """Prepare for a checkout. It is called before each one."""

    def _lending(self, repo: Repo, folder: Path, name: str) -> None:
        """Prepare for a submodule. It is called before one is made."""

    def _drop(self, folder: Path) -> None:
        """Deal with a submodule that the next commit does not have."""

    def _fetch(self, repo: Repo, commit: str) -> bool:
        depth = ["--depth=1"] if is_shallow(repo) or not commit_of(repo, "HEAD") else []
        sources = [*(remote.name for remote in repo.remotes), *self.other_sources]
        fetch = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *depth, "--"]
        return any(downloading(repo.working_dir, *fetch, source, commit) is None for source in sources)

    def _lend(self, repo: Repo, path: str, pin: str) -> None:
        folder, name = Path(repo.working_dir, path), _name_of(repo, path)
        if name is None or folder in self._left_empty or any(folder.glob("*")):
            return
        outer = self._stores.get(Path(repo.working_dir))
        if outer and (outer / "modules" / name / "objects").is_dir():
            self._stores.setdefault(folder, outer / "modules" / name)
        if folder not in self._stores and repo is not self.repo:
            return
        self._lending(repo, folder, name)
        repo.git.submodule("init", "--", path, with_exceptions=False)
        if folder in self._stores:
            share(self._stores[folder], folder)
            return
        Repo.init(folder).create_remote("origin", repo.git.config(f"submodule.{name}.url", with_exceptions=False))
        if not self._fetch(open_repository(folder), pin):
            # The build may not need it.
            self._left_empty.add(folder)
            self._drop(folder)
            folder.mkdir(exist_ok=True)

    def _move(self, repo: Repo, commit: str) -> None:
        if commit_of(repo, commit) is None and not self._fetch(repo, commit):
            raise Unbuildable(
                f"cannot be checked out: {commit[:10]} of {Path(repo.working_dir).name} cannot be fetched"
            )
        wanted = pins(repo, commit)
        for inner in checked_out(repo):
            if Path(inner.working_dir).relative_to(repo.working_dir).as_posix() not in wanted:
                self._drop(Path(inner.working_dir))
        self._moving(repo, commit)
        # An ignored file of the user's, where an older commit tracks that name, is theirs all the same.
        checkout = ("checkout", "--quiet", "--detach", "--no-overwrite-ignore", "--no-recurse-submodules", commit)
        if commit_of(repo, "HEAD") != commit and (problem := downloading(repo.working_dir, *checkout)):
            raise Unbuildable(f"cannot be checked out: {problem[:200]}")
        for path, pin in wanted.items():
            if not (git_dir := Path(repo.working_dir, path, ".git")).exists():
                self._lend(repo, path, pin)
            if git_dir.exists():
                self._move(open_repository(git_dir.parent), pin)

    def move(self, commit: str, submodule: tuple[str, str] | None = None) -> None:
        """Check out a commit with its submodules in step, and then one of them at another commit."""
        self._move(self.repo, commit)
        if submodule:
            self._move(open_repository(self.path / submodule[0]), submodule[1])


class _Separate(Tree):
    def _moving(self, repo: Repo, commit: str) -> None:
        # The user's command may have patched the sources.
        repo.git.reset("--quiet", "--hard")

    def _drop(self, folder: Path) -> None:
        shutil.rmtree(folder)


@contextmanager
def separate(source: Repo, folder: Path) -> Iterator[Tree]:
    """A work tree that borrows the checkout's objects and writes nothing to it. An interrupted run keeps it."""
    if not ((folder / ".git").exists() and commit_of(open_repository(folder), "HEAD")):
        shutil.rmtree(folder, ignore_errors=True)
        share(Path(source.common_dir).absolute(), folder)
    yield _Separate(open_repository(folder), source)
    shutil.rmtree(folder, ignore_errors=True)

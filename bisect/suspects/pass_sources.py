"""Where a pass is written in a repository, and which sets of patterns it takes from there and from upstream."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath

from git import Repo

from triage.bisect.history.repositories import is_blobless

_PATTERNS = re.compile(r"\bpopulate[A-Z]\w+")
_MOST_FILES = 4


@dataclass(frozen=True)
class PassSources:
    files: frozenset[str] = frozenset()
    pattern_files: frozenset[str] = frozenset()
    foreign_patterns: frozenset[str] = frozenset()
    """The `populate` functions that it calls, and that the repository does not define."""


def stem_of(name: str) -> str:
    return re.sub(r"\W", "", name.rpartition("::")[2]).removesuffix("Pass")


def _grep(repo: Repo, commit: str, *args: str) -> list[tuple[str, str]]:
    found = repo.git.grep("-E", *args, commit, "--", "*.cpp", ":(exclude)*/test/*", with_exceptions=False)
    return [(path, rest) for line in found.splitlines() for path, _, rest in [line.partition(":")[2].partition(":")]]


def _files_of(repo: Repo, commit: str, stem: str) -> list[str]:
    """In a blobless clone a search would download everything, so only the files' names count there."""
    if not is_blobless(repo):
        return [path for path, _ in _grep(repo, commit, "-l", "-w", "-e", f"{stem}(Pass)?Base")]
    names = {f"{each}{ending}.cpp" for each in (stem, stem.removeprefix("Convert")) for ending in ("", "Pass")}
    return [
        path for path in repo.git.ls_tree("-r", "--name-only", commit).splitlines() if PurePosixPath(path).name in names
    ]


@lru_cache(maxsize=16)
def sources_of(repo: Repo, commit: str, name: str) -> PassSources:
    if not (files := _files_of(repo, commit, stem_of(name))[:_MOST_FILES]):
        return PassSources()
    texts = {path: repo.git.show(f"{commit}:{path}", with_exceptions=False) for path in files}
    called = {found for text in texts.values() for found in _PATTERNS.findall(text)}
    names = "|".join(sorted(called))
    # The formatter indents a long name, which its first parameter then tells from a call.
    definition = rf"^([^ /].*[ :])?({names})\(|^ +({names})\([A-Za-z: ]+ [&*]"
    lines = [(path, line) for path, text in texts.items() for line in text.splitlines() if re.match(definition, line)]
    lines += _grep(repo, commit, "-e", definition) if called and not is_blobless(repo) else []
    defined = {name for _, line in lines for name in _PATTERNS.findall(line)}
    return PassSources(frozenset(files), frozenset(path for path, _ in lines) - set(files), frozenset(called - defined))


def at_both_ends(repo: Repo, ends: Sequence[str], names: Sequence[str]) -> list[PassSources]:
    """`names` are the pass's in the older release and in the newer."""
    return [sources_of(repo, commit, name) for commit, name in zip(ends, names, strict=True)]

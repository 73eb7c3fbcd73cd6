"""What each commit of a range changed in the sources, function by function. Tests and docs are left out."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from git import GitCommandError, Repo

from triage.bisect.history.repositories import downloading, is_blobless
from triage.system.files import scratch_folder

_NOT_SOURCES = (
    "**/test/**",
    "**/tests/**",
    "**/*test_suite*/**",
    "**/*e2e_test*/**",
    "**/*_test.*",
    "**/*.md",
    "docs/**",
)
_PATHS = ("--", *(f":(exclude,glob){pattern}" for pattern in _NOT_SOURCES))
_STARTS = (
    r'[ ]*(patterns\.onOp\()?"[A-Za-z]+", *[0-9]+,.*',  # an ONNX op's pattern
    r"  if \(.*(dyn_cast|isa)<Aten.*",  # one op's case in a function for many
    r"[A-Za-z_].*[^:]",
)
"""The first line of a function, a class or a pattern, in a form that both git and Python read."""
_START = re.compile("|".join(_STARTS))
_SAYS_NOTHING = re.compile(
    r"\W*(patterns\.onOp\(|return success\(\);|namespace|template <>)?\W*|\s*//.*|\} // namespace"
)
_CHANGED_FILE = re.compile(r"(?m)^:[01]0\d+ [01]0\d+ (\w+) (\w+) \w+\t(.*)")
_LARGEST_DIFF = 600_000
_AT_ONCE = 400


@dataclass
class Edit:
    """The changed lines of one function, class or pattern."""

    path: str
    start: str
    """Its first line."""
    start_changed: bool = False
    added: str = ""
    removed: str = ""


@dataclass
class CommitDiff:
    sha: str
    subject: str
    body: str
    paths: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)


def _edits_in(diff: str) -> list[Edit]:
    edits: dict[tuple[str, str], Edit] = {}
    for part in re.split(r"(?m)^diff --git ", diff)[1:]:
        path = part.partition("\n")[0].rpartition(" b/")[2]
        for around, lines in re.findall(r"(?m)^@@ .*? @@ ?(.*)\n((?:[-+\\].*\n?)*)", part):
            # Git names what precedes a hunk. The lines after a start within the hunk belong to that one.
            starts = dict.fromkeys("-+", around.strip())
            for sign, line in re.findall(r"(?m)^([-+])(.*)", lines):
                if _SAYS_NOTHING.fullmatch(line):
                    continue
                if is_start := bool(_START.fullmatch(line)):
                    starts[sign] = line.strip()
                edit = edits.setdefault((path, starts[sign]), Edit(path, starts[sign]))
                edit.start_changed |= is_start
                if sign == "+":
                    edit.added += line + "\n"
                else:
                    edit.removed += line + "\n"
    return list(edits.values())


def _log(repo: Repo, commits: Sequence[str], *args: str, settings: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Each commit's hash, and what git prints after it."""
    for at in range(0, len(commits), _AT_ONCE):
        plain = ("--no-walk", "--ignore-missing", "--first-parent", "-m", "--no-color", "--no-show-signature")
        text = repo.git(c=list(settings)).log(*plain, *commits[at : at + _AT_ONCE], *args)
        yield from ((entry[:40], entry[40:]) for entry in text.split("\0")[1:])


def _download(repo: Repo, blobs: Sequence[str]) -> bool:
    """A blobless clone would otherwise ask for each commit's files separately."""
    fetch = (
        "-c",
        "fetch.negotiationAlgorithm=noop",
        "fetch",
        "--no-tags",
        "--no-write-fetch-head",
        "--filter=blob:none",
    )
    batches = (blobs[at : at + 2000] for at in range(0, len(blobs), 2000))
    return not any(downloading(repo.git_dir, *fetch, "--no-recurse-submodules", "origin", *batch) for batch in batches)


def changes_of(repo: Repo, commits: Sequence[str]) -> list[CommitDiff]:
    """Where the files cannot be had, the changes have their messages and paths alone."""
    changes, blobs = {}, set[str]()
    for sha, message in _log(repo, commits, "--format=%x00%H%B"):
        subject, _, body = message.partition("\n")
        changes[sha] = CommitDiff(sha, subject, body)
    for sha, listed in _log(repo, commits, "--format=%x00%H", "--raw", "--no-abbrev", "--no-renames", *_PATHS):
        for old, new, path in _CHANGED_FILE.findall(listed):
            changes[sha].paths.append(path)
            blobs.update(blob for blob in (old, new) if blob.strip("0"))
    if is_blobless(repo) and not _download(repo, sorted(blobs)):
        return list(changes.values())
    with scratch_folder() as folder, suppress(GitCommandError):
        (attributes := folder / "attributes").write_text("* diff=triage\n")
        settings = (f"core.attributesFile={attributes}", f"diff.triage.xfuncname=^({_START.pattern})$")
        form = ("--format=%x00%H", "--unified=0", "--find-renames", "--no-ext-diff", "--dst-prefix=b/", "-w")
        for sha, diff in _log(repo, commits, *form, *_PATHS, settings=settings):
            changes[sha].edits = _edits_in(diff) if len(diff) < _LARGEST_DIFF else []
    return list(changes.values())

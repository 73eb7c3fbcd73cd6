"""The commits between two ends, and what each changed in the sources, function by function, without tests and docs."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from git import GitCommandError, Repo

from triage.bisect.repositories import (
    TORCH_MLIR_IN_IREE,
    commit_of,
    downloading,
    first_parents,
    is_ancestor,
    is_blobless,
    on_upstream,
    pins,
)
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import scratch_folder

_LOOK_AROUND = 12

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


@dataclass(frozen=True)
class Range:
    before: str
    after: str
    """Both on upstream's main. `before` is the older, unless the pin went backwards."""
    notes: tuple[str, ...] = ()

    def commits(self, repo: Repo) -> list[str]:
        """List the commits from the first change to the last.

        If the pin went backwards, those are the commits undone.
        """
        return first_parents(repo, self.before, self.after) or first_parents(repo, self.after, self.before)[::-1]


@dataclass(frozen=True)
class History:
    repo: Repo
    commits: list[str]
    """From the older end to the newer, along first parents."""
    change: str


def history_between(repo: Repo, good: str, bad: str) -> History:
    if good == bad:
        raise NoAnswer(f"The two ends are the same commit, {good[:10]}.")
    if not (base := str(repo.git.merge_base(good, bad, with_exceptions=False))):
        raise BadInput(f"{good[:10]} and {bad[:10]} share no history in {repo.working_dir}.")
    # If neither contains the other, as on a release branch, the change is on the longer way from the fork.
    if len(first_parents(repo, base, bad)) >= len(first_parents(repo, base, good)):
        return History(repo, [good, *first_parents(repo, good, bad)], "broke")
    return History(repo, [bad, *first_parents(repo, bad, good)], "fixed")


def torch_mlir_pin(iree: Repo, commit: str) -> str | None:
    return pins(iree, commit, TORCH_MLIR_IN_IREE).get(TORCH_MLIR_IN_IREE)


def _nearest_known(iree: Repo, torch_mlir: Repo, commit: str, later: bool) -> str | None:
    """Where a fork's pin is lost, the next pin outward, so that the range can only be too wide."""
    if later:
        tip = next((name for name in ("origin/main", "main", "HEAD") if commit_of(iree, name)), "HEAD")
        bumps = iree.git.rev_list("--first-parent", "--reverse", f"{commit}..{tip}", "--", TORCH_MLIR_IN_IREE)
    else:
        bumps = iree.git.rev_list("--first-parent", f"-{_LOOK_AROUND}", commit, "--", TORCH_MLIR_IN_IREE)
    found = (
        on_upstream(torch_mlir, pin) for bump in bumps.split()[:_LOOK_AROUND] if (pin := torch_mlir_pin(iree, bump))
    )
    return next(filter(None, found), None)


def torch_mlir_range(iree: Repo, torch_mlir: Repo, before: str, after: str) -> Range | None:
    ends, notes = [], []
    for commit, later in ((before, False), (after, True)):
        if (pin := torch_mlir_pin(iree, commit)) is None:
            return None
        if (base := on_upstream(torch_mlir, pin)) is None:
            if (base := _nearest_known(iree, torch_mlir, commit, later)) is None:
                return None
            notes.append(
                f"The torch-mlir pin {pin[:10]} is not in upstream torch-mlir, "
                f"so the range reaches to the next pin that is, {base[:10]}."
            )
        elif base != pin:
            notes.append(f"The torch-mlir pin {pin[:10]} is on a fork. Its merge base {base[:10]} stands for it.")
        ends.append(base)
    if ends[0] != ends[1] and is_ancestor(torch_mlir, ends[1], ends[0]):
        notes.append("The torch-mlir pin went backwards, so the range lists the commits that were undone.")
    return Range(ends[0], ends[1], tuple(notes))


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
    """Fetch these blobs at once, since a blobless clone would ask for each commit's files separately."""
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

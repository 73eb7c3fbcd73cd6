"""What a bisection is asked, and what it found."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from triage.samples.speed import spelt_time


@dataclass(frozen=True)
class Question:
    repo: str
    """iree, torch-mlir or torch."""
    good: str | None = None
    bad: str | None = None
    """Each a version or a commit."""
    checkouts: tuple[Path, ...] = ()
    build_dir: Path | None = None
    build: str | None = None
    whole_timeline: bool = False
    nightlies: bool = True
    clone: bool = True
    fresh: bool = False
    ci_wheels: bool = True
    """Use the wheels of IREE's CI, if there is a GitHub token."""
    slower: str | None = None
    """compile or run: look for where that got slower, and not for a failure."""


@dataclass(frozen=True)
class Suspect:
    """A guess from what a commit changed, which no build has confirmed."""

    sha: str
    subject: str
    why: str
    project: str | None = None

    @property
    def name(self) -> str:
        return f"{self.project or 'commit'} {self.sha[:10]}"


@dataclass(frozen=True)
class Observation:
    project: str
    at: str
    outcome: str
    why: str = ""


@dataclass(frozen=True)
class SlowerDispatch:
    """The one whose time has grown the most."""

    name: str
    ops: tuple[str, ...]
    source: str | None
    seconds: float
    fast_name: str | None
    fast_seconds: float | None
    """On the faster side, where that has a dispatch for the same op."""

    def __str__(self) -> str:
        where = " at ".join(filter(None, [*self.ops[:1], self.source]))
        was = f"; on the faster side {spelt_time(self.fast_seconds)}, as {self.fast_name}" if self.fast_seconds else ""
        return f"{self.name}{f' ({where})' * bool(where)} takes {spelt_time(self.seconds)}{was}"


@dataclass
class Bisection:
    project: str
    """Whose versions or commits `before` and `after` are."""
    change: str | None = None
    """broke or fixed. None if there is no answer, and `notes` then says why."""
    before: str | None = None
    after: str | None = None
    reached: str = "releases"
    """releases, ranges or commits."""
    releases: tuple[str, ...] = ()
    commits: dict[str, list[str]] = field(default_factory=dict)
    range_sizes: dict[str, int] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    commit: str | None = None
    subject: str | None = None
    suspects: list[Suspect] = field(default_factory=list)
    hidden: list[Observation] = field(default_factory=list)
    """What lies between the two ends and could not tell."""
    probes: list[Observation] = field(default_factory=list)
    confirmed: bool | None = None
    """Whether the original case changes at the same two points. None if that was not tried."""
    notes: list[str] = field(default_factory=list)
    log: Path | None = None
    pull_request: str | None = None
    """The address of the one that `commit` came from."""
    probed_with: str = "releases"
    """releases, CI wheels or builds: what showed the two sides of the change."""
    builds: int = 0
    is_a_guess: bool = False
    """Some crash was matched without its signature."""
    slower: str | None = None
    slowdown: float | None = None
    """How many times as long the slower side of the change takes."""
    seconds: tuple[float, float] | None = None
    """Of the faster side and of the slower one."""
    dispatch: SlowerDispatch | None = None

    def name_commit(self, commit: str | None, subject: str = "") -> None:
        self.commit, self.subject = commit, subject if commit else None
        number = re.search(r"^Merge pull request #(\d+)|\(#(\d+)\)\s*$", self.subject or "")
        address = f"https://github.com/{REPOSITORIES[self.project]}/pull"
        self.pull_request = f"{address}/{number[1] or number[2]}" if number else None

    @property
    def certainty(self) -> str | None:
        """How sure the answer is, in a sentence or two."""
        if self.change is None:
            return None
        what = "this commit and its parent" if self.commit else "the two ends of this range"
        if self.is_a_guess:
            return f"A guess: {self.probed_with} of {what} differ, but the crash may be another one."
        original = {True: " So does the original case.", False: " The original case could not confirm it.", None: ""}
        return f"Verified: the case changes between {what}, seen with {self.probed_with}.{original[self.confirmed]}"

    @property
    def remarks(self) -> list[str]:
        """The notes that the summary does not hold."""
        return self.notes if self.change else self.notes[1:]

    def summary(self) -> str:
        if self.change is None:
            return self.notes[0] if self.notes else "No answer."
        change = self.change
        if self.slowdown:
            pace = "slower" if change == "broke" else "faster"
            change = f"{self.slower} time made {self.slowdown:g} times {pace}"
            times = list(map(spelt_time, self.seconds or ()))[:: 1 if self.change == "broke" else -1]
            change += f" ({' to '.join(times)})" if times else ""
        if self.commit:
            return f"{change} by {self.project} commit {self.commit[:10]}: {self.subject}"
        before, after = (text[:10] if len(text) == 40 else text for text in (self.before or "", self.after or ""))
        return f"{change} after {before}, by {after} ({NAMES[self.project]})"


NAMES = {"iree": "IREE", "torch-mlir": "torch-mlir", "torch": "torch"}
REPOSITORIES = {"iree": "iree-org/iree", "torch-mlir": "llvm/torch-mlir", "torch": "pytorch/pytorch"}


def compare_link(project: str, before: str, after: str) -> str:
    return f"https://github.com/{REPOSITORIES[project]}/compare/{before}...{after}"


def repo_for(stage: str | None, owner: str) -> str:
    """Whose history is the likeliest to explain a failure."""
    if stage == "model-run" and owner not in ("torch-mlir", "iree"):
        return "torch"
    return "torch-mlir" if owner == "torch-mlir" else "iree"

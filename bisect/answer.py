"""What a bisection is asked, and what it found."""

from dataclasses import dataclass, field
from pathlib import Path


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


@dataclass(frozen=True)
class Suspect:
    """A guess from words, which no build has confirmed."""

    sha: str
    subject: str
    why: str


@dataclass(frozen=True)
class Seen:
    project: str
    at: str
    outcome: str
    why: str = ""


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
    hidden: list[Seen] = field(default_factory=list)
    """What lies between the two ends and could not tell."""
    probes: list[Seen] = field(default_factory=list)
    confirmed: bool | None = None
    """Whether the original case changes at the same two points. None if that was not tried."""
    notes: list[str] = field(default_factory=list)
    log: Path | None = None

    @property
    def remarks(self) -> list[str]:
        """The notes that the summary does not hold."""
        return self.notes if self.change else self.notes[1:]

    def summary(self) -> str:
        if self.change is None:
            return self.notes[0] if self.notes else "No answer."
        if self.commit:
            return f"{self.change} by {self.project} commit {self.commit[:10]}: {self.subject}"
        before, after = (text[:10] if len(text) == 40 else text for text in (self.before or "", self.after or ""))
        return f"{self.change} after {before}, by {after} ({NAMES[self.project]})"


NAMES = {"iree": "IREE", "torch-mlir": "torch-mlir", "torch": "torch"}
REPOSITORIES = {"iree": "iree-org/iree", "torch-mlir": "llvm/torch-mlir", "torch": "pytorch/pytorch"}


def compare_link(project: str, before: str, after: str) -> str:
    return f"https://github.com/{REPOSITORIES[project]}/compare/{before}...{after}"


def repo_for(stage: str | None, owner: str) -> str:
    """Whose history is the likeliest to explain a failure."""
    if stage == "model-run":
        return "torch"
    return "torch-mlir" if owner == "torch-mlir" else "iree"

"""What a bisection is asked, and what it found."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triage.system.documents import as_json
from triage.trials.speeds import spelt_time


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
    passes: bool = True
    """Cross the two releases, to find the phase and the pass."""


@dataclass(frozen=True)
class Suspect:
    """A guess from what a commit changed, which no build has confirmed."""

    sha: str
    subject: str
    why: str
    project: str | None = None
    integrate: str | None = None
    """For LLVM's: the IREE commit that brought it in."""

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


@dataclass(frozen=True)
class Place:
    """Where in the compiler two releases come to differ."""

    phases: tuple[str, ...] = ()
    """It is in one of these, which was verified. `end` stands for the runtime too."""
    name: str | None = None
    """The pass, as the newer release calls it."""
    flag: str | None = None
    old_name: str | None = None
    """If another pass stood there in the older release."""
    is_verified: bool = False
    """The releases were crossed just before the pass and just after it. Otherwise only their dumps differ there."""
    diff: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    """The ops that the pass replaces."""
    differing_ops: tuple[str, ...] = ()
    """The ops that it makes in only one of the releases."""
    candidates: tuple[str, ...] = ()
    """Without a name: the first passes whose output differs."""
    remarks: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, str]:
        """The pass's name in the older release and in the newer."""
        return self.old_name or self.name or "", self.name or ""

    @property
    def is_past_the_input(self) -> bool:
        """Whether the change is after the input phase, where torch-mlir has no part."""
        return bool(self.phases) and "input" not in self.phases

    @property
    def about_the_phase(self) -> str | None:
        if not self.phases:
            return None
        span = self.phases[0] if len(self.phases) == 1 else f"from {self.phases[0]} to {self.phases[-1]}"
        return f"{span}{', or the runtime' * ('end' in self.phases)}; verified by crossing the two releases"

    @property
    def about_the_pass(self) -> str | None:
        if self.name is None:
            return f"a guess: one of {', '.join(self.candidates)}, whose outputs differ" if self.candidates else None
        was = f", in place of {self.old_name}" if self.old_name else ""
        does = f", which replaces {', '.join(self.ops)}" if 0 < len(self.ops) <= 3 else ""
        sure = "verified by crossing before and after it" if self.is_verified else "a guess, from the two releases' IR"
        return f"{self.name} (--{self.flag}){was}{does}; {sure}"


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
    """The time of the faster side and of the slower one."""
    dispatch: SlowerDispatch | None = None
    place: Place | None = None
    of_the_repro: bool = False
    """The place was found with a reduced case, and not with the user's own."""
    upstream: str | None = None
    """A sentence on why the change is or may be LLVM's."""
    is_upstreams: bool = False
    """That is likely, and not only possible."""
    integrates: list[str] = field(default_factory=list)
    """The IREE commits of the range that move LLVM, each with its subject."""

    def to_json(self) -> dict[str, Any]:
        phases, name = (self.place.phases, self.place.name) if self.place else ((), None)
        return {**as_json(self), "phase": phases[0] if len(phases) == 1 else None, "pass": name}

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

    def in_one_line(self) -> str:
        place, parts = self.place, [self.summary()]
        if place and place.name:
            parts.append(f"in {place.name}{'' if place.is_verified else ' (a guess)'}")
        elif place and len(place.phases) == 1:
            parts.append(f"in the {place.phases[0]} phase")
        parts += ["very likely by LLVM"] * self.is_upstreams
        parts += [f"the first suspect is {suspect.name}" for suspect in self.suspects[:1] if not self.commit]
        return ", ".join(parts)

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


NAMES = {"iree": "IREE", "torch-mlir": "torch-mlir", "torch": "torch", "llvm": "LLVM"}
REPOSITORIES = {
    "iree": "iree-org/iree",
    "torch-mlir": "llvm/torch-mlir",
    "torch": "pytorch/pytorch",
    "llvm": "llvm/llvm-project",
}


def compare_link(project: str, before: str, after: str) -> str:
    return f"https://github.com/{REPOSITORIES[project]}/compare/{before}...{after}"


def repo_for(stage: str | None, owner: str) -> str:
    """Choose the project whose history is the likeliest to explain a failure."""
    if stage == "model-run" and owner not in ("torch-mlir", "iree"):
        return "torch"
    return "torch-mlir" if owner == "torch-mlir" else "iree"

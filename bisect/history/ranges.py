"""The commits between two ends, and the torch-mlir commits between two of IREE's."""

from dataclasses import dataclass

from git import Repo

from triage.bisect.history.repositories import (
    TORCH_MLIR_IN_IREE,
    commit_of,
    first_parents,
    is_ancestor,
    on_upstream,
    pins,
)
from triage.system.errors import BadInput, NoAnswer

_LOOK_AROUND = 12


@dataclass(frozen=True)
class Range:
    before: str
    after: str
    """Both on upstream's main. `before` is the older, unless the pin went backwards."""
    notes: tuple[str, ...] = ()

    def commits(self, repo: Repo) -> list[str]:
        """From the first change to the last. If the pin went backwards, those are the commits undone."""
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

"""Suspects from whichever clones are at hand, or else what is missing for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from git import Repo

from triage.bisect.answer import NAMES, REPOSITORIES, Suspect
from triage.bisect.history.ranges import History, torch_mlir_range
from triage.bisect.history.repositories import TORCH_MLIR_IN_IREE, Repositories, main_branch, subject_of
from triage.bisect.suspects.clues import Clues
from triage.bisect.suspects.ranking import Scored, rank
from triage.system.progress import activity

MOST = 5
_A_BUMP = 4.0
"""The score of a bump whose contents are not known, if the program is one that torch-mlir lowers."""
_PIN_LAG = timedelta(days=30)
"""How far the torch-mlir in an IREE release may be behind upstream."""
_BEFORE_THE_RELEASE = 0.4
"""What a commit counts for if the older release probably had it already."""


def how_to_get(project: str) -> str:
    name = REPOSITORIES[project].partition("/")[2]
    clone = f"git clone --filter=blob:none https://github.com/{REPOSITORIES[project]}.git"
    return f"For suspects in {NAMES[project]}, run `{clone}` and add `--checkout {name}`."


def _best(project: str, scored: Sequence[Scored]) -> list[Suspect]:
    ordered = sorted(scored, key=lambda each: -each.score)[:MOST]
    return [Suspect(each.sha, each.subject, each.why, project) for each in ordered]


@dataclass
class Guesser:
    repositories: Repositories
    clues: Callable[[], Clues | None]
    """None while no failure is known."""
    _known: dict[tuple[str, ...], list[Suspect]] = field(default_factory=dict)

    def _bumps(self, iree: Repo, commits: Sequence[str], clues: Clues, change: str) -> list[Scored]:
        """A commit that moves torch-mlir is as suspect as the likeliest commit that it brings."""
        moved = iree.git.rev_list("--first-parent", f"{commits[0]}..{commits[-1]}", "--", TORCH_MLIR_IN_IREE)
        bumps = [sha for sha in reversed(moved.split()) if sha in commits]
        if not (bumps and clues.is_in_torch):
            return []
        if (inner := self.repositories.having("torch-mlir")) is None:
            why = "it moves torch-mlir, which lowers this program"
            return [Scored(sha, subject_of(iree, sha), _A_BUMP / len(bumps) ** 0.5, why) for sha in bumps]
        spans = {sha: span for sha in bumps if (span := torch_mlir_range(iree, inner, f"{sha}^", sha))}
        brought_by = {commit: sha for sha, span in spans.items() for commit in span.commits(inner)}
        found: dict[str, Scored] = {}
        for each in rank(inner, list(brought_by), clues, change):
            sha, why = brought_by[each.sha], f"it brings torch-mlir {each.sha[:10]}, and {each.why}"
            found.setdefault(sha, Scored(sha, subject_of(iree, sha), each.score, why))
        return list(found.values())

    def among(self, project: str, history: History) -> list[Suspect]:
        repo, commits, change = history.repo, history.commits, history.change
        key = (project, change, *commits)
        if key not in self._known and len(commits) > 1 and (clues := self.clues()):
            with activity("ranking suspects"):
                scored = {each.sha: each for each in rank(repo, commits[1:], clues, change)}
                for bump in self._bumps(repo, commits, clues, change) if project == "iree" else ():
                    own = scored.get(bump.sha)
                    scored[bump.sha] = replace(bump, score=bump.score + (own.score if own else 0))
            self._known[key] = _best(project, list(scored.values()))
        return self._known.get(key, [])

    def by_date(self, torch_mlir: Repo, before: date, after: date, change: str) -> list[Suspect]:
        """Without IREE's history the pins are not known, but the days of its two releases are."""
        if (clues := self.clues()) is None:
            return []

        def up_to_the_newer(since: date) -> list[str]:
            days = (f"--since={since}T00:00:00Z", f"--until={after}T23:59:59Z")
            return list(torch_mlir.git.rev_list("--first-parent", "--reverse", *days, main_branch(torch_mlir)).split())

        with activity("ranking suspects"):
            scored, sure = rank(torch_mlir, up_to_the_newer(before - _PIN_LAG), clues, change), up_to_the_newer(before)
        return _best(
            "torch-mlir", [s if s.sha in sure else replace(s, score=s.score * _BEFORE_THE_RELEASE) for s in scored]
        )

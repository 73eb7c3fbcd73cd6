"""Suspects from whichever clones are at hand, or else what is missing for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta

from git import Repo

from triage.bisect.answer import NAMES, REPOSITORIES, Suspect
from triage.bisect.ranges import History, torch_mlir_range
from triage.bisect.repositories import TORCH_MLIR_IN_IREE, Repositories, main_branch, subject_of
from triage.bisect.suspects.clues import Clues
from triage.bisect.suspects.ranking import Scored, rank
from triage.bisect.suspects.upstream import Integrate, Whose, llvm_suspects, telling_integrates
from triage.system.progress import activity

MOST = 5
_FAR_BEHIND = 0.1
_ONLY_POSSIBLE = 0.4
"""What a commit of LLVM counts for, unless the change is likely to be LLVM's."""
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


def _suspects(project: str, scored: Sequence[Scored]) -> list[tuple[float, Suspect]]:
    return [(each.score, Suspect(each.sha, each.subject, each.why, project)) for each in scored]


def _best(scored: Sequence[tuple[float, Suspect]]) -> list[Suspect]:
    """One that is far behind the first would only be noise."""
    ordered = sorted(scored, key=lambda each: -each[0])[:MOST]
    return [suspect for score, suspect in ordered if score >= _FAR_BEHIND * ordered[0][0]]


@dataclass
class Guesser:
    repositories: Repositories
    clues: Callable[[], Clues | None]
    """None while no failure is known."""
    _known: dict[tuple[str, ...], list[tuple[float, Suspect]]] = field(default_factory=dict)

    def _bumps(self, iree: Repo, commits: Sequence[str], clues: Clues, change: str) -> list[Scored]:
        """A commit that moves torch-mlir is as suspect as the likeliest commit that it brings."""
        moved = iree.git.rev_list("--first-parent", f"{commits[0]}..{commits[-1]}", "--", TORCH_MLIR_IN_IREE)
        bumps = [sha for sha in reversed(moved.split()) if sha in commits]
        if not (bumps and clues.is_in_torch) or (clues.place and clues.place.is_past_the_input):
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

    def _scored(self, project: str, history: History) -> list[tuple[float, Suspect]]:
        repo, commits, change = history.repo, history.commits, history.change
        key = (project, change, *commits)
        if key not in self._known and len(commits) > 1 and (clues := self.clues()):
            with activity("ranking suspects"):
                scored = {each.sha: each for each in rank(repo, commits[1:], clues, change)}
                for bump in self._bumps(repo, commits, clues, change) if project == "iree" else ():
                    own = scored.get(bump.sha)
                    scored[bump.sha] = replace(bump, score=bump.score + (own.score if own else 0))
            self._known[key] = _suspects(project, list(scored.values()))
        return self._known.get(key, [])

    def among(self, project: str, history: History) -> list[Suspect]:
        return _best(self._scored(project, history))

    def _in_llvm(
        self, history: History, integrates: Sequence[Integrate], found: Whose
    ) -> list[tuple[float, Suspect]] | None:
        """Rank LLVM's commits. It is cloned only if the change is likely to be there."""
        clues, iree = self.clues(), history.repo
        assert clues
        day = iree.commit(integrates[0].sha).committed_datetime.date() - _PIN_LAG

        def ranked(llvm: Repo | None) -> list[tuple[Scored, Integrate]] | None:
            with activity("ranking LLVM's commits"):
                return llvm_suspects(llvm, iree, integrates, clues, found, history.change) if llvm else None

        if (scored := ranked(self.repositories.own("llvm"))) is None and found.is_likely:
            scored = ranked(self.repositories.since("llvm", day))
        if scored is None:
            return None
        return [
            (
                each.score,
                Suspect(each.sha, each.subject, f"{each.why}; IREE {by.sha[:10]} brings it in", "llvm", by.sha),
            )
            for each, by in scored
        ]

    def with_llvm(self, history: History, integrates: Sequence[Integrate], found: Whose) -> tuple[list[Suspect], bool]:
        """Rank IREE's suspects and LLVM's together. Also returns whether LLVM's history was at hand."""
        clues, theirs = self.clues(), self._in_llvm(history, integrates, found)
        assert clues
        # Where both releases call the same patterns of upstream's, IREE's own commits have no part in it.
        ours = [] if found.is_likely and found.patterns else self._scored("iree", history)
        scored = _suspects("iree", telling_integrates(integrates, clues)) if theirs is None else theirs
        weight = 1 if found.is_likely else _ONLY_POSSIBLE
        return _best([*ours, *((score * weight, suspect) for score, suspect in scored)]), theirs is not None

    def by_date(self, torch_mlir: Repo, before: date, after: date, change: str) -> list[Suspect]:
        """Rank torch-mlir's commits between the days of two IREE releases, whose pins are not known."""
        if (clues := self.clues()) is None:
            return []

        def up_to_the_newer(since: date) -> list[str]:
            days = (f"--since={since}T00:00:00Z", f"--until={after}T23:59:59Z")
            return list(torch_mlir.git.rev_list("--first-parent", "--reverse", *days, main_branch(torch_mlir)).split())

        with activity("ranking suspects"):
            scored, sure = rank(torch_mlir, up_to_the_newer(before - _PIN_LAG), clues, change), up_to_the_newer(before)
        scored = [
            each if each.sha in sure else replace(each, score=each.score * _BEFORE_THE_RELEASE) for each in scored
        ]
        return _best(_suspects("torch-mlir", scored))

"""After each rung: which commits of which project may still be the answer, and which of them are suspect."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from triage.bisect.answer import NAMES, Bisection, Question, compare_link
from triage.bisect.ranges import History, torch_mlir_pin, torch_mlir_range
from triage.bisect.repositories import first_parents
from triage.bisect.suspects.guesses import Guesser, how_to_get
from triage.bisect.suspects.upstream import integrates_between, whose
from triage.bisect.wheels import Origin


@dataclass
class Remaining:
    question: Question
    answer: Bisection
    guesser: Guesser
    histories: dict[str, History] = field(default_factory=dict)
    _origins: Sequence[Origin] = ()

    def _wants_torch_mlir(self) -> bool:
        """Tell whether torch-mlir is worth a clone: it is asked for, or one IREE commit moves it."""
        own = self.guesser.repositories.own("torch-mlir")
        return self.question.repo == "torch-mlir" or bool(own or self.answer.commit)

    def _narrow_to(self, project: str, before: str, after: str) -> None:
        answer, repositories = self.answer, self.guesser.repositories
        self.histories.clear()
        if (repo := repositories.having(project, before, after)) is None or answer.change is None:
            return
        self.histories[project] = History(repo, [before, *first_parents(repo, before, after)], answer.change)
        answer.range_sizes[project] = len(self.histories[project].commits) - 1
        old, new = (torch_mlir_pin(repo, end) if project == "iree" else None for end in (before, after))
        if not (old and new):
            return
        answer.commits["torch-mlir"] = [old, new]
        answer.range_sizes.pop("torch-mlir", None)
        if old == new:
            answer.links.pop("torch-mlir", None)
            return
        inner = repositories.having("torch-mlir") if self._wants_torch_mlir() else None
        if inner and (span := torch_mlir_range(repo, inner, before, after)):
            old, new, commits = span.before, span.after, span.commits(inner)
            answer.range_sizes["torch-mlir"] = len(commits)
            answer.notes += [note for note in span.notes if note not in answer.notes]
            if commits and commits[-1] == new:
                self.histories["torch-mlir"] = History(inner, [old, *commits], answer.change)
            elif commits:
                # The pin went backwards, so in torch-mlir's own order the change is the opposite one.
                opposite = "fixed" if answer.change == "broke" else "broke"
                self.histories["torch-mlir"] = History(inner, [new, *reversed(commits)], opposite)
        answer.links["torch-mlir"] = compare_link("torch-mlir", old, new)

    def after_releases(self, origins: Sequence[Origin]) -> None:
        answer, project, (before, after) = self.answer, self.answer.project, origins
        self._origins = origins
        if project == "torch":
            answer.links["torch"] = compare_link("torch", *(f"v{version}" for version in answer.releases))
        if before.commit and after.commit:
            answer.commits[project] = [before.commit, after.commit]
            answer.links[project] = compare_link(project, before.commit, after.commit)
            self._narrow_to(project, before.commit, after.commit)
            answer.reached = "ranges" if self.histories else answer.reached

    def after_commits(self) -> None:
        self._narrow_to(self.answer.project, *self.answer.commits[self.answer.project])

    def _by_date(self) -> bool:
        before, after = (origin.built for origin in self._origins) if self._origins else (None, None)
        if not (before and after) or (repo := self.guesser.repositories.having("torch-mlir")) is None:
            return False
        self.answer.suspects = self.guesser.by_date(repo, before, after, str(self.answer.change))
        self.answer.notes.append(
            "Without IREE's history, the range of torch-mlir is a guess from the days of the two releases."
        )
        return True

    def _follow_into_llvm(self) -> bool:
        """Follow the change into LLVM. Returns whether the suspects are named."""
        answer, history, place = self.answer, self.histories.get("iree"), self.answer.place
        ends = answer.commits.get("iree", ())
        if not (place and (found := whose(place, history.repo if history else None, ends))):
            return False
        integrates = integrates_between(history.repo, *ends) if history else []
        if history and len(integrates) < 2:
            return False
        answer.is_upstreams = found.is_likely
        answer.upstream = f"The change {'is very likely' if found.is_likely else 'may be'} LLVM's: {found.why}."
        if history is None:
            return False
        answer.commits["llvm"] = [integrates[0].pin, integrates[-1].pin]
        answer.links["llvm"] = compare_link("llvm", *answer.commits["llvm"]).replace("/llvm/", "/iree-org/")
        answer.integrates = [f"{each.sha[:10]} {each.subject}" for each in integrates[1:]]
        answer.suspects, has_llvm = self.guesser.with_llvm(history, integrates, found)
        answer.notes += [] if has_llvm else [how_to_get("llvm")]
        return True

    def name_suspects(self) -> None:
        """Name the suspects of the project that was asked about, or else of the other one."""
        answer, asked, clues = self.answer, self.question.repo, self.guesser.clues()
        left = {
            name: history for name, history in self.histories.items() if not (answer.commit and name == answer.project)
        }
        if answer.commit and answer.project == "iree" and self._follow_into_llvm():
            answer.suspects = [each for each in answer.suspects if each.project == "llvm"]
            return
        if clues is None or (answer.commit and not left) or (asked == "torch" and not left):
            return
        if self._follow_into_llvm():
            return
        if answer.place and answer.place.is_past_the_input:
            asked = "iree"
            left.pop("torch-mlir", None)
            clues = replace(clues, is_in_torch=False)
        if project := next((name for name in (asked, "iree", "torch-mlir") if name in left), None):
            answer.suspects = self.guesser.among(project, left[project])
            if not answer.suspects:
                answer.notes.append(
                    f"There are no suspects: no commit of {NAMES[project]} in the range touches what the failure names."
                    + ("" if clues.reason else " `triage reduce` may find more to go by.")
                )
        elif not ((asked == "torch-mlir" or clues.is_in_torch) and self._by_date()):
            answer.notes.append(f"There are no suspects without a clone. {how_to_get(asked)}")
            return
        has_torch_mlir = self.guesser.repositories.having("torch-mlir") if clues.is_in_torch else True
        if not has_torch_mlir and project == "iree":
            answer.notes.append(how_to_get("torch-mlir"))

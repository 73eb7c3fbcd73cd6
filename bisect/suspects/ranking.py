"""Rank the commits of a range by how near their changes are to the failure."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from git import Repo

from triage.bisect.answer import Place
from triage.bisect.crossing.steps import OF_EVERY_DIALECT
from triage.bisect.ranges import CommitDiff, Edit, changes_of
from triage.bisect.repositories import commit_of, is_blobless
from triage.bisect.suspects.clues import Clue, Clues
from triage.bisect.suspects.files import at_both_ends, may_matter, stem_of

_LEAST_SCORE = 0.5
_NO_CHANGE_MEANT = re.compile(r"(?i)\bNFC\b")
_NO_CHANGE_SHARES = {"fixed": 0.2, "broke": 0.5}
"""The share of its score that a "no functional change" keeps. Such a commit breaks more often than it mends."""
_ELSEWHERE = 0.25
"""The share of its score that a commit keeps if it has nothing to do with a pass that was verified."""
_MANY_FILES, _OF_A_WHOLE_DIALECT = 3, 0.3
"""A pass with so many files of patterns lowers a whole dialect. Most commits touch it, and many are named after it."""
_REVERTS = re.compile(r"This reverts commit ([0-9a-f]{7,40})|Reverts [\w/-]*#(\d+)")
_LITERAL = re.compile(r'"((?:[^"\\\n]|\\.){16,})"')
_A_LOWERING = re.compile(r'"\w+", *\d+,|Convert|Decompose|^def |^if \(')
_REFUSES = re.compile(r"notifyMatchFailure|emit(Op)?Error|return failure")


@dataclass(frozen=True)
class Sign:
    """Something that the true commit is likely to show."""

    worth: float
    why: str
    strength: Callable[[CommitDiff], float]
    """From 0 to 1."""
    is_about_the_pass: bool = False


@dataclass(frozen=True)
class Scored:
    sha: str
    subject: str
    score: float
    why: str


def _in_edits(test: Callable[[Edit], float]) -> Callable[[CommitDiff], float]:
    """A commit that changes everything, such as a renaming, says little by changing this too."""
    return lambda change: max(map(test, change.edits), default=0) / math.sqrt(1 + len(change.edits) / 25)


def _signs_of_a_name(clue: Clue) -> Iterator[Sign]:
    def file_names(change: CommitDiff) -> float:
        return clue.in_code(" ".join(path.rpartition("/")[2] for path in change.paths))

    # An op's name alone is often a common word, so no more than that is claimed.
    weight, is_spelt = clue.weight, re.search(rf"(^|[ ']){re.escape(clue.name)}\b", clue.what)
    what = clue.what if is_spelt else f"'{clue.name}', as in {clue.what}"
    named = _in_edits(lambda edit: clue.in_code(edit.start))
    yield Sign(5 * weight, f"it changes code that is named after {what}", named, clue.is_in_the_pass)
    yield Sign(4 * weight, f"its subject has {what}", lambda change: clue.in_prose(change.subject))
    yield Sign(weight, f"its message has {what}", lambda change: clue.in_prose(change.body))
    yield Sign(2 * weight, f"its paths have {what}", file_names)
    yield Sign(1.5 * weight, f"its diff has {what}", _in_edits(lambda e: clue.in_code(e.added + e.removed)))


def _joined(code: str) -> str:
    """Join each string that the formatter split over lines."""
    return re.sub(r'"\s*"', "", code)


def _registers(edit: Edit) -> bool:
    """Tell whether an edit registers an op's lowering.

    Other patterns, such as folders, name an op in their first line too.
    """
    return edit.start_changed and bool(_A_LOWERING.search(edit.start))


def _signs_in_the_lowering(clues: Clues, op: Clue, failing_side: Callable[[Edit], str]) -> Iterator[Sign]:
    def within(test: Callable[[Edit], object]) -> Callable[[CommitDiff], float]:
        return _in_edits(lambda edit: op.in_code(edit.start) == 1 and bool(test(edit)))

    reason = clues.reason
    if reason is None or reason.kind in ("opset", "no-lowering"):
        worth = 40 if reason else 8
        yield Sign(worth, f"it changes the line that registers {op.what}", within(_registers))
    yield Sign(5, f"it changes a refusal of {op.what}", within(lambda edit: _REFUSES.search(failing_side(edit))))
    if reason and reason.quote and reason.kind != "opset":
        quote = reason.quote
        yield Sign(
            60, f"it changes the line that refuses {op.what}", within(lambda e: quote in _joined(failing_side(e)))
        )
    if reason and reason.subject and reason.kind != "opset":
        subject = Clue(reason.subject, 0, "")
        yield Sign(
            15,
            f"it changes how {op.what} handles {reason.subject}",
            within(lambda edit: subject.in_code(edit.added + edit.removed)),
        )


def _signs(clues: Clues, change: str) -> Iterator[Sign]:
    def failing_side(edit: Edit) -> str:
        """The lines that only the failing version has."""
        return edit.removed if change == "fixed" else edit.added

    def has_the_message(edit: Edit) -> bool:
        return any(
            text.strip() in clues.message for text in _LITERAL.findall(_joined(failing_side(edit))) if " " in text
        )

    for clue in clues.names:
        yield from _signs_of_a_name(clue)
    if clues.op:
        yield from _signs_in_the_lowering(clues, clues.op, failing_side)
    yield Sign(20, "it changes the line that gives this error", _in_edits(has_the_message))


def _sign_of_files(repo: Repo, commit: str, worth: float, why: str, pattern: str) -> Sign:
    """Make the sign that a commit changes a source file with this pattern.

    In a blobless clone, a search would download all.
    """
    search = ("-l", "-w", "-E", "-e", pattern, commit, "--", "*.cpp")
    found = "" if is_blobless(repo) else repo.git.grep(*search, with_exceptions=False)
    files = {line.partition(":")[2] for line in found.splitlines()}
    return Sign(
        worth, why, lambda it: (not files.isdisjoint(it.paths)) / math.sqrt(max(len(files), 1) + len(it.paths) / 10)
    )


def _signs_of_files(repo: Repo, commit: str, clues: Clues) -> Iterator[Sign]:
    if (name := clues.failing_pass) and not (clues.place and clues.place.name):
        base = f"{stem_of(name)}(Pass)?Base"
        yield _sign_of_files(repo, commit, 5, f"it changes the source of the failing pass {name}", base)
    sentences = re.findall(r"[a-z]+(?: [a-z]+){3,}", clues.message.replace("' op ", "' "))
    if sentence := max(sentences, key=len, default=None):
        yield _sign_of_files(repo, commit, 8, "it changes a file that has this error's words", sentence)


def _signs_of_a_pass(repo: Repo, ends: Sequence[str], names: Sequence[str], worth: float) -> Iterator[Sign]:
    """Yield the signs that a commit changed a pass. `names` are its names at the two ends."""

    def touches(files: frozenset[str]) -> Callable[[CommitDiff], float]:
        return lambda it: (not files.isdisjoint(it.paths)) / math.sqrt(1 + len(it.paths) / 5)

    def configures(edit: Edit) -> bool:
        added, removed = (Counter(creates.findall(text)) for text in (edit.added, edit.removed))
        return edit.path not in own and added != removed

    sources, name = at_both_ends(repo, ends, names), names[-1]
    own, patterns = sources[0].files | sources[1].files, sources[0].pattern_files | sources[1].pattern_files
    creates = re.compile(rf"\bcreate(?:{'|'.join(map(stem_of, names))})(?:Pass)?\b.*")
    worth *= _OF_A_WHOLE_DIALECT if len(patterns) >= _MANY_FILES else 1
    yield Sign(14 * worth, f"it adds, removes or changes a line that runs {name}", _in_edits(configures), bool(own))
    if own:
        yield Sign(20 * worth, f"it changes the source of {name}", touches(own), is_about_the_pass=True)
        yield Sign(12 * worth, f"it changes a file with patterns of {name}", touches(patterns), is_about_the_pass=True)


def _signs_of_the_place(repo: Repo, ends: Sequence[str], place: Place) -> Iterator[Sign]:
    if place.name and place.flag not in OF_EVERY_DIALECT:
        yield from _signs_of_a_pass(repo, ends, place.names, 1 if place.is_verified else 0.5)
    # The later ones may differ only because the first does.
    for number, name in enumerate(place.candidates, 3):
        yield from _signs_of_a_pass(repo, ends, (name, name), 1.2 / number)


def _on_the_way(change: CommitDiff, clues: Clues) -> CommitDiff:
    """Take what cannot matter out of a commit's changes. If that is its topic, its words do not count either."""
    paths = [path for path in change.paths if may_matter(path, clues)]
    if paths == change.paths:
        return change
    edits = [edit for edit in change.edits if edit.path in paths]
    left_out = [path for path in change.paths if path not in paths and path.endswith((".cpp", ".h", ".c", ".td"))]
    is_elsewhere = not paths or (left_out and not any(path.endswith(".cpp") for path in paths))
    return CommitDiff(change.sha, "", "", paths, edits) if is_elsewhere else replace(change, paths=paths, edits=edits)


def _undone(changes: Sequence[CommitDiff]) -> set[str]:
    """A commit and its revert leave nothing between the two ends."""
    found: set[str] = set()
    for revert in (each for each in changes if each.subject.startswith("Revert")):
        for sha, number in _REVERTS.findall(revert.body):
            others = (each for each in changes if each is not revert and each.sha not in found)
            named = (
                each for each in others if (sha and each.sha.startswith(sha)) or each.subject.endswith(f"(#{number})")
            )
            found |= {revert.sha, first.sha} if (first := next(named, None)) else set()
    return found


def rank(repo: Repo, commits: Sequence[str], clues: Clues, change: str) -> list[Scored]:
    """The likeliest first. `change` is broke or fixed."""
    if not commits:
        return []
    whole = changes_of(repo, commits)
    changes = [_on_the_way(each, clues) for each in whole]
    points: list[list[tuple[float, str]]] = [[] for _ in changes]
    ends, place = (commit_of(repo, f"{commits[0]}^") or commits[0], commits[-1]), clues.place
    sources = at_both_ends(repo, ends, place.names) if place and place.name else []
    if place and any(len(each.pattern_files) >= _MANY_FILES for each in sources):
        clues = replace(clues, names=tuple(clue for clue in clues.names if clue.name != place.name))
    signs = [*_signs(clues, change), *_signs_of_files(repo, commits[0 if change == "fixed" else -1], clues)]
    of_the_place = list(_signs_of_the_place(repo, ends, place)) if place else []
    signs += of_the_place
    near, undone = set[str](), _undone(whole)
    for sign in signs:
        strengths = list(map(sign.strength, changes))
        near |= {
            each.sha for each, strength in zip(whole, strengths, strict=True) if strength and sign.is_about_the_pass
        }
        # The more commits show a sign, the less it says.
        shared = math.sqrt(max(sum(strengths), 1))
        for own, strength in zip(points, strengths, strict=True):
            own += [(sign.worth * strength / shared, sign.why)] if strength else []
    scored, is_pinned = [], place and place.is_verified and any(sign.is_about_the_pass for sign in of_the_place)
    for each, own in zip(whole, points, strict=True):
        share = _NO_CHANGE_SHARES[change] if _NO_CHANGE_MEANT.search(each.subject) else 1
        share *= 0 if each.sha in undone else _ELSEWHERE if is_pinned and each.sha not in near else 1
        why = "; ".join(why for _, why in sorted(own, reverse=True)[:2])
        scored.append(Scored(each.sha, each.subject, share * sum(worth for worth, _ in own), why))
    return sorted((each for each in scored if each.score >= _LEAST_SCORE), key=lambda each: -each.score)

"""Rank the commits of a range by how near their changes are to the failure."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from git import Repo

from triage.bisect.history.changes import CommitDiff, Edit, changes_of
from triage.bisect.history.repositories import is_blobless
from triage.bisect.suspects.clues import Clue, Clues

_LEAST_SCORE = 0.5
_NO_CHANGE_MEANT = re.compile(r"(?i)\bNFC\b")
_NO_CHANGE_SHARES = {"fixed": 0.2, "broke": 0.5}
"""Of its score, for a commit that calls itself "no functional change". Such a one breaks more often than it mends."""
_OTHER_BACK_ENDS = {"tosa": "TorchToTosa", "stablehlo": "TorchToStablehlo"}
"""torch-mlir's lowerings that IREE does not use."""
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

    weight, what = clue.weight, clue.what
    yield Sign(5 * weight, f"it changes the code of {what}", _in_edits(lambda edit: clue.in_code(edit.start)))
    yield Sign(4 * weight, f"its subject names {what}", lambda change: clue.in_prose(change.subject))
    yield Sign(weight, f"its message names {what}", lambda change: clue.in_prose(change.body))
    yield Sign(2 * weight, f"its paths name {what}", file_names)
    yield Sign(1.5 * weight, f"its diff names {what}", _in_edits(lambda e: clue.in_code(e.added + e.removed)))


def _joined(code: str) -> str:
    """With each string that the formatter split over lines in one piece."""
    return re.sub(r'"\s*"', "", code)


def _registers(edit: Edit) -> bool:
    """Other patterns, such as folders, name an op in their first line too."""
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
    """That a commit changes a source file with this pattern. In a blobless clone, a search would download all."""
    search = ("-l", "-w", "-E", "-e", pattern, commit, "--", "*.cpp")
    found = "" if is_blobless(repo) else repo.git.grep(*search, with_exceptions=False)
    files = {line.partition(":")[2] for line in found.splitlines()}
    return Sign(
        worth, why, lambda it: (not files.isdisjoint(it.paths)) / math.sqrt(max(len(files), 1) + len(it.paths) / 10)
    )


def _signs_of_files(repo: Repo, commit: str, clues: Clues) -> Iterator[Sign]:
    if name := clues.failing_pass:
        base = re.sub(r"\W", "", name.removesuffix("Pass")) + "(Pass)?Base"
        yield _sign_of_files(repo, commit, 5, f"it changes the source of the failing pass {name}", base)
    sentences = re.findall(r"[a-z]+(?: [a-z]+){3,}", clues.message.replace("' op ", "' "))
    if sentence := max(sentences, key=len, default=None):
        yield _sign_of_files(repo, commit, 8, "it changes the file that gives this error", sentence)


def _on_the_way(change: CommitDiff, clues: Clues) -> CommitDiff:
    """Without what it changes for a back end that is not in use. If that is its topic, its words do not count."""
    unused = [folder for name, folder in _OTHER_BACK_ENDS.items() if name not in clues.context]
    paths = [path for path in change.paths if not any(folder in path for folder in unused)]
    if paths == change.paths:
        return change
    edits = [edit for edit in change.edits if edit.path in paths]
    is_elsewhere = not any("/Conversion/" in path for path in paths)
    return CommitDiff(change.sha, "", "", paths, edits) if is_elsewhere else replace(change, paths=paths, edits=edits)


def rank(repo: Repo, commits: Sequence[str], clues: Clues, change: str) -> list[Scored]:
    """The likeliest first. `change` is broke or fixed."""
    if not commits:
        return []
    whole = changes_of(repo, commits)
    changes = [_on_the_way(each, clues) for each in whole]
    points: list[list[tuple[float, str]]] = [[] for _ in changes]
    for sign in (*_signs(clues, change), *_signs_of_files(repo, commits[0 if change == "fixed" else -1], clues)):
        strengths = list(map(sign.strength, changes))
        # The more commits show a sign, the less it says.
        shared = math.sqrt(max(sum(strengths), 1))
        for own, strength in zip(points, strengths, strict=True):
            own += [(sign.worth * strength / shared, sign.why)] if strength else []
    scored = []
    for each, own in zip(whole, points, strict=True):
        share = _NO_CHANGE_SHARES[change] if _NO_CHANGE_MEANT.search(each.subject) else 1
        why = "; ".join(why for _, why in sorted(own, reverse=True)[:2])
        scored.append(Scored(each.sha, each.subject, share * sum(worth for worth, _ in own), why))
    return sorted((each for each in scored if each.score >= _LEAST_SCORE), key=lambda each: -each.score)

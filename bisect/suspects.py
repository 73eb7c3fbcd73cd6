"""Guess which commits of a range made the change, from the words that they share with the failure."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

from git import GitCommandError, Repo

from triage.bisect.answer import Suspect
from triage.failures import Failure
from triage.failures.interpret import op_in
from triage.pipeline import Case
from triage.programs.mlir_files import head_of

MOST = 5
_PLACES = {"subject": 5.0, "paths": 2.0, "diff": 1.5}
_DIFFS_IN_FULL_CLONE, _DIFFS_IN_BLOBLESS_CLONE = 600, 25
_LARGEST_DIFF = 400_000
_COMMON = re.compile(
    "error|failed|operation|marked|illegal|explicitly|legalize|torch|operator|crashed|expected|found|input|output"
    "|which|there|names|function|runonoperation|without|match|index|element",
    re.IGNORECASE,
)
_FEW_OPS = 8


def _squashed(text: str) -> str:
    """OneHot, one_hot and one-hot are one word."""
    return re.sub(r"[_-]", "", text.lower())


def ops_of(case: Case) -> list[str]:
    """The kinds of op in a case that was not reduced, if they are few enough to say something."""
    if case.format == "onnx":
        from triage.programs import onnx_files, onnx_graphs

        names: list[str | None] = [onnx_graphs.op_name(node) for node in onnx_files.load(case.path).graph.node]
    else:
        text = head_of(case.path).decode(errors="replace") if case.format == "mlir" else ""
        names = [op_in(line.strip()) for line in text.splitlines()]
    ops = [name for name in dict.fromkeys(names) if name and "constant" not in name.lower()]
    return ops if len(ops) <= _FEW_OPS else []


def clues(failure: Failure, ops: Sequence[str], failing_pass: str | None) -> dict[str, tuple[float, str]]:
    """Words to look for, each with a weight and what it is."""
    found: dict[str, tuple[float, str]] = {}
    for word in re.findall(r"[A-Za-z_]{5,}", failure.message):
        if not _COMMON.fullmatch(word):
            found[word] = (0.3, f"'{word}' from the message")
    if failure.kind == "linalg-shape-mismatch":
        found["broadcast"] = (1.0, "broadcasting, the usual cause of this error")
    for frame in failure.frames[:4] if failure.kind == "crash" else ():
        for name in frame.split("::")[-2:]:
            if len(name) > 6 and not _COMMON.fullmatch(name):
                found[name] = (2.0, f"{name} from the stack")
    if failing_pass:
        found[failing_pass.removesuffix("Pass")] = (1.0, f"the failing pass {failing_pass}")
    for op in ops:
        found[re.split(r"\.|::", op)[-1]] = (1.5, f"{op} from the repro")
    if failure.op:
        parts = re.split(r"\.|::", failure.op)
        found[parts[2] if parts[0] == "torch" and len(parts) > 2 else parts[-1]] = (3.0, f"the failing op {failure.op}")
    return found


def _mentions(word: str, text: str) -> bool:
    # Short names such as Add are everyday words, so they count only where they are spelt as an op.
    if len(word) > 5:
        return _squashed(word) in _squashed(text)
    name = re.escape(word)
    as_an_op = rf'(?:(?i:onnx|aten)[.:_ ]*`?|[a-z]\.){name}(?![a-z])|"{name}"|(?i:`{name}`|(?<=[a-z] ){name} op)'
    return bool(re.search(as_an_op, text))


def _changed_lines(repo: Repo, commit: str) -> str:
    try:
        diff = str(repo.git.show("--first-parent", "--format=", "--unified=0", "--no-renames", commit))
    except GitCommandError:
        return ""
    return diff if len(diff) < _LARGEST_DIFF else ""


def rank(repo: Repo, commits: Sequence[str], words: dict[str, tuple[float, str]], change: str) -> list[Suspect]:
    if not commits:
        return []
    texts: dict[str, dict[str, str]] = {}
    for at in range(0, len(commits), 200):
        log = repo.git.show(
            "--first-parent", "--no-renames", "--name-only", "--format=%x00%H %s", *commits[at : at + 200]
        )
        for entry in log.split("\0")[1:]:
            title, _, paths = entry.partition("\n")
            texts[title[:40]] = {"subject": title[41:], "paths": paths}

    def scored() -> dict[str, list[tuple[float, str]]]:
        reasons = defaultdict(list)
        for word, (weight, what) in words.items():
            for place, worth in _PLACES.items():
                hits = [sha for sha, text in texts.items() if _mentions(word, text.get(place, ""))]
                for sha in hits:
                    # The fewer commits share a word, the more it says.
                    reasons[sha].append(
                        (weight * worth / math.sqrt(len(hits)), f"its {place} name{'s' * (place != 'paths')} {what}")
                    )
        return reasons

    def best_first(reasons: dict[str, list[tuple[float, str]]]) -> list[str]:
        def score(sha: str) -> float:
            says_fix = change == "fixed" and re.search(r"(?i)\bfix|\bsupport", texts[sha]["subject"])
            return sum(points for points, _ in reasons.get(sha, ())) * (1.3 if says_fix else 1)

        return sorted(texts, key=score, reverse=True)

    # In a blobless clone each diff is a download.
    blobless = repo.git.config("--get", "remote.origin.promisor", with_exceptions=False)
    for sha in best_first(scored())[: _DIFFS_IN_BLOBLESS_CLONE if blobless else _DIFFS_IN_FULL_CLONE]:
        texts[sha]["diff"] = _changed_lines(repo, sha)
    reasons = scored()
    chosen = [sha for sha in best_first(reasons) if sha in reasons][:MOST]
    return [
        Suspect(sha, texts[sha]["subject"], "; ".join(why for _, why in sorted(reasons[sha], reverse=True)[:2]))
        for sha in chosen
    ]

"""Whether a change is LLVM's, and which of LLVM's commits and IREE's integrates may have brought it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from git import Repo

from triage.bisect.answer import Place
from triage.bisect.crossing.steps import OF_EVERY_DIALECT
from triage.bisect.repositories import LLVM_IN_IREE, commit_of, is_ancestor, llvm_pin, on_upstream
from triage.bisect.suspects.clues import Clue, Clues, clues_of_a_place
from triage.bisect.suspects.files import at_both_ends, stem_of
from triage.bisect.suspects.ranking import Scored, rank

_DIALECTS = re.compile(
    r"(affine|arith|bufferization|cf|complex|func|gpu|index|linalg|llvm|math|memref|scf|spirv|tensor|tosa|vector)\."
)
_NOT_UPSTREAM = re.compile(r"iree|torch|tm-tensor|stablehlo|chlo")
_NAMED_COMMIT = re.compile(r"(?i)llvm.*?\b(?=\d*[a-f])([0-9a-f]{6,40})\b")


class Whose(NamedTuple):
    why: str
    """Completes "The change is LLVM's, since ..."."""
    is_likely: bool
    """Otherwise it only may be."""
    patterns: Sequence[str] = ()


def _upstream_ops(ops: Sequence[str]) -> list[str]:
    return [op for op in ops if _DIALECTS.match(op)]


def whose(place: Place, iree: Repo | None, ends: Sequence[str]) -> Whose | None:
    """Tell whether the change may be LLVM's, or return None if nothing points there. `ends` are IREE's two commits."""
    if not (place.flag and place.name):
        return None
    ops = _upstream_ops(place.ops)
    sources = at_both_ends(iree, ends, place.names) if iree else []
    if "serialize" in place.flag:
        return Whose(f"{place.name} runs LLVM's optimizer and back end", False)
    if place.flag in OF_EVERY_DIALECT:
        involved = [*place.ops, *place.differing_ops]
        is_all = involved and len(_upstream_ops(involved)) == len(involved)
        return Whose(f"{place.name} differs only in upstream's ops, such as {involved[0]}", False) if is_all else None
    if not _NOT_UPSTREAM.search(place.flag) and not any(each.files for each in sources):
        return Whose(f"{place.name} is upstream's pass", True)
    if not ops or "torch" in place.flag:
        return None
    shared = sorted(sources[0].foreign_patterns & sources[1].foreign_patterns) if sources else []
    if len(place.ops) == 1 and (
        named := [each for each in shared if Clue(ops[0].partition(".")[2], 0, "").in_code(each)]
    ):
        return Whose(f"both releases leave {ops[0]} to upstream's {named[0]}", True, named)
    if sources and not shared:
        return None
    return Whose(f"{place.name} works on upstream's {', '.join(ops[:3])}", False, shared)


@dataclass(frozen=True)
class Integrate:
    sha: str
    subject: str
    body: str
    pin: str


def _integrate_at(iree: Repo, commit: str) -> Integrate:
    sha, subject, body = iree.git.log("-1", "--format=%H%x00%s%x00%b", commit).split("\0")
    return Integrate(sha, subject, body, llvm_pin(iree, sha) or "")


def _moves(iree: Repo, *span: str) -> list[str]:
    return list(iree.git.rev_list("--first-parent", *span, "--", LLVM_IN_IREE).split())


def integrates_between(iree: Repo, before: str, after: str) -> list[Integrate]:
    """List IREE's updates of LLVM between two commits, oldest first. The first is the one that `before` has."""
    commits = [*_moves(iree, "-1", before), *_moves(iree, "--reverse", f"{before}..{after}")]
    return [_integrate_at(iree, commit) for commit in commits]


def _base_of(llvm: Repo, integrate: Integrate) -> str | None:
    """Find the upstream commit that an update of LLVM is based on.

    The pin is often on IREE's fork, which a clone of upstream lacks. The subject then names what it is based on.
    """
    if base := on_upstream(llvm, integrate.pin):
        return base
    named = _NAMED_COMMIT.search(integrate.subject)
    return commit_of(llvm, named[1]) if named and "cherry" not in integrate.subject.lower() else None


def _folders(place: Place, clues: Clues) -> list[str]:
    ops = _upstream_ops(place.ops) or _upstream_ops([*place.differing_ops, *clues.ops])
    dialects = {op.partition(".")[0] for op in ops}
    dialects = {"controlflow" if name == "cf" else name for name in dialects}
    patterns = [
        f"mlir/{top}/{each}"
        for name in dialects
        for top in ("lib", "include/mlir")
        for each in (f"Dialect/{name}*/**", f"Conversion/{name}*/**")
    ]
    stem = stem_of(place.name or "").removeprefix("Convert")
    return [f":(icase,glob){pattern}" for pattern in (*patterns, f"mlir/lib/**/{stem}*.cpp")]


def llvm_suspects(
    llvm: Repo, iree: Repo, integrates: Sequence[Integrate], clues: Clues, found: Whose, change: str
) -> list[tuple[Scored, Integrate]] | None:
    """Each with the first integrate that has it. None if the clone lacks the range."""
    assert clues.place
    earlier = (_integrate_at(iree, commit) for commit in _moves(iree, "-8", integrates[0].sha))
    start = next(filter(None, (_base_of(llvm, each) for each in earlier)), None)
    bases = [(each, base) for each in integrates[1:] if (base := _base_of(llvm, each))]
    if not (start and bases):
        return None
    commits = llvm.git.rev_list(
        "--first-parent", "--reverse", f"{start}..{bases[-1][1]}", "--", *_folders(clues.place, clues)
    ).split()
    patterns = (Clue(name, 1.0, f"the patterns {name}") for name in found.patterns[:5])
    own = replace(clues, names=(*clues.names, *clues_of_a_place(clues.place), *patterns), op=None)
    return [
        (each, next(integrate for integrate, base in bases if is_ancestor(llvm, each.sha, base)))
        for each in rank(llvm, commits, own, change)[:10]
    ]


def telling_integrates(integrates: Sequence[Integrate], clues: Clues) -> list[Scored]:
    """Score the updates of LLVM whose own message names the op or the pass, without LLVM's history."""
    assert clues.place
    names = [each for each in clues_of_a_place(clues.place) if each.weight >= 1]
    found = (
        (each, clue) for each in integrates[1:] for clue in names if clue.in_prose(f"{each.subject}\n{each.body}") == 1
    )
    scored = (
        Scored(each.sha, each.subject, 2 * clue.weight, f"it moves LLVM, and its message names {clue.what}")
        for each, clue in found
    )
    return list({each.sha: each for each in scored}.values())

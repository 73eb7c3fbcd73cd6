"""What each pass of a compilation did, in a form that two releases can be compared in."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property

from triage.programs.mlir.ir_dumps import Dump

_MEANS_NOTHING = (
    (re.compile(r"%[\w$.#-]+(:\d+)?"), "%"),
    (re.compile(r"([#^][a-z_]+)\d+\b"), r"\1"),
    (re.compile(r"^%(, %)* = "), ""),
)
_OP = re.compile(r'"?([a-z_]+\.[\w.]+)(?: "([\w.]+)")?')
_TYPE = re.compile(r"(?:tensor|vector)<[^<>]*>")
OF_EVERY_DIALECT = ("canonicalize", "cse", "inline", "sccp", "symbol-dce", "iree-util-apply-patterns")
_MOST_LINES, _WIDTH = 12, 160


def _lines_of(text: str) -> list[str]:
    """List the lines of IR that hold an op, without the names of values, blocks and aliases."""
    found = []
    for line in map(str.strip, text.splitlines()):
        for pattern, instead in _MEANS_NOTHING:
            line = pattern.sub(instead, line)
        found += [line] if _OP.match(line) else []
    return found


def op_of(line: str) -> str:
    found = _OP.match(line)
    assert found
    return found[2] or found[1]


@dataclass(frozen=True)
class PassRun:
    """One run of one pass."""

    name: str
    flag: str
    before: str
    after: str | None
    """The whole module. None if the pass failed."""

    @property
    def is_idle(self) -> bool:
        return self.before == self.after

    @cached_property
    def _lines(self) -> tuple[Counter[str], Counter[str]]:
        if self.is_idle or self.after is None:
            return Counter(), Counter()
        before, after = Counter(_lines_of(self.before)), Counter(_lines_of(self.after))
        return before - after, after - before

    @property
    def taken(self) -> Counter[str]:
        return self._lines[0]

    @property
    def made(self) -> Counter[str]:
        return self._lines[1]

    @property
    def is_tidying(self) -> bool:
        """Whether the pass only tidies up, and so follows whatever the others did."""
        return self.flag in OF_EVERY_DIALECT

    @property
    def types(self) -> Counter[str]:
        """The types of what the pass makes. Tile and vector sizes show in these."""
        return Counter(
            found for line in self.made.elements() if "constant" not in line for found in _TYPE.findall(line)
        )

    @property
    def effect(self) -> tuple[Counter[str], Counter[str], bool]:
        """The ops that it takes and makes, and whether it fails. Two releases may spell one op's line differently."""
        taken, made = (
            Counter(op for op in map(op_of, lines.elements()) if "constant" not in op) for lines in self._lines
        )
        return taken - made, made - taken, self.after is None


def steps_in(dumps: Iterable[Dump]) -> list[PassRun]:
    """Pair up dumps of the whole module before and after each pass. A pass that runs others comes after those."""
    steps, open_ones, now = list[PassRun](), list[Dump](), ""
    for dump in dumps:
        text = dump.text
        if dump.is_before:
            # What an outer pass does before it starts an inner one is a step of its own.
            if open_ones and text != now:
                steps.append(_step(open_ones[-1], now, text))
            open_ones.append(dump)
        elif dump.has_failed:
            break
        else:
            del open_ones[-1:]
            steps.append(_step(dump, now, text))
        now = text
    return [*steps, *(_step(dump, now, None) for dump in open_ones[-1:])]


def _step(dump: Dump, before: str, after: str | None) -> PassRun:
    return PassRun(dump.name, dump.flag or dump.name, before, after)


def aligned(old: Sequence[PassRun], new: Sequence[PassRun]) -> list[tuple[PassRun | None, PassRun | None]]:
    """Pair the passes of two releases, in the pipeline's order.

    A pass that stands where another stood is taken for that one, renamed.
    """
    pairs: list[tuple[PassRun | None, PassRun | None]] = []
    matcher = SequenceMatcher(None, [step.flag for step in old], [step.flag for step in new], autojunk=False)
    for _, a, a_end, b, b_end in matcher.get_opcodes():
        ours, theirs = old[a:a_end], new[b:b_end]
        if len(ours) != len(theirs):
            ours, theirs = ([step for step in steps if not step.is_idle] for steps in (ours, theirs))
        if len(ours) == len(theirs):
            pairs += zip(ours, theirs, strict=True)
        else:
            pairs += [*((step, None) for step in ours), *((None, step) for step in theirs)]
    return pairs


def _of(step: PassRun | None) -> PassRun:
    return step or PassRun("", "", "", "")


def differ_in_ops(old: PassRun | None, new: PassRun | None) -> bool:
    return _of(old).effect != _of(new).effect or _of(old).types != _of(new).types


def differ(old: PassRun | None, new: PassRun | None) -> bool:
    return differ_in_ops(old, new) or _of(old).made != _of(new).made


def diff_of(old: PassRun | None, new: PassRun | None) -> list[str]:
    """The lines that only the older pass makes, or only the newer. A line that just one leaves alone counts too."""
    old, new = _of(old), _of(new)
    if old.after is None or new.after is None:
        only = {"-": old.made, "+": new.made}
    else:
        only = {"-": old.made - new.made + (new.taken - old.taken), "+": new.made - old.made + (old.taken - new.taken)}
    found = []
    for (sign, lines), step in zip(only.items(), (old, new), strict=True):
        listed = [f"{sign} {line[:_WIDTH]}" + f"  ({count} times)" * (count > 1) for line, count in lines.items()]
        found += listed[:_MOST_LINES] + [f"{sign} ... {len(listed) - _MOST_LINES} more"] * (len(listed) > _MOST_LINES)
        found += [f"{sign} (it fails)"] * (step.after is None)
    return found


def ops_of(old: PassRun | None, new: PassRun | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The ops that the pass replaces, and those that only one of the two makes."""
    (old_taken, old_made, _), (new_taken, new_made, _) = _of(old).effect, _of(new).effect
    taken = list(old_taken + new_taken)
    return tuple(taken), tuple(op for op in old_made + new_made if (op in old_made) != (op in new_made))

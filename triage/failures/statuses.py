"""The status line of IREE's runtime, which is long enough for terminals and mail programs to wrap it."""

import re
from itertools import pairwise

from triage.failures.lines import clean_line

_STATUS = re.compile(
    r"(?:^|: )(CANCELLED|UNKNOWN|INVALID_ARGUMENT|DEADLINE_EXCEEDED|NOT_FOUND|ALREADY_EXISTS|PERMISSION_DENIED"
    r"|RESOURCE_EXHAUSTED|FAILED_PRECONDITION|ABORTED|OUT_OF_RANGE|UNIMPLEMENTED|INTERNAL|UNAVAILABLE|DATA_LOSS"
    r"|UNAUTHENTICATED|INCOMPATIBLE); "
)
# A status code, or the start of one after its place in the source.
_BEGUN = re.compile(r":(?:\d+:| [A-Z_]{7,19};) ?(?:[A-Z_]{0,19};? ?$|(?<=; ))|\n[A-Z_]{7,19}; ", re.MULTILINE)
_NARROWEST, _WIDEST, _MOST_LINES = 30, 250, 12
_TERMINAL_WIDTHS = (72, 80, 100, 120, 132, 160)
_STANDS_ALONE = re.compile(
    r"$|\[ ?\d+\] |```|triage: |EXEC @|\S+: (?:error|warning)"
    r"|(?!.*; )(?:[A-Z][a-z]+:? |\S+: |\+ |(?:\(\S+\) )?\S*[$#](?: |$))"  # a sentence, another tool or a prompt
)
BREAK = "\x1e"
"""Stands for a line end inside a status."""


def _pieces(lines: list[str]) -> list[str]:
    """The first line and those that may go on with it. A line that was broken is too full for the next word."""
    pieces = lines[:1]
    for line in lines[1:]:
        if _STANDS_ALONE.match(text := clean_line(line)):
            break
        # One word, such as a path, may be longer than the width.
        width = max([_NARROWEST, *(len(piece) for piece in (*pieces, line) if " " in piece)])
        is_only_the_code = re.search(r"[A-Z]; ?$", pieces[-1])
        if len(pieces[-1]) + 1 + len(text.split()[0]) < width and not is_only_the_code:
            break
        pieces.append(line)
    return pieces


def unwrapped(block: str) -> str:
    """A block of lines in which each wrapped status is one line again, for `readings` to read."""
    kept, at = [], 0
    for begun in _BEGUN.finditer(block):
        start = block.rfind("\n", 0, begun.end()) + 1
        lines = block[start : start + _WIDEST * _MOST_LINES].split("\n")[:_MOST_LINES]
        if start < at or len(lines[0]) > _WIDEST or len(pieces := _pieces(lines)) == 1:
            continue
        if readings(line := BREAK.join(pieces)):
            kept += [block[at:start], line]
            at = start + len(line)
    return "".join(kept) + block[at:]


def readings(line: str) -> list[str]:
    """The status on a line, from its code on. A wrapped one has two readings, and the likelier comes first.

    A terminal breaks at its last column, also inside a word. Anything else breaks at a space.
    """
    *full, _ = pieces = line.split(BREAK)
    width = max(map(len, pieces))
    by_word, by_column = " ".join(map(clean_line, pieces)), clean_line(pieces[0])
    for before, piece in pairwise(pieces):
        is_in_a_word = len(before.rstrip()) == width and not before.endswith(";") and not piece.startswith(" ")
        by_column += clean_line(piece) if is_in_a_word else f" {clean_line(piece)}"
    is_even = all(len(piece) >= width - 1 for piece in full) and (len(full) > 1 or width in _TERMINAL_WIDTHS)
    texts = (by_column, by_word) if is_even else (by_word, by_column)
    return [text[status.start(1) :] for text in dict.fromkeys(texts) if (status := _STATUS.search(text))]

"""Bytes as people save, wrap and paste them, to clean lines, in bounded memory and linear time."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import IO

from triage.system.files import encoding_of

MAX_LINE = 4000
_BLOCK = 1 << 18

_ESCAPES = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b|\u241b|\^\[|\ufffd)\[[0-9;?]{0,30}[A-Za-z]")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ])?{_TIME}(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = (
    rf"[^\t\n]{{1,100}}\t[^\t\n]{{1,100}}\t\ufeff?{_STAMP}",  # gh run view --log
    rf"\[?{_STAMP}\]?(?: \||:)?(?=\s|$)",
    r"[IWEF]\d{4} " + _TIME + r" +\d+ \S+\]",  # glog, as torch uses it
    r"##\[(?:error|warning)\]|::error::",
    r"E(?=\s|$)",  # pytest
    r">(?!>> referenced)",  # Markdown quote
    r"#\d+ \d+\.\d{1,3}(?=\s|$)",  # docker build
    r"\[rank\d+\]:",
    r"[\w-]{1,40} +\|(?=\s|$)",  # docker compose
    r"\d{1,4}: (?=\S+:\d+:)|# \|",  # ctest, lit
    r"`{1,3}(?=\S+:\d)",
)
_PREFIX = re.compile(rf"(?:[ \t]{{0,16}}(?:{'|'.join(_PREFIXES)})){{1,6}}")
_TYPOGRAPHY = str.maketrans(
    {"\xa0": " ", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\ufeff": None, "\u200b": None}
)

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


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """A log's bytes. Of a gzipped one that is cut off, those before the cut."""
    plain = io.BufferedReader(stream, _BLOCK)  # type: ignore[type-var]
    source = gzip.open(plain) if plain.peek(2).startswith(b"\x1f\x8b") else plain  # noqa: SIM115
    with suppress(EOFError, zlib.error, gzip.BadGzipFile):
        yield from iter(lambda: source.read1(_BLOCK), b"")
    plain.detach()


def text_blocks(stream: IO[bytes]) -> Iterator[str]:
    """Yield blocks of whole lines that end in a line feed. Of a line longer than a block, only the start is kept."""
    blocks = _blocks(stream)
    first = next(blocks, b"")
    decoder = codecs.getincrementaldecoder(encoding_of(first))("replace")
    rest = ""
    for block, following in pairwise(chain([first], blocks, [None])):
        text = rest + decoder.decode(block or b"") + ("\n" if following is None else "")
        # A final \r may be half of a \r\n.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        rest = text[end:][:MAX_LINE]
        if end:
            yield re.sub(r"\r+\n?", "\n", text[:end]) if "\r" in text else text[:end]


def clean_line(line: str) -> str:
    """Strip a line of its colours, prefixes and indentation."""
    line = line[:MAX_LINE]
    if "[" in line:
        line = _ESCAPES.sub("", line)
    if not line.isascii():
        line = line.translate(_TYPOGRAPHY)
    if "&" in line and ";" in line:
        from xml.sax.saxutils import unescape  # loads urllib, which takes longer than most logs

        # Not html.unescape, which reads the `&reg` of C++'s `Region &region` as an entity.
        line = unescape(line, {"&quot;": '"', "&#39;": "'", "&#x27;": "'"})
    line = line.strip()
    return line[prefix.end() :].lstrip() if (prefix := _PREFIX.match(line)) else line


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

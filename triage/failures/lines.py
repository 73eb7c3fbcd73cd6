"""Bytes as people save and paste them, to clean lines, in bounded memory and linear time."""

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


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """A log's bytes. Of a gzipped one that is cut off, those before the cut."""
    plain = io.BufferedReader(stream, _BLOCK)  # type: ignore[type-var]
    source = gzip.open(plain) if plain.peek(2).startswith(b"\x1f\x8b") else plain  # noqa: SIM115
    with suppress(EOFError, zlib.error, gzip.BadGzipFile):
        yield from iter(lambda: source.read1(_BLOCK), b"")
    plain.detach()


def text_blocks(stream: IO[bytes]) -> Iterator[str]:
    """Blocks of whole lines that end in a line feed. Of a line longer than a block, only the start is kept."""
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
    """Without colours, prefixes or indentation."""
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

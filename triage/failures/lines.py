"""Bytes as people save and paste them, to clean lines, in bounded memory and linear time."""

import codecs
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import IO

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


def _unzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """gzip members one after another, as far as they are whole."""
    inflater = zlib.decompressobj(wbits=31)
    for block in blocks:
        while block:
            try:
                yield inflater.decompress(block, _BLOCK)
            except zlib.error:
                return
            block = inflater.unconsumed_tail
            if inflater.eof:
                block, inflater = inflater.unused_data, zlib.decompressobj(wbits=31)
    yield inflater.flush()


def _encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    sample = start[:2000]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if abs(even - odd) > len(sample) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def text_blocks(stream: IO[bytes]) -> Iterator[str]:
    """Blocks of whole lines that end in a line feed. Of a line longer than a block, only the start is kept."""
    blocks: Iterator[bytes] = iter(lambda: stream.read(_BLOCK), b"")
    first = next(blocks, b"")
    if first.startswith(b"\x1f\x8b"):
        blocks = _unzipped(chain([first], blocks))
        first = next(blocks, b"")
    decoder = codecs.getincrementaldecoder(_encoding(first))("replace")
    rest = ""
    for block in chain([first], blocks):
        text = rest + decoder.decode(block)
        # A final \r may be half of a \r\n.
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        rest = text[end:][:MAX_LINE]
        if end:
            yield re.sub(r"\r+\n?", "\n", text[:end]) if "\r" in text else text[:end]
    if rest:
        yield rest.rstrip("\r") + "\n"


def clean_line(line: str) -> str:
    """Without colours, prefixes or indentation."""
    line = line[:MAX_LINE]
    if "[" in line:
        line = _ESCAPES.sub("", line)
    if not line.isascii():
        line = line.translate(_TYPOGRAPHY)
    if "&" in line:
        line = line.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", '"').replace("&#39;", "'")
    line = line.strip()
    return line[prefix.end() :].lstrip() if (prefix := _PREFIX.match(line)) else line

"""The files that an MLIR program makes a tool open."""

import mmap
import os
import re
from pathlib import Path

from triage.programs.mlir.files import BYTECODE, head_of, split

_GAP = r"(?:\s|//[^\n]*)*+"
_STRING = re.compile(rf'"((?:[^"\\\n]++|\\.)*+)"(?P<line>(?={_GAP}:{_GAP}\d))?|//[^\n]*')
_LINKED = re.compile(rf'(?:path|link|librar\w+|file\w*)"?{_GAP}={_GAP}\[?[^\]\n=]*?"([^"\n]*[/\\][^"\n]*)"')
_WRITTEN = re.compile(rf'static_library_output"?{_GAP}={_GAP}"([^"\n]+)"')
_IN_BYTECODE = re.compile(rb"(?<![ -~])[ -~]{0,4096}/[ -~]{1,4096}\0")


def with_bare_locations(text: str) -> str:
    """A diagnostic quotes the line that a location names, from whichever file that is. So no folder is named."""

    def bare(found: re.Match[str]) -> str:
        return '"' + re.split(r"[/\\]", found[1])[-1] + '"' if found["line"] is not None else found[0]

    return _STRING.sub(bare, text) if re.search(r"\bloc\b", text) else text


def outside_file(path: Path, locations_too: bool) -> str | None:
    """A file elsewhere that the program names. Locations count where the program is not made bare."""
    if head_of(path).startswith(BYTECODE):
        with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            strings = [found[0][:-1].decode() for found in _IN_BYTECODE.finditer(data)]
            if data.find(b"static_library_output") >= 0:
                return "static_library_output"
        # What comes before the first string of a table may look like a part of it.
        tails = (text[at.start() :] for text in strings for at in re.finditer(r"/|\.\./", text))
        return next((tail for tail in tails if tail.startswith("../") or os.path.isfile(tail)), None)
    text = split(path, {})
    if written := _WRITTEN.search(text):
        return written[1]
    named = (found[1] for found in _STRING.finditer(text) if locations_too and found["line"] is not None)
    linked = (found[1] for found in _LINKED.finditer(text))
    return next((name for name in (*linked, *named) if re.search(r"[/\\]", name)), None)

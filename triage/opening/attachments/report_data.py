"""What a bug report says of its data, where it attaches none: the inputs' shapes, and the result that is right."""

import re
from typing import NamedTuple

from triage.programs import tensors
from triage.programs.data import Data
from triage.system.errors import BadInput

_MAKER = r"(?:np|numpy|rng|torch)\.[\w.]+\((?:[^()\n]*?size *= *)?[(\[]*(\d+(?: *, *\d+)*)"
_SAYS_RIGHT = re.compile(r"(?i)\b(correct|expected|right|should)\b[^\n`]{0,60}:?\s*$")
_SAYS_WRONG = re.compile(r"(?i)\b(incorrect|not|instead|but|actual|got)\b|n't")
_BLOCK = re.compile(r"^ {0,3}```[^\n]*\n(.*?)^ {0,3}```", re.MULTILINE | re.DOTALL)
_TENSOR = re.compile(r"^(?:\d+x)*(?:[su]?i|b?f)\d+=.+", re.MULTILINE)


def shape_saved_as(file: str, markdown: str) -> tuple[int, ...] | None:
    """From a snippet such as `a = np.random.rand(3, 4); np.save("a.npy", a)`, which is read and never run."""
    stem = re.escape(file.removesuffix(".npy"))
    saved = re.search(rf"""\.save\(["'](?:[^"'\n]*/)?{stem}(?:\.npy)?["'], *(?:{_MAKER}|(\w+)\s*[.)])""", markdown)
    made = saved and saved[2] and re.search(rf"\b{saved[2]} *= *{_MAKER}", markdown)
    sizes = made[1] if made else saved[1] if saved else None
    return tuple(map(int, sizes.split(","))) if sizes else None


class QuotedResult(NamedTuple):
    tensors: tuple[Data, ...] = ()
    why_not: str = ""
    """A sentence, if the report quotes a result that cannot be used."""


def quoted_result(markdown: str) -> QuotedResult:
    """The tensors of the one block that the line before it calls right."""
    found = []
    for block in _BLOCK.finditer(markdown):
        lead = markdown[: block.start()].rstrip().rpartition("\n")[2]
        if _SAYS_RIGHT.search(lead) and not _SAYS_WRONG.search(lead) and (lines := _TENSOR.findall(block[1])):
            found.append([line.strip() for line in lines])
    if len(found) != 1:
        return QuotedResult(why_not="It quotes several results as the right one." if found else "")
    if re.search(r"\.\.\.|\u2026|@", "".join(found[0])):
        return QuotedResult(why_not="It quotes only a part of that result.")
    try:
        quoted = tensors.parsed(found[0])
        for data in quoted:
            tensors.require_readable(data, is_compared=True)
    except BadInput as error:
        return QuotedResult(why_not=str(error))
    return QuotedResult(quoted)

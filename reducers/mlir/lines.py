"""Reduction by lines, for MLIR that does not parse."""

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from triage.case import Case
from triage.programs.mlir import constants as mlir_constants
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Blob
from triage.reducers.engine import Pass
from triage.reducers.language import Language, Own, Size, own_data
from triage.reducers.mlir.constants import constants_in

Lines = tuple[str, ...]

_STATEMENT = re.compile(r"\s*%[^=]*= (?!\S*constant)")


def _depth(lines: Sequence[str]) -> int:
    return sum(line.count("{") - line.count("}") for line in lines)


def _drop(lines: Lines, sites: Sequence[int]) -> Lines | None:
    """Drop lines, but braces only in pairs, so that the one error stays the only one in plain sight."""
    gone = set(sites)
    if _depth([lines[index] for index in gone]):
        return None
    return tuple(line for index, line in enumerate(lines) if index not in gone)


def _blocks(lines: Lines) -> list[list[int]]:
    """Each pair of braces with what it holds, and then without."""
    opened, pairs = list[int](), []
    for index, line in enumerate(lines):
        if (change := _depth([line])) > 0:
            opened.append(index)
        elif change < 0 and opened:
            pairs.append((opened.pop(), index))
    pairs = sorted(pairs)[:200]
    return [list(range(start, end + 1)) for start, end in pairs] + [[start, end] for start, end in pairs]


def _with_ones(lines: Lines, sites: Sequence[int]) -> Lines:
    return tuple(mlir_constants.with_ones(line) if index in sites else line for index, line in enumerate(lines))


class LinesLanguage(Language[Lines]):
    passes = (
        Pass("drop lines", lambda lines: [i for i, line in enumerate(lines) if not _depth([line])], _drop),
        Pass("drop blocks", _blocks, lambda lines, sites: _drop(lines, sites[0]), together=False),
        Pass("weights to ones", lambda lines: [i for i, line in enumerate(lines) if "dense" in line], _with_ones),
    )

    def __init__(self, case: Case) -> None:
        self.case = case
        self.resources: dict[str, str | Blob] = {}
        self.start = tuple(mlir_files.split(case.path, self.resources).splitlines())

    def size(self, program: Lines) -> Size:
        text = "\n".join(program)
        blobs = mlir_files.used_resources(text, self.resources).values()
        weights = sum(blob.length for blob in blobs if isinstance(blob, Blob))
        return Size(sum(bool(_STATEMENT.match(line)) for line in program), len(text) + weights, weights)

    def content(self, program: Lines) -> str:
        return "\n".join(program)

    def own_values(self, program: Lines) -> Mapping[Hashable, Own]:
        return constants_in(self.content(program), self.resources, replaceable=False) | own_data(self.case.inputs)

    def write(self, program: Lines, folder: Path, readable: bool = False) -> Case:
        mlir_files.write("\n".join(program) + "\n", self.resources, folder / "repro.mlir")
        return self.case.on_file(folder / "repro.mlir", self.case.inputs, self.case.expected)

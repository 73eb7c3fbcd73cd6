"""The dispatches that a compilation has dumped."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

DUMPED = "dispatches"
"""The folder beside a module that is to be timed."""
_NO_WORK = (
    r"constant|hal\.interface|\^bb|tensor\.(load|empty|dim)|linalg\.fill|workload|util\.assume|tie_shape|index_cast"
)
"""Such ops are shared between dispatches, and have the place of the first that used them."""
_LOCATION = re.compile(r' loc\((?:"(?:[^"\\]|\\.)*"|[^()"]|\((?:"(?:[^"\\]|\\.)*"|[^()"]|\([^()]*\))*\))*\)')


@dataclass(frozen=True)
class Dispatch:
    path: Path
    """Its source as a hal.executable, with locations."""

    @cached_property
    def name(self) -> str:
        found = re.search(r'hal\.executable (?:\w+ )?@("[^"]*"|[\w$.]+)', self.path.read_text("utf-8"))
        return found[1].strip('"') if found else self.path.stem

    @property
    def functions(self) -> list[str]:
        found = re.findall(r'hal\.executable\.export (?:\w+ )?@("[^"]*"|[\w$.]+)', self.path.read_text("utf-8"))
        return [name.strip('"') for name in found]

    @property
    def number(self) -> int:
        return int(re.findall(r"\d+", f"0 {self.name}")[-1])

    @property
    def text(self) -> str:
        """Without the locations, which name the user's files."""
        return _LOCATION.sub("", self.path.read_text("utf-8"))

    def root_in(self, source: Path) -> int | None:
        """The line of the op around which it was formed, whose place the executable has."""
        last = self.path.read_text("utf-8").rstrip().rpartition("\n")[2]
        found = re.search(rf'{re.escape(source.name)}":(\d+):\d+', last)
        return int(found[1]) if found else None

    def lines_of(self, source: Path, only_work: bool = False) -> set[int]:
        """Where its ops were in the compiler's input. An operand has the place of the op that made it."""
        place, left_out = re.compile(rf'{re.escape(source.name)}":(\d+):\d+'), _NO_WORK if only_work else "constant"
        lines = self.path.read_text("utf-8").splitlines()
        ops = (line for line in lines if not re.search(left_out, line.partition(" loc")[0]))
        return {int(number) for line in ops for number in place.findall(line)}


def dump_flags(folder: Path) -> tuple[str, ...]:
    return (f"--iree-hal-dump-executable-sources-to={folder}", "--mlir-print-debuginfo")


def dumped_in(folder: Path) -> list[Dispatch]:
    return sorted(map(Dispatch, folder.glob("*.mlir")), key=lambda dispatch: dispatch.number)

"""What a compilation dumps: the IR around each pass, with that which the failing pass was given, and its dispatches."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

_HEADER = re.compile(
    r"// -----// IR Dump (?P<when>Before|After) (?P<name>.+?)(?P<failed> Failed)?"
    r"(?: \((?P<old>[\w-]+)\)|: (?P<new>[\w-]+)(?P<options>\{.*\})?)?"
    r"(?: \('(?P<anchor>[\w.]+)' operation(?:: @(?P<symbol>[^)]+))?\))? //----- //"
)
_FAILURE = re.compile(r"(?:^|: )error: |^Please report issues|^Stack dump|^PLEASE submit|^LLVM ERROR")
_REMARK = re.compile(r": (warning|remark|note): ")
_OPENS = re.compile(r'( *)"?([\w.]+)\b.*\{(?: *//.*)?$')
_FUNCTION = re.compile(r'^ *(?:\w+)\.func (?:\w+ )*@([\w$.-]+)|^ *"\w+\.func".*sym_name = "([^"]+)"', re.MULTILINE)
_MODULE = "builtin.module"

WITHOUT_WEIGHTS = ("--mlir-elide-elementsattrs-if-larger=8", "--mlir-elide-resource-strings-if-larger=8")
DUMPED = "dispatches"
"""The folder beside a module that is to be timed."""
_NO_WORK = (
    r"constant|hal\.interface|\^bb|tensor\.(load|empty|dim)|linalg\.fill|workload|util\.assume|tie_shape|index_cast"
)
"""Such ops are shared between dispatches, and have the place of the first that used them."""
_LOCATION = re.compile(r' loc\((?:"(?:[^"\\]|\\.)*"|[^()"]|\((?:"(?:[^"\\]|\\.)*"|[^()"]|\([^()]*\))*\))*\)')


@dataclass
class Dump:
    """The IR that was printed before or after one pass, without the diagnostics that follow it."""

    header: re.Match[str]
    follows_an_error: bool = False
    lines: list[str] = field(default_factory=list)
    seconds: float = 0.0
    """The time until the next dump, if it was read as it came. It is the pass's own, and that of printing."""

    @property
    def name(self) -> str:
        return self.header["name"]

    @property
    def flag(self) -> str | None:
        """The pass's name on the command line, if the header has it."""
        return self.header["old"] or self.header["new"]

    @property
    def is_before(self) -> bool:
        return self.header["when"] == "Before"

    @property
    def has_failed(self) -> bool:
        return bool(self.header["failed"])

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip()

    def pipeline(self, nesting: Sequence[str]) -> str:
        """Spell the pass as `--pass-pipeline` takes it, inside these ops, the outermost first."""
        step = f"{self.flag}{self.header['options'] or ''}"
        for op in reversed(nesting):
            step = f"{op}({step})"
        return step

    @property
    def op(self) -> str:
        found = next(filter(None, (_OPENS.match(line) for line in self.lines if line[:1] not in "#! ")), None)
        return _op_name(found) if found else _MODULE

    @property
    def function(self) -> str | None:
        """The first that it holds. It tells apart the ops that have no name of their own, or all the same."""
        found = next(filter(None, map(_FUNCTION.match, self.lines)), None)
        return found and (found[1] or found[2])

    @property
    def is_whole(self) -> bool:
        """Whether it is the outermost module, and not the one inside an executable."""
        text = "\n".join(self.lines)
        return self.op == _MODULE and ("hal.interface." not in text or "hal.executable " in text)


@dataclass(frozen=True)
class BeforeTheFailure:
    text: str
    pipeline: str | None
    """The failing pass, nested as `--pass-pipeline` takes it. None if the dump does not name it."""


def _op_name(opening: re.Match[str]) -> str:
    return _MODULE if opening[2] == "module" else opening[2]


def is_dump(path: Path) -> bool:
    """Tell whether a file is a log of dumps, and no program that someone has cut out of one with its header."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            lines = stream.read(1 << 20).splitlines()
    except OSError:
        return False
    headers = [line for line in lines if _HEADER.match(line)]
    return len(headers) > 1 or (bool(headers) and any(map(_is_failure, lines)))


def _is_failure(line: str) -> bool:
    return not line.startswith(" ") and bool(_FAILURE.search(line[:400]))


class DumpReader:
    """Splits what a compiler prints into dumps, as it streams by. Each is handed over when the next one starts."""

    def __init__(self, on_dump: Callable[[Dump], None], most_bytes: float = math.inf) -> None:
        self._on_dump, self._most_bytes = on_dump, most_bytes
        self._dump: Dump | None = None
        self._room = 0.0
        """How many more bytes the open dump takes."""
        self._has_failed = False
        self._since = time.monotonic()
        self._unfinished = bytearray()

    def read_line(self, line: str) -> None:
        if line.startswith("// -") and (header := _HEADER.match(line)):
            self._hand_over()
            self._dump, self._room = Dump(header, self._has_failed), self._most_bytes
        elif _is_failure(line):
            self._has_failed, self._room = True, 0
        elif not line.startswith(" ") and _REMARK.search(line[:400]):
            self._room = 0
        elif self._dump and self._room > 0:
            self._dump.lines.append(line)
            self._room -= len(line)

    def write(self, block: bytes) -> None:
        """Read a block of a process's output, which may end anywhere."""
        *ends, rest = block.split(b"\n")
        for end in ends:
            self.read_line((self._unfinished + end).decode(errors="replace"))
            self._unfinished.clear()
        if len(self._unfinished) < self._most_bytes:
            self._unfinished += rest

    def close(self) -> None:
        """Hand over the last dump."""
        self.write(b"\n")
        self._hand_over()

    def _hand_over(self) -> None:
        since, self._since = self._since, time.monotonic()
        if self._dump:
            self._dump.seconds = self._since - since
            self._on_dump(self._dump)
        self._dump = None


def dumps_in(lines: Iterable[str]) -> Iterator[Dump]:
    """Yield the dumps of a stored log, one at a time."""
    ready: list[Dump] = []
    reader = DumpReader(ready.append)
    for line in lines:
        reader.read_line(line.rstrip("\n"))
        if ready:
            yield ready.pop()
    reader.close()
    yield from ready


def _enclosing(lines: list[str], function: str | None) -> list[tuple[str, int, int]]:
    """The ops around a function and the function itself, outermost first, each with its first and last line."""
    named = (at for at, line in enumerate(lines) if (found := _FUNCTION.match(line)) and function in found.groups())
    start, depth, around = next(named, -1), 1 << 30, []
    for at in range(start, -1, -1):
        if (opening := _OPENS.match(lines[at])) and len(opening[1]) < depth:
            depth = len(opening[1])
            ends = (end for end in range(at, len(lines)) if lines[end].startswith(f"{opening[1]}}}"))
            around.append((_op_name(opening), at, next(ends, len(lines) - 1)))
    return around[::-1]


def _put_together(dumps: Iterable[Dump]) -> list[str]:
    """A pass on one function dumps only that. It goes where it was, beside the globals and the target that it needs."""
    whole: list[str] = []
    for dump in dumps:
        places = [place for place in _enclosing(whole, dump.function) if place[0] == dump.op]
        if places and not dump.is_whole:
            _, first, last = places[-1]
            indent = whole[first][: len(whole[first]) - len(whole[first].lstrip())]
            # Inside an executable, `module` is not understood without its dialect.
            lines = (f"builtin.{line}" if line.startswith("module ") else line for line in dump.lines if line)
            whole[first : last + 1] = [indent + line for line in lines]
        else:
            whole = list(dump.lines)
    return whole


def _pipeline(failing: Dump, whole: list[str]) -> str | None:
    header = failing.header
    if not failing.flag:
        return None
    anchor = header["anchor"] or failing.op
    places = _enclosing(whole, header["symbol"]) or _enclosing(whole, failing.function)
    around = [op for op, _, _ in places]
    around = around if around[:1] == [_MODULE] else [_MODULE, *around]
    if anchor == _MODULE and (header["anchor"] or failing.is_whole):
        around = [_MODULE]
    while len(around) > 1 and around[-1] != anchor:
        around.pop()
    return failing.pipeline(around if around[-1] == anchor else [*around, anchor])


def before_the_failure(path: Path) -> BeforeTheFailure:
    """Put together the IR that the failing pass was given.

    The file is read as a stream, and only the latest dump of each op is kept.
    """
    latest: dict[tuple[str, str | None], Dump] = {}
    failing = None
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        for dump in dumps_in(stream):
            if dump.has_failed:
                failing = dump
                break
            if not dump.follows_an_error:
                latest = {} if dump.is_whole else latest
                latest.pop(key := (dump.op, dump.function), None)
                latest[key] = dump
    dumps = list(latest.values())
    if dumps and dumps[-1].is_before:
        failing = failing or dumps[-1]
    whole = _put_together(dumps or filter(None, [failing]))
    if failing and not _enclosing(whole, failing.function):
        whole = _put_together(dump for dump in dumps if dump.function == failing.function) or whole
    return BeforeTheFailure("\n".join(whole).strip() + "\n", _pipeline(failing, whole) if failing else None)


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
        """Its source without the locations, which name the user's files."""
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

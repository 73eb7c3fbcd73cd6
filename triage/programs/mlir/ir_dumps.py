"""What `--mlir-print-ir-after-all` and its kin print, and the IR in it that the failing pass was given."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

HEADER = re.compile(
    r"// -----// IR Dump (?P<when>Before|After) (?P<name>.+?)(?P<failed> Failed)?"
    r"(?: \((?P<old>[\w-]+)\)|: (?P<new>[\w-]+)(?P<options>\{.*\})?)?"
    r"(?: \('(?P<anchor>[\w.]+)' operation(?:: @(?P<symbol>[^)]+))?\))? //----- //"
)
FAILURE = re.compile(r"(?:^|: )error: |^Please report issues|^Stack dump|^PLEASE submit|^LLVM ERROR")
REMARK = re.compile(r": (warning|remark|note): ")
_OPENS = re.compile(r'( *)"?([\w.]+)\b.*\{(?: *//.*)?$')
_FUNCTION = re.compile(r'^ *(?:\w+)\.func (?:\w+ )*@([\w$.-]+)|^ *"\w+\.func".*sym_name = "([^"]+)"', re.MULTILINE)
_MODULE = "builtin.module"


@dataclass
class _Dump:
    header: re.Match[str]
    lines: list[str] = field(default_factory=list)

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
    """False for a program that someone has cut out of a dump, with its header."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            lines = stream.read(1 << 20).splitlines()
    except OSError:
        return False
    headers = [line for line in lines if HEADER.match(line)]
    return len(headers) > 1 or (bool(headers) and any(map(_is_failure, lines)))


def _is_failure(line: str) -> bool:
    return not line.startswith(" ") and bool(FAILURE.search(line[:400]))


def _dumps(lines: Iterable[str]) -> Iterator[_Dump | None]:
    """Each dump without the diagnostics that follow it, and None for each error."""
    dump = None
    for line in (line.rstrip("\n") for line in lines):
        header = HEADER.match(line) if line.startswith("// -") else None
        is_failure = header is None and _is_failure(line)
        if header or is_failure or (not line.startswith(" ") and REMARK.search(line[:400])):
            yield from [dump] if dump else []
            yield from [None] if is_failure else []
            dump = _Dump(header) if header else None
        elif dump:
            dump.lines.append(line)
    yield from [dump] if dump else []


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


def _put_together(dumps: Iterable[_Dump]) -> list[str]:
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


def _pipeline(failing: _Dump, whole: list[str]) -> str | None:
    header = failing.header
    if not (flag := header["old"] or header["new"]):
        return None
    anchor, step = header["anchor"] or failing.op, f"{flag}{header['options'] or ''}"
    places = _enclosing(whole, header["symbol"]) or _enclosing(whole, failing.function)
    around = [op for op, _, _ in places]
    around = around if around[:1] == [_MODULE] else [_MODULE, *around]
    if anchor == _MODULE and (header["anchor"] or failing.is_whole):
        around = [_MODULE]
    while len(around) > 1 and around[-1] != anchor:
        around.pop()
    for op in reversed(around if around[-1] == anchor else [*around, anchor]):
        step = f"{op}({step})"
    return step


def before_the_failure(path: Path) -> BeforeTheFailure:
    """The file is read as a stream, and only the latest dump of each op is kept."""
    latest: dict[tuple[str, str | None], _Dump] = {}
    failing, has_failed = None, False
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        for dump in _dumps(stream):
            if dump is None:
                has_failed = True
            elif dump.header["failed"]:
                failing = dump
                break
            elif not has_failed:
                latest = {} if dump.is_whole else latest
                latest.pop(key := (dump.op, dump.function), None)
                latest[key] = dump
    dumps = list(latest.values())
    if dumps and dumps[-1].header["when"] == "Before":
        failing = failing or dumps[-1]
    whole = _put_together(dumps or filter(None, [failing]))
    if failing and not _enclosing(whole, failing.function):
        whole = _put_together(dump for dump in dumps if dump.function == failing.function) or whole
    return BeforeTheFailure("\n".join(whole).strip() + "\n", _pipeline(failing, whole) if failing else None)

"""Group a log's lines into events: diagnostics, tracebacks, stack dumps and single lines."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from triage.failures.lines import BREAK, clean_line, readings, unwrapped
from triage.failures.stacks import SANITIZER

_KEEP = 60
_KEEP_FRAMES = 400

_SEVERITY = re.compile(r"(?:^|: )(error|warning|note|remark): ?")
_FILE_LOCATION = re.compile(r'"?([^"()]*?)"?:(\d+)(?::\d+)?(?: to (?:\d+)?:\d+)?\)*$')
_NESTED_LOCATION = re.compile(r'"([^"]{0,500})":(\d+):\d+')
_LEADING_LOCATION = re.compile(
    r'(?:loc\(.{0,2000}?\)|"[^"]{0,500}"(?::\d+:\d+|\(.{0,500}?\))?|unknown|callsite\(.{0,2000}?\)): '
)
_NOT_MLIR = re.compile(r"\.(?:py|pyi|c|cc|cpp|h|hpp|rs|js|ts)$")
_TYPE_CHECKER = re.compile(r"  \[[\w-]+\]$")
_SOUNDS_LIKE_MLIR = re.compile(r"'\w+\.[\w.]+' op |failed to legalize |see current operation")
_MODULE = re.compile(r'"?(?:builtin\.)?module\b')
_TRACEBACK = "Traceback (most recent call last)"
_PYTHON_FRAME = re.compile(r'File "?(.+?)"?, line (\d+)|(\S+\.py):(\d+): (?:in \S+|\w*)$')
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception", "\u2b06")
"""The last is the arrow between two exceptions in the ONNX exporter's summary."""
_EXCEPTION = re.compile(
    r"((?:[A-Za-z_]\w*\.){0,12}(?:[A-Z]\w{0,80})?(?:Error|Exception|Interrupt)"
    r"|(?:torch|onnx\w*|huggingface_hub|transformers)\.(?:\w+\.){0,12}[A-Z]\w+)(?:: ?(.*)|$)"
)
_SUMMARIZED = re.compile(r"<class '([\w.]+)'>(?=: )")
_NATIVE_FRAME = re.compile(r"#\d+ +0x[0-9a-fA-F]+|\d+ +\S+ +0x[0-9a-fA-F]{8,}|0x[0-9A-Fa-f]{16}, ")
_FRAME_WITHOUT_ADDRESS = re.compile(r"#\d+ [\w(]")
_CRASH_START = re.compile(
    r"LLVM ERROR: |UNREACHABLE executed|Assertion [`'].*failed|Assertion failed: |terminate called after"
    r"|^Stack dump|include the crash backtrace|^Exception Code: 0x|^Fatal Python error: "
    r"|^(?:free|malloc|realloc|munmap_chunk)\(\): |^double free or corruption"
)
_CRASH_MORE = re.compile(r"\d+\.\s|what\(\):")

# A line with none of these, in any case, starts no event.
_CUES = (
    "error", "warning", "note:", "remark:", "exception", "interrupt", "traceback", "file ", ".py:", "torch._",
    "torch.export", "huggingface_hub", "assert", " 0x", "\n0x", "stack dump", "backtrace", "unreachable",
    "terminate", "(): ", "corruption", "; ", BREAK, "```", "sanitizer", "<class '",
)  # fmt: skip
_BUILD_FLAGS = (
    "-werror",
    "-wno-error",
    "-wfatal-errors",
    "-pedantic-errors",
    "-ferror-limit",
    "-exceptions",
    "-fexceptions",
)
"""Each line of a build may have these, in which a cue means nothing."""


@dataclass
class Event:
    source: str
    """mlir, python, crash, status or line."""
    message: str
    """The decisive text, without its location."""
    lines: list[str] = field(default_factory=list)
    line: int | None = None
    quoted: str = ""
    """The input's line that a diagnostic shows."""
    quotes_source_code: bool = False
    """The location is in the model's own source, so the quoted line is not MLIR."""
    frames: list[str] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    """A traceback's chain, root cause first."""
    is_from_a_sanitizer: bool = False
    readings: list[str] = field(default_factory=list)
    """What a status may have been before it was wrapped."""

    def add(self, line: str) -> None:
        if len(self.lines) < _KEEP:
            self.lines.append(line)


def _is_from_mlir(place: str, message: str) -> bool:
    """Tell whether a diagnostic at a line of source code is MLIR's, and no type checker's or C++ compiler's."""
    in_python = re.search(r"\.py:\d+:\d+$", place) and not _TYPE_CHECKER.search(message)
    return bool(in_python or _SOUNDS_LIKE_MLIR.match(message))


def _diagnostic(line: str) -> tuple[str, Event] | None:
    """The severity of an MLIR diagnostic, and the event that it would start."""
    found = _SEVERITY.search(line)
    if not found:
        return None
    place, message = line[: found.start()], line[found.end() :]
    if not place:
        if leading := _LEADING_LOCATION.match(message):
            place, message = leading[0], message[leading.end() :]
        elif not message.startswith(("'", "failed to ", "see current")):
            return None
        file = _NESTED_LOCATION.search(place)
    elif place.startswith(("loc(", '"')) or " loc(" in place:
        file = _NESTED_LOCATION.search(place)
    elif not (file := _FILE_LOCATION.search(place[-300:])) or (
        _NOT_MLIR.search(file[1]) and not _is_from_mlir(place, message)
    ):
        return None
    if file and _NOT_MLIR.search(file[1]):
        return found[1], Event("mlir", message, [line], quotes_source_code=True)
    return found[1], Event("mlir", message, [line], line=(int(file[2]) or None) if file else None)


class _Reader:
    """At most one event is open. A line continues it, or closes it and may open the next."""

    def __init__(self, is_notable: Callable[[str], bool]) -> None:
        self.is_notable = is_notable
        self.open: Event | None = None
        self.done: list[Event] = []
        self.age = 0
        self.chained = self.in_frames = self.in_warning = self.past_its_stack = False

    @property
    def reads_on(self) -> bool:
        """Whether even a line without a cue may belong to the open event."""
        return self.open is not None and (self.age < _KEEP or self.in_frames)

    def start(self, event: Event | None) -> None:
        if self.open:
            self.done.append(self.open)
        self.open, self.age = event, 0
        self.chained = self.in_frames = self.in_warning = self.past_its_stack = False

    def feed(self, line: str) -> None:
        if not line:
            return
        self.age += 1
        if self._sanitizer(line) or self._python(line) or self._mlir(line) or self._crash(line):
            return
        if ("; " in line or BREAK in line) and (texts := readings(line)):
            self.start(Event("status", texts[0], [line.replace(BREAK, "\n")], readings=texts))
        elif self.open and self.open.source == "python" and self.age < 12 and not line.startswith("triage: "):
            self._more(line)
        elif self.is_notable(line):
            self.start(Event("line", line, [line]))
        else:
            self._more(line)

    def _more(self, line: str) -> None:
        event = self.open
        if event is None or self.in_warning:
            return
        if line.startswith("```") or self.age > 10_000:
            self.start(None)
        elif event.source == "python":
            if event.exceptions and self.age < 12:
                event.exceptions[-1] += "\n" + line
        elif event.source != "crash" and self.age < _KEEP:
            if event.source == "mlir" and self.age == 1:
                event.quoted = line
            event.add(line)

    def _python(self, line: str) -> bool:
        event = self.open if self.open and self.open.source == "python" else None
        if line.startswith(_CHAINED):
            self.chained = True
            return True
        if line.startswith("<class '"):
            line = _SUMMARIZED.sub(r"\1", line, count=1)
        frame = _PYTHON_FRAME.match(line)
        quoting = event is not None and not self.chained and not self.in_frames
        if _TRACEBACK in line or (frame and not quoting):
            if event is None or not (self.chained or (frame and self.in_frames)):
                self.start(event := Event("python", ""))
            self.chained, self.in_frames = False, True
            if frame and len(event.frames) < _KEEP_FRAMES:
                event.frames.append(f"{frame[1] or frame[3]}:{frame[2] or frame[4]}".replace("\\", "/"))
            return True
        if raised := _EXCEPTION.match(line):
            if event and quoting and self.age < 12:
                return False
            if event is None or quoting:
                if raised[2] is None:
                    return False
                self.start(event := Event("python", ""))
            if len(event.exceptions) < 8:
                event.exceptions.append(line)
            self.chained, self.in_frames, self.age = False, False, 0
            # A wrapper's exception may quote the tool on the same line.
            if raised[2] and (readings(line) or _diagnostic(raised[2])):
                self.start(None)
                self.feed(raised[2])
            return True
        return False

    def _mlir(self, line: str) -> bool:
        if not (found := _diagnostic(line)):
            return False
        severity, event = found
        if severity == "error":
            self.start(event)
        elif severity != "note":
            self.in_warning = True
        elif self.open and self.open.source == "mlir" and not self.in_warning:
            self.open.add(line)
            # Where the error itself points at the whole file, its first note knows better.
            whole_file = _MODULE.match(self.open.quoted) or (self.open.line is None and not self.open.quoted)
            if whole_file and event.line:
                self.open.line, self.open.quotes_source_code, self.age = event.line, False, 0
        return True

    def _sanitizer(self, line: str) -> bool:
        """Read a line of a sanitizer's report.

        Only a report's first stack is the crash's. The others say who allocated or freed, or started a thread.
        """
        event = self.open if self.open and self.open.is_from_a_sanitizer else None
        is_summary = line.startswith("SUMMARY: ")
        may_start = "Sanitizer" in line or "runtime error" in line  # spares most lines the pattern
        if may_start and SANITIZER.search(line) and not (event and is_summary):
            self.start(Event("crash", "", [line], is_from_a_sanitizer=True))
            return True
        if event is None:
            return False
        if is_summary:
            event.lines[1:1] = [line]
            self.start(None)
        elif _NATIVE_FRAME.match(line) or _FRAME_WITHOUT_ADDRESS.match(line):
            self.past_its_stack |= bool(event.frames) and line.startswith("#0 ")
            if not self.past_its_stack and len(event.frames) < _KEEP_FRAMES:
                event.frames.append(line)
                event.add(line)
            self.age = 0
        else:
            return False
        return True

    def _crash(self, line: str) -> bool:
        event = self.open if self.open and self.open.source == "crash" else None
        if _NATIVE_FRAME.match(line):
            if event is None:
                self.start(event := Event("crash", ""))
            if len(event.frames) < _KEEP_FRAMES:
                event.frames.append(line)
        elif _CRASH_START.search(line):
            if event is None or event.frames or self.age > 20:
                self.start(event := Event("crash", ""))
        elif event is None or not _CRASH_MORE.match(line):
            return False
        event.add(line)
        self.age = 0
        return True


def _cued_lines(block: str, cues: Collection[str]) -> list[int]:
    """Where the lines with a cue start, and the last line. Searching for words is far quicker than any pattern."""
    lower = block.encode("ascii", "replace").lower().decode()
    for flag in _BUILD_FLAGS:
        lower = lower.replace(flag, "-" * len(flag))
    starts = {lower.rfind("\n", 0, len(lower.rstrip())) + 1, 0}
    for cue in cues:
        at = lower.find(cue)
        while 0 <= at < len(lower):
            end = at + max(len(cue) - 1, 0)
            starts.add(lower.rfind("\n", 0, end) + 1)
            at = lower.find(cue, lower.index("\n", end) + (not cue.startswith("\n")))
    return sorted(starts)


def events(
    blocks: Iterable[str], is_notable: Callable[[str], bool], see: Callable[[str], None], cues: Collection[str]
) -> Iterator[Event]:
    """The events of a log. `is_notable` picks single lines, and `see` gets each line that may matter.

    Outside an event, only lines with one of `cues` or of our own are read. An empty cue is in every line.
    """
    reader, cues = _Reader(is_notable), {*cues, *_CUES}
    for block in map(unwrapped, blocks):
        at = 0
        for start in _cued_lines(block, cues):
            at = max(at, start)
            while at < len(block) and (at == start or reader.reads_on):
                end = block.index("\n", at)
                see(line := clean_line(block[at:end]))
                reader.feed(line)
                at = end + 1
        yield from reader.done
        reader.done.clear()
    reader.start(None)
    yield from reader.done

"""A crash's identity, from its assertion or its meaningful top frames."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from triage.failures.cause import essence
from triage.failures.failure import NO_FRAMES, NO_SYMBOLS

# How a process dies, and how one function calls another, say nothing about the bug.
_NOISE = re.compile(
    r"llvm::sys::|SignalHandler|HandleAbort|__restore_rt|_sigtramp|_*(GI_+)?(pthread|raise|abort|gsignal|assert"
    r"|libc|mem(cpy|move|set|cmp)|str(len|cmp)|malloc|free|cfree|cxa|cxxabi|gnu_cxx|Unwind|int_|[amt]san|ubsan|sanitizer|interceptor)"
    r"|llvm::(report_|llvm_unreachable|function_ref|unique_function|detail::|CrashRecovery|StdThreadPool|thread)"
    r"|std::|operator (new|delete)|start_thread|clone3?$|_start$|main$|_?wassert|Rtl|BaseThread"
)
# Accessors crash on behalf of their callers, and are inlined in one build but not the next.
_ACCESSOR = re.compile(
    r"mlir::(Value|Type|Attribute|Operation|Op|OpState|OpTrait|OpOperand|OpResult|Block|Region|ShapedType|\w+Range"
    r"|RegisteredOperationName|OperationName|StorageUniquer|OpBuilder|RewriterBase|\w*Pattern|Operation\w*Storage"
    r"|detail::(?!OpToOpPassAdaptor)\w+|verify|failableParallelForEach)(::|$)"
    r"|llvm::(Small\w+|ArrayRef|Dense\w+|StringRef|APInt|Cast\w+|\w*cast\w*|isa)(::|$)"
)
# Below this, the stack depends on threading and on who called the pass manager.
_PASS_MANAGER = re.compile(r"mlir::(detail::OpToOpPassAdaptor|PassManager)::")
_SYSTEM_LIBRARY = re.compile(r"lib(c|pthread|stdc\+\+|gcc_s|system_\w+)[.-]|ntdll|kernel32|ucrtbase", re.IGNORECASE)
_FRAME = re.compile(r"(?:(?:#\d+ +|\d+ +(?P<module>\S+) +)?0x(?P<address>[0-9a-fA-F]+),? ?(?:in )?|#\d+ )(?P<rest>.*)")
# Without symbols, macOS and Windows print the nearest exported name before the address, however far away that is.
_PAST_A_NAME = re.compile(r" \+ (\d+|0x[0-9A-Fa-f]+)(?: byte\(s\))?$")
_EXPORTED = re.compile(r"(iree|mlir|torchMlir|stablehlo)[A-Z]\w*")
_LONGEST_FUNCTION = 1 << 16
_DEEPEST_TRACE = 256
"""LLVM prints no more frames than this."""
_MODULE = re.compile(
    r"(?<![^/\\( ])([^/\\( ]{1,200}?)(?:\+0x([0-9a-fA-F]+)\)|\(0x[0-9A-Fa-f]+\) \+ 0x([0-9A-Fa-f]+) byte\(s\),? ?)"
)

SANITIZER = re.compile(
    r"(?:ERROR|WARNING|SUMMARY): (?P<tool>\w+Sanitizer): (?P<what>[A-Za-z-]+(?: (?!on |in )[a-z-]+(?=\s|$))*)"
    r"|(?P<file>[\w.-]{1,100}\.(?:c|cc|cpp|h|inc)):\d+:\d+: runtime error: (?P<undefined>.*)"
)
_COMPILER = re.compile(r"IREECompiler|iree-(compile|opt)|iree_compiler|mlir::|llvm::|crash backtrace")
_RUNTIME = re.compile(r"iree-(run|benchmark|check)-module|iree_(hal|vm|task|elf|dylib)_|runtime/src/iree/")

_OWNERS = (
    (re.compile(r"mlir::torch::|TorchOnnx|TorchTo[A-Z]|ConvertAten|DecomposeAten|torch-mlir-opt"), "torch-mlir"),
    (
        re.compile(r"iree_compiler::(?!InputConversion|runIreec)|iree_(hal|vm|task|elf|dylib)_|llvm::SelectionDAG"),
        "iree",
    ),
    (re.compile(r"\bonnx::"), "onnx"),
    (re.compile(r"\b(at|c10|torch)::"), "pytorch"),
)


@dataclass(frozen=True)
class Crash:
    identity: str
    message: str
    frames: tuple[str, ...]
    owner: str | None
    place: str
    """Equal for two crashes of one build at one site, whether or not their stacks have symbols."""


def _function(text: str) -> str:
    """A symbol's qualified name, without return type, templates, parameters or lambdas."""
    text = re.sub(r"\(anonymous namespace\)::|`anonymous namespace'::|\[abi:\w+\]", "", text)
    kept, depth = [], 0
    for character in text:
        if character == "(" and depth == 0:
            break
        depth += character == "<"
        if depth == 0:
            kept.append(character)
        depth -= character == ">" and depth > 0
    words = [word for word in "".join(kept).split() if re.fullmatch(r"[*&]?[A-Za-z_~][\w:~$]*", word)]
    return re.sub(r"::(\$_\d+|operator).*", "", words[-1].lstrip("*&")) if words else ""


@lru_cache(maxsize=1024)
def _parse(line: str) -> tuple[str, str]:
    """A frame's function, and its place in a form that address randomisation does not change."""
    frame = _FRAME.match(line)
    if not frame:
        return "", ""
    rest, module = frame["rest"], frame["module"] or ""
    if inside := _MODULE.search(rest):
        module = inside[1]
        rest = rest[inside.end() :] if inside[3] else rest[: max(rest.rfind("(", 0, inside.start() + 1), 0)]
    if _SYSTEM_LIBRARY.match(module):
        return "", "system"
    function, past = _function(rest), _PAST_A_NAME.search(rest)
    if past and (_EXPORTED.fullmatch(function) or int(past[1], 16 if "x" in past[1] else 10) > _LONGEST_FUNCTION):
        function = ""
    return function, (frame["address"] or "")[-3:].lower()


def raw_key(frames: Sequence[str]) -> str:
    """Tell crash sites of one build apart without symbols, by the page offsets of the top frames."""
    places = [_parse(line)[1] for line in frames]
    if "system" in places[:6]:
        places = places[places.index("system") :]
    return " ".join([place for place in places if place not in ("system", "")][:5])


def _finding(report: re.Match[str], site: str) -> str:
    what = f"{report['tool']}: {report['what']}" if report["tool"] else f"undefined behaviour: {report['undefined']}"
    return f"{what} in {site}" if site else what


def stage_of(lines: Sequence[str], frame_lines: Sequence[str]) -> str | None:
    """Name the stage whose stack this is. The compiler has a runtime inside it, so its own frames decide first."""
    text = "\n".join([*lines, *frame_lines])
    if _RUNTIME.search(text) and not _COMPILER.search(text):
        return "inference"
    if "iree" in text.lower():
        return "iree-compile"
    return "torch-mlir" if "torch-mlir" in text else None


def _endless_cycle(frame_lines: Sequence[str]) -> list[str]:
    """Find the frames that call each other until the stack is full, in an order that is the same for each run."""
    lower_half = [_parse(line) for line in frame_lines[_DEEPEST_TRACE // 2 :]]
    counts = Counter(lower_half)
    if len(frame_lines) < _DEEPEST_TRACE or min(counts.values()) < 2:
        return []
    lines = dict(zip(lower_half, frame_lines[_DEEPEST_TRACE // 2 :], strict=True))
    return [lines[frame] for frame in sorted(counts)]


def describe(lines: Sequence[str], frame_lines: Sequence[str]) -> Crash:
    # Which function is on top when the stack overflows is chance, so the recursion stands for the site.
    cycle = _endless_cycle(frame_lines)
    frame_lines = cycle or frame_lines
    functions = [name for name, _ in map(_parse, frame_lines) if name and not _NOISE.match(name)]
    in_pass = functions[: next((i for i, f in enumerate(functions) if _PASS_MANAGER.match(f)), len(functions))]
    specific = list(dict.fromkeys(f for f in in_pass if not _ACCESSOR.match(f))) or in_pass
    site = " < ".join("::".join(name.split("::")[-2:]) for name in specific[:2])
    # Without a symbolizer only exported functions have names, and the crash site is seldom among them.
    below_the_handler = cycle or frame_lines[3:12]
    if sum(bool(_parse(line)[0]) for line in below_the_handler) * 2 < len(below_the_handler):
        site = ""
    text = "\n".join(lines)
    message = f"crashed in {site}" if site else "crashed, and the log names no function"
    message += ", in a recursion that may have filled the stack" if cycle else ""
    identity = site or (f"{NO_SYMBOLS} {raw_key(frame_lines)}" if raw_key(frame_lines) else NO_FRAMES)
    if report := SANITIZER.search(text):
        message = _finding(report, site or report["file"] or ("a generated kernel" if "iree_dylib_" in text else ""))
        identity = site or essence(message)
    elif fatal := re.search(r"LLVM ERROR: (.*)", text):
        message, identity = fatal[0], "fatal " + essence(fatal[1].replace("%llvm.", "llvm."))
    elif check := re.search(r"Assertion [`'](.*)' failed|Assertion failed: (.*)", text):
        # Generic assertions (casts, bounds) need the site as well.
        message, identity = check[0], f"assertion {essence(check[1] or check[2])}"
        if site:
            identity += f" in {site}"
    elif other := re.search(r"UNREACHABLE executed.*|terminate called after.*|Fatal Python error: .*", text):
        message, identity = other[0], site or essence(other[0])
    search_in = [*in_pass, *(line for line in lines if re.search("Assertion|LLVM ERROR|iree_dylib_", line))]
    owner = next((owner for name in search_in for pattern, owner in _OWNERS if pattern.search(name)), None)
    said = "" if message.startswith("crashed") else essence(message)
    place = raw_key(frame_lines) and f"{raw_key(frame_lines)} {said}".strip()
    return Crash(identity, message, tuple(specific[:8]) if site else (), owner, place)

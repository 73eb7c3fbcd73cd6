"""What a failure says about the commit that brought it or took it away."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from triage.bisect.answer import Place
from triage.bisect.crossing.steps import OF_EVERY_DIALECT
from triage.case import Case
from triage.failures import Failure
from triage.failures.failure import Reason
from triage.failures.interpret import op_in
from triage.programs.mlir.files import head_of

_COMMON = re.compile(
    "error|failed|operation|marked|illegal|explicitly|legalize|torch|operator|crashed|expected|found|input|output"
    "|which|there|names|function|runonoperation|without|match|index|element|iree_compiler",
    re.IGNORECASE,
)
_FEW_OPS = 8
_AFFIXES = {"onnx", "aten", "torch", "prim", "prims", "convert", "decompose", "op", "ops", "pass", "expander", "iree"}
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
_IN_EVERY_PROGRAM = {
    "linalg.yield",
    "arith.addi",
    "arith.muli",
    "arith.addf",
    "arith.mulf",
    "linalg.generic",
    "linalg.fill",
    "tensor.empty",
    "func.func",
    "func.return",
    "memref.alloca",
}
_RARE_TYPE = re.compile(r"(?<![a-wyzA-Z_])(?:f(?P<bits>[468])E\dM\d[A-Z]*|bf16|f80|f128|complex)\b")
_EVERYDAY = {"add", "and", "or", "not", "if", "to", "where", "less", "mean", "size", "shape", "range"}
_EVERYDAY |= {"constant", "cast"}


@lru_cache(maxsize=1 << 16)
def _words(identifier: str) -> tuple[str, ...]:
    """Split an identifier into words: ConvertAtenOneHotOp, one_hot and OneHot all give one and hot."""
    words = [word.lower() for word in _WORD.findall(identifier)]
    while len(words) > 1 and words[0] in _AFFIXES:
        words.pop(0)
    while len(words) > 1 and words[-1] in _AFFIXES:
        words.pop()
    return tuple(words)


@dataclass(frozen=True)
class Clue:
    name: str
    weight: float
    what: str
    is_in_the_pass: bool = False
    """Code of this name is known to run there."""

    @property
    def key(self) -> str:
        return "".join(_words(self.name))

    def in_code(self, text: str) -> float:
        """Score code: 1 if an identifier is this name, and less if the name is only a part of one."""
        key = self.key
        if not key or key not in text.lower().replace("_", ""):
            return 0
        if key in _EVERYDAY:
            return float(bool(re.search(rf'"{self.name}"|(?i:{key}(Tensor|Scalar)?Op\b)', text)))
        found = {_words(identifier) for identifier in re.findall(r"\w+", text)}
        if any("".join(words) == key for words in found):
            return 1
        parts = ("".join(words[a:b]) for words in found for b in range(len(words) + 1) for a in range(b))
        return 0.4 if key in parts else 0

    def in_prose(self, text: str) -> float:
        """An op with an everyday name, such as Add, counts only where it is spelt as an op."""
        if (key := self.key) in _EVERYDAY:
            return float(bool(re.search(rf"(?i)(onnx|aten)[.:_ ]*`?{key}\b|`{key}`|(?<=[a-z] ){key} op", text)))
        spelt_apart = "[ _.-]?".join(map(re.escape, _words(self.name)))
        return 1 if key and re.search(rf"(?i)\b{spelt_apart}s?\b", text) else self.in_code(text)


@dataclass(frozen=True)
class Clues:
    names: tuple[Clue, ...]
    op: Clue | None = None
    """The failing op, which is also among the names."""
    reason: Reason | None = None
    message: str = ""
    failing_pass: str | None = None
    is_in_torch: bool = False
    """The program has ops that torch-mlir lowers."""
    context: str = ""
    """The command and the error, which say what back end is in use."""
    knows_the_back_end: bool = False
    ops: tuple[str, ...] = ()
    """The ops that the failure names."""
    place: Place | None = None


def ops_of(case: Case) -> list[str]:
    """The kinds of op in a case that was not reduced, if they are few enough to say something."""
    if case.is_onnx:
        from triage.programs.onnx import files as onnx_files
        from triage.programs.onnx import graphs as onnx_graphs

        names: list[str | None] = [onnx_graphs.op_name(node) for node in onnx_files.load(case.path).graph.node]
    else:
        text = head_of(case.path).decode(errors="replace") if case.is_mlir else ""
        names = [op_in(line.strip()) for line in text.splitlines()]
    ops = [name for name in dict.fromkeys(names) if name and "constant" not in name.lower()]
    return ops if len(ops) <= _FEW_OPS else []


def _name_of(op: str) -> str:
    """Shorten an op's name: OneHot for onnx.OneHot, and squeeze_dim for torch.aten.squeeze.dim."""
    parts = re.split(r"\.|::", op)
    return "_".join(parts[2:] if parts[0] == "torch" and len(parts) > 2 else parts[1:] or parts)


def _of_op(op: str, weight: float, what: str) -> list[Clue]:
    """List an op's clues, with that for the op itself last. An overload has one for its family too."""
    weight = weight / 6 if op in _IN_EVERY_PROGRAM else weight
    family = [Clue(op.split(".")[2], weight / 3, what)] if op.startswith("torch.") and op.count(".") > 2 else []
    return [*family, Clue(_name_of(op), weight, what)]


def clues_of_a_place(place: Place) -> list[Clue]:
    """The fewer ops a pass replaces, the more each of them says."""
    found = (
        [Clue(place.name, 1.0, f"the pass {place.name}")] if place.name and place.flag not in OF_EVERY_DIALECT else []
    )
    for op in place.ops if len(place.ops) <= _FEW_OPS else ():
        found += _of_op(op, 3.0 / len(place.ops), f"{op}, which the pass replaces")
    for op in place.differing_ops if len(place.differing_ops) <= _FEW_OPS else ():
        found += _of_op(op, 0.4, f"{op}, which the pass makes in only one release")
    return found


def clues_of(
    failure: Failure,
    ops: Sequence[str] = (),
    failing_pass: str | None = None,
    place: Place | None = None,
    back_end: str | None = None,
) -> Clues:
    """Gather what a commit that caused the failure may mention. `ops` are those of the repro."""
    said = "" if failure.kind in ("numerics", "timeout", "slow") else failure.message  # those are triage's own words
    words = [word for word in re.findall(r"[A-Za-z_]{5,}", said) if not _COMMON.fullmatch(word)][:12]
    names = [Clue(word, 0.2, f"'{word}' from the message") for word in words]
    phrases = [phrase for phrase in map(" ".join, pairwise(words)) if phrase in failure.message]
    names += [Clue(phrase, 0.6, f"'{phrase}' from the message") for phrase in phrases]
    if failure.kind == "linalg-shape-mismatch":
        names.append(Clue("broadcast", 1.0, "broadcasting, the usual cause of this error"))
    if failure.reason and failure.reason.subject and failure.reason.kind != "opset":
        names.append(Clue(failure.reason.subject, 0.5, f"{failure.reason.subject} from the reason"))
    if failure.reason and failure.reason.kind == "dynamic-shape":
        names.append(Clue("dynamic", 1.0, "'dynamic' from the reason"))
    for depth, frame in enumerate(failure.frames[:5] if failure.is_crash else ()):
        callers = [name for name in re.findall(r"\w{7,}", frame)[-2:] if not _COMMON.fullmatch(name)]
        names += [Clue(name, 2.0 / (1 + depth / 2), f"{name} from the stack", is_in_the_pass=True) for name in callers]
    for found in _RARE_TYPE.finditer(f"{failure.message} {failure.excerpt}"):
        spellings = [found[0], *([f"fp{found['bits']}"] if found["bits"] else [])]
        names += [Clue(name, 1.5, f"the element type {found[0]}") for name in spellings]
    if failing_pass:
        names.append(Clue(failing_pass, 0.5, f"the failing pass {failing_pass}"))
    names += clues_of_a_place(place) if place else []
    for op in ops:
        names += _of_op(op, 3.0 / max(len(ops), 1.5), f"{op} from the repro")
    if lowered := failure.details.get("lowered"):
        names += _of_op(lowered, 2.0, f"{lowered}, which the op was lowered to")
    names += _of_op(failure.op, 3.0, f"the failing op {failure.op}") if failure.op else []
    return Clues(
        names=tuple({clue.key: clue for clue in sorted(names, key=lambda clue: clue.weight)}.values()),
        op=names[-1] if failure.op else None,
        reason=failure.reason,
        message=failure.message,
        failing_pass=failing_pass,
        is_in_torch=any(op.startswith(("onnx.", "torch.")) for op in (*ops, failure.op or "")),
        context=" ".join(
            map(str, (failure.command, failure.message, failing_pass, back_end, failure.op, *ops, place and place.flag))
        ).lower(),
        knows_the_back_end=back_end is not None,
        ops=tuple(filter(None, (*ops, failure.op, failure.details.get("lowered")))),
        place=place,
    )

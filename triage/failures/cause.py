"""When failures of different models are one bug: what is left of a message once all that varies is taken out."""

import re
from functools import cache
from typing import NamedTuple

from triage.failures.failure import NO_LOWERING, Failure

_VARYING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r""":? ?(?:%[\w#:, %]{1,200} = )?"\w+\.[\w.]+"\(.*""", ""),  # an op's text, which newer releases append
        (r" that was explicitly marked illegal", ""),
        (r"\[Caused by .*|Please feel free to .*|https?://\S+", ""),
        (r"(?<![\w<])(?:[A-Za-z]:)?[\w.~-]{0,100}(?:[/\\][\w.+@~-]+){2,}(?::\d+)*", "PATH"),
        (r"'?[\w.-]{1,100}\.(?:mlir|mlirbc|onnx|vmfb|npy|bin|py)\b'?", "PATH"),
        (r", did you mean .*", ""),
        (r"0x[0-9a-fA-F]+", "N"),
        (r"[%@^][\w$.#-]+", "_"),
    )
]
_SHAPED = re.compile(r"[!#][\w.]+<|\b(?:tensor|memref|vector|affine_map|dense|array)<")
_NUMBERS = re.compile(r"(?<![A-Za-z\d])-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?:x[\d?]+)*|(?<=\b[usdt])\d+\b")
_LISTS = re.compile(r"[\[({](?:[N?_, x]|None|T){0,400}[\])}]")


def _without_types(text: str) -> str:
    kept = []
    while found := _SHAPED.search(text):
        depth, end = 1, found.end()
        while end < len(text) and depth:
            depth += (text[end] == "<") - (text[end] == ">" and text[end - 1] != "-")
            end += 1
        kept += [text[: found.start()], "T"]
        text = text[end:]
    return "".join(kept) + text


def essence(message: str) -> str:
    """The first line of a message without names, shapes, numbers, paths and addresses."""
    text = message.strip().partition("\n")[0][:600]
    for pattern, replacement in _VARYING:
        text = pattern.sub(replacement, text)
    text = _LISTS.sub("[]", _NUMBERS.sub("N", _without_types(text)))
    return " ".join(text.split()).rstrip(" .:;,")[:160]


class Cause(NamedTuple):
    text: str
    """The signature with its op, as reports show it and baselines compare it."""
    op: str | None
    reason: tuple[str, str | None] | None
    """Its kind and subject, for a failure whose signature does not tell its cause."""

    @property
    def key(self) -> object:
        """A key that is equal for the failures of one cause. One reason across a family of ops is one cause."""
        if self.reason and self.reason[0] not in (NO_LOWERING, "opset") and (family := family_of(self.op)):
            return family, self.reason
        return self.text, self.reason


@cache
def family_of(op: str | None) -> object:
    """Return one key for ONNX ops that share their first word, operands and attributes, as the Reduce ops do."""
    from onnx import defs

    name = (op or "").removeprefix("onnx.")
    if not (op and op.startswith("onnx.") and defs.has(name) and (word := re.match(r"[A-Z][a-z]+", name))):
        return None
    schema = defs.get_schema(name)
    return word[0], tuple(formal.name for formal in schema.inputs), tuple(sorted(schema.attributes))


def cause_of(failure: Failure, model: str) -> Cause:
    text, reason = failure.cause, failure.reason if failure.hides_its_cause else None
    if failure.op is None and (failure.kind in ("numerics", "timeout", "slow") or failure.hides_its_cause):
        # Nothing says that two of these are one bug.
        text = f"{text} (in {model})"
    if "agrees_with" in failure.details:
        text = f"{text} (IREE agrees with {failure.details['agrees_with']})"
    return Cause(text, failure.op, (reason.kind, reason.subject) if reason else None)


def may_be_one(before: str, now: str, model: str) -> bool:
    """Tell whether one model's causes in two runs may be one, though only one run may have found the op."""
    one, other = sorted((text.replace(f" (in {model})", "") for text in (before, now)), key=len)
    return one == other or (" @ " not in one and re.sub(r" @ \S+", "", other) == one)

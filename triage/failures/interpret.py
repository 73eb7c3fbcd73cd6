"""One event and the rules, to one failure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from triage.failures import stacks
from triage.failures.cause import essence
from triage.failures.context import stage_named_in
from triage.failures.events import Event
from triage.failures.failure import Details, Failure, signature_of
from triage.failures.kinds import KINDS
from triage.failures.rules import Rule

_OPERATOR = re.compile(r'torch\.operator "([\w.]+)"|"torch\.operator"\(.{0,1000}?name = "([\w.]+)"')
_STATEMENT = re.compile(r'(?:%[\w#:$., %-]{1,500} = )?"?([a-z_]\w*\.[\w.]*\w)"?(?:[ (<{]|$)')
_CONTAINERS = ("func.func", "util.func", "builtin.module", "func.return", "util.return", "hal.executable")
_FRONT_END = ("onnx.", "torch.")
_DEFAULT_STAGE = {"mlir": "iree-compile", "status": "inference"}
_DETAILS = ("operand", "dimension", "expected", "found", "opset", "lowered", "symbol", "module", "result", "place")
_UNKNOWN = Rule("", "unknown")
_NAMED_IN_PYTHON = re.compile(r"""(?<=name: )\S+|(?<=Name: )\S+|(?<=Node\()[^)]*|(?<=node )%?\w*\d\w*""")


@dataclass(frozen=True)
class Reading:
    failure: Failure
    follows: bool
    identity: str


def op_in(statement: str) -> str | None:
    """The op on a line of MLIR, in custom or generic form."""
    if found := _OPERATOR.search(statement):
        return found[1] or found[2]
    found = _STATEMENT.match(statement)
    return found[1] if found and not found[1].startswith(_CONTAINERS) else None


def _diagnosed_op(event: Event) -> str | None:
    if not event.quotes_source_code and (op := op_in(event.quoted)):
        return op
    # A torch.operator that is still there is the user's own op, so the note or the message will do.
    found = _OPERATOR.search("\n".join(event.lines[:6])) if "'torch.operator'" in event.message else None
    return (found[1] or found[2]) if found else None


def _match(event: Event, rules: Sequence[Rule]) -> tuple[Rule, re.Match[str] | None, str]:
    """The deciding rule, its match, and the text that it matched in."""
    if event.source == "python":
        texts = event.exceptions
    elif event.source in ("line", "status"):
        texts = event.readings or [event.message]
    else:
        texts = ["\n".join([event.message, *event.lines[event.source != "crash" : 8]])]
    for rule in rules:
        if rule.source not in (event.source, "any"):
            continue
        if rule.frames and not any(re.search(rule.frames, frame) for frame in event.frames):
            continue
        for text in texts:
            if found := rule.search(text):
                return rule, found, text
    return _UNKNOWN, None, texts[0] if texts else ""


def _guess_owner(event: Event, op: str | None, kind: str) -> tuple[str, str]:
    if event.source != "mlir" or kind == "unknown":
        return "unknown", ""
    if (op and op.startswith(_FRONT_END)) or "'torch." in event.message:
        return "torch-mlir", f"torch-mlir lowers {op or 'the torch dialect'}"
    return "iree", "the op is not from torch-mlir's dialects"


def _first_words(exception: str) -> str:
    """An exception's first line, with the next if its message starts with a line break."""
    first, *rest = exception.split("\n")
    return (
        " ".join([first.rstrip(), *[line for line in rest if line.strip()][:1]])
        if re.fullmatch(r"[\w.]+: ?", first)
        else first
    )


def interpret(event: Event, rules: Sequence[Rule]) -> Reading:
    rule, found, text = _match(event, rules)
    groups = {name: value or "" for name, value in found.groupdict().items()} if found else {}
    kind, frames, message = rule.kind, tuple(event.frames[-8:]), event.message
    op = _diagnosed_op(event) if event.source == "mlir" else None
    excerpt = event.lines[:24]
    usual = rule.owner or KINDS[kind].owner
    owner, why = (usual, "messages of this kind usually are") if usual else _guess_owner(event, op, kind)
    identity = essence(message)

    if event.source == "python":
        message = _first_words(text) or f"a traceback that is cut off at {frames[-1] if frames else 'its start'}"
        # Newer releases move exception classes between modules.
        root = (event.exceptions or [message])[0]
        identity = essence(_NAMED_IN_PYTHON.sub("_", re.sub(r"^(?:\w+\.)+", "", root)))
        excerpt = [_first_words(text)]
    elif event.source == "status":
        message, identity = text, essence(text)
    elif event.source == "crash":
        crash = stacks.describe(event.lines, event.frames)
        frames, message, identity = crash.frames, crash.message, crash.identity
        if rule is _UNKNOWN:
            groups["place"] = crash.place
            kind, owner, why = "crash", crash.owner or "unknown", "its code is at the top of the stack"

    if rule.op is not None:
        op = rule.op.format(**groups) or None
    if rule.identity is not None:
        identity = essence(rule.identity.format(**groups))
    stage = stage_named_in(event.lines) or rule.stage or _DEFAULT_STAGE.get(event.source)
    if stage is None and event.source == "crash":
        stage = stacks.stage_of(event.lines, event.frames)
    details = {k: int(v) if v.isdecimal() else v for k, v in groups.items() if v and k in _DETAILS}
    if operand := re.search(r"\binput ?(\d+) shape", message):
        details["operand"] = int(operand[1])
    failure = Failure(
        stage=stage,
        kind=kind,
        op=op,
        signature=signature_of(kind, identity, op if rule.op_in_signature else None),
        message=message[:1000],
        owner=owner,
        blockers=(op,) if op and kind.startswith("unsupported") else (),
        evidence=(why,) if why and owner != "unknown" else (),
        advice=rule.advice.replace("{module}", groups.get("module", "")),
        details=cast(Details, details),
        line=event.line,
        frames=frames,
        excerpt="\n".join(line[:400] for line in excerpt),
    )
    return Reading(failure, rule.follows or (event.source == "python" and not event.exceptions), identity)

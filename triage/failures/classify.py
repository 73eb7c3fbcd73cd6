"""A whole log, to its distinct failures."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from triage.failures.cause import essence
from triage.failures.context import CONTEXT_CUES, Context
from triage.failures.events import events
from triage.failures.failure import NO_FRAMES, Failure, failure_of, signature_of
from triage.failures.interpret import Reading, interpret
from triage.failures.lines import text_blocks
from triage.failures.rules import Rule, load_rules
from triage.system.errors import BadInput

MAX_FAILURES = 200

# What an error of these kinds means changes once the next line shows that it came from code generation.
_VAGUE = ("unknown", "verifier-error", "unsupported-op")

_DIED_RUNNING = failure_of(
    "inference",
    "crash",
    NO_FRAMES,
    "a guess: iree-run-module started the function and printed no result, as when it crashes",
    advice="Check its exit status. A hang, or a good run with --output=@FILE, leaves the same log.",
    details={"guess": True},
)


def _in_codegen(reading: Reading) -> Failure:
    failure = reading.failure
    kind = "codegen-error" if failure.kind in _VAGUE else failure.kind
    signature = signature_of(kind, reading.identity, failure.op)
    return replace(failure, kind=kind, signature=signature, owner="iree", evidence=("it fails in code generation",))


def classify_stream(stream: IO[bytes], stage: str | None = None, rules: Sequence[Rule] | None = None) -> list[Failure]:
    """The failures of a log, in order. `stage` is the one that wrote it, where that is known."""
    rules = load_rules() if rules is None else rules
    line_rules = [rule for rule in rules if rule.source in ("line", "any")]
    context = Context()
    found: dict[str, Failure] = {}
    pending: list[Reading] = []
    restated: list[Failure] = []

    def keep(failures: Sequence[Failure]) -> None:
        for failure in failures:
            if len(found) < MAX_FAILURES:
                found.setdefault(failure.signature, failure)
        pending.clear()

    def is_notable(line: str) -> bool:
        return any(rule.search(line) for rule in line_rules)

    cues = {*CONTEXT_CUES, *(cue for rule in line_rules for cue in rule.cues.split("|"))}
    for event in events(text_blocks(stream), is_notable, context.see, cues):
        reading = interpret(event, rules)
        if not reading.follows:
            at_same_place = event.source == "mlir" and pending and pending[-1].failure.line == event.line
            if not at_same_place or len(pending) > 8:
                keep([earlier.failure for earlier in pending])
            pending.append(reading)
        elif reading.failure.kind == "codegen-error" and pending:
            keep([_in_codegen(r) if r.failure.stage == "iree-compile" else r.failure for r in pending])
        elif len(restated) < 8:
            restated.append(reading.failure)
    keep([reading.failure for reading in pending])

    explained = {failure.message for failure in found.values() if failure.kind != "unknown"}
    failures = [f for f in found.values() if f.kind != "unknown" or f.message not in explained]
    crashed = [failure for failure in restated if failure.is_crash]
    if crashed and not any(failure.kind in ("crash", "out-of-memory") for failure in failures):
        failures.append(crashed[0])
    if not failures:
        failures = [f for f in restated if f.kind != "unknown"][:1] or _unrecognised(context, restated)
    if not failures and stage is None and context.ends_in_mid_run():
        failures = [_DIED_RUNNING]
    return [_in_context(failure, context, stage) for failure in failures]


def _unrecognised(context: Context, restated: Sequence[Failure]) -> list[Failure]:
    if (line := context.telling) is None:
        return list(restated[:1])
    return [failure_of(None, "unknown", essence(line), line[:1000], excerpt=line[:400])]


def _in_context(failure: Failure, context: Context, stage: str | None) -> Failure:
    stage = stage or failure.stage or context.last_stage
    if stage == "iree-compile" and stage not in context.commands and "torch-mlir" in context.commands:
        stage = "torch-mlir"
    if stage == "inference" and failure.signature.endswith(NO_FRAMES):
        failure = replace(failure, signature=f"{failure.signature} at run time")
    return replace(failure, stage=stage, versions=dict(context.versions), command=context.commands.get(stage or ""))


def classify_text(text: str, stage: str | None = None) -> list[Failure]:
    return classify_stream(io.BytesIO(text.encode(errors="replace")), stage)


def classify_file(path: Path, stage: str | None = None, rules: Sequence[Rule] | None = None) -> list[Failure]:
    try:
        with path.open("rb") as stream:
            return classify_stream(stream, stage, rules)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None

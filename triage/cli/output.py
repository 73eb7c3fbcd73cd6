"""Answers go to standard output, as text or as one JSON document. Text from logs never steers the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from triage.failures.failure import Failure
from triage.system.files import FORMAT

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_COLOURS = {
    "passed": "green",
    "passes": "green",
    "failed": "red",
    "same": "red",
    "runs": "green",
    "fails": "red",
    "mismatch": "yellow",
    "different": "yellow",
    "cannot tell": "yellow",
}
_LABEL_WIDTH = 12


def _plain(text: str) -> str:
    return (
        _CONTROL.sub("", text).encode(sys.stdout.encoding or "utf-8", "replace").decode(sys.stdout.encoding or "utf-8")
    )


def say(text: str = "", **style: Any) -> None:
    click.secho(_plain(text), **style)


def emit_json(document: dict[str, Any]) -> None:
    click.echo(json.dumps({"format": FORMAT, **document}, indent=2))


def emit_error(message: str) -> None:
    click.echo(f"triage: {_plain(message)}", err=True)
    if "--json" in sys.argv[: sys.argv.index("--") if "--" in sys.argv else None]:
        emit_json({"error": message})


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def fact(label: str, *lines: str | None, err: bool = False) -> None:
    """A label, and the lines that belong to it. Nothing if there are none."""
    for index, line in enumerate(filter(None, lines)):
        click.echo(
            "  " + click.style((label if index == 0 else "").ljust(_LABEL_WIDTH), dim=True) + _plain(line), err=err
        )


def table(head: Sequence[str], rows: Iterable[Sequence[str]], err: bool = False) -> None:
    lines = [list(map(_plain, row)) for row in (head, *rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(head))]
    for number, line in enumerate(lines):
        padded = [text.ljust(width) for text, width in zip(line[:-1], widths, strict=False)] + line[-1:]
        styled = (
            click.style(p, fg=_COLOURS.get(p.strip()), bold=number == 0, dim=p.strip() == "notrun") for p in padded
        )
        click.echo("  ".join(styled), err=err)


def show_error(failure: Failure, title: str = "", with_message: bool = True, err: bool = False) -> None:
    words = [failure.kind, failure.op and f"at {failure.op}", failure.stage and f"in {failure.stage}"]
    edge = f", only at an edge: {failure.details['edge']}" if "edge" in failure.details else ""
    say(title + " ".join(filter(None, words)) + edge, fg="red", bold=True, err=err)
    if not with_message:
        return
    message = failure.message.partition("; only at an edge")[0]
    fact("error", message if len(message) <= 240 else message[:240] + " ...", err=err)
    details = failure.details
    if "expected" in details and "dimension" in details:
        operand = f"operand {details['operand']}, " if "operand" in details else ""
        sizes = f"expected {details['expected']}, found {details['found']}"
        fact("shape", f"{operand}dimension {details['dimension']}: {sizes}", err=err)


def show_owner(failure: Failure, err: bool = False) -> None:
    if failure.owner_verified:
        fact("owner", f"{failure.owner}: {'; '.join(failure.evidence)}", err=err)
    elif failure.owner != "unknown":
        fact("owner", f"{failure.owner} (a guess)", err=err)
    if complaint := failure.details.get("onnx_checker"):
        fact("as ONNX", f"the checker rejects it: {complaint}", err=err)

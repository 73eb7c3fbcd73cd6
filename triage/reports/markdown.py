"""Text from models and logs, kept as text in Markdown and Mermaid."""

import difflib
import re
from collections.abc import Sequence

from triage.reducers.repro import Node

_CONTROL = re.compile(
    r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


_WORDS = re.compile(r"\S+ = (?:\[[^\]]*\]|\S)+|\S+")
"""A setting such as `pads = [1, 1]` is one word."""
_WORD = re.compile(r"(\(?)(.+?)([.,:;)]{0,3})")
_HARMLESS = re.compile(r"(?!GH-)[A-Za-z0-9][A-Za-z0-9'-]*|\d[\d.]*")


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall(r"`+", text))])


def code(text: str) -> str:
    text = " ".join(printable(text).split())
    ticks, pad = _ticks(text, 1), " " if "`" in text or not text else ""
    return f"{ticks}{pad}{text}{pad}{ticks}"


def block(text: str, language: str = "text") -> str:
    text = printable(text).strip("\n")
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def cell(text: str) -> str:
    """Quote text for a table. A plain name stays plain, for the scripts that read e2eshark's reports."""
    return text if re.fullmatch(r"[A-Za-z0-9][\w.+-]*(?<!_)", text) else code(text).replace("|", "\\|")


def prose(text: str) -> str:
    """A sentence of ours that quotes a tool or a name. Each word that could mean something is set as code."""
    plain = " ".join(printable(text).replace("`", "").split())
    parts = map(_WORD.fullmatch, _WORDS.findall(plain))
    return " ".join(
        part[0] if _HARMLESS.fullmatch(part[2]) else part[1] + code(part[2]) + part[3] for part in parts if part
    )


def title_of(text: str, most: int = 140) -> str:
    """One line. GitHub reads code spans and mentions in a title, and issue.md has it as a Markdown heading."""
    text = " ".join(printable(text).replace("`", "'").replace("@", "@\u200b").split())
    text = text if len(text) <= most else text[: most - 1] + "…"
    return " ".join(code(word) if re.search(r"<|&\S|\]\(|[*\\]", word) else word for word in text.split())


def side_by_side(failing: str, passing: str) -> str:
    """Show both texts whole, with a mark on each line that only one of them has."""
    lines = difflib.unified_diff(failing.splitlines(), passing.splitlines(), n=1 << 20, lineterm="")
    return "\n".join(list(lines)[3:])


def folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def is_failing(node: Node, op: str | None) -> bool:
    return op is not None and (node.label == op or node.label.endswith("." + op.rpartition("::")[2]))


def mermaid(graph: Sequence[Node], op: str | None) -> str:
    lines = ["flowchart LR"]
    for index, node in enumerate(graph):
        label = re.sub(r"[^\w .,?-]", lambda found: f"#{ord(found[0])};", printable(node.label)[:60], flags=re.ASCII)
        lines.append(f'  n{index}["{label}"]' + (":::failing" if is_failing(node, op) else ""))
        lines += [f"  n{parent} --> n{index}" for parent in node.parents]
    return block("\n".join([*lines, "  classDef failing fill:#ffd7d5,stroke:#cf222e,color:#000"]), "mermaid")

"""The table of rules, and a user's additions to it."""

import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Formatter

from triage.failures.failure import OWNERS
from triage.failures.kinds import KINDS
from triage.stages import STAGES
from triage.system.documents import from_toml
from triage.system.errors import BadInput
from triage.system.files import read_toml

SOURCES = ("mlir", "python", "status", "crash", "line", "any")


@dataclass(frozen=True)
class Rule:
    pattern: str
    kind: str
    source: str = "any"
    cues: str = ""
    """Lower-case words between bars, one of which is in every text that matches. They spare most lines the pattern."""
    frames: str = ""
    """Must also match one of a traceback's files."""
    stage: str = ""
    owner: str = ""
    identity: str | None = None
    """A template over the pattern's groups. Without one, the message's essence is the identity."""
    op: str | None = None
    """A template for the user's op; empty where the message's op is misleading."""
    op_in_signature: bool = True
    advice: str = ""
    follows: bool = False
    """The message only restates an error printed before it."""

    def search(self, text: str) -> re.Match[str] | None:
        lower = text.lower()
        return _compiled(self.pattern).search(text) if any(cue in lower for cue in self.cues.split("|")) else None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE)


def _problem(rule: Rule) -> str | None:
    for value, allowed in ((rule.kind, KINDS), (rule.source, SOURCES), (rule.stage, STAGES), (rule.owner, OWNERS)):
        if (value or allowed is KINDS) and value not in allowed:
            return f"says {value}, which is none of {', '.join(allowed)}"
    try:
        groups = _compiled(rule.pattern).groupindex
        _compiled(rule.frames)
        used = [group for _, group, _, _ in Formatter().parse(f"{rule.identity or ''}{rule.op or ''}")]
    except (ValueError, re.error) as error:
        return f"has a bad pattern: {error}"
    missing = [group for group in used if group is not None and group not in groups]
    return f"uses {{{missing[0]}}}, but its pattern has no group of that name" if missing else None


def _user_rules(path: Path) -> Iterator[Rule]:
    entries = read_toml(path).get("rule")
    if not isinstance(entries, list):
        raise BadInput(f"{path} has no [[rule]] table.")
    for number, entry in enumerate(entries, 1):
        rule = from_toml(entry, Rule, f"{path}: rule {number}")
        if problem := _problem(rule):
            raise BadInput(f"{path}: rule {number} {problem}")
        yield rule


@cache
def built_in_rules() -> list[Rule]:
    table = tomllib.loads(Path(__file__).with_name("rules.toml").read_text("utf-8"))
    return [Rule(**entry) for entry in table["rule"]]


def load_rules(files: Sequence[Path] = ()) -> list[Rule]:
    """The given files' rules, those that TRIAGE_RULES names, then ours. The first match wins."""
    named = [Path(name) for name in os.environ.get("TRIAGE_RULES", "").split(os.pathsep) if name]
    return [rule for path in (*files, *named) for rule in _user_rules(path)] + built_in_rules()

"""The table of rules, and a user's additions to it."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cache
from pathlib import Path
from string import Formatter

from triage.errors import BadInput, did_you_mean
from triage.failures.failure import KINDS, OWNERS, STAGES
from triage.files import read_toml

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
    advice: str = ""
    follows: bool = False
    """The message only restates an error printed before it."""

    def search(self, text: str) -> re.Match[str] | None:
        lower = text.lower()
        return _compiled(self.pattern).search(text) if any(cue in lower for cue in self.cues.split("|")) else None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE)


def _checked(entry: object) -> Rule:
    if not isinstance(entry, dict):
        raise ValueError("must be a [[rule]] table")
    known = {field.name: field for field in fields(Rule)}
    for name, value in entry.items():
        if name not in known:
            raise ValueError(f"has an unknown key {name}.{did_you_mean(name, known)}")
        if not isinstance(value, bool if name == "follows" else str):
            raise ValueError(f"has a {name} of the wrong type")
    for name, field in known.items():
        if field.default is MISSING and name not in entry:
            raise ValueError(f"has no {name}")
    rule = Rule(**entry)
    for value, allowed in ((rule.kind, KINDS), (rule.source, SOURCES), (rule.stage, STAGES), (rule.owner, OWNERS)):
        if value and value not in allowed:
            raise ValueError(f"says {value}, which is none of {', '.join(allowed)}")
    groups = _compiled(rule.pattern).groupindex
    _compiled(rule.frames)
    for _, group, _, _ in Formatter().parse(f"{rule.identity or ''}{rule.op or ''}"):
        if group is not None and group not in groups:
            raise ValueError(f"uses {{{group}}}, but its pattern has no group of that name")
    return rule


def _user_rules(path: Path) -> list[Rule]:
    entries = read_toml(path).get("rule")
    if not isinstance(entries, list):
        raise BadInput(f"{path} has no [[rule]] table.")
    rules = []
    for number, entry in enumerate(entries, 1):
        try:
            rules.append(_checked(entry))
        except (ValueError, re.error) as error:
            problem = f"has a bad pattern: {error}" if isinstance(error, re.error) else error
            raise BadInput(f"{path}: rule {number} {problem}") from None
    return rules


@cache
def built_in_rules() -> list[Rule]:
    table = tomllib.loads(Path(__file__).with_name("rules.toml").read_text("utf-8"))
    return [Rule(**entry) for entry in table["rule"]]


def load_rules(files: Sequence[Path] = ()) -> list[Rule]:
    """The given files' rules, those that TRIAGE_RULES names, then ours. The first match wins."""
    named = [Path(name) for name in os.environ.get("TRIAGE_RULES", "").split(os.pathsep) if name]
    return [rule for path in (*files, *named) for rule in _user_rules(path)] + built_in_rules()

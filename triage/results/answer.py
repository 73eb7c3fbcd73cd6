"""What a maintainer can tell the author of a bug report."""

from dataclasses import dataclass
from pathlib import Path

REPLY_FILE = "reply.md"


@dataclass(frozen=True)
class Answer:
    reproduces: bool | None
    """None if that could not be told."""
    seen: str
    """What happened, or why the report could not be used."""
    release: str | None = None
    """The IREE on which it was seen to reproduce, or else the one that was tried."""
    fixed_in: str | None = None
    """A later release that was seen to pass."""
    same_cause: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    """What to ask the reporter for."""
    reply: Path | None = None

    @property
    def cells(self) -> list[str]:
        verdict = {True: "yes", False: "no", None: "cannot tell"}[self.reproduces]
        fixed = f"yes, in {self.fixed_in}" if self.fixed_in else "no" if self.reproduces else "-"
        return [verdict, self.release or "-", fixed, ", ".join(self.same_cause) or "-", "; ".join(self.ask) or "-"]


COLUMNS = ("report", "reproduces", "on", "fixed since", "same cause", "ask for", "seen")

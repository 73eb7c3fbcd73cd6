"""What to run, within which limits, and how it ended."""

import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

SCRIPTS = Path(__file__).resolve().parent

_FATAL = {
    signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGKILL,
    signal.SIGSEGV,
}  # fmt: skip


@dataclass(frozen=True)
class Warm:
    """A Python command may be forked from an interpreter that has already imported `modules`."""

    python: str
    modules: tuple[str, ...]
    target: str
    """A script's path or a module's name, to be run as `__main__`."""
    args: tuple[str, ...]
    identity: str = ""
    """The tools' identity. An interpreter that loaded their modules before a rebuild is not used again."""


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    cwd: Path | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to triage's own environment."""
    warm: Warm | None = None

    def pasteable(self) -> str:
        settings = "".join(f"{name}={shlex.quote(value)} " for name, value in self.env.items())
        line = settings + shlex.join(self.argv)
        return f"(cd {shlex.quote(str(self.cwd))} && {line})" if self.cwd else line


@dataclass(frozen=True)
class Limits:
    seconds: float | None = None
    memory: int | None = None
    """Resident bytes of the process and all its descendants."""


@dataclass(frozen=True)
class Exit:
    code: int
    seconds: float
    limit: Literal["time", "memory"] | None = None

    @property
    def ok(self) -> bool:
        return self.code == 0 and self.limit is None

    @property
    def signal(self) -> str | None:
        """The fatal signal, also when a wheel's wrapper (256 - n) or a shell (128 + n) reports it."""
        if self.limit:
            return None
        if self.code < 0:
            return next((s.name for s in signal.Signals if s == -self.code), f"SIG{-self.code}")
        return next((s.name for s in _FATAL if self.code in (256 - s, 128 + s)), None)

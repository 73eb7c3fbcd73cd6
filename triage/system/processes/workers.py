"""Run triage's own code in another process: a function that returns a value, or a module's `main` as a command."""

import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triage.system.files import scratch_folder
from triage.system.processes.command import SCRIPTS, Command, Exit, Limits, Warm
from triage.system.processes.supervise import Sink, discard, run

_PROTOCOL = 4
"""A protocol of pickle that every toolchain's Python reads."""
_KEPT_OUTPUT = 1 << 16


@dataclass(frozen=True)
class Python:
    """An interpreter to run a worker in."""

    executable: str = sys.executable
    preload: tuple[str, ...] = ()
    """With these, the worker is forked from a warm interpreter that has imported them."""
    env: Mapping[str, str] = field(default_factory=dict)

    def command(self, *args: str, cwd: Path | None = None) -> Command:
        """Return the command for the `main` of a module of triage. The first argument names the module."""
        start = str(SCRIPTS / "start.py")
        warm = Warm(self.executable, self.preload, start, args) if self.preload else None
        return Command((self.executable, start, *args), cwd, self.env, warm)


class CallFailed(Exception):
    """A worker's function raised, or its process ended without an answer. The message is one line."""

    def __init__(self, ended: Exit, printed: str, raised: str | None = None, said: str = "") -> None:
        last_line = printed.strip().rpartition("\n")[2]
        super().__init__(f"it hit the {ended.limit} limit" if ended.limit else last_line or "it crashed")
        self.ended = ended
        self.printed = printed
        self.raised = raised
        """The name of the exception's class, if there was one."""
        self.said = said
        """That exception's own text."""


def call(
    python: Python,
    function: str,
    args: Sequence[object],
    limits: Limits,
    *,
    cwd: Path | None = None,
    hear: Sink = discard,
) -> Any:
    """Call a function of triage, such as `rewrites.worker.rewrite_file`, in a worker. Raises CallFailed.

    The arguments and the value are pickled. Another toolchain's Python can only be given those of built-in types.
    `hear` gets what the worker prints, as it comes.
    """
    printed = bytearray()

    def keep(block: bytes) -> None:
        printed.extend(block)
        del printed[:-_KEPT_OUTPUT]
        hear(block)

    with scratch_folder() as folder:
        (folder / "arguments").write_bytes(pickle.dumps(tuple(args), _PROTOCOL))
        ended = run(python.command("--call", function, str(folder), cwd=cwd), keep, limits)
        if ended.ok and (folder / "value").exists():
            return pickle.loads((folder / "value").read_bytes())
        error = folder / "error"
        raised = pickle.loads(error.read_bytes()) if ended.code == 1 and error.exists() else ()
    raise CallFailed(ended, printed.decode(errors="replace"), *raised)

"""Where experiments run, within one time budget."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from triage.failures import Failure
from triage.failures.failure import without_op
from triage.pipeline import Case, Run, Shortcuts, run_stages
from triage.progress import shown_on
from triage.toolchains import Toolchain

T = TypeVar("T")


class OverBudget(Exception):
    pass


class Lab:
    def __init__(self, toolchain: Toolchain, seconds: float) -> None:
        self.toolchain, self.left = toolchain, seconds
        self._traces: dict[str, tuple[Failure, ...]] = {}

    @contextmanager
    def spending(self, most: float) -> Iterator[float]:
        """The time limit for one command."""
        if self.left <= 0:
            raise OverBudget
        start = time.monotonic()
        try:
            yield min(most, self.left)
        finally:
            self.left -= time.monotonic() - start

    def run(self, case: Case, last: str, toolchain: Toolchain | None = None, phase: str | None = None) -> Run:
        """Run a case in a folder that is gone afterwards. A run that the budget ends gives no answer."""
        shortcuts = Shortcuts(True, phase, None if toolchain else self._traces)
        with (
            self.spending(case.options.timeout) as seconds,
            tempfile.TemporaryDirectory(prefix="triage-") as folder,
            shown_on(None),
        ):
            limited = case.with_options(timeout=seconds)
            run = run_stages(limited, toolchain or self.toolchain, Path(folder), last=last, shortcuts=shortcuts)
        if run.failure and run.failure.kind == "timeout" and seconds < case.options.timeout:
            raise OverBudget
        return run


def same_apart_from_op(failure: Failure, seen: Sequence[Failure]) -> bool:
    """Once a program is lowered, a diagnostic quotes the lowered op and no longer the user's."""
    ours = set(map(without_op, failure.signatures))
    return any(without_op(other.signature) in ours for other in seen)


def sift(items: Sequence[T], fails: Callable[[Sequence[T]], Failure | None]) -> Iterator[tuple[T, Failure]]:
    """The items that fail alone. Testing groups finds k of n in about k log n tests."""
    if items and (failure := fails(items)):
        if len(items) == 1:
            yield items[0], failure
        else:
            yield from sift(items[: len(items) // 2], fails)
            yield from sift(items[len(items) // 2 :], fails)

"""Many small programs as the functions of one module, since most of a small compilation is its start.

A failure is told to belong to a function by the line at which it points.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice
from typing import TypeVar

from triage.failures import Failure
from triage.trials.records import Run

T = TypeVar("T")

Located = Sequence[tuple[T | None, Failure]]
"""The failures of one compilation, each with the item that it points at, if any."""

Screen = Callable[[Sequence[T]], Sequence[bool]]
"""Tells for many candidates at once which are worth a test of their own."""

MOST_BYTES = 256 << 10
"""Of one imported program. A larger one costs more than the compiler's start."""
_UNSCREENED, _SCREENED_AT_ONCE = 2, 12

_IMPORTED = re.compile(r"module \{\n  func\.func @\S+?(\(.*\n  \})\n\}\s*(?:\{-#(.*)#-\})?\s*", re.DOTALL)
_RESOURCE = re.compile(r'^\s+([\w.$]+): ("0x\w*")', re.MULTILINE)


def take_all(candidates: Sequence[T]) -> Sequence[bool]:
    """The `Screen` that rules nothing out."""
    return [True] * len(candidates)


def screened(candidates: Iterator[T], screen: Screen[T]) -> Iterator[T]:
    """Leave out the candidates that a screen rules out. The first ones often succeed, so they are not screened."""
    yield from islice(candidates, _UNSCREENED)
    while many := list(islice(candidates, _SCREENED_AT_ONCE)):
        yield from compress(many, screen(many))


def can_be_joined(imported: str) -> bool:
    """Tell whether an importer's text is one function with plainly named resources, that needs no flag of its own."""
    found = _IMPORTED.fullmatch(imported)
    signature = found[1].partition("\n")[0] if found else ""
    return bool(found) and imported.count("func.func") == 1 and 'resource<"' not in imported and "f64" not in signature


def joined(programs: Sequence[str]) -> str:
    """Join imported programs into one module. Each function starts a line with `  func.func`."""
    functions, resources = [], []
    for number, text in enumerate(programs):
        found = _IMPORTED.fullmatch(text)
        assert found
        functions.append(f"  func.func @f{number}" + found[1].replace("dense_resource<", f"dense_resource<f{number}_"))
        resources += [f"f{number}_{name}: {blob}" for name, blob in _RESOURCE.findall(found[2] or "")]
    module = "module {\n" + "\n".join(functions) + "\n}\n"
    return module + "{-# dialect_resources: { builtin: {\n" + ",\n".join(resources) + "\n} } #-}\n"


def located(run: Run, text: str, mark: str, items: Sequence[T]) -> Located[T]:
    """Pair a run's failures with the items whose functions they point into. `mark` is in each function's first line."""
    starts = [number for number, line in enumerate(text.split("\n"), 1) if mark in line]
    # After the torch-mlir stage, a line is one of the lowered file.
    lines_hold = run.compile_input in (None, run.mlir) or run.stages["torch-mlir"].failures
    places = [bisect_right(starts, each.line) - 1 if each.line and lines_hold else -1 for each in run.failures]
    return [(items[at] if 0 <= at < len(items) else None, each) for at, each in zip(places, run.failures, strict=True)]


def failing_ones(
    items: Sequence[T], compiled: Callable[[Sequence[T]], Located[T]], is_open: Callable[[T], bool] = lambda item: True
) -> Iterator[tuple[T, Failure]]:
    """Compile all items at once, take out those that the errors point at, and repeat. Without a pointer, halve.

    An item that is never yielded was in a compilation that passed, or is no longer open.
    """
    while (items := list(filter(is_open, items))) and (found := compiled(items)):
        blamed = [
            (items[0] if item is None else item, each) for item, each in found if item is not None or len(items) == 1
        ]
        if not blamed:
            yield from failing_ones(items[: len(items) // 2], compiled, is_open)
            yield from failing_ones(items[len(items) // 2 :], compiled, is_open)
            return
        yield from blamed
        items = [item for item in items if not any(item is other for other, _ in blamed)]

"""A suite's file of options for single models."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triage.case import Case
from triage.opening.selection import matches, warn_of_strays
from triage.opening.user_options import Given
from triage.programs.model import origin_of
from triage.system.documents import from_toml
from triage.system.errors import BadInput
from triage.system.files import read_text


@dataclass(frozen=True)
class ModelOptions:
    """Flags are added to the command line's. All else replaces what that says."""

    compile_flags: tuple[str, ...] = ()
    run_flags: tuple[str, ...] = ()
    import_flags: tuple[str, ...] = ()
    input_shapes: tuple[tuple[int, ...], ...] = ()
    tolerance: tuple[float, float] | None = None
    function: str | None = None
    timeout: float | None = None
    max_slowdown: float | None = None

    def over(self, given: Given) -> Given:
        options, own = given.options, {name: value for name, value in vars(self).items() if value}
        added = {name: (*getattr(options, name), *value) for name, value in own.items() if name.endswith("_flags")}
        changes: dict[str, Any] = own | added
        return replace(given, options=replace(options, **changes))


def _entry(table: object, where: str) -> ModelOptions:
    for name in ("compile_flags", "run_flags", "import_flags", "input_shapes"):
        if isinstance(table, dict) and not isinstance(table.get(name, []), list):
            raise BadInput(f"{where}: {name} must be a list.")
    entry = from_toml(table, ModelOptions, where)
    numbers = (*(entry.tolerance or ()), entry.timeout or 0, entry.max_slowdown or 0, *sum(entry.input_shapes, ()))
    if not all(0 <= number < float("inf") for number in numbers):
        raise BadInput(f"{where}: its numbers must be finite, and not negative.")
    return entry


def read_model_options(path: Path | None) -> dict[str, ModelOptions]:
    """By a name or a glob."""
    try:
        tables = tomllib.loads(read_text(path)) if path else {}
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path} is not valid TOML: {error}.") from None
    return {pattern: _entry(table, f"{path}, [{pattern}]") for pattern, table in tables.items()}


def given_for(case: Case, given: Given, entries: dict[str, ModelOptions]) -> Given:
    """A later entry wins."""
    for pattern, entry in entries.items():
        given = entry.over(given) if matches(pattern, case.name, origin_of(case.model)) else given
    return given


def warn_of_idle_entries(entries: dict[str, ModelOptions], path: Path | None, cases: Sequence[Case]) -> None:
    warn_of_strays(entries, path, [(case.name, origin_of(case.model)) for case in cases])

"""From the arguments of a suite, and its file of options for single models, to its cases."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from triage.case import Case
from triage.opening.attachments.files import is_attachment
from triage.opening.cases import OpenedCase, open_case
from triage.opening.flag_file import case_of
from triage.opening.models import open_model
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.selection import Selection, matches, select, warn_of_strays
from triage.opening.user_options import Given
from triage.programs.model import Model, origin_of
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
    """Read a suite's options for single models, by a name or a glob."""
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


class ModelList(NamedTuple):
    cases: list[Case]
    """With the user's options."""
    unreadable: dict[str, str]
    """Files, with their problems."""
    skipped: list[str]
    attachments: dict[str, OpenedCase]
    """By the names of their cases."""


def open_models(texts: Sequence[str], given: Given, selection: Selection, out: Path, last: str) -> ModelList:
    opened: dict[Path | None, OpenedCase] = {}

    def model_of(text: str) -> Model:
        if not is_attachment(text):
            return open_model(text)
        attachment = open_case(text, out, given)
        attachment.case  # noqa: B018 - what may not be run is refused here, where that stops nothing else
        opened[attachment.stored.path] = attachment
        return attachment.stored.model

    models, unreadable, skipped = select(texts, selection, model_of)
    cases, entries = [], read_model_options(selection.model_options)
    for model in models:
        if model.path in opened:
            subject = opened[model.path]
            cases.append(
                replace(replace(subject, given=given_for(subject.stored, subject.given, entries)).case, model=model)
            )
            continue
        try:
            case = case_of(model)
        except BadInput as error:
            if len(models) == 1:
                raise
            unreadable[str(model.path)] = str(error)
        else:
            cases.append(given_for(case, given, entries).applied_to(case))
    if not selection.shard:
        warn_of_idle_entries(entries, selection.model_options, cases)
    warn_of_idle_options(given, cases, last)
    return ModelList(cases, unreadable, skipped, {m.name: opened[m.path] for m in models if m.path in opened})

"""From the arguments of a suite to its cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.opening.attachments.files import is_attachment
from triage.opening.cases import Subject, open_case
from triage.opening.flag_file import case_of
from triage.opening.model_options import given_for, read_model_options, warn_of_idle_entries
from triage.opening.models import open_model
from triage.opening.option_warnings import warn_of_idle_options
from triage.opening.selection import Selection, select
from triage.opening.user_options import Given
from triage.programs.model import Model
from triage.system.errors import BadInput


class ModelList(NamedTuple):
    cases: list[Case]
    """With the user's options."""
    unreadable: dict[str, str]
    """Files, with their problems."""
    skipped: list[str]
    attachments: dict[str, Subject]
    """By the names of their cases."""


def open_models(texts: Sequence[str], given: Given, selection: Selection, out: Path, last: str) -> ModelList:
    opened: dict[Path | None, Subject] = {}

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

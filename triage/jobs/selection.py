"""Which models of a suite to run, and which are expected to fail."""

import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from triage.errors import BadInput, did_you_mean
from triage.failures import KINDS
from triage.files import read_text
from triage.models import Model, find_models
from triage.models.inputs import origin_of
from triage.reports.suite import Row
from triage.stages import STAGES


@dataclass(frozen=True)
class Selection:
    testsfile: Path | None = None
    skip: Sequence[str] = ()
    skip_file: Path | None = None
    expected_failures: Path | None = None
    shard: tuple[int, int] | None = None
    """The Ith of N, from 1."""


def entries(path: Path) -> list[str]:
    """A list file's lines, without comments, quotes, and the separators that a spreadsheet leaves."""
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip().rstrip(",;\t ").strip("\"'") for line in read_text(path).splitlines()
    )
    return [line for line in lines if line]


def _matches(pattern: str, name: str, origin: str = "") -> bool:
    pattern = pattern.removeprefix("pytorch/models/").rstrip("/")
    places = [name, origin, origin.removesuffix("/model.onnx")]
    return any(
        fnmatch.fnmatch(place.lower(), form.lower())
        for place in places
        for form in (pattern, f"*/{pattern.removeprefix('./')}")
    )


def select(
    texts: Sequence[str], selection: Selection, open_one: Callable[[str], Model]
) -> tuple[list[Model], dict[str, str], list[str]]:
    """The models to run, the unreadable files with their problems, and the names that were skipped."""
    texts, skips = list(texts), list(selection.skip)
    if file := selection.testsfile:
        # A path in the list may be relative to the list.
        texts += [
            str(file.parent / e) if not Path(e).exists() and (file.parent / e).exists() else e for e in entries(file)
        ]
    if not texts:
        raise BadInput(
            f"{selection.testsfile} lists no model." if selection.testsfile else "Name a model, or give --testsfile."
        )
    skips += entries(selection.skip_file) if selection.skip_file else []
    models, unreadable = find_models(texts, open_one)
    skipped = [model.name for model in models if any(_matches(skip, model.name, origin_of(model)) for skip in skips)]
    models = [model for model in models if model.name not in set(skipped)]
    unreadable = {
        path: why for path, why in unreadable.items() if not any(_matches(s, Path(path).stem, path) for s in skips)
    }
    if selection.shard:
        index, count = selection.shard
        models = sorted(models, key=lambda model: model.name)[index - 1 :: count]
        unreadable = dict(sorted(unreadable.items())[index - 1 :: count])
    return models, unreadable, skipped


def read_expectations(path: Path | None) -> list[tuple[str, str | None]]:
    """Pairs of a name or glob, and the stage or kind that it must fail with."""
    found: list[tuple[str, str | None]] = []
    for line in entries(path) if path else ():
        name, *how = re.split(r"[\s,;]+", line.replace('"', ""))
        if len(how) > 1 or (how and how[0] not in (*STAGES, *KINDS)):
            hint = did_you_mean(how[0], [*STAGES, *KINDS])
            raise BadInput(f"{path}: in {line!r}, a name may be followed by one stage or kind.{hint}")
        found.append((name, how[0] if how else None))
    return found


def as_expected(rows: Sequence[Row], expectations: Sequence[tuple[str, str | None]]) -> dict[str, bool]:
    """For each model on the list, whether it failed as the list says."""
    exact: dict[str, list[str | None]] = {}
    for name, how in expectations:
        exact.setdefault(name.removeprefix("pytorch/models/").lower(), []).append(how)
    globs = [(name, how) for name, how in expectations if re.search(r"[*?\[]", name)]
    found = {}
    for row in rows:
        if ways := [*exact.get(row.name.lower(), ()), *(how for name, how in globs if _matches(name, row.name))]:
            found[row.name] = bool(row.cause) and any(
                how in (None, row.failure["stage"], row.failure["kind"]) for how in ways
            )
    return found

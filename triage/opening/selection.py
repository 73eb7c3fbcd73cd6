"""Which models of a suite to run, and which are expected to fail."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from triage.failures import KINDS
from triage.opening.models import find_models
from triage.programs.model import Model, origin_of
from triage.reports.suite.groups import Row
from triage.stages import STAGES
from triage.system.errors import BadInput, did_you_mean
from triage.system.files import read_text, safe_name
from triage.system.progress import log


@dataclass(frozen=True)
class Selection:
    testsfile: Path | None = None
    skip: Sequence[str] = ()
    skip_file: Path | None = None
    expected_failures: Path | None = None
    shard: tuple[int, int] | None = None
    """The Ith of N, from 1."""
    model_options: Path | None = None


def entries(path: Path) -> list[str]:
    """A list file's lines, without comments, quotes, and the separators that a spreadsheet leaves."""
    lines = (
        re.sub(r"(^|\s)#.*", "", line).strip().rstrip(",;\t ").strip("\"'") for line in read_text(path).splitlines()
    )
    return [line for line in lines if line]


def matches(pattern: str, name: str, origin: str = "") -> bool:
    pattern = pattern.removeprefix("pytorch/models/").rstrip("/")
    places = [name, origin, origin.removesuffix("/model.onnx")]
    return any(
        fnmatch.fnmatch(place.lower(), form.lower())
        for place in places
        for text in {pattern, glob.escape(pattern), *([] if re.search(r"[*?/]", pattern) else [safe_name(pattern)])}
        for form in (text, f"*/{text.removeprefix('./')}")
    )


def warn_of_strays(patterns: Iterable[str], where: object, models: Sequence[tuple[str, str]]) -> None:
    """Warn of patterns that match no model. `models` has a name and an origin for each."""
    for pattern in dict.fromkeys(patterns):
        if not any(matches(pattern, *model) for model in models):
            hint = did_you_mean(pattern, (name for name, _ in models))
            log.warning(f"Warning: {pattern!r} of {where} matches no model.{hint}")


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
    known = [*((model.name, origin_of(model)) for model in models), *((Path(path).stem, path) for path in unreadable)]
    warn_of_strays(skips, "the models to skip", known)
    names = {name.lower() for name, _ in known}
    expected = (name for name, _ in read_expectations(selection.expected_failures) if name.lower() not in names)
    warn_of_strays(expected, selection.expected_failures, known)
    skipped = [model.name for model in models if any(matches(skip, model.name, origin_of(model)) for skip in skips)]
    models = [model for model in models if model.name not in set(skipped)]
    unreadable = {
        path: why for path, why in unreadable.items() if not any(matches(s, Path(path).stem, path) for s in skips)
    }
    if selection.shard:
        index, count = selection.shard
        models = sorted(models, key=lambda model: model.name)[index - 1 :: count]
        unreadable = dict(sorted(unreadable.items())[index - 1 :: count])
    return models, unreadable, skipped


def read_expectations(path: Path | None) -> list[tuple[str, str | None]]:
    """Read pairs of a name or glob, and the stage or kind that it must fail with."""
    found: list[tuple[str, str | None]] = []
    for line in entries(path) if path else ():
        name, how = line, None
        # A name may have spaces, so only a last word that is a stage or a kind, or nearly one, says how it fails.
        if parts := re.fullmatch(r"(.+?)[\"']?([\s,;]+)[\"']?([\w-]+)", line):
            hint = did_you_mean(parts[3], [*STAGES, *KINDS])
            if parts[3] in (*STAGES, *KINDS):
                name, how = parts[1], parts[3]
            elif (hint and "-" in hint and "-" in parts[3]) or parts[2].strip():
                raise BadInput(f"{path}: in {line!r}, a name may be followed by one stage or kind.{hint}")
        found.append((name, how))
    return found


def as_expected(rows: Sequence[Row], expectations: Sequence[tuple[str, str | None]]) -> dict[str, bool]:
    """Tell, for each model on the list, whether it failed as the list says."""
    exact: dict[str, list[str | None]] = {}
    for name, how in expectations:
        exact.setdefault(name.lower(), []).append(how)
    others = [(name, how) for name, how in expectations if not re.fullmatch(r"[\w+-]+", name)]
    found = {}
    for row in rows:
        matching = (how for name, how in others if matches(name, row.name, row.origin))
        if ways := [*exact.get(row.name.lower(), ()), *matching]:
            seen = (row.failure["stage"], row.failure["kind"]) if row.cause else ("inference",)
            found[row.name] = bool(row.verdict) and any(how in (None, *seen) for how in ways)
    return found

"""The failures in a folder of results: ours, e2eshark's or alt_e2eshark's. No pickle is ever opened."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.failures.classify import classify_file
from triage.failures.failure import Failure, failure_of
from triage.failures.rules import Rule
from triage.stages import TABLE
from triage.system.files import read_json

_LOG_STAGES = {name: stage.name for stage in TABLE for name in (stage.name, *stage.other_logs)}
_NUMERICS = failure_of("inference", "numerics", "values", "the outputs differ from the expected ones")


def stored_in(folder: Path) -> list[Failure] | None:
    """The failures of a triage result. None if the folder is not one."""
    result = read_json(folder / "result.json")
    if "format" not in result or "failure" not in result:
        return None
    return [Failure.from_json(result["failure"])] if isinstance(result["failure"], dict) else []


def _differs(comparison: Path) -> bool:
    """alt_e2eshark writes this log for every test that ran, and counts the matching values in its first line."""
    with comparison.open(encoding="utf-8", errors="replace") as stream:
        counts = re.search(r"(\d+) of (\d+) = ", stream.readline(1000))
    return counts is not None and counts[1] != counts[2]


def _logged(folder: Path, rules: Sequence[Rule]) -> list[Failure]:
    logs = [path for place in (folder / "detail", folder) for path in sorted(place.glob("*.log*")) if path.is_file()]
    found: dict[str, Failure] = {}
    for log in logs:
        stem = log.name.partition(".")[0]
        if stem == "commands":
            continue
        failures = classify_file(log, _LOG_STAGES.get(stem), rules)
        if (stem == "failedinference" and log.stat().st_size) or (stem == "inference_comparison" and _differs(log)):
            failures = [_NUMERICS]
        for failure in failures:
            found.setdefault(failure.signature, failure)
    # alt_e2eshark's stage log wraps the tool's error, which is in detail/, in an exception of its own.
    known = [failure for failure in found.values() if failure.kind not in ("unknown", "environment")]
    return known or list(found.values())


def classify_folder(root: Path, rules: Sequence[Rule]) -> Iterator[tuple[Path, Failure]]:
    """Each failure with the folder of the model that had it."""
    statuses = read_json(root / "report.json")
    for parent, children, _ in os.walk(root):
        folder = Path(parent)
        stored = stored_in(folder)
        children[:] = [] if stored is not None else sorted(set(children) - {"detail", "commands"})
        failures = _logged(folder, rules) if stored is None else stored
        status = statuses.get(folder.name)
        if not failures and isinstance(status, dict) and status.get("exit_status") == "Numerics":
            failures = [_NUMERICS]
        yield from ((folder, failure) for failure in failures)

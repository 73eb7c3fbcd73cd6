"""What `triage classify` is given: logs, archives, folders and standard input."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.failures.classify import classify_file, classify_stream
from triage.failures.failure import Failure, failure_of
from triage.failures.rules import Rule, load_rules
from triage.stages import STAGES, TABLE
from triage.system.archives import files_in, is_zip, unpack
from triage.system.files import read_json, scratch_folder

_LOG_STAGES = {name: stage.name for stage in TABLE for name in (stage.name, *stage.other_logs)}
_NUMERICS = failure_of("inference", "numerics", "values", "the outputs differ from the expected ones")

_OTHER_LOGS = (".txt", ".md", ".out", ".err", "")


def stored_in(folder: Path) -> list[Failure] | None:
    """The failures of a triage result. None if the folder is not one."""
    result = read_json(folder / "result.json")
    if "format" not in result or "failure" not in result:
        return None
    return [Failure.from_json(result["failure"])] if isinstance(result["failure"], dict) else []


def _differs(comparison: Path) -> bool:
    """Tell whether a log of alt_e2eshark's comparison shows a difference.

    alt_e2eshark writes this log for every test that ran, and counts the matching values in its first line.
    """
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


def _in_other_logs(root: Path, suffixes: Sequence[str], rules: Sequence[Rule]) -> list[tuple[Path, Failure]]:
    """Classify the logs of a folder that no known tool wrote.

    A GitHub Actions run has each step's log twice: in the job's folder, and in the whole job's log.
    """
    files = files_in(root)
    results = {folder for folder in {file.parent for file in files} if stored_in(folder) is not None}
    logs = [file for file in files if file.suffix.lower() in suffixes and not results & set(file.parents)]
    found: dict[str, tuple[Path, Failure]] = {}
    for file in sorted(logs, key=lambda file: -len(file.parts)):
        for failure in classify_file(file, None, rules):
            found.setdefault(failure.signature, (file, failure))
    return list(found.values())


def _known(found: list[tuple[Path, Failure]]) -> list[tuple[Path, Failure]]:
    return [(place, failure) for place, failure in found if failure.kind != "unknown"]


def _in_folder(root: Path, rules: Sequence[Rule]) -> list[tuple[Path, Failure]]:
    """Classify the logs in a folder. Some browsers unpack the logs of an Actions run as they download them."""
    return list(classify_folder(root, rules)) or _known(_in_other_logs(root, (".txt",), rules))


def _in_archive(source: str, rules: Sequence[Rule]) -> list[tuple[str, Failure]]:
    with scratch_folder() as name:
        unpack(Path(source), root := name)
        found = list(classify_folder(root, rules))
        stored = {failure.signature for _, failure in found}
        found += [each for each in _in_other_logs(root, _OTHER_LOGS, rules) if each[1].signature not in stored]
    return [
        (source if at == root else f"{source}#{at.relative_to(root)}", failure)
        for at, failure in _known(found) or found
    ]


def _is_archive(path: Path) -> bool:
    return path.is_file() and (path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz")) or is_zip(path))


def classify_sources(sources: Sequence[str], rule_files: Sequence[Path] = ()) -> Iterator[tuple[str, Failure]]:
    """Each failure, with the file or folder that it is in."""
    rules = load_rules(rule_files)
    for source in sources:
        path = Path(source)
        if source == "-":
            yield from ((source, failure) for failure in classify_stream(sys.stdin.buffer, None, rules))
        elif path.is_dir():
            yield from ((str(place), failure) for place, failure in _in_folder(path, rules))
        elif _is_archive(path):
            yield from _in_archive(source, rules)
        else:
            stage = path.stem if path.stem in STAGES else None
            yield from ((source, failure) for failure in classify_file(path, stage, rules))

"""What `triage classify` is given: logs, archives, folders and standard input."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.failures.classify import classify_file, classify_stream
from triage.failures.failure import Failure
from triage.failures.folders import classify_folder, stored_in
from triage.failures.rules import Rule, load_rules
from triage.stages import STAGES
from triage.system.archives import files_in, is_zip, unpack
from triage.system.files import scratch_folder

_OTHER_LOGS = (".txt", ".md", ".out", ".err", "")


def _in_other_logs(root: Path, suffixes: Sequence[str], rules: Sequence[Rule]) -> list[tuple[Path, Failure]]:
    """A GitHub Actions run has each step's log twice: in the job's folder, and in the whole job's log."""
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
    """Some browsers unpack the logs of an Actions run as they download them."""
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

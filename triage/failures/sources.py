"""What `triage classify` is given: logs, archives, folders and standard input."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.archives import files_in, is_zip, unpack
from triage.failures.classify import classify_file, classify_stream
from triage.failures.failure import Failure
from triage.failures.folders import classify_folder
from triage.failures.rules import Rule, load_rules
from triage.stages import STAGES

_OTHER_LOGS = (".txt", ".md", ".out", ".err", "")


def _in_archive(source: str, rules: Sequence[Rule]) -> list[tuple[str, Failure]]:
    """A GitHub Actions run has each step's log twice: in the job's folder, and in the whole job's log."""
    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        unpack(Path(source), root := Path(name))
        found = list(classify_folder(root, rules))
        others = [file for file in files_in(root) if file.suffix.lower() in _OTHER_LOGS]
        done = {folder for folder, _ in found if (folder / "result.json").exists()}
        in_steps: dict[str, tuple[Path, Failure]] = {}
        for file in sorted(others, key=lambda file: -len(file.parts)):
            for failure in classify_file(file, None, rules) if not done & set(file.parents) else ():
                in_steps.setdefault(failure.signature, (file, failure))
    stored = {failure.signature for _, failure in found}
    found += [each for signature, each in in_steps.items() if signature not in stored]
    known = [(place, failure) for place, failure in found if failure.kind != "unknown"]
    return [(source if at == root else f"{source}#{at.relative_to(root)}", failure) for at, failure in known or found]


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
            yield from ((str(folder), failure) for folder, failure in classify_folder(path, rules))
        elif _is_archive(path):
            yield from _in_archive(source, rules)
        else:
            stage = path.stem if path.stem in STAGES else None
            yield from ((source, failure) for failure in classify_file(path, stage, rules))

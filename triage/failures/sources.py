"""What `triage classify` is given: logs, folders and standard input."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.failures.classify import classify_file, classify_stream
from triage.failures.failure import Failure
from triage.failures.folders import classify_folder
from triage.failures.rules import load_rules
from triage.stages import STAGES


def classify_sources(sources: Sequence[str], rule_files: Sequence[Path] = ()) -> Iterator[tuple[str, Failure]]:
    """Each failure, with the file or folder that it is in."""
    rules = load_rules(rule_files)
    for source in sources:
        path = Path(source)
        if source == "-":
            yield from ((source, failure) for failure in classify_stream(sys.stdin.buffer, None, rules))
        elif path.is_dir():
            yield from ((str(folder), failure) for folder, failure in classify_folder(path, rules))
        else:
            stage = path.stem if path.stem in STAGES else None
            yield from ((source, failure) for failure in classify_file(path, stage, rules))

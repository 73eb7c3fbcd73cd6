"""A test of iree-test-suites: a program, with a file of iree-run-module's flags beside it."""

import re
from dataclasses import replace
from pathlib import Path

from triage.case import Case
from triage.opening.models import flag_file_in
from triage.programs.model import Model
from triage.system.errors import BadInput
from triage.system.files import read_text
from triage.trials.own_command import running_with

_THRESHOLD = re.compile(r"--expected_\w+_threshold=([\d.]+(?:e[+-]?\d+)?)")
# Any other flag could load code or write a file.
_ALLOWED = re.compile(r"--(input|expected_output|function|device|parameters|module)=.*")
_FILE = re.compile(r"(--(?:input|expected_output)=(?:[^@]*@|[*+](?=.*\.npy$))|--parameters=(?:[^=]*=)?)(.+)")


def _flags(file: Path) -> list[str]:
    """Read a file's flags, with the files in them named from any folder."""
    flags = []
    for line in map(str.strip, read_text(file).splitlines()):
        if not line or line.startswith(("#", "//")):
            continue
        line = re.sub(r"""^(--\w+=)(['"])(.*)\2$""", r"\1\3", line)
        if not (_ALLOWED.fullmatch(line) or _THRESHOLD.fullmatch(line)):
            raise BadInput(f"{file} has the line {line[:200]!r}, which triage does not take from a file.")
        named = _FILE.fullmatch(line)
        flags.append(f"{named[1]}{file.parent / named[2]}" if named else line)
    return flags


def case_of(model: Model) -> Case:
    """A model as a case, with the data of its flag file if it has one."""
    is_test = model.format == "mlir" and model.path is not None and model.path.stem == "model"
    if not (is_test and model.path and (file := flag_file_in(model.path.parent))):
        return Case(model)
    flags = _flags(file)
    case = running_with(Case(model), [flag for flag in flags if not _THRESHOLD.fullmatch(flag)])
    if limits := [float(found[1]) for flag in flags if (found := _THRESHOLD.fullmatch(flag))]:
        return replace(case, options=replace(case.options, tolerance=(max(limits), 0.0)))
    return case

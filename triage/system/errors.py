"""Errors that end a command with one message and an exit status."""

import difflib
import errno
import tempfile
import traceback
from collections.abc import Iterable


class TriageError(Exception):
    """A problem that the message explains in full, with no need for a traceback."""

    exit_status = 2


class NoAnswer(TriageError):
    """The question has no answer: the input does not fail, or the two ends agree."""

    exit_status = 1


class BadInput(TriageError):
    """Bad usage, or an input that cannot be read."""

    exit_status = 2


class ToolMissing(TriageError):
    """A tool could not be found or installed."""

    exit_status = 3


def explained(error: Exception) -> str:
    """The message for any error. One that is a bug of triage's gets two lines, and its details go to a file."""
    if isinstance(error, TriageError):
        return str(error)
    if isinstance(error, OSError):
        said = ": ".join(str(part) for part in (error.strerror or error, error.filename) if part)
        no_room = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return f"{said}. Free some space, or choose other folders with --out and TMPDIR." if no_room else f"{said}."
    try:
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", prefix="triage-error-", suffix=".log", delete=False
        ) as file:
            traceback.print_exception(error, file=file)
        details = f"The details are in {file.name}"
    except OSError as other:
        details = f"The details could not be saved: {other.strerror}."
    return f"triage itself broke, which is a bug: {' '.join(repr(error).split())[:200]}\n{details}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
